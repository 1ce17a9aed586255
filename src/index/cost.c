/*
 * cost.c
 *	  What a scan of a furrow index costs.
 *
 * A scan reads runs of entries.  To begin with there is one for each hash that it
 * looks up, or else one for its whole slice.  Each further column with conditions
 * makes the runs shorter but can make them more, and the scan does no more work
 * than the best such division would have it do.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_statistic.h"
#include "common/compat.h"
#include "index/convert.h"
#include "index/hashes.h"
#include "index/planner.h"
#include "index/slices.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/selfuncs.h"
#include "utils/spccache.h"

/*
 * btcostestimate() charges this many operator calls for each page of a descent.  We
 * charge the same, for the one page that a lookup visits.
 */
#define OPERATORS_PER_PAGE 50

/* The cost of searching a leaf for the start of another run, in tests of one entry. */
#define TESTS_PER_RUN 8

/*
 * We expect no more runs than this for each page of the index, because long lists
 * repeat values or name ones that no row has.  btcostestimate() has the same limit.
 */
#define MOST_RUNS_PER_PAGE (1.0 / 3)

/* As for a B-tree, further columns disturb the order that the first gives the rows. */
#define CORRELATION_WITH_MORE_COLUMNS 0.75

/* A path's conditions on one column. */
typedef struct ColumnConditions
{
	List *conditions;
	double nvalues; /* that its equalities allow; 0 without any that the scan can look up */
} ColumnConditions;

typedef struct PathConditions
{
	ColumnConditions columns[INDEX_MAX_KEYS];
	int ncolumns; /* up to the last that has any */
	List *slice;
	List *all;
} PathConditions;

typedef struct Work
{
	double lookups; /* combinations of hashed values; 0 if the scan reads a slice */
	double runs;
	double leaves;
	double tests; /* of entries */
} Work;

/* Is this an equality whose right operand tells the scan which hashes to read? */
static bool
is_lookup(Oid opno, Oid family, Oid *column_type, Oid *value_type)
{
	int strategy;

	get_op_opfamily_properties(opno, family, false, &strategy, column_type, value_type);
	return strategy == BTEqualStrategyNumber && convert_is_possible(*value_type, *column_type);
}

/* Is this an equality whose right operand gives the scan one hash at most? */
bool
planner_finds_one_hash(Oid opno, Oid family)
{
	Oid column_type;
	Oid value_type;

	return is_lookup(opno, family, &column_type, &value_type) &&
		   !zones_converts(column_type, value_type);
}

/*
 * Returns how many values an equality, an array condition or IS NULL allows its
 * column.  Returns 0 for any other condition, and for one by which a hashed column
 * cannot be looked up.
 */
static double
count_values(PlannerInfo *root, Expr *condition, Oid family, bool hashed)
{
	Oid opno = planner_operator_of(condition);
	Oid column_type;
	Oid value_type;

	if (IsA(condition, NullTest))
		return ((NullTest *) condition)->nulltesttype == IS_NULL ? 1 : 0;
	if (hashed ? !is_lookup(opno, family, &column_type, &value_type)
			   : get_op_opfamily_strategy(opno, family) != BTEqualStrategyNumber)
		return 0;
	if (!IsA(condition, ScalarArrayOpExpr))
		return 1;

	double length = compat_array_length(root, lsecond(((ScalarArrayOpExpr *) condition)->args));

	return Max(length, 1);
}

/* Files one of a clause's index conditions in *sorted, under its column or the slice. */
static void
add_condition(PlannerInfo *root, PathConditions *sorted, Relation index, const IndexClause *clause,
			  RestrictInfo *restriction)
{
	int number = clause->indexcol;
	ColumnConditions *column = &sorted->columns[number];
	Oid family = index->rd_opfamily[number];
	Oid opno = planner_operator_of(restriction->clause);
	int strategy = OidIsValid(opno) ? get_op_opfamily_strategy(opno, family) : InvalidStrategy;

	sorted->all = lappend(sorted->all, restriction);
	if (index_strategy_is_slice(strategy))
		sorted->slice = lappend(sorted->slice, restriction);
	if (strategy > BTMaxStrategyNumber)
		return;

	double nvalues =
		count_values(root, restriction->clause, family, number < index_hash_columns(index));

	/* A row comparison counts as it was written, and not as the two conditions made of it. */
	if (IsA(clause->rinfo->clause, RowCompareExpr) && list_length(clause->indexquals) > 1)
		restriction = clause->rinfo;
	column->conditions = lappend(column->conditions, restriction);
	if (nvalues > 0 && (column->nvalues == 0 || nvalues < column->nvalues))
		column->nvalues = nvalues;
	sorted->ncolumns = Max(sorted->ncolumns, number + 1);
}

/* Groups a path's index conditions by column.  They must have been converted by clauses.c. */
static void
sort_conditions(PlannerInfo *root, IndexPath *path, Relation index, PathConditions *sorted)
{
	ListCell *cell;
	ListCell *condition;

	*sorted = (PathConditions){0};
	foreach(cell, path->indexclauses)
	{
		IndexClause *clause = lfirst_node(IndexClause, cell);

		foreach(condition, clause->indexquals)
			add_condition(root, sorted, index, clause, lfirst(condition));
	}
}

/* The conditions on the columns from "first" to just before "end". */
static List *
conditions_on(const PathConditions *sorted, int first, int end)
{
	List *conditions = NIL;

	for (int i = first; i < end; i++)
		conditions = list_concat(conditions, sorted->columns[i].conditions);
	return conditions;
}

/* The share of the table's rows that are in the index and pass some conditions. */
static Selectivity
selectivity_of(PlannerInfo *root, IndexOptInfo *index, List *conditions)
{
	return clauselist_selectivity(root, add_predicate_to_index_quals(index, conditions),
								  (int) index->rel->relid, JOIN_INNER, NULL);
}

static void
examine_column(PlannerInfo *root, IndexOptInfo *index, int column, VariableStatData *statistics)
{
	Expr *expr = list_nth_node(TargetEntry, index->indextlist, column)->expr;

	examine_variable(root, (Node *) expr, (int) index->rel->relid, statistics);
}

/*
 * Estimates how many distinct values of a column pass its conditions.  Without
 * statistics it returns the number of entries, so that skipping from value to value
 * never looks cheap.
 */
static double
count_distinct(PlannerInfo *root, IndexOptInfo *index, int column, List *conditions)
{
	VariableStatData statistics;
	bool guessed;

	examine_column(root, index, column, &statistics);

	double count = get_variable_numdistinct(&statistics, &guessed);

	ReleaseVariableStats(statistics);
	if (guessed)
		return Max(index->tuples, 1);
	return clamp_row_est(count * clauselist_selectivity(root, conditions, (int) index->rel->relid,
														JOIN_INNER, NULL));
}

/*
 * Lowers *work to what it takes to read "entries" in this many runs, if that is less.
 * "skips" is the number of further leaves that are read only to learn a column's next
 * value.
 */
static void
consider_runs(Work *work, const IndexOptInfo *index, double entries, double runs, double skips)
{
	double per_entry = index->tuples > 1 ? index->pages / index->tuples : 0;

	double most_runs = Max(ceil(index->pages * MOST_RUNS_PER_PAGE), 1);

	entries = Max(Min(entries, index->tuples), 1);
	runs = Min(runs, most_runs);
	if (skips <= index->pages)
		skips = Min(skips, most_runs - runs);

	double leaves = runs * Max(ceil(entries / runs * per_entry), 1) + skips;

	work->tests = Min(work->tests, entries + (runs - 1 + skips) * TESTS_PER_RUN);
	if (leaves < work->leaves)
	{
		work->leaves = leaves;
		work->runs = runs + skips;
	}
}

/* The combinations of hashed values that the scan will look up, or 0 if it will not. */
static double
count_lookups(const PathConditions *sorted, const IndexState *state, double in_slice)
{
	double combinations = 1;
	double longest = 1;

	for (int i = 0; i < state->nhashed; i++)
	{
		combinations *= sorted->columns[i].nvalues;
		longest = Max(longest, sorted->columns[i].nvalues);
	}
	return combinations <= longest || hashes_worth_listing(state, combinations, in_slice)
			   ? combinations
			   : 0;
}

/*
 * Estimates the leaves that a scan reads and the entries that it tests.  "slice" is
 * the fraction of all hash codes that its conditions allow.
 */
static Work
estimate_work(PlannerInfo *root, IndexOptInfo *index, const IndexState *state,
			  const PathConditions *sorted, Selectivity slice)
{
	Work work = {count_lookups(sorted, state, index->tuples * slice), 1, HUGE_VAL, HUGE_VAL};
	int nhashed = state->nhashed;
	double rows = index->rel->tuples * slice;
	double runs = Max(work.lookups, 1);

	/* To get from one value to the next where no list names it, the scan reads a leaf. */
	double skips = 0;

	/* Different keys can share a hash, so only a lookup narrows by a hashed column. */
	int first = work.lookups > 0 ? 0 : nhashed;

	consider_runs(&work, index,
				  rows * selectivity_of(root, index, conditions_on(sorted, first, nhashed)), runs,
				  0);

	if (work.lookups == 0 && sorted->ncolumns > nhashed)
	{
		for (int i = 0; i < nhashed; i++)
			runs *= count_distinct(root, index, i, NIL);
		runs = skips = clamp_row_est(runs * slice);
	}
	for (int i = nhashed; i < sorted->ncolumns; i++)
	{
		const ColumnConditions *column = &sorted->columns[i];

		runs = clamp_row_est(runs * Max(column->nvalues, 1));
		if (column->conditions != NIL)
			consider_runs(&work, index,
						  rows * selectivity_of(root, index, conditions_on(sorted, first, i + 1)),
						  runs, skips);
		if (column->nvalues == 0 && i + 1 < sorted->ncolumns)
			runs = skips = clamp_row_est(runs * count_distinct(root, index, i, column->conditions));
	}
	return work;
}

/*
 * Returns the index correlation for a scan that looks up this many keys and finds
 * this many rows.  The rows of one key lie as close together in the table as they do
 * for a B-tree, but one key's are not near the next's.
 */
static double
estimate_correlation(PlannerInfo *root, IndexOptInfo *index, double lookups, double rows)
{
	VariableStatData statistics;
	AttStatsSlot slot;
	double correlation = 0;

	if (lookups == 0 || rows <= lookups)
		return 0;

	examine_column(root, index, 0, &statistics);
	if (HeapTupleIsValid(statistics.statsTuple) &&
		get_attstatsslot(&slot, statistics.statsTuple, STATISTIC_KIND_CORRELATION, InvalidOid,
						 ATTSTATSSLOT_NUMBERS))
	{
		correlation =
			slot.numbers[0] * (index->nkeycolumns > 1 ? CORRELATION_WITH_MORE_COLUMNS : 1);
		free_attstatsslot(&slot);
	}
	ReleaseVariableStats(statistics);

	/* The planner takes the square for the share of rows that need no random read. */
	return correlation * sqrt(1 - (lookups - 1) / rows);
}

/*
 * amcostestimate.  It also replaces path->indexclauses by their converted form,
 * because this is the only call that we get for every path as it is made.
 */
void
planner_estimate_cost(PlannerInfo *root, IndexPath *path, double loop_count, Cost *startup_cost,
					  Cost *total_cost, Selectivity *selectivity, double *correlation,
					  double *pages)
{
	IndexOptInfo *info = path->indexinfo;
	Relation index = index_open(info->indexoid, NoLock);
	const IndexState *state = state_get(index);
	PathConditions sorted;

	path->indexclauses = planner_convert_clauses(root, path, index);
	sort_conditions(root, path, index, &sorted);

	Selectivity slice =
		sorted.slice != NIL ? slices_selectivity(root, sorted.slice, index->rd_opfamily[0]) : 1;
	Work work = estimate_work(root, info, state, &sorted, slice);

	/* Without its key, every entry that is not passed over leads to the table. */
	int first_tested = work.lookups > 0 || state->store_keys ? 0 : state->nhashed;

	index_close(index, NoLock);
	*selectivity =
		selectivity_of(root, info, conditions_on(&sorted, first_tested, sorted.ncolumns)) * slice;
	*correlation = estimate_correlation(root, info, work.lookups, *selectivity * info->rel->tuples);
	*pages = Min(work.leaves, Max(info->pages, 1));

	/* Neighbouring leaves are seldom adjacent in the file.  Runs that share one read it once. */
	double reads =
		work.runs * loop_count > 1
			? index_pages_fetched(work.leaves * loop_count, info->pages, info->pages, root) /
				  loop_count
			: work.leaves;
	double descents = Min(work.runs, *pages);
	Cost descent = OPERATORS_PER_PAGE * cpu_operator_cost;
	Cost test = cpu_index_tuple_cost +
				(list_length(sorted.all) - list_length(sorted.slice)) * cpu_operator_cost;
	Cost listing = Max(work.lookups - 1, 0) * cpu_index_tuple_cost;
	double random_page_cost;

	get_tablespace_page_costs(info->reltablespace, &random_page_cost, NULL);
	*startup_cost = index_other_operands_eval_cost(root, sorted.all) + listing + descent;
	*total_cost =
		*startup_cost + (descents - 1) * descent + reads * random_page_cost + work.tests * test;
}
