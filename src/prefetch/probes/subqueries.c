/*
 * subqueries.c
 *	  Forecasts the subqueries in a node's expressions.
 *
 * A subquery is a branch with the row's values for its parameters.  Whether it
 * has a row, the value of its first or an array of all goes into a register, so
 * that conditions and other subqueries can depend on it.  One that lies under CASE,
 * AND, OR or COALESCE gets a guard, which tells whether the executor will come to it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "prefetch/probes/stage.h"
#include "prefetch/rows/early_calls.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

/* In a long OR or CASE, each subquery would have its own copy of all that comes before it. */
#define MAX_GUARDS 32

struct Subquery
{
	Stage stage;
	Stage row; /* the branch's last */
	Branch branch;
	Quota quota;
	bool one_row;	/* the executor stops at the first */
	Loader *result; /* of one column */
	Expr *expr;		/* for that, or NULL if it is whether there is a row */
	Scope *scope;	/* of "expr" */
	Value *value;

	Oid element_type; /* for ARRAY(), which makes "expr" of all rows its result */

	/* The present run */
	bool found;
	ArrayBuildState *array;
};

/* Where in a node's expression we are. */
typedef struct Place
{
	Builder *builder;
	Scope *scope;
	List *guards;
	bool in_aggregates; /* we want only the subqueries in aggregates' arguments */
} Place;

static void
set_result(const Subquery *subquery, Knowledge knowledge, NullableDatum value)
{
	ListCell *cell;

	foreach(cell, subquery->result->wanted)
		loader_set(lfirst(cell), knowledge, value);
}

static void
run_row(Stage *stage, Forecast *forecast)
{
	Subquery *subquery = (Subquery *) ((char *) stage - offsetof(Subquery, row));
	NullableDatum value = {BoolGetDatum(true), false};
	Knowledge knowledge = VALUE_KNOWN;

	subquery->quota.rows--;
	if (subquery->array != NULL)
	{
		knowledge = value_get_plain(subquery->value, &value);
		if (knowledge == VALUE_KNOWN)
			accumArrayResult(subquery->array, value.value, value.isnull, subquery->element_type,
							 CurrentMemoryContext);
		forecast->delays += knowledge == VALUE_PENDING;
		forecast->guesses += knowledge == VALUE_UNKNOWN;
		return;
	}
	if (subquery->found)
		return;
	subquery->found = true;

	/* The value would go with the next row that the same expression is computed for. */
	if (subquery->expr != NULL)
		knowledge = value_get_copy(subquery->value, &value);
	if (knowledge == VALUE_KNOWN && forecast->doubt > subquery->branch.doubt)
		knowledge = VALUE_UNKNOWN;
	set_result(subquery, knowledge, value);
}

static void
run_subquery(Stage *stage, Forecast *forecast)
{
	Subquery *subquery = (Subquery *) stage;

	subquery->quota.rows = subquery->one_row ? 1 : PG_INT64_MAX;
	subquery->found = false;
	subquery->array = OidIsValid(subquery->element_type) && subquery->result->wanted != NIL
						  ? initArrayResult(subquery->element_type, CurrentMemoryContext, false)
						  : NULL;

	Knowledge knowledge = branch_run(&subquery->branch, forecast);

	if (subquery->array != NULL)
		set_result(subquery, knowledge,
				   (NullableDatum){makeArrayResult(subquery->array, CurrentMemoryContext), false});
	else if (!subquery->found)
		set_result(subquery, knowledge,
				   (NullableDatum){BoolGetDatum(false), subquery->expr != NULL});
	stage_run(stage->next, forecast);
}

/*
 * Ends a subquery's branch with the stage that receives its rows, unless it has that
 * already.  This is needed only if the rows are counted or the subquery's result is
 * used.
 */
static void
add_row_stage(Subquery *subquery)
{
	if (subquery->row.run == NULL)
		builder_add(&subquery->branch.builder, &subquery->row, run_row);
}

static void
want_result(Loader *loader, LoadedColumn *column)
{
	Subquery *subquery = loader->arg;

	add_row_stage(subquery);
	subquery->value = value_compile(subquery->expr, subquery->scope);
}

/* The caller adds the subquery's stages to "inside", and then calls subquery_end(). */
Subquery *
subquery_begin(const Builder *builder, bool one_row, Builder **inside)
{
	Subquery *subquery = palloc0(sizeof(Subquery));

	subquery->one_row = one_row;
	*inside = branch_begin(&subquery->branch, builder, one_row ? &subquery->quota : NULL);
	return subquery;
}

/*
 * Returns the register that has "result" for the first row, or NULL if that is
 * unknown.  Without a "result", the register says whether there is a row.
 */
Expr *
subquery_end(Builder *builder, Subquery *subquery, Expr *result, Scope *scope)
{
	if (subquery->branch.first == NULL)
		return NULL;
	if (subquery->one_row)
		add_row_stage(subquery);
	subquery->expr = result;
	subquery->scope = scope;
	subquery->result = loader_begin(builder->forecast->registers);
	subquery->result->want = want_result;
	subquery->result->arg = subquery;
	builder_add(builder, &subquery->stage, run_subquery);
	if (OidIsValid(subquery->element_type))
		result = (Expr *) makeNullConst(get_array_type(subquery->element_type), -1,
										exprCollation((Node *) result));
	return (Expr *) loader_var(subquery->result, 1,
							   result != NULL ? result : (Expr *) makeBoolConst(true, false));
}

/* Returns the register that has its value, or NULL. */
static Expr *
compile_subplan(const Place *place, const SubPlan *subplan)
{
	EState *estate = place->scope->node->state;
	PlanState *plan = list_nth(estate->es_subplanstates, subplan->plan_id - 1);
	Builder *inside;
	Subquery *subquery =
		subquery_begin(place->builder, subplan->subLinkType == EXISTS_SUBLINK, &inside);
	ListCell *param;
	ListCell *cell;

	foreach(cell, place->guards)
		builder_add_filter(inside, lfirst(cell), place->scope);
	forboth(param, subplan->parParam, cell, subplan->args)
		builder_bind(inside, lfirst_int(param), lfirst(cell), place->scope);

	Scope *above = builder_scope(inside, plan);
	Expr *result = NULL;

	above->outer = compile_node(inside, plan);
	if (subplan->subLinkType == ARRAY_SUBLINK && early_type_is_scalar(subplan->firstColType))
		subquery->element_type = subplan->firstColType;
	if (subplan->subLinkType == EXPR_SUBLINK || OidIsValid(subquery->element_type))
		result = (Expr *) outer_column(1, linitial_node(TargetEntry, plan->plan->targetlist)->expr);

	Expr *found = subquery_end(place->builder, subquery, result, above);

	return subplan->subLinkType == EXISTS_SUBLINK || result != NULL ? found : NULL;
}

static bool find_subqueries(Node *node, void *context);

/*
 * Appends a condition under which a row reaches a subquery.  Beyond MAX_GUARDS, a
 * single NULL, which is an unknown condition, stands for all the rest.
 */
static List *
add_guard(List *guards, Expr *guard)
{
	if (list_length(guards) > MAX_GUARDS)
		return guards;
	return lappend(guards, list_length(guards) < MAX_GUARDS ? guard : NULL);
}

static void
find_under_guard(Node *node, const Place *place, Expr *guard)
{
	Place guarded = *place;

	guarded.guards = add_guard(list_copy(place->guards), guard);
	find_subqueries(node, &guarded);
}

static Expr *
make_test(Expr *argument, BoolTestType type)
{
	BooleanTest *test = makeNode(BooleanTest);

	test->arg = argument;
	test->booltesttype = type;
	return (Expr *) test;
}

/* Is true if a CASE gets past its first "passed" arms, and then takes the next if "takes". */
static Expr *
case_guard(const CaseExpr *whole, int passed, bool takes)
{
	if (passed > MAX_GUARDS)
		return NULL;

	CaseExpr *guard = makeNode(CaseExpr);

	guard->casetype = BOOLOID;
	guard->arg = whole->arg;
	guard->defresult = (Expr *) makeBoolConst(!takes, false);
	for (int i = 0; i < passed + takes; i++)
	{
		CaseWhen *arm = makeNode(CaseWhen);

		arm->expr = list_nth_node(CaseWhen, whole->args, i)->expr;
		arm->result = (Expr *) makeBoolConst(i == passed, false);
		guard->args = lappend(guard->args, arm);
	}
	return guard->args != NIL ? (Expr *) guard : guard->defresult;
}

static void
find_in_case(CaseExpr *whole, Place *place)
{
	ListCell *cell;

	find_subqueries((Node *) whole->arg, place);
	foreach(cell, whole->args)
	{
		CaseWhen *arm = lfirst(cell);
		int passed = foreach_current_index(cell);

		if (contain_subplans((Node *) arm->expr))
			find_under_guard((Node *) arm->expr, place, case_guard(whole, passed, false));
		if (contain_subplans((Node *) arm->result))
			find_under_guard((Node *) arm->result, place, case_guard(whole, passed, true));
	}
	find_under_guard((Node *) whole->defresult, place,
					 case_guard(whole, list_length(whole->args), false));
}

/* AND, OR and COALESCE stop at the first argument that settles the result. */
static void
find_in_alternatives(Node *whole, List *arguments, const Place *place)
{
	Place next = *place;
	ListCell *cell;

	next.guards = list_copy(place->guards);
	foreach(cell, arguments)
	{
		Expr *argument = lfirst(cell);
		Expr *goes_on;

		find_subqueries((Node *) argument, &next);
		if (IsA(whole, CoalesceExpr))
		{
			NullTest *test = makeNode(NullTest);

			test->arg = argument;
			test->nulltesttype = IS_NULL;
			goes_on = (Expr *) test;
		}
		else
			goes_on = make_test(argument, is_orclause(whole) ? IS_NOT_TRUE : IS_NOT_FALSE);
		next.guards = add_guard(next.guards, goes_on);
	}
}

static void
find_in_aggregate(Aggref *aggregate, const Place *place)
{
	Place inside = {.builder = place->builder, .scope = place->scope};

	find_subqueries((Node *) aggregate->aggfilter, &inside);
	if (aggregate->aggfilter != NULL)
		inside.guards = list_make1(aggregate->aggfilter);
	find_subqueries((Node *) aggregate->args, &inside);
}

static bool
find_subqueries(Node *node, void *context)
{
	Place *place = context;

	if (node == NULL)
		return false;
	if (IsA(node, Aggref))
	{
		if (place->in_aggregates)
			find_in_aggregate((Aggref *) node, place);
	}
	else if (place->in_aggregates)
		return expression_tree_walker(node, find_subqueries, context);
	else if (IsA(node, SubPlan))
	{
		SubPlan *subplan = (SubPlan *) node;

		find_subqueries((Node *) subplan->args, place);
		if (!subplan->useHashTable)
			scope_add_computed(place->scope, node, compile_subplan(place, subplan));

		/* A guard made from these comparisons would have the subquery's columns in it. */
		if (subplan->testexpr != NULL)
			expression_tree_walker(subplan->testexpr, find_subqueries, context);
	}
	else if (IsA(node, CaseExpr))
		find_in_case((CaseExpr *) node, place);
	else if (IsA(node, CoalesceExpr))
		find_in_alternatives(node, ((CoalesceExpr *) node)->args, place);
	else if (is_andclause(node) || is_orclause(node))
		find_in_alternatives(node, ((BoolExpr *) node)->args, place);
	else
		expression_tree_walker(node, find_subqueries, context);
	return false;
}

/* Takes an expression of the scope's node, or a list of them.  Aggregates are passed over. */
void
compile_subqueries(Builder *builder, Node *expr, Scope *scope)
{
	if (contain_subplans(expr))
		find_subqueries(expr, &(Place){.builder = builder, .scope = scope});
}

/* For the subqueries that an aggregate runs for each row of its input. */
void
compile_aggregate_subqueries(Builder *builder, Scope *scope)
{
	Place place = {.builder = builder, .scope = scope, .in_aggregates = true};

	find_subqueries((Node *) scope->node->plan->targetlist, &place);
	find_subqueries((Node *) scope->node->plan->qual, &place);
}

/*
 * Adds the stages for those of a node's initplans that depend on the coming row, as
 * that of a correlated min() or max() does.  The executor will run them again for that
 * row.
 */
void
compile_initplans(Builder *builder, PlanState *node)
{
	ListCell *cell;
	ListCell *param;

	foreach(cell, node->initPlan)
	{
		const SubPlanState *initplan = lfirst(cell);

		if (initplan->subplan->subLinkType == CTE_SUBLINK ||
			!bms_overlap(initplan->planstate->plan->extParam, builder->bound))
			continue;

		Scope *scope = builder_scope(builder, node);
		Expr *result =
			compile_subplan(&(Place){.builder = builder, .scope = scope}, initplan->subplan);

		foreach(param, initplan->subplan->setParam)
			builder_bind(builder, lfirst_int(param), result, scope);
	}
}
