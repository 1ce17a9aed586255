/*
 * slices.h
 *	  Conditions on hash_code() as index conditions.  Private to src/index.
 */
#ifndef FURROW_INDEX_SLICES_H
#define FURROW_INDEX_SLICES_H

#include "nodes/pathnodes.h"

extern List *slices_find_codes(PlannerInfo *root, IndexOptInfo *index, Relation relation);
extern IndexOptInfo *slices_make_index(IndexOptInfo *index, Expr *code);
extern void slices_estimate_rows(PlannerInfo *root, RelOptInfo *rel);
extern Selectivity slices_selectivity(PlannerInfo *root, List *conditions, Oid family);

#endif /* FURROW_INDEX_SLICES_H */
