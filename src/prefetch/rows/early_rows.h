/*
 * early_rows.h
 *	  Takes a node's rows early, from beneath its filter and its projection.
 */
#ifndef FURROW_PREFETCH_EARLY_ROWS_H
#define FURROW_PREFETCH_EARLY_ROWS_H

#include "exec/intercept.h"
#include "prefetch/rows/early_expr.h"
#include "prefetch/rows/raw_rows.h"

typedef struct EarlyRow
{
	HeapTuple tuple;
	int64 dropped_before; /* rows between the last one held and this */
	bool recheck;

	/* For the holder's use; zero at first. */
	bool is_step;
	bool probes;
	int16 passes;
	int16 awaited;
	int32 blocks;
	int32 expected;
} EarlyRow;

/* Rows are numbered as they come in, and leave in the same order.  The numbers may wrap. */
typedef struct EarlyRows
{
	const Driver *driver;
	uint32 oldest;			 /* the number of the next to leave */
	uint32 next;			 /* and of the next to come in */
	bool ended;				 /* the node has said that no row follows those held */
	int64 taken;			 /* rows held or dropped that the node has yet to come to */
	int64 given;			 /* rows that have left in this run */
	const LimitState *limit; /* the nearest above the node, or NULL */

	/* Private to early_rows.c */
	EarlyRow *ring;
	uint32 mask; /* its size, less one */
	Size bytes;
	int64 dropped;	   /* since the last row that was held */
	EarlyExpr *filter; /* the node's first conditions, or NULL */
	HeapTuple present; /* the last row to leave, which the node's slots may point into */
	ErrorData *error;  /* with which the node has ended, or NULL */
	TupleDesc desc;
	TupleTableSlot *home;
	TupleTableSlot *peek;
} EarlyRows;

typedef enum TakeResult
{
	TAKE_HELD,
	TAKE_DROPPED, /* the node's filter would have rejected all that were fetched */
	TAKE_NONE	  /* there is none to be had now */
} TakeResult;

extern void early_rows_init(EarlyRows *rows, const Driver *driver);
extern void early_rows_hold(EarlyRows *rows, RawRow row);
extern TakeResult early_rows_take(EarlyRows *rows);
extern TupleTableSlot *early_rows_peek(EarlyRows *rows, uint32 number);
extern RawRow early_rows_release(EarlyRows *rows);
extern void early_rows_clear(EarlyRows *rows);

/* These two also work on a struct that is all zeros. */
static inline uint32
early_rows_count(const EarlyRows *rows)
{
	return rows->next - rows->oldest;
}

/* Returns NULL if the row is not held.  The result lasts until another row is. */
static inline EarlyRow *
early_rows_find(const EarlyRows *rows, uint32 number)
{
	return number - rows->oldest < early_rows_count(rows) ? &rows->ring[number & rows->mask] : NULL;
}

#endif /* FURROW_PREFETCH_EARLY_ROWS_H */
