/*
 * recursions.c
 *	  Forecasts a recursive CTE that starts afresh for each row, as in a subquery.
 *
 * Its two terms are branches, which add their rows to one list.  We go through
 * that list as it grows: each row is a result, and also the work table's one row
 * for a run of the recursive term.  So both have the same registers.
 */
#include "postgres.h"

#include "prefetch/probes/stage.h"
#include "utils/memutils.h"

/* Of a pass.  A value may double with each row, and the executor may stop long before we would. */
#define MAX_MEMORY (4 * 1024 * 1024)

typedef struct Term
{
	Stage row; /* the branch's last */
	struct Recursion *recursion;
	int number;
	Branch branch;
	Scope *scope; /* with the term's for "outer" */
} Term;

typedef struct Recursion
{
	Stage stage;
	Term terms[2];
	Loader *columns;
	Quota *quota;
	List *rows; /* of the present run, from loader_keep() */
} Recursion;

static void
keep_row(Stage *stage, Forecast *forecast)
{
	const Term *term = (Term *) stage;

	/* Once it is in the list, nothing would tell a doubtful row from the others. */
	if (forecast->doubt == term->branch.doubt)
		term->recursion->rows =
			lappend(term->recursion->rows, loader_keep(term->recursion->columns, term->number));
}

/*
 * Yields the rows of a recursive CTE.  We do not drop duplicates as UNION does, so on a
 * cycle this goes on until the pass has done as much work as it may.
 */
static void
run_recursion(Stage *stage, Forecast *forecast)
{
	Recursion *recursion = (Recursion *) stage;

	recursion->rows = NIL;
	branch_run(&recursion->terms[0].branch, forecast);
	for (int i = 0;
		 i < list_length(recursion->rows) && forecast_wants_more(forecast, recursion->quota); i++)
	{
		forecast->pass.rows++;
		loader_restore(recursion->columns, list_nth(recursion->rows, i));
		stage_run(stage->next, forecast);
		if (forecast_wants_more(forecast, recursion->quota) &&
			MemoryContextMemAllocated(forecast->scratch, true) < MAX_MEMORY)
			branch_run(&recursion->terms[1].branch, forecast);
	}

	/* Whoever counts the rows must not rely on us. */
	forecast->guesses++;
}

static void
want_column(Loader *loader, LoadedColumn *column)
{
	Recursion *recursion = loader->arg;
	Expr *source = (Expr *) outer_column(column->column, (Expr *) column->like);

	if (column->sources != NIL)
		return;
	column->sources = list_make1(value_compile(source, recursion->terms[0].scope));
	column->sources = lappend(column->sources, value_compile(source, recursion->terms[1].scope));
}

static void
compile_term(Builder *builder, Recursion *recursion, int number, RecursiveUnionState *node)
{
	Term *term = &recursion->terms[number];
	Builder *inside = branch_begin(&term->branch, builder, NULL);

	/* This has no value, but makes the nodes above the work table worth following. */
	if (number == 1)
		builder_bind(inside, ((RecursiveUnion *) node->ps.plan)->wtParam, NULL,
					 loader_scope(recursion->columns));
	term->recursion = recursion;
	term->number = number;
	term->scope = builder_scope(inside, &node->ps);
	term->scope->outer =
		compile_node(inside, number == 0 ? outerPlanState(node) : innerPlanState(node));
	builder_add(inside, &term->row, keep_row);
}

/* Returns the scope of its terms' rows. */
Scope *
compile_recursion(Builder *builder, RecursiveUnionState *node)
{
	Recursion *recursion = palloc0(sizeof(Recursion));

	recursion->quota = builder->quota;
	recursion->columns = loader_begin(builder->forecast->registers);
	compile_term(builder, recursion, 0, node);
	compile_term(builder, recursion, 1, node);

	/* The recursive term has wanted some columns before their sources could be had. */
	recursion->columns->want = want_column;
	recursion->columns->arg = recursion;
	for (int i = 0; i < list_length(recursion->columns->wanted); i++)
		want_column(recursion->columns, list_nth(recursion->columns->wanted, i));
	builder_add(builder, &recursion->stage, run_recursion);
	return loader_scope(recursion->columns);
}

/* Returns the loader for a work table's row, or NULL if its recursion is not being forecast. */
Loader *
work_table_row(const Builder *builder, const WorkTableScanState *node)
{
	ListCell *cell;

	foreach(cell, builder->bindings)
	{
		const Binding *binding = lfirst(cell);

		if (binding->paramid == ((WorkTableScan *) node->ss.ps.plan)->wtParam)
			return binding->scope->row;
	}
	return NULL;
}
