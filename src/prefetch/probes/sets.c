/*
 * sets.c
 *	  Stages that change how many rows there are, and read nothing: LIMIT, unnest() and its kin.
 */
#include "postgres.h"

#include "common/int.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/probes/stage.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/jsonb.h"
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
	Oid function;
	Value *first; /* argument */
	Value *last;  /* NULL unless there is a second */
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

/* Adds the stages for a LIMIT on an inner side or in a subquery. */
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

/* Passes one element to the next stage, or returns false if no more are wanted. */
static bool
yield_element(Unnest *unnest, Forecast *forecast, Datum value, bool isnull)
{
	ListCell *cell;

	if (!forecast_wants_more(forecast, unnest->quota))
		return false;
	forecast->pass.rows++;
	foreach(cell, unnest->element->wanted)
		loader_set(lfirst(cell), VALUE_KNOWN, (NullableDatum){value, isnull});
	stage_run(unnest->stage.next, forecast);
	return true;
}

static void
yield_array(Unnest *unnest, Forecast *forecast, ArrayType *array)
{
	ArrayIterator elements = array_create_iterator(array, 0, NULL);
	Datum value;
	bool isnull;

	while (array_iterate(elements, &value, &isnull) &&
		   yield_element(unnest, forecast, value, isnull))
		continue;
}

/*
 * Yields the elements of a jsonb array.  We fetch them one by one, with functions that
 * give the same values as jsonb_array_elements() and jsonb_array_elements_text().
 */
static void
yield_jsonb(Unnest *unnest, Forecast *forecast, Jsonb *array)
{
	if (!JB_ROOT_IS_ARRAY(array) || JB_ROOT_IS_SCALAR(array))
		return;
	for (int i = 0; i < (int) JB_ROOT_COUNT(array); i++)
	{
		bool as_text = unnest->function == F_JSONB_ARRAY_ELEMENTS_TEXT;
		bool isnull = as_text && getIthJsonbValueFromContainer(&array->root, i)->type == jbvNull;
		Datum value =
			isnull ? (Datum) 0
				   : DirectFunctionCall2(as_text ? jsonb_array_element_text : jsonb_array_element,
										 JsonbPGetDatum(array), Int32GetDatum(i));

		if (!yield_element(unnest, forecast, value, isnull))
			break;
	}
}

static void
yield_series(Unnest *unnest, Forecast *forecast, Datum first, Datum last)
{
	bool wide = unnest->function == F_GENERATE_SERIES_INT8_INT8;
	int64 end = wide ? DatumGetInt64(last) : DatumGetInt32(last);

	for (int64 n = wide ? DatumGetInt64(first) : DatumGetInt32(first); n <= end; n++)
	{
		if (!yield_element(unnest, forecast, wide ? Int64GetDatum(n) : Int32GetDatum((int32) n),
						   false) ||
			n == end)
			break;
	}
}

static void
run_unnest(Stage *stage, Forecast *forecast)
{
	Unnest *unnest = (Unnest *) stage;
	NullableDatum first;
	NullableDatum last;
	Knowledge knowledge = value_get_plain(unnest->first, &first);

	if (knowledge == VALUE_KNOWN && unnest->last != NULL)
		knowledge = value_get(unnest->last, &last);
	else
		last = first;
	forecast->delays += knowledge == VALUE_PENDING;
	forecast->guesses += knowledge == VALUE_UNKNOWN;
	if (knowledge != VALUE_KNOWN || first.isnull || last.isnull)
		return;

	if (unnest->last != NULL)
		yield_series(unnest, forecast, first.value, last.value);
	else if (unnest->function == F_UNNEST_ANYARRAY)
		yield_array(unnest, forecast, DatumGetArrayTypeP(first.value));
	else
		yield_jsonb(unnest, forecast, DatumGetJsonbP(first.value));
}

static bool
is_known_set_function(Oid function)
{
	return function == F_UNNEST_ANYARRAY || function == F_JSONB_ARRAY_ELEMENTS ||
		   function == F_JSONB_ARRAY_ELEMENTS_TEXT || function == F_GENERATE_SERIES_INT4_INT4 ||
		   function == F_GENERATE_SERIES_INT8_INT8;
}

/* Returns the loader for the elements, or NULL unless we can work out the call's set. */
Loader *
compile_unnest(Builder *builder, Node *call, Scope *scope)
{
	if (!IsA(call, FuncExpr) || !is_known_set_function(((FuncExpr *) call)->funcid) ||
		type_is_rowtype(exprType(call)))
		return NULL;

	List *arguments = ((FuncExpr *) call)->args;
	Unnest *unnest = palloc0(sizeof(Unnest));

	unnest->function = ((FuncExpr *) call)->funcid;
	unnest->first = value_compile(linitial(arguments), scope);
	if (unnest->first == NULL ||
		(list_length(arguments) > 1 &&
		 (unnest->last = value_compile(lsecond(arguments), scope)) == NULL))
		return NULL;
	unnest->quota = builder->quota;
	unnest->element = loader_begin(scope->registers);
	builder_add(builder, &unnest->stage, run_unnest);
	return unnest->element;
}
