/*
 * joins.c
 *	  Forecasts the rows of a join.
 *
 * An inner join is just its outer side's stages followed by its inner side's.  A
 * semi or anti join is a subquery.  A left join has to know whether a row matched.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "prefetch/probes/stage.h"

typedef struct LeftJoin
{
	Stage stage;
	Stage match; /* the branch's last */
	Branch branch;
	int first_loader; /* the range of those on the inner side */
	int end_loader;
	bool matched;
} LeftJoin;

/* Takes in the outer row that a nested loop is on, when the driver is on its inner side. */
typedef struct PresentRow
{
	Stage stage;
	const ExprContext *context;
	Loader *row;
} PresentRow;

static void
run_match(Stage *stage, Forecast *forecast)
{
	LeftJoin *join = (LeftJoin *) ((char *) stage - offsetof(LeftJoin, match));

	join->matched = true;
	stage_run(join->stage.next, forecast);
}

/*
 * Yields an outer row with each of its matches, or alone if none was found.  The inner
 * columns are then null, or pending or unknown if the search was.  Since the outer row
 * always goes on, probes that need only its own columns start at once.
 */
static void
run_left_join(Stage *stage, Forecast *forecast)
{
	LeftJoin *join = (LeftJoin *) stage;
	int delays = forecast->delays;
	int guesses = forecast->guesses;

	join->matched = false;
	stage_run(join->branch.first, forecast);
	if (join->matched)
		return;
	registers_blank(forecast->registers, join->first_loader, join->end_loader,
					forecast->delays != delays	   ? VALUE_PENDING
					: forecast->guesses != guesses ? VALUE_UNKNOWN
												   : VALUE_KNOWN);
	stage_run(stage->next, forecast);
}

static void
run_present_row(Stage *stage, Forecast *forecast)
{
	PresentRow *present = (PresentRow *) stage;

	loader_load(present->row, present->context->ecxt_outertuple);
	stage_run(stage->next, forecast);
}

/* Adds the stages that yield the inner rows which match an outer one. */
static void
compile_matches(Builder *builder, JoinState *join, Scope *scope)
{
	PlanState *inner = innerPlanState(join);
	ListCell *cell;

	if (IsA(join, NestLoopState))
	{
		foreach(cell, ((NestLoop *) join->ps.plan)->nestParams)
		{
			NestLoopParam *param = lfirst(cell);

			builder_bind(builder, param->paramno, (Expr *) param->paramval, scope);
		}
		scope->inner = compile_node(builder, inner);
	}
	else if (bms_overlap(inner->plan->allParam, builder->bound))
	{
		/* The hash table will be built afresh. */
		compile_for_reads(builder, outerPlanState(inner));
		builder_add_doubt(builder);
	}
	else
		scope->inner = compile_hash_search(builder, (HashJoinState *) join, scope);
	compile_conditions(builder, ((Join *) join->ps.plan)->joinqual, scope);
}

static void
compile_left_join(Builder *builder, JoinState *join, Scope *scope)
{
	LeftJoin *left = palloc(sizeof(LeftJoin));
	Builder *inside = branch_begin(&left->branch, builder, builder->quota);

	left->first_loader = registers_count_loaders(scope->registers);
	compile_matches(inside, join, scope);
	builder_add(inside, &left->match, run_match);
	left->end_loader = registers_count_loaders(scope->registers);
	builder_add(builder, &left->stage, run_left_join);
}

static void
compile_semi_join(Builder *builder, JoinState *join, Scope *scope)
{
	Builder *inside;
	Subquery *subquery = subquery_begin(builder, true, &inside);

	compile_matches(inside, join, scope);

	Expr *exists = subquery_end(builder, subquery, NULL, NULL);

	scope->inner = NULL;
	builder_add_filter(
		builder, join->jointype == JOIN_ANTI && exists != NULL ? make_notclause(exists) : exists,
		scope);
}

/* For a driver on the inner side, whose rows all belong to the outer row that the join is on. */
static void
compile_from_inner_side(Builder *builder, JoinState *join, Scope *scope)
{
	PresentRow *present = palloc(sizeof(PresentRow));

	present->context = join->ps.ps_ExprContext;
	present->row = loader_begin(scope->registers);
	builder_add(builder, &present->stage, run_present_row);
	scope->outer = loader_scope(present->row);
	scope->inner = compile_node(builder, innerPlanState(join));
	compile_conditions(builder, ((Join *) join->ps.plan)->joinqual, scope);
}

/* Takes a nested loop, a hash join, or a merge join that is on the pipeline. */
void
compile_join(Builder *builder, JoinState *join, Scope *scope)
{
	bool from_inner = pipeline_has(builder->pipeline, innerPlanState(join));

	/* Which rows of the other side will match, we cannot tell. */
	if (IsA(join, MergeJoinState))
	{
		if (from_inner)
			scope->inner = compile_node(builder, innerPlanState(join));
		else
			scope->outer = compile_node(builder, outerPlanState(join));
		builder_add_doubt(builder);
		return;
	}
	if (from_inner)
	{
		compile_from_inner_side(builder, join, scope);
		return;
	}

	scope->outer = compile_node(builder, outerPlanState(join));
	if (join->jointype == JOIN_LEFT || join->jointype == JOIN_FULL)
		compile_left_join(builder, join, scope);
	else if (join->jointype == JOIN_SEMI || join->jointype == JOIN_ANTI)
		compile_semi_join(builder, join, scope);
	else
		compile_matches(builder, join, scope);
}
