/*
 * plans.c
 *	  Finds the scans in a plan, and hands each to prefetch or convoy when it first runs.
 */
#include "postgres.h"

#include "exec/limit.h"
#include "convoy/convoy.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "plans.h"
#include "prefetch/prefetch.h"

/* What ExecProcNode holds in a node that has not run, and that nobody has hooked. */
static ExecProcNodeMtd unstarted;

void
plans_init(void)
{
	PlanState node;

	ExecSetExecProcNode(&node, NULL);
	unstarted = node.ExecProcNode;
}

/* Stands in for a node's first call, and then leaves the node to itself. */
static TupleTableSlot *
first_call(PlanState *node)
{
	if (IsA(node, SeqScanState))
		convoy_attach((SeqScanState *) node);
	else
		prefetch_attach(node);

	/* This also puts the node's own function in our place. */
	return unstarted(node);
}

static bool
is_wanted(const PlanState *node)
{
	if (IsA(node, IndexScanState) || IsA(node, IndexOnlyScanState) || IsA(node, NestLoopState))
		return prefetch_enabled;
	return IsA(node, SeqScanState) && convoy_enabled;
}

/* Does the node take all its input before it gives a row? */
static bool
is_blocking(const PlanState *node)
{
	if (IsA(node, AggState))
		return ((Agg *) node->plan)->aggstrategy == AGG_PLAIN ||
			   ((Agg *) node->plan)->aggstrategy == AGG_HASHED;
	return IsA(node, SortState) || IsA(node, HashState);
}

static bool
prepare_node(PlanState *node, void *limit)
{
	if (is_wanted(node))
	{
		/* A subplan can be reached twice. */
		if (node->ExecProcNode == unstarted)
		{
			node->ExecProcNode = first_call;
			if (limit != NULL)
				limit_remember(node, limit);
		}
	}
	else if (IsA(node, LimitState))
	{
		if (limit != NULL)
			limit_remember(node, limit);
		limit = node;
	}
	else if (limit != NULL && is_blocking(node))
		limit = NULL;

	return planstate_tree_walker(node, prepare_node, limit);
}

void
plans_prepare(PlanState *root)
{
	if (prefetch_enabled || convoy_enabled)
		prepare_node(root, NULL);
}
