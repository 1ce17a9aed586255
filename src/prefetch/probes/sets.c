/*
 * sets.c
 *	  Stages that change how many rows there are, and read nothing: LIMIT and unnest().
 */
#include "postgres.h"

#include "common/int.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/probes/stage.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

typedef struct LimitStages
{
	Stage start; /* before the stages of its input */
	Stage row;	 /* and after them */
	Quota quota;
	Value *count;
	Value *offset;
	int64 skip;
} LimitStages;

typedef struct Unnest
{
	Stage stage;
	Quota *quota;
	Value *array;
	Loader *element;
} Unnest;

static int64
get_bound(const Value *value, int64 otherwise)
{
	NullableDatum bound;

	return value_get(value, &bound) == VALUE_KNOWN && !bound.isnull
			   ? Max(DatumGetInt64(bound.value), 0)
			   : otherwise;
}

static void
run_limit_start(Stage *stage, Forecast *forecast)
{
	LimitStages *limit = (LimitStages *) stage;

	limit->skip = get_bound(limit->offset, 0);
	if (pg_add_s64_overflow(limit->skip, get_bound(limit->count, PG_INT64_MAX), &limit->quota.rows))
		limit->quota.rows = PG_INT64_MAX;
	stage_run(stage->next, forecast);
}

static void
run_limit_row(Stage *stage, Forecast *forecast)
{
	LimitStages *limit = (LimitStages *) ((char *) stage - offsetof(LimitStages, row));

	if (limit->quota.rows-- > 0 && limit->skip-- <= 0)
		stage_run(stage->next, forecast);
}

/* For a LIMIT on an inner side or in a subquery. */
void
compile_limit(Builder *builder, LimitState *node, Scope *scope)
{
	const Limit *plan = (Limit *) node->ps.plan;
	LimitStages *limit = palloc(sizeof(LimitStages));
	Quota *above = builder->quota;

	limit->count = value_compile((Expr *) plan->limitCount, scope);
	limit->offset = value_compile((Expr *) plan->limitOffset, scope);
	builder_add(builder, &limit->start, run_limit_start);
	if (plan->limitCount != NULL)
		builder->quota = &limit->quota;
	scope->outer = compile_node(builder, outerPlanState(node));
	builder->quota = above;
	builder_add(builder, &limit->row, run_limit_row);
}

static void
run_unnest(Stage *stage, Forecast *forecast)
{
	Unnest *unnest = (Unnest *) stage;
	NullableDatum value;
	Knowledge knowledge = value_get_plain(unnest->array, &value);

	forecast->delays += knowledge == VALUE_PENDING;
	forecast->guesses += knowledge == VALUE_UNKNOWN;
	if (knowledge != VALUE_KNOWN || value.isnull)
		return;

	ArrayIterator elements = array_create_iterator(DatumGetArrayTypeP(value.value), 0, NULL);

	while (forecast_wants_more(forecast, unnest->quota) &&
		   array_iterate(elements, &value.value, &value.isnull))
	{
		ListCell *cell;

		forecast->pass.rows++;
		foreach(cell, unnest->element->wanted)
			loader_set(lfirst(cell), VALUE_KNOWN, value);
		stage_run(stage->next, forecast);
	}
}

/* Returns the loader for the elements, or NULL unless the call is of unnest() and can be made. */
Loader *
compile_unnest(Builder *builder, Node *call, Scope *scope)
{
	if (!IsA(call, FuncExpr) || ((FuncExpr *) call)->funcid != F_UNNEST_ANYARRAY ||
		type_is_rowtype(exprType(call)))
		return NULL;

	Unnest *unnest = palloc(sizeof(Unnest));

	unnest->array = value_compile(linitial(((FuncExpr *) call)->args), scope);
	if (unnest->array == NULL)
		return NULL;
	unnest->quota = builder->quota;
	unnest->element = loader_begin(scope->registers);
	builder_add(builder, &unnest->stage, run_unnest);
	return unnest->element;
}
