/*
 * plans.h
 *	  Finds the scans of a statement, and hands each to prefetch and convoy when it first runs.
 */
#ifndef FURROW_PLANS_H
#define FURROW_PLANS_H

#include "exec/copy.h"
#include "nodes/execnodes.h"

extern void plans_prepare(PlanState *root);
extern CopyWatch *plans_prepare_copy(const CopyStmt *statement);

#endif /* FURROW_PLANS_H */
