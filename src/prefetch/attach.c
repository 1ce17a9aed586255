/*
 * attach.c
 *	  Gives each kind of node to its sources.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "prefetch/prefetch.h"
#include "prefetch/report/untimed.h"
#include "prefetch/sources/sources.h"
#include "utils/snapmgr.h"

static pg_noinline void
attach_bitmap_inputs(PlanState *node, Relation table, PlanState *root)
{
	if (IsA(node, BitmapIndexScanState))
		bitmap_index_attach((BitmapIndexScanState *) node, table, root);
	for (int i = 0; IsA(node, BitmapAndState) && i < ((BitmapAndState *) node)->nplans; i++)
		attach_bitmap_inputs(((BitmapAndState *) node)->bitmapplans[i], table, root);
	for (int i = 0; IsA(node, BitmapOrState) && i < ((BitmapOrState *) node)->nplans; i++)
		attach_bitmap_inputs(((BitmapOrState *) node)->bitmapplans[i], table, root);
}

/*
 * Call this just before the first row of a node that prefetch_may_help(), with
 * the top of its plan.
 */
void
prefetch_attach(PlanState *node, PlanState *root)
{
	Assert(prefetch_may_help(node));
	if (!IsMVCCSnapshot(node->state->es_snapshot))
		return;

	/* Another access method's TIDs need not name blocks. */
	Relation table = ((ScanState *) node)->ss_currentRelation;

	if (table->rd_tableam != GetHeapamTableAmRoutine())
	{
		untimed_follow(node, WORK_OTHER, table, NULL);
		return;
	}

	if (IsA(node, BitmapHeapScanState))
	{
		bitmap_heap_attach((BitmapHeapScanState *) node, root);
		attach_bitmap_inputs(outerPlanState(node), table, root);
	}
	else if (!IsA(node, SeqScanState))
		index_scan_attach(node, root);

	if (OidIsValid(table->rd_rel->reltoastrelid) && !IsA(node, IndexOnlyScanState))
		toast_fetch_attach((ScanState *) node, root);
}

/* The same for a node with subqueries, when the executor has started.  It may be called twice. */
void
prefetch_attach_filter(PlanState *node, PlanState *root)
{
	if (node->qual != NULL)
		probes_attach_filter(node, root);
}

/* The same for the scan of a COPY TO, in a memory context that goes when that ends. */
void
prefetch_attach_copy(HeapScanDesc scan)
{
	if (OidIsValid(scan->rs_base.rs_rd->rd_rel->reltoastrelid) &&
		(scan->rs_base.rs_flags & SO_ALLOW_PAGEMODE))
		toast_fetch_attach_copy(scan);
}
