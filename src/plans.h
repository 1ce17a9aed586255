/*
 * plans.h
 *	  Finds the scans in a plan, and hands each to prefetch or convoy when it first runs.
 */
#ifndef FURROW_PLANS_H
#define FURROW_PLANS_H

#include "nodes/execnodes.h"

extern void plans_init(void);
extern void plans_prepare(PlanState *root);

#endif /* FURROW_PLANS_H */
