/*
 * entry.h
 *	  Entries and pivots: making them, and their order.
 */
#ifndef FURROW_INDEX_ENTRY_H
#define FURROW_INDEX_ENTRY_H

#include "index/state.h"

/* Where a position lies among the entries that equal it in all its columns. */
typedef enum Tie
{
	TIE_BEFORE = -1,
	TIE_BY_TID = 0,
	TIE_AFTER = 1
} Tie;

/* A place in the index's order.  It gives the first "ncolumns" of the sorted columns. */
typedef struct Position
{
	uint32 hash;
	int ncolumns;
	Tie tie;
	ItemPointerData tid;
	struct
	{
		Datum value;
		bool isnull;
		FmgrInfo *compare; /* takes the column's value first */
	} columns[INDEX_MAX_KEYS];
} Position;

extern uint32 entry_hash(const IndexState *state, const Datum *values, const bool *isnull);
extern bool entry_has_its_hash(const IndexState *state, const NodeItem *entry);
extern NodeItem entry_make(const IndexState *state, Datum *values, const bool *isnull,
						   ItemPointer tid);
extern NodeItem pivot_make(uint32 hash, IndexTuple key, BlockNumber child);
extern NodeItem pivot_between(const IndexState *state, const NodeItem *left, const NodeItem *right);
extern Size pivot_size_after(const IndexState *state, const NodeItem *left);
extern bool pivots_equal(const NodeItem *a, const NodeItem *b);

extern void position_at(const IndexState *state, Position *position, uint32 hash, IndexTuple key);
extern int position_compare_key(const IndexState *state, const Position *position, IndexTuple key);
extern int position_compare_item(const IndexState *state, const Position *position,
								 const NodeItem *item, bool is_pivot);
extern int entry_compare(const IndexState *state, const NodeItem *a, const NodeItem *b);

/* Before or after all the entries with a hash. */
static inline void
position_at_hash(Position *position, uint32 hash, Tie tie)
{
	position->hash = hash;
	position->ncolumns = 0;
	position->tie = tie;
}

static inline bool
entry_has_key(IndexTuple entry)
{
	return !(entry->t_info & ENTRY_KEY_OMITTED);
}

#endif /* FURROW_INDEX_ENTRY_H */
