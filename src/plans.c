/*
 * plans.c
 *	  Finds the scans of a statement, and hands each to prefetch and convoy when it first runs.
 */
#include "postgres.h"

#include "convoy/convoy.h"
#include "exec/intercept.h"
#include "executor/executor.h"
#include "executor/instrument.h"
#include "miscadmin.h"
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
		if (IsA(node, SeqScanState) && convoy_enabled && convoy_is_available())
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
prepare_node(PlanState *node, void *query)
{
	PlanState *root = ((QueryDesc *) query)->planstate;

	if ((prefetch_enabled && prefetch_may_help(node)) ||
		(convoy_enabled && IsA(node, SeqScanState)))
		await_first_call(node, root);

	/* If a join's probes stall, prefetch will want this place. */
	if (IsA(node, NestLoopState) && prefetch_enabled &&
		((NestLoop *) node->plan)->nestParams != NIL)
		await_first_call(outerPlanState(node), root);
	if (unlikely(node->subPlan != NIL) && prefetch_enabled)
		prefetch_attach_filter(node, root);
	if (is_leaf(node))
		return false;

	planstate_tree_walker(node, prepare_node, query);
	if (IsA(node, ModifyTableState) && prefetch_enabled)
		prefetch_attach_write((ModifyTableState *) node, query);
	return false;
}

/* Is it the usual plan for the check of a foreign key, which has nothing to read ahead? */
static inline bool
locks_one_row(const PlanState *root)
{
	const IndexScanState *scan = (const IndexScanState *) outerPlanState(root);

	return IsA(root, LockRowsState) && IsA(scan, IndexScanState) &&
		   scan->iss_RelationDesc->rd_index->indisunique &&
		   scan->iss_NumScanKeys == IndexRelationGetNumberOfKeyAttributes(scan->iss_RelationDesc);
}

/* Call this when the executor has started. */
void
plans_prepare(QueryDesc *query, int eflags)
{
	if (unlikely(query->estate->es_instrument & INSTRUMENT_BUFFERS))
	{
		prefetch_count_query(query);
		prefetch_explain_query_start(query);
	}

	/* That is how the triggers of foreign keys run their queries. */
	if (unlikely(eflags & EXEC_FLAG_SKIP_TRIGGERS) && InNoForceRLSOperation() && prefetch_enabled)
	{
		prefetch_key_query(query);
		if (locks_one_row(query->planstate))
			return;
	}
	if (prefetch_enabled || convoy_enabled)
		prepare_node(query->planstate, query);
}

static TableScanDesc
attach_copy(HeapScanDesc scan)
{
	if (prefetch_enabled)
		prefetch_attach_copy(scan);
	return convoy_enabled && convoy_is_available() ? convoy_attach_copy(scan) : &scan->rs_base;
}

/*
 * Call this before a statement runs for which plans_follow_utility(), and
 * plans_end_utility() after it, even if it fails.
 */
UtilityWatch
plans_begin_utility(const Node *statement, DestReceiver *dest)
{
	const CopyStmt *copy = (const CopyStmt *) statement;
	UtilityWatch watch = {.dest = dest, .explains = IsA(statement, ExplainStmt)};

	if (watch.explains)
		watch.dest = prefetch_explain_begin((const ExplainStmt *) statement, dest);
	else if (copy->is_from && prefetch_enabled)
		watch.copy_from = copy_from_watch_begin(copy, prefetch_copy_row);
	else if (prefetch_enabled || convoy_enabled)
		watch.copy_to = copy_watch_begin(copy, attach_copy);
	return watch;
}

void
plans_end_utility(const UtilityWatch *watch)
{
	if (watch->explains)
		prefetch_explain_end(watch->dest);
	copy_watch_end(watch->copy_to);
	copy_from_watch_end(watch->copy_from);
}
