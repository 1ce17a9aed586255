/*
 * limit.h
 *	  Finds the LIMIT that can end a node early.
 */
#ifndef FURROW_LIMIT_H
#define FURROW_LIMIT_H

#include "nodes/execnodes.h"

extern void limit_remember(PlanState *node, LimitState *limit);
extern LimitState *limit_above(const PlanState *node);

#endif /* FURROW_LIMIT_H */
