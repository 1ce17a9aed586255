/*
 * explain.c
 *	  Shows in EXPLAIN what was prefetched for each node.
 */
#include "postgres.h"

#include "common/compat.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/prefetch.h"
#include "prefetch/report/explain.h"
#include "prefetch/report/reasons.h"

static inline int64
reads_of(const PlanState *node)
{
	const Instrumentation *counted = node->instrument != NULL ? compat_node_usage(node) : NULL;

	return counted != NULL ? counted->bufusage.shared_blks_read + counted->bufusage.local_blks_read
						   : 0;
}

static bool
subtract_reads(PlanState *child, void *reads)
{
	*(int64 *) reads -= reads_of(child);
	return false;
}

/* Takes a node that has run.  The result's reason may be in the current memory context. */
NodeReport
explain_make_report(PlanState *node)
{
	bool has_waited = counts_query_has_waited(node->state);
	const NodeReport *kept = counts_of_node(node);
	NodeReport report = kept != NULL ? *kept : (NodeReport){.reason = NULL};
	int64 own_reads = reads_of(node);

	planstate_tree_walker(node, subtract_reads, &own_reads);
	if (report.counts.requested == 0 && report.reason == NULL && has_waited &&
		own_reads >= MIN_READS_FOR_REASON)
		report.reason = reason_for_node(node, counts_functions_were_helped(node->state));
	return report;
}

void
explain_report(const NodeReport *report, ExplainState *es)
{
	const PrefetchCounts *counts = &report->counts;

	if (counts->requested == 0)
	{
		if (report->reason != NULL)
			ExplainPropertyText("Prefetch Off", report->reason, es);
		return;
	}

	/* The node has not been ended yet, but goes no further. */
	int64 wasted = counts->requested - counts->used;
	double saved_ms = (double) Max(counts->saved_ns, 0) / 1e6;

	if (es->format == EXPLAIN_FORMAT_TEXT)
	{
		ExplainPropertyText("Prefetch",
							psprintf("scans=" INT64_FORMAT " requested=" INT64_FORMAT
									 " used=" INT64_FORMAT " wasted=" INT64_FORMAT " saved=%.3f ms",
									 counts->runs, counts->requested, counts->used, wasted,
									 saved_ms),
							es);
		return;
	}
	ExplainPropertyInteger("Prefetch Scans Helped", NULL, counts->runs, es);
	ExplainPropertyInteger("Prefetch Blocks Requested", NULL, counts->requested, es);
	ExplainPropertyInteger("Prefetch Blocks Used", NULL, counts->used, es);
	ExplainPropertyInteger("Prefetch Blocks Wasted", NULL, wasted, es);
	ExplainPropertyFloat("Prefetch Time Saved", "ms", saved_ms, 3, es);
}

/*
 * Adds our lines to a node in EXPLAIN (ANALYZE, BUFFERS).  Without BUFFERS we add none,
 * since the user then expects output that does not depend on what is cached.
 */
void
prefetch_explain(PlanState *node, ExplainState *es)
{
	if (!es->analyze || !es->buffers)
		return;

	NodeReport report = explain_make_report(node);

	explain_report(&report, es);
}
