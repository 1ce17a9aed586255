/*
 * builder.c
 *	  Strings stages together, with filters between them.
 *
 * A condition becomes a stage only when another stage comes after it.  One that
 * follows the last search would make us wait for rows that lead to no more reads.
 */
#include "postgres.h"

#include "prefetch/probes/stage.h"

typedef struct Filter
{
	Stage stage;
	Value *condition;
} Filter;

typedef struct Deferred
{
	Expr *condition; /* NULL for one that we cannot even state */
	Scope *scope;
} Deferred;

static void
run_filter(Stage *stage, Forecast *forecast)
{
	NullableDatum result;

	switch (value_get(((Filter *) stage)->condition, &result))
	{
		case VALUE_KNOWN:
			if (!result.isnull && DatumGetBool(result.value))
				stage_run(stage->next, forecast);
			break;
		case VALUE_UNKNOWN:
			stage_continue_in_doubt(stage, forecast);
			break;
		case VALUE_PENDING:
			forecast->delays++;
			break;
	}
}

static void
link_stage(Builder *builder, Stage *stage, void (*run)(Stage *stage, Forecast *forecast))
{
	*stage = (Stage){.run = run};
	*builder->tail = stage;
	builder->tail = &stage->next;
}

void
builder_add(Builder *builder, Stage *stage, void (*run)(Stage *stage, Forecast *forecast))
{
	ListCell *cell;

	foreach(cell, builder->deferred)
	{
		const Deferred *deferred = lfirst(cell);
		Filter *filter = palloc(sizeof(Filter));

		filter->condition = value_compile(deferred->condition, deferred->scope);
		link_stage(builder, &filter->stage, run_filter);
	}
	builder->deferred = NIL;
	link_stage(builder, stage, run);
}

void
builder_add_filter(Builder *builder, Expr *condition, Scope *scope)
{
	Deferred *deferred = palloc(sizeof(Deferred));

	*deferred = (Deferred){condition, scope};
	builder->deferred = lappend(builder->deferred, deferred);
}

/*
 * Adds a filter whose result is unknown.  From there on, a row of the forecast may
 * stand for any number of the executor's rows, or for none.
 */
void
builder_add_doubt(Builder *builder)
{
	builder_add_filter(builder, NULL, NULL);
}

/* Starts a ScanRecord, and returns its number. */
int
builder_add_record(Builder *builder)
{
	Forecast *forecast = builder->forecast;
	ScanRecord *record = palloc0(sizeof(ScanRecord));

	record->last = record->last_page = MaxBlockNumber;
	forecast->records = lappend(forecast->records, record);
	return list_length(forecast->records) - 1;
}

/*
 * Says which expression gives a parameter its value, for the nodes that are compiled
 * next.  If "value" is NULL, the parameter is unknown.
 */
void
builder_bind(Builder *builder, int paramid, Expr *value, Scope *scope)
{
	Binding *binding = palloc(sizeof(Binding));

	/* Scopes and branches share both. */
	*binding = (Binding){paramid, value, scope};
	builder->bindings = lcons(binding, list_copy(builder->bindings));
	builder->bound = bms_add_member(bms_copy(builder->bound), paramid);
}

/* Makes a scope with the parameters that are bound so far, and no rows. */
Scope *
builder_scope(const Builder *builder, PlanState *node)
{
	Scope *scope = palloc0(sizeof(Scope));

	scope->registers = builder->forecast->registers;
	scope->node = node;
	scope->bindings = builder->bindings;
	return scope;
}

/* Returns the builder for the branch's stages. */
Builder *
branch_begin(Branch *branch, const Builder *parent, Quota *quota)
{
	branch->builder = *parent;
	branch->builder.tail = &branch->first;
	branch->builder.deferred = NIL;
	branch->builder.quota = quota;
	branch->first = NULL;
	branch->searches_before = parent->forecast->nsearches;
	return &branch->builder;
}

/* Call this straight after the branch has been compiled. */
bool
branch_has_searches(const Branch *branch)
{
	return branch->builder.forecast->nsearches > branch->searches_before;
}
