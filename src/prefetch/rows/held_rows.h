/*
 * held_rows.h
 *	  Holds rows that were taken from a node early, until its parent asks for them.
 */
#ifndef FURROW_PREFETCH_HELD_ROWS_H
#define FURROW_PREFETCH_HELD_ROWS_H

#include "executor/tuptable.h"

/* Rows are numbered as they come in, and leave in the same order.  The numbers may wrap. */
typedef struct HeldRows
{
	MinimalTuple *tuples;
	uint32 mask;   /* their number, less one */
	uint32 oldest; /* the number of the next to leave */
	uint32 next;   /* and of the next to come in */
	Size bytes;
	TupleTableSlot *peek;
} HeldRows;

extern void held_rows_init(HeldRows *held, TupleDesc desc, int capacity);
extern bool held_rows_have_room(const HeldRows *held);
extern void held_rows_put(HeldRows *held, TupleTableSlot *row);
extern TupleTableSlot *held_rows_peek(HeldRows *held, uint32 number);
extern TupleTableSlot *held_rows_take(HeldRows *held, TupleTableSlot *output);
extern void held_rows_clear(HeldRows *held);

/* This also works on a struct that is all zeros. */
static inline uint32
held_rows_count(const HeldRows *held)
{
	return held->next - held->oldest;
}

#endif /* FURROW_PREFETCH_HELD_ROWS_H */
