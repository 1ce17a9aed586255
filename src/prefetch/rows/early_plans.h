/*
 * early_plans.h
 *	  Runs a whole part of a plan early, and holds its error until that is due.
 */
#ifndef FURROW_PREFETCH_EARLY_PLANS_H
#define FURROW_PREFETCH_EARLY_PLANS_H

#include "exec/intercept.h"

extern List *early_plan_nodes(PlanState *top);
extern bool early_plan_is_ready(const List *nodes);
extern TupleTableSlot *early_plan_call(const Intercept *intercept, ErrorData **error);

#endif /* FURROW_PREFETCH_EARLY_PLANS_H */
