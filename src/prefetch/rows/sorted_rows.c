/*
 * sorted_rows.c
 *	  The coming rows of a sort.
 *
 * A sort cannot be peeked at, but once it has given its first row, all that is
 * left of its work is to hand over the others.  So we step in front of the
 * node, take rows early, and give them to its parent in the same order.
 *
 * Rows are taken only while the parent is asking for one.  At any other time
 * the parent may be using the last row, which the sort frees when it gives the next.
 */
#include "postgres.h"

#include "exec/intercept.h"
#include "exec/limit.h"
#include "executor/executor.h"
#include "prefetch/rows/coming_rows.h"
#include "prefetch/rows/held_rows.h"
#include "utils/tuplesort.h"

typedef struct SortedRows
{
	ComingRows base;
	Intercept intercept;
	HeldRows held;
	uint32 shown;	   /* the number of the next held row to show */
	bool ended;		   /* the sort has said that no row follows those held */
	LimitState *limit; /* the nearest above the sort, or NULL */
} SortedRows;

/* Stands in front of a sort that has spilled to disk. */
typedef struct MergeGuard
{
	Intercept intercept;
	bool called;
} MergeGuard;

static TupleTableSlot *
next_merged_row(PlanState *node)
{
	MergeGuard *guard = (MergeGuard *) intercept_find(node, next_merged_row);

	guard->called = true;
	ExecClearTuple(node->ps_ResultTupleSlot);
	return guard->intercept.next(node);
}

/*
 * The row that a sort has last given, or NULL if that cannot be looked at now.
 *
 * A sort that merges from disk frees that row and compares keys, which may fetch
 * large values, while its slot still points to the row.  So from the first time
 * that we meet such a sort, we empty the slot before each call.
 */
TupleTableSlot *
sort_present_row(SortState *node)
{
	PlanState *plan = &node->ss.ps;
	MergeGuard *guard = (MergeGuard *) intercept_find(plan, next_merged_row);
	TuplesortInstrumentation stats;

	if (node->datumSort || TupIsNull(plan->ps_ResultTupleSlot))
		return NULL;
	if (guard != NULL)
		return guard->called ? plan->ps_ResultTupleSlot : NULL;

	tuplesort_get_stats(node->tuplesortstate, &stats);
	if (stats.spaceType == SORT_SPACE_TYPE_MEMORY)
		return plan->ps_ResultTupleSlot;

	guard = MemoryContextAllocZero(plan->state->es_query_cxt, sizeof(MergeGuard));
	intercept_begin(&guard->intercept, NULL, plan, next_merged_row);
	return NULL;
}

static TupleTableSlot *
next_sorted_row(PlanState *node)
{
	Intercept *intercept = intercept_find(node, next_sorted_row);
	SortedRows *rows = prefetcher_owner(SortedRows, intercept, intercept);
	SortState *sort = castNode(SortState, node);

	/* It has been rescanned, and will sort afresh. */
	if (!sort->sort_Done)
	{
		held_rows_clear(&rows->held);
		rows->ended = false;
		return intercept->next(node);
	}

	for (int64 n = sort_rows_left(sort, rows->limit) - held_rows_count(&rows->held) - 1;
		 n > 0 && !rows->ended && held_rows_have_room(&rows->held); n--)
	{
		/* An earlier run may have been in memory, so that any MergeGuard is in front of us. */
		ExecClearTuple(node->ps_ResultTupleSlot);

		TupleTableSlot *row = intercept->next(node);

		rows->ended = TupIsNull(row);
		if (!rows->ended)
			held_rows_put(&rows->held, row);
	}
	if (held_rows_count(&rows->held) == 0)
		return rows->ended ? ExecClearTuple(node->ps_ResultTupleSlot) : intercept->next(node);
	return held_rows_take(&rows->held, node->ps_ResultTupleSlot);
}

static void
sorted_rows_seek(ComingRows *base)
{
	SortedRows *rows = (SortedRows *) base;

	rows->shown = rows->held.oldest;
}

static bool
sorted_rows_next(ComingRows *base, Prefetcher *prefetcher, TupleTableSlot **row)
{
	SortedRows *rows = (SortedRows *) base;

	/* The parent has overtaken us. */
	if ((int32) (rows->shown - rows->held.oldest) < 0)
		rows->shown = rows->held.oldest;
	*row = held_rows_peek(&rows->held, rows->shown);
	rows->shown += *row != NULL;
	return *row != NULL;
}

/*
 * Starts holding up to about "count" of a sort's rows.  Returns NULL if its
 * parent may go back among them.
 */
ComingRows *
coming_rows_of_sort(SortState *node, PlanState *root, int count)
{
	if (node->randomAccess)
		return NULL;

	/* The rows held must outlast any prefetcher. */
	MemoryContext caller = MemoryContextSwitchTo(node->ss.ps.state->es_query_cxt);
	SortedRows *rows = palloc0(sizeof(SortedRows));
	List *limits = limits_above(root, &node->ss.ps);

	rows->base = (ComingRows){sorted_rows_seek, sorted_rows_next, NULL};
	rows->limit = limits != NIL ? linitial(limits) : NULL;
	held_rows_init(&rows->held, ExecGetResultType(&node->ss.ps), count);
	intercept_begin(&rows->intercept, root, &node->ss.ps, next_sorted_row);
	MemoryContextSwitchTo(caller);
	return &rows->base;
}
