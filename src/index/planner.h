/*
 * planner.h
 *	  Costs for the furrow index, and the paths that only it can offer.
 */
#ifndef FURROW_INDEX_PLANNER_H
#define FURROW_INDEX_PLANNER_H

#include "nodes/pathnodes.h"

extern void planner_estimate_cost(PlannerInfo *root, IndexPath *path, double loop_count,
								  Cost *startup_cost, Cost *total_cost, Selectivity *selectivity,
								  double *correlation, double *pages);
extern bool planner_is_lookup(Oid opno, Oid family);
extern void planner_hide_unusable(RelOptInfo *rel);
extern void planner_add_paths(PlannerInfo *root, RelOptInfo *rel);

#endif /* FURROW_INDEX_PLANNER_H */
