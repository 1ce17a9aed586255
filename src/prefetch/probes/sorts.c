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

typedef struct SortRow
{
	KeptValue *columns;
	NullableDatum keys[FLEXIBLE_ARRAY_MEMBER];
} SortRow;

typedef struct SortStage
{
	Stage stage;
	Stage row; /* the branch's last, once a column is wanted */
	Branch branch;
	Scope *scope; /* with the input's for "outer" */
	Loader *columns;
	Quota *quota;
	List *keys;	  /* a Value for each; NIL if we cannot sort */
	List *orders; /* and its SortSupport */
	List *rows;	  /* of the present run */
} SortStage;

static void
keep_row(Stage *stage, Forecast *forecast)
{
	SortStage *sort = (SortStage *) ((char *) stage - offsetof(SortStage, row));
	SortRow *row =
		palloc(offsetof(SortRow, keys) + sizeof(NullableDatum) * list_length(sort->keys));

	for (int i = 0; i < list_length(sort->keys); i++)
	{
		Knowledge knowledge = value_get_plain(list_nth(sort->keys, i), &row->keys[i]);

		if (knowledge == VALUE_KNOWN)
			value_copy(list_nth(sort->keys, i), &row->keys[i]);
		forecast->delays += knowledge == VALUE_PENDING;
		forecast->guesses += knowledge == VALUE_UNKNOWN;
	}
	row->columns = loader_keep(sort->columns, 0);
	sort->rows = lappend(sort->rows, row);
}

static int
compare_rows(const void *a, const void *b, void *orders)
{
	const NullableDatum *left = ((SortRow *) lfirst((const ListCell *) a))->keys;
	const NullableDatum *right = ((SortRow *) lfirst((const ListCell *) b))->keys;
	int order = 0;

	for (int i = 0; order == 0 && i < list_length(orders); i++)
		order = ApplySortComparator(left[i].value, left[i].isnull, right[i].value, right[i].isnull,
									list_nth(orders, i));
	return order;
}

static void
run_sort(Stage *stage, Forecast *forecast)
{
	SortStage *sort = (SortStage *) stage;

	sort->rows = NIL;

	Knowledge input = branch_run(&sort->branch, forecast);

	if (sort->keys == NIL || input == VALUE_UNKNOWN)
	{
		loader_blank(sort->columns, VALUE_UNKNOWN);
		stage_continue_in_doubt(stage, forecast);
		return;
	}
	if (input == VALUE_PENDING || sort->rows == NIL)
		return;

	qsort_arg(list_head(sort->rows), list_length(sort->rows), sizeof(ListCell), compare_rows,
			  sort->orders);
	for (int i = 0; i < list_length(sort->rows) && forecast_wants_more(forecast, sort->quota); i++)
	{
		forecast->pass.rows++;
		loader_restore(sort->columns, ((SortRow *) list_nth(sort->rows, i))->columns);
		stage_run(stage->next, forecast);
	}
}

/* Returns NULL unless the operator is the server's and the type plain, so that it cannot fail. */
SortSupport
sort_order_begin(Oid sort_operator, const Expr *key, Oid collation, bool nulls_first)
{
	if (sort_operator >= FirstGenbkiObjectId ||
		!early_order_is_plain(exprType((const Node *) key)) ||
		!early_arguments_are_plain(list_make1(unconstify(Expr *, key)), collation))
		return NULL;

	SortSupport order = palloc0(sizeof(SortSupportData));

	order->ssup_cxt = CurrentMemoryContext;
	order->ssup_collation = collation;
	order->ssup_nulls_first = nulls_first;
	PrepareSortSupportFromOrderingOp(sort_operator, order);
	return order;
}

static void
compile_keys(SortStage *sort)
{
	const Sort *plan = (Sort *) sort->scope->node->plan;
	List *keys = NIL;

	for (int i = 0; i < plan->numCols; i++)
	{
		Expr *key =
			list_nth_node(TargetEntry, plan->plan.targetlist, plan->sortColIdx[i] - 1)->expr;
		SortSupport order =
			sort_order_begin(plan->sortOperators[i], key, plan->collations[i], plan->nullsFirst[i]);

		if (order == NULL)
			return;
		sort->orders = lappend(sort->orders, order);
		keys = lappend(keys, value_compile(key, sort->scope));
	}
	sort->keys = keys;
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
