/*
 * explain.c
 *	  Shows in EXPLAIN what was prefetched for each node.
 */
#include "postgres.h"

#include "common/compat.h"
#include "prefetch/core/counts.h"
#include "prefetch/prefetch.h"

#if HAVE_EXPLAIN_NODE_HOOK

#include "commands/explain_format.h"
#include "commands/explain_state.h"

void
prefetch_explain(PlanState *node, ExplainState *es)
{
	/* Whoever turns BUFFERS off wants output that does not depend on what is cached. */
	const PrefetchCounts *counts = es->analyze && es->buffers ? counts_find(node) : NULL;

	if (counts == NULL)
		return;
	if (counts->requested == 0)
	{
		if (counts_find_reason(node) != NULL)
			ExplainPropertyText("Prefetch Off", counts_find_reason(node), es);
		return;
	}

	/* The node has not been ended yet, but goes no further. */
	int64 wasted = counts->requested - counts->used;

	if (es->format == EXPLAIN_FORMAT_TEXT)
	{
		ExplainIndentText(es);
		appendStringInfo(es->str,
						 "Prefetch: scans=" INT64_FORMAT " requested=" INT64_FORMAT
						 " used=" INT64_FORMAT " wasted=" INT64_FORMAT "\n",
						 counts->runs, counts->requested, counts->used, wasted);
	}
	else
	{
		ExplainPropertyInteger("Prefetch Scans Helped", NULL, counts->runs, es);
		ExplainPropertyInteger("Prefetch Blocks Requested", NULL, counts->requested, es);
		ExplainPropertyInteger("Prefetch Blocks Used", NULL, counts->used, es);
		ExplainPropertyInteger("Prefetch Blocks Wasted", NULL, wasted, es);
	}
}

#endif /* HAVE_EXPLAIN_NODE_HOOK */
