/*
 * aggregates.c
 *	  Forecasts an aggregate without GROUP BY on an inner side or in a subquery.
 *
 * Its input is a branch, and all of it is read.  If a later stage wants the value
 * of count(), min() or max(), we work that out.  Any other is unknown.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "executor/nodeAgg.h"
#include "executor/tuptable.h"
#include "prefetch/probes/stage.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

typedef struct Total
{
	const LoadedColumn *column;
	Value *argument;   /* NULL for count(*) */
	SortSupport order; /* in which the wanted value comes first; NULL for count() */

	/* The present run */
	Knowledge knowledge;
	NullableDatum value;
} Total;

typedef struct AggregateStage
{
	Stage stage;
	Stage row; /* the branch's last, once a value is wanted */
	Branch branch;
	Scope *arguments; /* with the input's for "outer" */
	Loader *results;  /* laid out as Scope.has_groups says */
	List *totals;
} AggregateStage;

static void
add_to_total(Total *total)
{
	NullableDatum value = {0};

	if (total->argument != NULL)
		total->knowledge = Max(total->knowledge, value_get_plain(total->argument, &value));
	if (total->knowledge != VALUE_KNOWN || value.isnull)
		return;

	if (total->order == NULL)
		total->value.value = Int64GetDatum(DatumGetInt64(total->value.value) + 1);
	else if (total->value.isnull ||
			 ApplySortComparator(value.value, false, total->value.value, false, total->order) < 0)
	{
		value_copy(total->argument, &value);
		total->value = value;
	}
}

static void
run_row(Stage *stage, Forecast *forecast)
{
	ListCell *cell;

	foreach(cell, ((AggregateStage *) ((char *) stage - offsetof(AggregateStage, row)))->totals)
		add_to_total(lfirst(cell));
}

static void
run_aggregate(Stage *stage, Forecast *forecast)
{
	AggregateStage *aggregate = (AggregateStage *) stage;
	ListCell *cell;

	foreach(cell, aggregate->totals)
	{
		Total *total = lfirst(cell);

		total->knowledge = VALUE_KNOWN;
		total->value = (NullableDatum){Int64GetDatum(0), total->order != NULL};
	}

	Knowledge input = branch_run(&aggregate->branch, forecast);

	loader_blank(aggregate->results, VALUE_UNKNOWN);
	foreach(cell, aggregate->totals)
	{
		const Total *total = lfirst(cell);

		loader_set(total->column, Max(input, total->knowledge), total->value);
	}
	stage_run(stage->next, forecast);
}

/*
 * The sort order by which an aggregate such as min() or max() picks its result.  NULL
 * if it has none that we can use.
 */
static SortSupport
order_of(const Aggref *call, const Expr *argument)
{
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(call->aggfnoid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", call->aggfnoid);

	Oid sort_operator = ((Form_pg_aggregate) GETSTRUCT(tuple))->aggsortop;

	ReleaseSysCache(tuple);
	return OidIsValid(sort_operator)
			   ? sort_order_begin(sort_operator, argument, call->inputcollid, false)
			   : NULL;
}

static void
want_result(Loader *loader, LoadedColumn *column)
{
	AggregateStage *aggregate = loader->arg;
	const AggState *node = (AggState *) aggregate->arguments->node;
	int number = column->column - node->ss.ss_ScanTupleSlot->tts_tupleDescriptor->natts - 1;
	const Aggref *call = number >= 0 ? node->peragg[number].aggref : NULL;

	if (call == NULL || call->aggfnoid >= FirstGenbkiObjectId ||
		call->aggsplit != AGGSPLIT_SIMPLE || call->aggfilter != NULL || call->aggdistinct != NIL)
		return;

	Expr *argument = call->args != NIL ? linitial_node(TargetEntry, call->args)->expr : NULL;
	Total *total = palloc0(sizeof(Total));

	total->column = column;
	if (call->aggfnoid != F_COUNT_ && call->aggfnoid != F_COUNT_ANY &&
		(total->order = order_of(call, argument)) == NULL)
		return;
	if (argument != NULL &&
		(total->argument = value_compile(argument, aggregate->arguments)) == NULL)
		return;
	if (aggregate->totals == NIL)
		builder_add(&aggregate->branch.builder, &aggregate->row, run_row);
	aggregate->totals = lappend(aggregate->totals, total);
}

/* Adds the stages for an aggregate without GROUP BY, and fills in the node's scope. */
void
compile_plain_aggregate(Builder *builder, AggState *node, Scope *scope)
{
	AggregateStage *aggregate = palloc0(sizeof(AggregateStage));
	Builder *inside = branch_begin(&aggregate->branch, builder, NULL);

	aggregate->arguments = builder_scope(inside, &node->ss.ps);
	aggregate->arguments->outer = compile_node(inside, outerPlanState(node));
	compile_aggregate_subqueries(inside, aggregate->arguments);

	aggregate->results = loader_begin(builder->forecast->registers);
	aggregate->results->want = want_result;
	aggregate->results->arg = aggregate;
	scope->outer = loader_scope(aggregate->results);
	scope->has_groups = true;
	builder_add(builder, &aggregate->stage, run_aggregate);
}
