/*
 * compile.c
 *	  Makes a forecast from the nodes of a pipeline.
 *
 * We go down from the pipeline's top, and add stages on the way back up.  A node
 * on the pipeline gets its rows from the driver.  Any other is part of an inner
 * side or a subquery, and gets them from searches.  A node that we cannot follow
 * yields one doubtful row, none of whose columns is known.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "prefetch/probes/stage.h"
#include "utils/memutils.h"

/* A CTE or a subquery is compiled again for each use, so that nested ones multiply. */
#define MAX_NODES 16384

/* Runs a branch for the blocks that it names, and then goes on once. */
typedef struct Detour
{
	Stage stage;
	Branch branch;
} Detour;

static void
run_detour(Stage *stage, Forecast *forecast)
{
	stage_run(((Detour *) stage)->branch.first, forecast);
	stage_run(stage->next, forecast);
}

/* For a node whose rows are all read, and lead nowhere that we can follow. */
void
compile_for_reads(Builder *builder, PlanState *node)
{
	Detour *detour = palloc(sizeof(Detour));

	compile_node(branch_begin(&detour->branch, builder, NULL), node);
	if (branch_has_searches(&detour->branch))
		builder_add(builder, &detour->stage, run_detour);
}

/*
 * Adds a filter for each condition, in order, each after the stages for its own
 * subqueries.  As in the executor, a subquery then runs only for the rows that pass the
 * conditions before it.
 */
void
compile_conditions(Builder *builder, List *conditions, Scope *scope)
{
	ListCell *cell;

	foreach(cell, conditions)
	{
		compile_subqueries(builder, lfirst(cell), scope);
		builder_add_filter(builder, lfirst(cell), scope);
	}
}

static void
compile_first_row(Builder *builder, PlanState *node)
{
	Builder *inside;
	Subquery *subquery = subquery_begin(builder, true, &inside);

	compile_node(inside, node);
	subquery_end(builder, subquery, NULL, NULL);
}

/*
 * Compiles a node that we have no model of.  We assume only that it takes a row from
 * each of its inputs, and know nothing of its results.
 */
static Scope *
compile_opaque(Builder *builder, PlanState *node)
{
	if (outerPlanState(node) != NULL)
		compile_first_row(builder, outerPlanState(node));
	if (innerPlanState(node) != NULL)
		compile_first_row(builder, innerPlanState(node));
	builder_add_doubt(builder);
	return NULL;
}

static void
compile_driver(Builder *builder, PlanState *node, Scope *scope)
{
	Loader *row = builder->forecast->driver;

	scope->has_groups = IsA(node, AggState);
	if (IsA(node, AggState) || IsA(node, SortState) || IsA(node, GatherState) ||
		IsA(node, GatherMergeState))
		scope->outer = loader_scope(row);
	else
	{
		scope->row = row;
		compile_driver_values(builder, node);
	}
}

/* Compiles the input of a node that reads all of it, however few rows are wanted of the node. */
static Scope *
compile_whole_input(Builder *builder, PlanState *node)
{
	if (builder->quota == NULL)
		return compile_node(builder, outerPlanState(node));

	/* Which of them come first, we cannot tell. */
	compile_for_reads(builder, outerPlanState(node));
	builder_add_doubt(builder);
	return NULL;
}

/* Adds the stages for an aggregate node.  Returns false if the pipeline ends at its input. */
static bool
compile_aggregate(Builder *builder, AggState *node, Scope *scope)
{
	PlanState *input = outerPlanState(node);
	AggStrategy strategy = ((Agg *) node->ss.ps.plan)->aggstrategy;
	bool on_pipeline = pipeline_has(builder->pipeline, &node->ss.ps);

	/* Each input row stands for its group. */
	if (on_pipeline || strategy != AGG_PLAIN)
	{
		scope->outer = on_pipeline || strategy == AGG_SORTED
						   ? compile_node(builder, input)
						   : compile_whole_input(builder, &node->ss.ps);
		compile_aggregate_subqueries(builder, scope);
		return !on_pipeline || strategy == AGG_SORTED;
	}

	compile_plain_aggregate(builder, node, scope);
	return true;
}

static void
compile_set_functions(Builder *builder, Scope *scope)
{
	ListCell *cell;

	foreach(cell, scope->node->plan->targetlist)
	{
		Expr *call = lfirst_node(TargetEntry, cell)->expr;
		Loader *element = compile_unnest(builder, (Node *) call, scope);

		/* Several would go in step. */
		if (element != NULL)
		{
			scope_add_computed(scope, (Node *) call, (Expr *) loader_var(element, 1, call));
			return;
		}
	}
}

/* Adds the stages that yield the rows which a node's own expressions see.  False if it can't. */
static bool
compile_input(Builder *builder, PlanState *node, Scope *scope)
{
	PlanState *below = pipeline_below(builder->pipeline, node);

	switch (nodeTag(node))
	{
		case T_IndexScanState:
		case T_IndexOnlyScanState:
		case T_BitmapHeapScanState:
			return compile_search(builder, (ScanState *) node, scope);
		case T_FunctionScanState:
		{
			List *calls = ((FunctionScan *) node->plan)->functions;

			if (list_length(calls) == 1 && ((FunctionScanState *) node)->simple)
				scope->row = compile_unnest(
					builder, linitial_node(RangeTblFunction, calls)->funcexpr, scope);
			return scope->row != NULL;
		}
		case T_MergeJoinState:
			if (below == NULL)
				return false;
			compile_join(builder, (JoinState *) node, scope);
			return true;
		case T_NestLoopState:
		case T_HashJoinState:
			compile_join(builder, (JoinState *) node, scope);
			return true;
		case T_AppendState:
		case T_MergeAppendState:
			scope->outer =
				below != NULL ? compile_node(builder, below) : compile_append(builder, node);
			return true;
		case T_RecursiveUnionState:
			scope->outer = below != NULL ? compile_node(builder, below)
										 : compile_recursion(builder, (RecursiveUnionState *) node);
			return true;
		case T_WorkTableScanState:
			scope->row = work_table_row(builder, (WorkTableScanState *) node);
			return scope->row != NULL;
		case T_SubqueryScanState:
			scope->outer = compile_node(builder, ((SubqueryScanState *) node)->subplan);
			return true;
		case T_CteScanState:
			scope->outer = compile_node(builder, ((CteScanState *) node)->cteplanstate);
			return true;
		case T_ResultState:
			compile_conditions(builder, (List *) ((Result *) node->plan)->resconstantqual, scope);
			if (outerPlanState(node) != NULL)
				scope->outer = compile_node(builder, outerPlanState(node));
			return true;
		case T_ProjectSetState:
			scope->outer = compile_node(builder, outerPlanState(node));
			compile_set_functions(builder, scope);
			return true;
		case T_LimitState:
			if (below != NULL)
				scope->outer = compile_node(builder, below);
			else
				compile_limit(builder, (LimitState *) node, scope);
			return true;
		case T_SortState:
			scope->outer = builder->quota != NULL ? compile_sort(builder, (SortState *) node)
												  : compile_node(builder, outerPlanState(node));
			return true;
		case T_ModifyTableState:
			if (below == NULL)
				return false;
			scope->outer = compile_node(builder, below);
			compile_modify(builder, (ModifyTableState *) node, scope);
			return true;
		case T_IncrementalSortState:
		case T_GroupState:
		case T_LockRowsState:
		case T_MaterialState:
		case T_MemoizeState:
		case T_UniqueState:
		case T_WindowAggState:
			scope->outer = compile_node(builder, outerPlanState(node));
			return true;
		default:
			return false;
	}
}

/* Should the forecast include a node that is not on the pipeline, such as an inner side? */
static bool
is_worth_following(const Builder *builder, const PlanState *node)
{
	if (builder->forecast->nnodes >= MAX_NODES)
		return false;

	/* Any other gives the same rows whatever the driver's is, and has read them by now. */
	return bms_overlap(node->plan->allParam, builder->bound) ||
		   (IsA(node, ResultState) && outerPlanState(node) == NULL);
}

Scope *
compile_node(Builder *builder, PlanState *node)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();

	if (!pipeline_has(builder->pipeline, node) && !is_worth_following(builder, node))
	{
		builder_add_doubt(builder);
		return NULL;
	}
	builder->forecast->nnodes++;
	if (node == pipeline_driver(builder->pipeline) && builder->pipeline->early_plan != NIL)
		return loader_scope(builder->forecast->driver);
	compile_initplans(builder, node);

	Scope *scope = builder_scope(builder, node);

	if (node == pipeline_driver(builder->pipeline))
		compile_driver(builder, node, scope);
	else if (IsA(node, AggState))
	{
		if (!compile_aggregate(builder, (AggState *) node, scope))
			return NULL;
	}
	else if (!compile_input(builder, node, scope))
		return compile_opaque(builder, node);

	compile_conditions(builder, node->plan->qual, scope);
	compile_subqueries(builder, (Node *) node->plan->targetlist, scope);
	return scope;
}

/*
 * Makes a forecast in the current memory context.  Returns NULL if none of the
 * pipeline's searches can be foreseen, and then says why in "reason".
 */
Forecast *
forecast_begin(const Pipeline *pipeline, const char **reason)
{
	Forecast *forecast = palloc0(sizeof(Forecast));
	Builder builder = {.forecast = forecast, .pipeline = pipeline, .tail = &forecast->first};

	forecast->hides_rows = pipeline->hides_rows;
	forecast->locks.context = CurrentMemoryContext;
	forecast->registers = registers_begin(pipeline_driver(pipeline)->state);
	forecast->driver = loader_begin(forecast->registers);
	compile_node(&builder, linitial(pipeline->nodes));
	*reason = forecast->obstacle != NULL ? forecast->obstacle : "no search's keys can be had early";
	if (forecast->nsearches == 0)
		return NULL;
	registers_finish(forecast->registers);
	forecast->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow forecast", ALLOCSET_DEFAULT_SIZES);
	return forecast;
}
