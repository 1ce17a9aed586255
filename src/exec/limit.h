/*
 * limit.h
 *	  Finds the LIMITs that can end a node early.
 */
#ifndef FURROW_EXEC_LIMIT_H
#define FURROW_EXEC_LIMIT_H

#include "nodes/execnodes.h"

extern List *limits_above(PlanState *root, const PlanState *node);

#endif /* FURROW_EXEC_LIMIT_H */
