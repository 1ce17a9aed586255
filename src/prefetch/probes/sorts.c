/*
 * sorts.c
 *	  Forecasts the first rows of a sort on an inner side, as under a LIMIT.
 *
 * The sort's input is a branch, and all of it is read.  If a later stage wants a
 * column of the result, we keep each row's columns and keys, and sort them ourselves.
 */
#include "postgres.h"

#include "access/transam.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/probes/stage.h"
#include "prefetch/rows/early_calls.h"
#include "utils/lsyscache.h"
#include "utils/sortsupport.h"

typedef struct KeptValue
{
	Knowledge knowledge;
	NullableDatum value;
} KeptValue;

typedef struct SortStage
{
	Stage stage;
	Stage row; /* the branch's last, once a column is wanted */
	Branch branch;
	Scope *scope; /* with the input's for "outer" */
	Loader *columns;
	Quota *quota;
	List *keys;			/* a Value for each; NIL if we cannot sort */
	SortSupport orders; /* and how to compare it */

	/* The present run */
	List *rows; /* arrays of KeptValues: the keys, and then the wanted columns */
} SortStage;

static void
keep_row(Stage *stage, Forecast *forecast)
{
	SortStage *sort = (SortStage *) ((char *) stage - offsetof(SortStage, row));
	KeptValue *kept =
		palloc(sizeof(KeptValue) * (list_length(sort->keys) + list_length(sort->columns->wanted)));
	ListCell *cell;

	sort->rows = lappend(sort->rows, kept);
	foreach(cell, sort->keys)
	{
		kept->knowledge = value_get_plain(lfirst(cell), &kept->value);
		if (kept->knowledge == VALUE_KNOWN)
			value_copy(lfirst(cell), &kept->value);
		forecast->delays += kept->knowledge == VALUE_PENDING;
		forecast->guesses += kept->knowledge == VALUE_UNKNOWN;
		kept++;
	}
	foreach(cell, sort->columns->wanted)
	{
		kept->knowledge =
			value_get_copy(linitial(((LoadedColumn *) lfirst(cell))->sources), &kept->value);
		kept++;
	}
}

static int
compare_rows(const void *a, const void *b, void *arg)
{
	const SortStage *sort = arg;
	const KeptValue *left = lfirst((const ListCell *) a);
	const KeptValue *right = lfirst((const ListCell *) b);
	int order = 0;

	for (int i = 0; order == 0 && i < list_length(sort->keys); i++)
		order = ApplySortComparator(left[i].value.value, left[i].value.isnull, right[i].value.value,
									right[i].value.isnull, &sort->orders[i]);
	return order;
}

static void
yield_rows(SortStage *sort, Forecast *forecast)
{
	ListCell *row;
	ListCell *cell;

	if (sort->rows != NIL)
		qsort_arg(list_head(sort->rows), list_length(sort->rows), sizeof(ListCell), compare_rows,
				  sort);
	foreach(row, sort->rows)
	{
		const KeptValue *kept = (KeptValue *) lfirst(row) + list_length(sort->keys);

		if (!forecast_wants_more(forecast, sort->quota))
			break;
		foreach(cell, sort->columns->wanted)
		{
			loader_set(lfirst(cell), kept->knowledge, kept->value);
			kept++;
		}
		forecast->pass.rows++;
		stage_run(sort->stage.next, forecast);
	}
}

static void
run_sort(Stage *stage, Forecast *forecast)
{
	SortStage *sort = (SortStage *) stage;
	int delays = forecast->delays;
	int guesses = forecast->guesses;

	sort->rows = NIL;
	stage_run(sort->branch.first, forecast);
	if (sort->keys != NIL && forecast->delays != delays)
		return;
	if (sort->keys != NIL && forecast->guesses == guesses && forecast_wants_more(forecast, NULL))
		yield_rows(sort, forecast);
	else
	{
		loader_blank(sort->columns, VALUE_UNKNOWN);
		stage_continue_in_doubt(stage, forecast);
	}
}

/* We compare only plain values, by the server's own operators, which then cannot fail. */
static bool
can_compare(const SortState *node, int key)
{
	const Sort *plan = (Sort *) node->ss.ps.plan;
	Oid type = exprType(
		(Node *) list_nth_node(TargetEntry, plan->plan.targetlist, plan->sortColIdx[key] - 1)
			->expr);

	return plan->sortOperators[key] < FirstGenbkiObjectId && early_type_is_plain(type) &&
		   (OidIsValid(plan->collations[key]) || !type_is_collatable(type));
}

static void
compile_keys(SortStage *sort)
{
	const Sort *plan = (Sort *) sort->scope->node->plan;

	for (int i = 0; i < plan->numCols; i++)
	{
		if (!can_compare((SortState *) sort->scope->node, i))
			return;
	}
	sort->orders = palloc0(sizeof(SortSupportData) * plan->numCols);
	for (int i = 0; i < plan->numCols; i++)
	{
		TargetEntry *key = list_nth(plan->plan.targetlist, plan->sortColIdx[i] - 1);

		sort->keys = lappend(sort->keys, value_compile(key->expr, sort->scope));
		sort->orders[i].ssup_cxt = CurrentMemoryContext;
		sort->orders[i].ssup_collation = plan->collations[i];
		sort->orders[i].ssup_nulls_first = plan->nullsFirst[i];
		PrepareSortSupportFromOrderingOp(plan->sortOperators[i], &sort->orders[i]);
	}
	builder_add(&sort->branch.builder, &sort->row, keep_row);
}

static void
want_column(Loader *loader, LoadedColumn *column)
{
	SortStage *sort = loader->arg;

	if (list_length(loader->wanted) == 1)
		compile_keys(sort);
	if (sort->keys != NIL)
		column->sources = list_make1(value_compile(
			(Expr *) outer_column(column->column, (Expr *) column->like), sort->scope));
}

/* For a sort of which only some rows are wanted.  Returns the scope of those. */
Scope *
compile_sort(Builder *builder, SortState *node)
{
	SortStage *sort = palloc0(sizeof(SortStage));
	Builder *inside = branch_begin(&sort->branch, builder, NULL);

	sort->quota = builder->quota;
	sort->scope = builder_scope(inside, &node->ss.ps);
	sort->scope->outer = compile_node(inside, outerPlanState(node));
	sort->columns = loader_begin(builder->forecast->registers);
	sort->columns->want = want_column;
	sort->columns->arg = sort;
	builder_add(builder, &sort->stage, run_sort);
	return loader_scope(sort->columns);
}
