/*
 * held_rows.c
 *	  Holds rows that were taken from a node early, until its parent asks for them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "prefetch/rows/held_rows.h"
#include "utils/memutils.h"

/* The rows are kept in the current memory context, which must last as long as the node. */
void
held_rows_init(HeldRows *held, TupleDesc desc, int capacity)
{
	uint32 size = pg_nextpower2_32(Max(capacity, 2));

	*held = (HeldRows){
		.tuples = palloc(sizeof(MinimalTuple) * size),
		.mask = size - 1,

		/* A copy of the descriptor has no reference count, so the slot needs no clean-up. */
		.peek = MakeSingleTupleTableSlot(CreateTupleDescCopyConstr(desc), &TTSOpsMinimalTuple),
	};
}

bool
held_rows_have_room(const HeldRows *held)
{
	return held_rows_count(held) <= held->mask && held->bytes < (Size) work_mem * 1024;
}

void
held_rows_put(HeldRows *held, TupleTableSlot *row)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(held->tuples));
	MinimalTuple tuple = ExecCopySlotMinimalTuple(row);

	MemoryContextSwitchTo(caller);
	Assert(held_rows_count(held) <= held->mask);
	held->tuples[held->next++ & held->mask] = tuple;
	held->bytes += tuple->t_len;
}

/* Shows a row until the next call of any of these functions.  Returns NULL if it is not held. */
TupleTableSlot *
held_rows_peek(HeldRows *held, uint32 number)
{
	if (number - held->oldest >= held_rows_count(held))
		return NULL;
	return ExecStoreMinimalTuple(held->tuples[number & held->mask], held->peek, false);
}

/* Moves the oldest row into "output", and returns that. */
TupleTableSlot *
held_rows_take(HeldRows *held, TupleTableSlot *output)
{
	Assert(held_rows_count(held) > 0);

	MinimalTuple tuple = held->tuples[held->oldest++ & held->mask];

	held->bytes -= tuple->t_len;
	ExecForceStoreMinimalTuple(tuple, output, true);
	return output;
}

void
held_rows_clear(HeldRows *held)
{
	while (held_rows_count(held) > 0)
		pfree(held->tuples[held->oldest++ & held->mask]);
	held->bytes = 0;
}
