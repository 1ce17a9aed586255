/*
 * pipelines.c
 *	  Finds the nodes of a plan whose rows lead to probes.
 *
 * A node probes if it is a nested loop that passes parameters to an index scan,
 * or has a subquery that does, or if it changes a table.  We go down the plan,
 * remembering the nodes that we have passed since the last one that takes in all
 * its input.  If one of those probes, then the next node that has rows of its own
 * is the driver of a pipeline.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "executor/hashjoin.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/probes/pipelines.h"
#include "prefetch/rows/early_input.h"
#include "prefetch/rows/early_plans.h"
#include "prefetch/rows/raw_rows.h"
#include "prefetch/sources/sources.h"
#include "utils/syscache.h"

typedef struct Walk
{
	PlanState *root;
	List *cte_scans;
	List *pipelines;
	Bitmapset *subplans; /* that have been walked */
	bool hides_rows;
} Walk;

static void walk_node(Walk *walk, PlanState *node, Pipeline above);
static bool walk_inputs(Walk *walk, PlanState *node, Pipeline above, Pipeline through);

static bool
find_probed_table(PlanState *node, void *table)
{
	if ((IsA(node, IndexScanState) || IsA(node, IndexOnlyScanState) ||
		 IsA(node, BitmapHeapScanState)) &&
		node->plan->extParam != NULL)
	{
		*(Relation *) table = ((ScanState *) node)->ss_currentRelation;
		return true;
	}
	return planstate_tree_walker(node, find_probed_table, table);
}

/* A table that the node's subqueries probe for each row, or NULL. */
Relation
subqueries_probe(const PlanState *node)
{
	Relation table = NULL;
	ListCell *cell;

	foreach(cell, node->subPlan)
	{
		const SubPlanState *subquery = lfirst(cell);

		if (subquery->subplan->parParam != NIL && find_probed_table(subquery->planstate, &table))
			break;
	}
	return table;
}

static bool
collect_cte_scans(PlanState *node, void *context)
{
	Walk *walk = context;

	if (IsA(node, CteScanState))
		walk->cte_scans = list_append_unique_ptr(walk->cte_scans, node);
	return planstate_tree_walker(node, collect_cte_scans, context);
}

/* If a CTE has one scan, all its rows go there as they are made. */
static bool
has_one_scan(const Walk *walk, const PlanState *cte)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, walk->cte_scans)
		count += ((CteScanState *) lfirst(cell))->cteplanstate == cte;
	return count == 1;
}

/* The pipeline with one more node at its lower end.  "table" is one that this probes, or NULL. */
static Pipeline
extend(Pipeline pipeline, PlanState *node, Relation table)
{
	if (table != NULL)
	{
		pipeline.prober = node;
		pipeline.table = table;
	}
	if (pipeline.prober != NULL)
		pipeline.nodes = lappend(list_copy(pipeline.nodes), node);
	return pipeline;
}

static void
walk_subplans(Walk *walk, List *subplans)
{
	ListCell *cell;

	foreach(cell, subplans)
	{
		const SubPlanState *subplan = lfirst(cell);
		int id = subplan->subplan->plan_id;

		if (bms_is_member(id, walk->subplans) || (subplan->subplan->subLinkType == CTE_SUBLINK &&
												  has_one_scan(walk, subplan->planstate)))
			continue;
		walk->subplans = bms_add_member(walk->subplans, id);
		walk_node(walk, subplan->planstate, (Pipeline){0});
	}
}

/* The pipeline as it is below a node that never goes back among its input's rows. */
static inline Pipeline
forward_only(Pipeline pipeline, bool lags)
{
	pipeline.reversible = false;
	pipeline.lags |= lags && pipeline.prober != NULL;
	return pipeline;
}

static void
walk_join(Walk *walk, JoinState *join, Pipeline above, Pipeline through)
{
	Pipeline outer = forward_only(through, IsA(join, MergeJoinState));
	Pipeline inner = outer;
	Relation table = NULL;

	if (IsA(join, NestLoopState) && ((NestLoop *) join->ps.plan)->nestParams != NIL &&
		find_probed_table(innerPlanState(join), &table))
		outer = forward_only(extend(above, &join->ps, table), false);

	/* A join that stops at the first match leaves no rows to look ahead to. */
	if (IsA(join, MergeJoinState))
		inner.reversible = !((MergeJoinState *) join)->mj_SkipMarkRestore;
	else if (IsA(join, HashJoinState) || join->single_match || join->jointype == JOIN_ANTI)
		inner = (Pipeline){0};

	walk_node(walk, outerPlanState(join), outer);
	walk_node(walk, innerPlanState(join), inner);
}

static void
walk_children(Walk *walk, PlanState **children, int count, Pipeline through)
{
	for (int i = 0; i < count; i++)
		walk_node(walk, children[i], through);
}

static void
add_pipeline(Walk *walk, Pipeline found)
{
	Pipeline *pipeline = palloc(sizeof(Pipeline));

	*pipeline = found;
	pipeline->hides_rows = walk->hides_rows;
	walk->pipelines = lappend(walk->pipelines, pipeline);
}

static void
walk_modify(Walk *walk, ModifyTableState *node, Pipeline above)
{
	PlanState *input = outerPlanState(node);
	Pipeline through =
		forward_only(extend(above, &node->ps, node->rootResultRelInfo->ri_RelationDesc), false);

	through.writes = true;
	if (!modify_table_takes_all_rows(node) || !early_input_is_needed(node, walk->root))
	{
		walk_node(walk, input, through);
		return;
	}

	through = extend(through, input, NULL);
	through.early_plan = list_make1(input);
	add_pipeline(walk, through);
	walk_subplans(walk, input->initPlan);
	walk_inputs(walk, input, (Pipeline){0}, (Pipeline){0});
}

/* Returns false if the pipeline ends at the node, which has rows of its own to drive it. */
static bool
walk_inputs(Walk *walk, PlanState *node, Pipeline above, Pipeline through)
{
	PlanState *outer = outerPlanState(node);

	switch (nodeTag(node))
	{
		case T_NestLoopState:
		case T_HashJoinState:
		case T_MergeJoinState:
			walk_join(walk, (JoinState *) node, above, through);
			return true;
		case T_ModifyTableState:
			walk_modify(walk, (ModifyTableState *) node, above);
			return true;
		case T_AppendState:
			walk_children(walk, ((AppendState *) node)->appendplans,
						  ((AppendState *) node)->as_nplans, through);
			return true;
		case T_MergeAppendState:
			walk_children(walk, ((MergeAppendState *) node)->mergeplans,
						  ((MergeAppendState *) node)->ms_nplans, forward_only(through, true));
			return true;
		case T_RecursiveUnionState:
			walk_node(walk, outer, forward_only(through, false));
			walk_node(walk, innerPlanState(node), forward_only(through, false));
			return true;
		case T_SubqueryScanState:
			walk_node(walk, ((SubqueryScanState *) node)->subplan, through);
			return true;
		case T_CteScanState:
			if (!has_one_scan(walk, ((CteScanState *) node)->cteplanstate))
				return false;
			walk_node(walk, ((CteScanState *) node)->cteplanstate, forward_only(through, false));
			return true;
		case T_ResultState:
		case T_LimitState:
		case T_LockRowsState:
			walk_node(walk, outer, through);
			return true;
		case T_MaterialState:
		case T_MemoizeState:
		case T_ProjectSetState:
		case T_UniqueState:
			walk_node(walk, outer, forward_only(through, false));
			return true;
		case T_GroupState:
		case T_IncrementalSortState:
		case T_WindowAggState:
			walk_node(walk, outer, forward_only(through, true));
			return true;
		case T_AggState:
			if (((Agg *) node->plan)->aggstrategy == AGG_SORTED)
			{
				walk_node(walk, outer, forward_only(through, true));
				return true;
			}

			/* Its subqueries may be in the aggregates' arguments. */
			walk_node(walk, outer, extend((Pipeline){0}, node, subqueries_probe(node)));

			/*
			 * Those in its result run once if it has no groups.  A pipeline for them would
			 * only give a reason for not being helped, and hide the arguments' reason.
			 */
			return ((Agg *) node->plan)->aggstrategy == AGG_PLAIN && above.prober == NULL;
		case T_CustomScanState:
		case T_ForeignScanState:
		case T_BitmapHeapScanState:
			/* A bitmap is not rows, and we cannot know what the others do with theirs. */
			return false;
		default:
			walk_node(walk, outer, (Pipeline){0});
			walk_node(walk, innerPlanState(node), (Pipeline){0});
			return false;
	}
}

/* Would a forecast know little of the node's results from one row of its input? */
static bool
is_hard_to_foresee(const PlanState *node)
{
	const HashJoinState *join = (const HashJoinState *) node;

	switch (nodeTag(node))
	{
		case T_AggState:
			return !node_can_be_split(node) && ((Agg *) node->plan)->aggstrategy != AGG_PLAIN;
		case T_HashJoinState:
			/* It gives the inner rows without a match at its end, and spilled rows later. */
			return join->hj_NullOuterTupleSlot != NULL ||
				   (join->hj_HashTable != NULL && join->hj_HashTable->nbatch > 1);
		case T_GroupState:
		case T_MergeJoinState:
		case T_SetOpState:
		case T_UniqueState:
		case T_WindowAggState:
			return true;
		default:
			return false;
	}
}

/* "above" has the nodes that get this one's rows, from the highest that probes. */
static void
walk_node(Walk *walk, PlanState *node, Pipeline above)
{
	if (node == NULL)
		return;
	check_stack_depth();

	Pipeline through = extend(above, node, subqueries_probe(node));

	walk_subplans(walk, node->initPlan);
	walk_subplans(walk, node->subPlan);
	if (through.prober != NULL && is_hard_to_foresee(node))
		through.early_plan = early_plan_nodes(node);
	if (through.early_plan != NIL)
		walk_inputs(walk, node, (Pipeline){0}, (Pipeline){0});
	if (through.early_plan != NIL ||
		(!walk_inputs(walk, node, above, through) && through.prober != NULL))
		add_pipeline(walk, through);
}

static bool
has_row_security(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));

	/* A partition that has been pruned is not locked, and may be gone. */
	if (!HeapTupleIsValid(tuple))
		return false;

	bool enabled = ((Form_pg_class) GETSTRUCT(tuple))->relrowsecurity;

	ReleaseSysCache(tuple);
	return enabled;
}

static bool
statement_hides_rows(const EState *estate)
{
	ListCell *cell;

	foreach(cell, estate->es_range_table)
	{
		const RangeTblEntry *entry = lfirst(cell);

		/* A view's owner may be subject to policies that the session's user is not. */
		if (entry->security_barrier ||
			(entry->rtekind == RTE_RELATION && has_row_security(entry->relid)))
			return true;
	}
	return false;
}

/* Returns a list of Pipelines, whose drivers may be of any kind. */
List *
pipelines_of_plan(PlanState *root)
{
	Walk walk = {.root = root, .hides_rows = statement_hides_rows(root->state)};

	collect_cte_scans(root, &walk);
	walk_node(&walk, root,
			  (Pipeline){.reversible = (root->state->es_top_eflags & EXEC_FLAG_BACKWARD) != 0});
	return walk.pipelines;
}
