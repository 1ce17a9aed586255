/*
 * plans.c
 *	  Finds the scans of a statement, and hands each to prefetch and convoy when it first runs.
 */
#include "postgres.h"

#include "convoy/convoy.h"
#include "exec/intercept.h"
#include "nodes/nodeFuncs.h"
#include "plans.h"
#include "prefetch/prefetch.h"

typedef struct FirstCall
{
	Intercept intercept;
	bool done;
} FirstCall;

/* Stands in for a node's first call.  Another extension may go on calling it after that. */
static TupleTableSlot *
first_call(PlanState *node)
{
	FirstCall *call = (FirstCall *) intercept_find(node, first_call);

	if (!call->done)
	{
		call->done = true;
		intercept_step_aside(&call->intercept);
		if (prefetch_enabled && prefetch_may_help(node))
			prefetch_attach(node, call->intercept.root);
		if (convoy_enabled && IsA(node, SeqScanState))
			convoy_attach((SeqScanState *) node, call->intercept.root);
	}
	return call->intercept.next(node);
}

/* Most nodes are scans with nothing below them, which it takes the walker a while to find out. */
static inline bool
is_leaf(const PlanState *node)
{
	return (IsA(node, IndexScanState) || IsA(node, IndexOnlyScanState) || IsA(node, SeqScanState) ||
			IsA(node, BitmapIndexScanState) || IsA(node, FunctionScanState)) &&
		   node->initPlan == NIL && node->subPlan == NIL;
}

static inline void
await_first_call(PlanState *node, PlanState *root)
{
	/* A subplan can be reached twice. */
	if (intercept_find(node, first_call) != NULL)
		return;

	FirstCall *call = MemoryContextAlloc(node->state->es_query_cxt, sizeof(FirstCall));

	call->done = false;
	intercept_begin(&call->intercept, root, node, first_call);
	call->intercept.keeps_place = true;
}

static bool
prepare_node(PlanState *node, void *root)
{
	if ((prefetch_enabled && prefetch_may_help(node)) ||
		(convoy_enabled && IsA(node, SeqScanState)))
		await_first_call(node, root);

	/* If a join's probes stall, prefetch will want this place. */
	if (IsA(node, NestLoopState) && prefetch_enabled &&
		((NestLoop *) node->plan)->nestParams != NIL)
		await_first_call(outerPlanState(node), root);
	if (unlikely(node->subPlan != NIL) && prefetch_enabled)
		prefetch_attach_filter(node, root);
	return !is_leaf(node) && planstate_tree_walker(node, prepare_node, root);
}

/* Call this when the executor has started. */
void
plans_prepare(PlanState *root)
{
	if (prefetch_enabled || convoy_enabled)
		prepare_node(root, root);
}

static TableScanDesc
attach_copy(HeapScanDesc scan)
{
	if (prefetch_enabled)
		prefetch_attach_copy(scan);
	return convoy_enabled ? convoy_attach_copy(scan) : &scan->rs_base;
}

/* Call this before a COPY runs, and copy_watch_end() after it. */
CopyWatch *
plans_prepare_copy(const CopyStmt *statement)
{
	return prefetch_enabled || convoy_enabled ? copy_watch_begin(statement, attach_copy) : NULL;
}
