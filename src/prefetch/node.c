/*
 * node.c
 *	  Gives an index scan a tap and a nested loop a feeder, and shows in EXPLAIN what came of it.
 */
#include "postgres.h"

#include "common/compat.h"
#include "executor/executor.h"
#include "prefetch/join.h"
#include "prefetch/prefetch.h"
#include "prefetch/probe.h"
#include "prefetch/tap.h"

#if HAVE_EXPLAIN_NODE_HOOK
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

bool prefetch_enabled = true;
int prefetch_depth = PREFETCH_DEFAULT_DEPTH;
bool prefetch_forced = false;

/*
 * A node makes its scan descriptor in the same call that starts to use it,
 * which leaves no moment to add a tap.  So these two make it beforehand, as the
 * executor does for a parallel scan.  Keys that are not ready yet get passed on
 * by the rescan that computes them.
 */
static void
open_index_scan(IndexScanState *node, TapSource *source)
{
	if (node->iss_ScanDesc == NULL)
	{
		node->iss_ScanDesc = compat_index_beginscan(
			node->ss.ss_currentRelation, node->iss_RelationDesc, node->ss.ps.state->es_snapshot,
			&node->iss_Instrument, node->iss_NumScanKeys, node->iss_NumOrderByKeys);
		if (node->iss_NumRuntimeKeys == 0 || node->iss_RuntimeKeysReady)
			index_rescan(node->iss_ScanDesc, node->iss_ScanKeys, node->iss_NumScanKeys,
						 node->iss_OrderByKeys, node->iss_NumOrderByKeys);
	}
	source->scan = node->iss_ScanDesc;
	source->keys = node->iss_ScanKeys;
	source->orderbys = node->iss_OrderByKeys;
	source->plan_direction = ((IndexScan *) node->ss.ps.plan)->indexorderdir;
}

static void
open_index_only_scan(IndexOnlyScanState *node, TapSource *source)
{
	if (node->ioss_ScanDesc == NULL)
	{
		node->ioss_ScanDesc = compat_index_beginscan(
			node->ss.ss_currentRelation, node->ioss_RelationDesc, node->ss.ps.state->es_snapshot,
			&node->ioss_Instrument, node->ioss_NumScanKeys, node->ioss_NumOrderByKeys);
		node->ioss_ScanDesc->xs_want_itup = true;
		if (node->ioss_NumRuntimeKeys == 0 || node->ioss_RuntimeKeysReady)
			index_rescan(node->ioss_ScanDesc, node->ioss_ScanKeys, node->ioss_NumScanKeys,
						 node->ioss_OrderByKeys, node->ioss_NumOrderByKeys);
	}
	source->scan = node->ioss_ScanDesc;
	source->keys = node->ioss_ScanKeys;
	source->orderbys = node->ioss_OrderByKeys;
	source->plan_direction = ((IndexOnlyScan *) node->ss.ps.plan)->indexorderdir;
}

/* Call this just before the first row of an index scan, an index-only scan or a nested loop. */
void
prefetch_attach(PlanState *node)
{
	TapSource source = {.node = node};

	if (IsA(node, NestLoopState))
	{
		join_attach((NestLoopState *) node);
		return;
	}
	if (IsA(node, IndexScanState))
		open_index_scan((IndexScanState *) node, &source);
	else
		open_index_only_scan((IndexOnlyScanState *) node, &source);
	tap_attach(&source);
}

#if HAVE_EXPLAIN_NODE_HOOK
void
prefetch_explain(PlanState *node, ExplainState *es)
{
	PrefetchCounts counts = {0};

	if (IsA(node, IndexScanState) || IsA(node, IndexOnlyScanState))
		tap_count(probe_scan_of(node), &counts);
	else if (IsA(node, NestLoopState))
		join_count((NestLoopState *) node, &counts);

	/* Whoever turns BUFFERS off wants output that does not depend on what is cached. */
	if (!es->analyze || !es->buffers || counts.requested == 0)
		return;

	if (es->format == EXPLAIN_FORMAT_TEXT)
	{
		ExplainIndentText(es);
		appendStringInfo(es->str,
						 "Prefetch: scans=" INT64_FORMAT " requested=" INT64_FORMAT
						 " used=" INT64_FORMAT " wasted=" INT64_FORMAT "\n",
						 counts.runs, counts.requested, counts.used, counts.wasted);
	}
	else
	{
		ExplainPropertyInteger("Prefetch Scans Helped", NULL, counts.runs, es);
		ExplainPropertyInteger("Prefetch Blocks Requested", NULL, counts.requested, es);
		ExplainPropertyInteger("Prefetch Blocks Used", NULL, counts.used, es);
		ExplainPropertyInteger("Prefetch Blocks Wasted", NULL, counts.wasted, es);
	}
}
#endif
