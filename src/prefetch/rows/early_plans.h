/*
 * early_plans.h
 *	  Runs a whole part of a plan early, and holds its error until that is due.
 */
#ifndef FURROW_PREFETCH_EARLY_PLANS_H
#define FURROW_PREFETCH_EARLY_PLANS_H

#include "exec/intercept.h"

/* For early_input.c */
extern bool early_operand_is_plain(Node *node);
extern bool early_index_is_plain(Relation index);
extern bool early_node_is_plain(PlanState *node);
extern bool early_node_stores_input(const PlanState *node);
extern bool early_node_has_begun(PlanState *node);

extern List *early_plan_nodes(PlanState *top);
extern bool early_plan_is_ready(const List *nodes);
extern TupleTableSlot *early_plan_call(const Intercept *intercept, ErrorData **error);

#endif /* FURROW_PREFETCH_EARLY_PLANS_H */
