/*
 * planner.h
 *	  Costs for the furrow index, and the paths that only it can offer.
 */
#ifndef FURROW_INDEX_PLANNER_H
#define FURROW_INDEX_PLANNER_H

#include "nodes/pathnodes.h"
#include "utils/relcache.h"

/* clauses.c */
extern List *planner_convert_clauses(PlannerInfo *root, const IndexPath *path, Relation index);

/* cost.c */
extern void planner_estimate_cost(PlannerInfo *root, IndexPath *path, double loop_count,
								  Cost *startup_cost, Cost *total_cost, Selectivity *selectivity,
								  double *correlation, double *pages);
extern bool planner_finds_one_hash(Oid opno, Oid family);

/* families.c */
extern void planner_describe_indexes(PlannerInfo *root, RelOptInfo *rel);

/* paths.c */
extern void planner_add_paths(PlannerInfo *root, RelOptInfo *rel);

/* The operator of an index condition, or InvalidOid for a test for null. */
static inline Oid
planner_operator_of(const Expr *condition)
{
	if (IsA(condition, NullTest))
		return InvalidOid;
	return IsA(condition, OpExpr) ? ((const OpExpr *) condition)->opno
								  : ((const ScalarArrayOpExpr *) condition)->opno;
}

static inline bool
planner_is_furrow(const IndexOptInfo *index)
{
	return (void *) index->amcostestimate == (void *) planner_estimate_cost;
}

/*
 * Does the table have a furrow index?  It is inline because every table of every
 * query is tested.
 */
static inline bool
planner_has_furrow_index(const RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, rel->indexlist)
	{
		if (planner_is_furrow(lfirst_node(IndexOptInfo, cell)))
			return true;
	}
	return false;
}

#endif /* FURROW_INDEX_PLANNER_H */
