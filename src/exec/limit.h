/*
 * limit.h
 *	  Finds the LIMITs that can end a node early.
 */
#ifndef FURROW_EXEC_LIMIT_H
#define FURROW_EXEC_LIMIT_H

#include "nodes/execnodes.h"

extern List *limits_above(PlanState *root, const PlanState *node);
extern int64 limit_rows_left(const LimitState *limit);
extern int64 sort_rows_left(const SortState *sort, const LimitState *limit);

#endif /* FURROW_EXEC_LIMIT_H */
