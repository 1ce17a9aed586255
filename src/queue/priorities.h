/*
 * priorities.h
 *	  A set of priorities, as a bitmap of fixed size that fits a slot of the board.
 */
#ifndef FURROW_QUEUE_PRIORITIES_H
#define FURROW_QUEUE_PRIORITIES_H

#include "port/pg_bitutils.h"

/* Priorities go from minus this to this. */
#define QUEUE_MAX_PRIORITY 1000

#define PRIORITY_WORDS (2 * QUEUE_MAX_PRIORITY / 64 + 1)

typedef struct PrioritySet
{
	uint64 words[PRIORITY_WORDS];
} PrioritySet;

static inline void
priorities_add(PrioritySet *set, int priority)
{
	int bit = priority + QUEUE_MAX_PRIORITY;

	Assert(abs(priority) <= QUEUE_MAX_PRIORITY);
	set->words[bit / 64] |= UINT64CONST(1) << (bit % 64);
}

/* Removes the highest member, and gives it.  Returns false if the set is empty. */
static inline bool
priorities_take_highest(PrioritySet *set, int *priority)
{
	for (int i = PRIORITY_WORDS - 1; i >= 0; i--)
	{
		if (set->words[i] != 0)
		{
			int bit = pg_leftmost_one_pos64(set->words[i]);

			set->words[i] &= ~(UINT64CONST(1) << bit);
			*priority = i * 64 + bit - QUEUE_MAX_PRIORITY;
			return true;
		}
	}
	return false;
}

#endif /* FURROW_QUEUE_PRIORITIES_H */
