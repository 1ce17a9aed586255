/*
 * appends.c
 *	  Forecasts the rows of an Append or a MergeAppend on an inner side.
 *
 * Each child is a branch, which ends by moving its columns into the registers
 * that the stages after it use.
 */
#include "postgres.h"

#include "prefetch/probes/pruning.h"
#include "prefetch/probes/stage.h"

typedef struct Child
{
	Stage row; /* the branch's last */
	struct AppendStage *append;
	int number;
	Branch branch;
	Scope *scope; /* with the child's for "outer" */
} Child;

typedef struct AppendStage
{
	Stage stage;
	Pruning *pruning; /* NULL if every child is scanned */
	Loader *columns;
	Quota *quota;
	bool merges;
	Quota share; /* of one child, in a merge */
	int nchildren;
	Child children[FLEXIBLE_ARRAY_MEMBER];
} AppendStage;

static void
run_row(Stage *stage, Forecast *forecast)
{
	const Child *child = (Child *) stage;
	AppendStage *append = child->append;
	ListCell *cell;

	/* A child that we cannot follow yields a row without any work that has been counted. */
	forecast->pass.rows++;
	foreach(cell, append->columns->wanted)
	{
		const LoadedColumn *column = lfirst(cell);
		NullableDatum value;
		Knowledge knowledge = value_get(list_nth(column->sources, child->number), &value);

		loader_set(column, knowledge, value);
	}

	/* Which child's rows come first in a merge, we cannot tell. */
	append->share.rows--;
	if (append->merges && append->quota != NULL)
		stage_continue_in_doubt(&append->stage, forecast);
	else
		stage_run(append->stage.next, forecast);
}

static void
run_append(Stage *stage, Forecast *forecast)
{
	AppendStage *append = (AppendStage *) stage;
	Bitmapset *children = NULL;
	Knowledge knowledge = VALUE_KNOWN;

	if (append->pruning != NULL)
		knowledge = pruning_run(append->pruning, &children);
	else
		children = bms_add_range(NULL, 0, append->nchildren - 1);
	forecast->delays += knowledge == VALUE_PENDING;
	forecast->guesses += knowledge == VALUE_UNKNOWN;
	if (knowledge != VALUE_KNOWN || bms_is_empty(children))
		return;

	/* A merge takes a row from each child before it gives its first. */
	int64 share =
		append->quota != NULL ? (append->quota->rows - 1) / bms_num_members(children) + 1 : 0;

	for (int i = -1; (i = bms_next_member(children, i)) >= 0 &&
					 forecast_wants_more(forecast, append->merges ? NULL : append->quota);)
	{
		append->share.rows = share;
		stage_run(append->children[i].branch.first, forecast);
	}
}

static void
want_column(Loader *loader, LoadedColumn *column)
{
	AppendStage *append = loader->arg;
	Expr *source = (Expr *) outer_column(column->column, (Expr *) column->like);

	for (int i = 0; i < append->nchildren; i++)
		column->sources =
			lappend(column->sources, value_compile(source, append->children[i].scope));
}

/* Returns the scope of its children's rows. */
Scope *
compile_append(Builder *builder, PlanState *node)
{
	bool merges = IsA(node, MergeAppendState);
	const AppendState *plain = (AppendState *) node;
	const MergeAppendState *merge = (MergeAppendState *) node;
	PlanState **plans = merges ? merge->mergeplans : plain->appendplans;
	int nplans = merges ? merge->ms_nplans : plain->as_nplans;
	AppendStage *append = palloc0(offsetof(AppendStage, children) + sizeof(Child) * nplans);

	if (!pruning_begin(merges ? merge->ms_prune_state : plain->as_prune_state,
					   builder_scope(builder, node), &append->pruning))
	{
		builder_add_doubt(builder);
		return NULL;
	}

	append->quota = builder->quota;
	append->merges = merges;
	append->nchildren = nplans;
	for (int i = 0; i < nplans; i++)
	{
		Child *child = &append->children[i];
		Builder *inside =
			branch_begin(&child->branch, builder,
						 merges && append->quota != NULL ? &append->share : append->quota);

		child->append = append;
		child->number = i;
		child->scope = builder_scope(inside, node);
		child->scope->outer = compile_node(inside, plans[i]);
		builder_add(inside, &child->row, run_row);
	}
	append->columns = loader_begin(builder->forecast->registers);
	append->columns->want = want_column;
	append->columns->arg = append;
	builder_add(builder, &append->stage, run_append);
	return loader_scope(append->columns);
}
