/*
 * mark.h
 *	  Where in a lane there may still be something to do.
 */
#ifndef FURROW_QUEUE_MARK_H
#define FURROW_QUEUE_MARK_H

#include "access/transam.h"
#include "datatype/timestamp.h"

/* Enough for a few long transactions, beside the short ones next to the frontier. */
#define MARK_SPANS 6

/* A place in a lane's order, which is that of the index. */
typedef struct Position
{
	TimestampTz due;
	int64 id;
} Position;

#define POSITION_START ((Position){PG_INT64_MIN, PG_INT64_MIN})
#define POSITION_END ((Position){PG_INT64_MAX, PG_INT64_MAX})

/* Some positions behind the frontier, both ends included. */
typedef struct Span
{
	Position first;
	Position last;
	FullTransactionId writer; /* if valid, the span's jobs wait for this transaction to end */
	bool leaving;			  /* it is removing them, not adding them */
	bool is_apart; /* a backlog may precede it, so only lack of room joins it to the span before */
} Span;

/* Every unfinished index entry of the lane is in a span, or at or after the frontier. */
typedef struct Mark
{
	Position frontier;
	int nspans;
	Span spans[MARK_SPANS]; /* in order; neighbours may share an end */
} Mark;

extern void mark_reset(Mark *mark);
extern void mark_copy(Mark *to, const Mark *from);
extern void mark_append(Mark *mark, Span span);
extern void mark_insert(Mark *mark, Position position);
extern void mark_lower(Mark *mark, Position position);

/* Nothing before this position is unfinished. */
static inline Position
mark_lowest(const Mark *mark)
{
	return mark->nspans > 0 ? mark->spans[0].first : mark->frontier;
}

static inline bool
position_precedes(Position a, Position b)
{
	return a.due != b.due ? a.due < b.due : a.id < b.id;
}

#endif /* FURROW_QUEUE_MARK_H */
