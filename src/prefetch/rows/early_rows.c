/*
 * early_rows.c
 *	  Takes a node's rows early, from beneath its filter and its projection.
 *
 * The rows are copied, and go back into the node's slots in the same order.
 * Under one snapshot they are the rows that it would have read later.
 *
 * A selective filter would fill the memory with rows that come to nothing.  So
 * as long as its conditions are immutable and built in, we try them at once.  A
 * row that fails one of them without an error would fail it later too, and
 * nothing else would be computed for it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "exec/limit.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "prefetch/core/stalls.h"
#include "prefetch/rows/early_rows.h"

#define INITIAL_ROWS 32

/* In one call of early_rows_take() */
#define MAX_DROPPED 64

/* What the rows need lasts as long as the query. */
void
early_rows_init(EarlyRows *rows, const Driver *driver)
{
	PlanState *node = driver->intercept.node;
	MemoryContext caller = MemoryContextSwitchTo(node->state->es_query_cxt);
	TupleTableSlot *home = raw_row_home(driver);
	TupleDesc desc = raw_row_desc(driver, home);
	List *limits = limits_above(driver->intercept.root, node);
	List *conditions = NIL;
	ListCell *cell;

	*rows = (EarlyRows){
		.driver = driver,
		.desc = desc,
		.limit = limits != NIL ? linitial(limits) : NULL,
		.home = home,
		.ring = palloc(sizeof(EarlyRow) * INITIAL_ROWS),
		.mask = INITIAL_ROWS - 1,
		.peek = MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple),
	};
	foreach(cell, driver->whole ? NIL : node->plan->qual)
	{
		if (!early_expr_is_final(lfirst(cell)))
			break;
		conditions = lappend(conditions, lfirst(cell));
	}
	if (conditions != NIL)
		rows->filter = early_expr_begin(make_ands_explicit(conditions), node->state);
	MemoryContextSwitchTo(caller);
}

static void
grow_ring(EarlyRows *rows)
{
	uint32 mask = 2 * rows->mask + 1;
	EarlyRow *ring = palloc(sizeof(EarlyRow) * (mask + 1));

	for (uint32 number = rows->oldest; number != rows->next; number++)
		ring[number & mask] = rows->ring[number & rows->mask];
	pfree(rows->ring);
	rows->ring = ring;
	rows->mask = mask;
}

static inline Size
size_of(HeapTuple tuple)
{
	return 2 * sizeof(EarlyRow) + HEAPTUPLESIZE + tuple->t_len;
}

/* Holds a row that has just been fetched. */
void
early_rows_hold(EarlyRows *rows, RawRow row)
{
	PlanState *node = rows->driver->intercept.node;
	MemoryContext caller = MemoryContextSwitchTo(node->state->es_query_cxt);
	HeapTuple tuple = raw_row_copy(rows->driver, row, rows->desc);

	if (early_rows_count(rows) > rows->mask)
		grow_ring(rows);
	MemoryContextSwitchTo(caller);

	rows->ring[rows->next++ & rows->mask] =
		(EarlyRow){.tuple = tuple, .dropped_before = rows->dropped, .recheck = row.recheck};
	rows->bytes += size_of(tuple);
	rows->dropped = 0;
	rows->taken++;
}

static inline bool
is_rejected(const EarlyRows *rows, RawRow row)
{
	Datum value;
	bool isnull;

	/* The recheck comes first, and might fail. */
	return rows->filter != NULL && !row.recheck &&
		   early_expr_eval(rows->filter, row.slot, &value, &isnull) &&
		   (isnull || !DatumGetBool(value));
}

/*
 * Fetches rows before their time, until one is held, a block has been read, or a
 * few have been dropped.  The node must have given one in this run.
 */
TakeResult
early_rows_take(EarlyRows *rows)
{
	PlanState *node = rows->driver->intercept.node;

	if (rows->ended || rows->bytes >= (Size) work_mem * 1024 ||
		(IsA(node, SortState) &&
		 sort_rows_left((SortState *) node, rows->limit) <= early_rows_count(rows)))
		return TAKE_NONE;

	int64 reads = pages_read();

	for (int count = 0; count < MAX_DROPPED && pages_read() == reads; count++)
	{
		RawRow row = raw_row_fetch_early(rows->driver, &rows->ended, &rows->error);

		if (row.slot == NULL)
			return TAKE_NONE;
		if (!is_rejected(rows, row))
		{
			early_rows_hold(rows, row);
			return TAKE_HELD;
		}
		rows->dropped++;
		rows->taken++;
	}
	return TAKE_DROPPED;
}

/* Shows a row that is held, until the next call of any of these functions. */
TupleTableSlot *
early_rows_peek(EarlyRows *rows, uint32 number)
{
	return ExecStoreHeapTuple(early_rows_find(rows, number)->tuple, rows->peek, false);
}

/*
 * Puts the oldest row back into the node.  If none is held, the result has no
 * slot, and the node has caught up with what was taken.
 */
RawRow
early_rows_release(EarlyRows *rows)
{
	PlanState *node = rows->driver->intercept.node;
	EarlyRow *row = early_rows_find(rows, rows->oldest);

	if (row == NULL)
	{
		if (rows->error != NULL)
			ReThrowError(rows->error);

		/* WHERE CURRENT OF takes any scan with a row in its slot to be on that row. */
		ExecClearTuple(rows->home);
		InstrCountFiltered1(node, rows->dropped);
		rows->dropped = rows->taken = 0;
		return (RawRow){0};
	}

	raw_row_restore(rows->driver, rows->home, early_rows_peek(rows, rows->oldest));
	if (rows->present != NULL)
		heap_freetuple(rows->present);
	rows->present = row->tuple;
	rows->oldest++;
	rows->given++;
	rows->bytes -= size_of(row->tuple);
	rows->taken -= row->dropped_before + 1;
	InstrCountFiltered1(node, row->dropped_before);
	return (RawRow){rows->home, row->recheck};
}

/* Drops the rows and any error that are held.  Call this when the node is rescanned. */
void
early_rows_clear(EarlyRows *rows)
{
	while (early_rows_count(rows) > 0)
		heap_freetuple(rows->ring[rows->oldest++ & rows->mask].tuple);
	rows->bytes = 0;
	rows->dropped = rows->taken = rows->given = 0;
	rows->ended = false;
	if (rows->error != NULL)
		FreeErrorData(rows->error);
	rows->error = NULL;
}
