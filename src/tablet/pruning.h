/*
 * pruning.h
 *	  Keeps a query away from the tablets that cannot hold its keys.
 */
#ifndef FURROW_TABLET_PRUNING_H
#define FURROW_TABLET_PRUNING_H

#include "nodes/pathnodes.h"

extern void pruning_at_plan_time(PlannerInfo *root, RelOptInfo *rel);
extern void pruning_at_run_time(PlannerInfo *root, RelOptInfo *rel);
extern void pruning_in_joins(PlannerInfo *root);

#endif /* FURROW_TABLET_PRUNING_H */
