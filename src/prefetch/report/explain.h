/*
 * explain.h
 *	  Shows in EXPLAIN what was prefetched for each node.  Private to src/prefetch/report.
 */
#ifndef FURROW_PREFETCH_EXPLAIN_H
#define FURROW_PREFETCH_EXPLAIN_H

#include "commands/explain.h"
#include "common/compat.h"
#include "prefetch/report/counts.h"

#if HAVE_EXPLAIN_NODE_HOOK
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

extern NodeReport explain_make_report(PlanState *node);
extern void explain_report(const NodeReport *report, ExplainState *es);

#endif /* FURROW_PREFETCH_EXPLAIN_H */
