/*
 * cost.c
 *	  What a scan of a furrow index costs.
 */
#include "postgres.h"

#include <math.h>

#include "common/compat.h"
#include "index/index.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "index/planner.h"
#include "index/slices.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/selfuncs.h"
#include "utils/spccache.h"

/* B-tree charges this many operator calls for each page of a descent.  We visit one. */
#define OPERATORS_PER_PAGE 50

/* A path's conditions, by what they do for the scan. */
typedef struct SortedConditions
{
	List *slice;
	List *others;
	List *bounding; /* those of the others that narrow the ranges, if there is a hash to look up */
	bool has_hash;
	double lookups;
} SortedConditions;

/* Is this an equality whose right operand tells the scan which hash to read? */
bool
planner_is_lookup(Oid opno, Oid family)
{
	int strategy;
	Oid left;
	Oid right;

	get_op_opfamily_properties(opno, family, false, &strategy, &left, &right);
	return strategy == BTEqualStrategyNumber && hash_can_convert(right, left);
}

/* Does this pin its column to one value, or to those of an array? */
static bool
is_equality(Relation index, int column, Expr *condition, bool hashed)
{
	if (IsA(condition, NullTest))
		return ((NullTest *) condition)->nulltesttype == IS_NULL;

	Oid operator= IsA(condition, OpExpr) ? ((OpExpr *) condition)->opno
										 : castNode(ScalarArrayOpExpr, condition)->opno;
	Oid family = index->rd_opfamily[column];

	return hashed ? planner_is_lookup(operator, family)
				  : get_op_opfamily_strategy(operator, family) == BTEqualStrategyNumber;
}

/* As in conditions.c: all hashed columns, then sorted ones up to the first without equality. */
static SortedConditions
sort_conditions(PlannerInfo *root, IndexPath *path, Relation index)
{
	SortedConditions sorted = {.has_hash = true, .lookups = 1};
	int nhashed = index_hash_columns(index);
	bool first_is_code = path->indexinfo->opfamily[0] != index->rd_opfamily[0];
	bool bounding = true;
	ListCell *clause;
	ListCell *cell;

	for (int column = 0; column < path->indexinfo->nkeycolumns; column++)
	{
		bool hashed = column < nhashed;
		bool pinned = false;

		foreach(clause, path->indexclauses)
		{
			if (lfirst_node(IndexClause, clause)->indexcol != column)
				continue;
			foreach(cell, lfirst_node(IndexClause, clause)->indexquals)
			{
				RestrictInfo *restriction = lfirst_node(RestrictInfo, cell);
				Expr *condition = restriction->clause;

				if (column == 0 && first_is_code)
				{
					sorted.slice = lappend(sorted.slice, restriction);
					continue;
				}

				bool equality = is_equality(index, column, condition, hashed);
				bool array = IsA(condition, ScalarArrayOpExpr);

				sorted.others = lappend(sorted.others, restriction);
				if (hashed ? equality : bounding && !array)
					sorted.bounding = lappend(sorted.bounding, restriction);
				if (hashed && equality && array && !pinned)
					sorted.lookups *=
						compat_array_length(root, lsecond(((ScalarArrayOpExpr *) condition)->args));
				pinned |= equality && (hashed || !array);
			}
		}
		bounding &= pinned;
		sorted.has_hash &= pinned || !hashed;
	}
	return sorted;
}

static Selectivity
selectivity_of(PlannerInfo *root, IndexOptInfo *index, List *conditions)
{
	return clauselist_selectivity(root, add_predicate_to_index_quals(index, conditions),
								  (int) index->rel->relid, JOIN_INNER, NULL);
}

void
planner_estimate_cost(PlannerInfo *root, IndexPath *path, double loop_count, Cost *startup_cost,
					  Cost *total_cost, Selectivity *selectivity, double *correlation,
					  double *pages)
{
	IndexOptInfo *info = path->indexinfo;
	Relation index = index_open(info->indexoid, NoLock);
	SortedConditions sorted = sort_conditions(root, path, index);
	Selectivity slice =
		sorted.slice != NIL ? slices_selectivity(root, sorted.slice, index->rd_opfamily[0]) : 1;
	double lookups = sorted.has_hash ? Max(sorted.lookups, 1) : 1;
	double entries = info->tuples * slice;

	index_close(index, NoLock);

	*selectivity = selectivity_of(root, info, sorted.others) * slice;
	if (sorted.has_hash)
		entries = info->rel->tuples * (list_length(sorted.bounding) == list_length(sorted.others)
										   ? *selectivity
										   : selectivity_of(root, info, sorted.bounding));
	entries = Max(Min(entries, info->tuples), 1);

	/* Different hashes lie on different leaves, and neighbouring leaves are seldom adjacent. */
	double leaves = ceil(entries / lookups * info->pages / Max(info->tuples, 1));
	double random_page_cost;

	if (info->tuples <= 1)
		leaves = 1;
	*pages = Min(leaves * lookups, Max(info->pages, 1));
	get_tablespace_page_costs(info->reltablespace, &random_page_cost, NULL);

	double reads = lookups * loop_count > 1 ? index_pages_fetched(leaves * lookups * loop_count,
																  info->pages, info->pages, root) /
												  loop_count
											: leaves;
	List *all = list_concat_copy(sorted.slice, sorted.others);
	Cost descent = OPERATORS_PER_PAGE * cpu_operator_cost;

	*startup_cost = index_other_operands_eval_cost(root, all) + descent;
	*total_cost = *startup_cost + (lookups - 1) * descent + reads * random_page_cost +
				  entries * (cpu_index_tuple_cost + list_length(sorted.others) * cpu_operator_cost);
	*correlation = 0;
}
