/*
 * budget.h
 *	  Bounds the time and memory that pruning by key adds to a statement's planning.
 */
#ifndef FURROW_TABLET_BUDGET_H
#define FURROW_TABLET_BUDGET_H

#include "nodes/pathnodes.h"

/* What one derivation, which is for one reference to a table, may still spend. */
typedef struct Budget
{
	int64 own;
	int64 *shared; /* with the rest of the statement */
} Budget;

extern Budget budget_open(PlannerInfo *root);
extern bool budget_spend(Budget *budget, int64 units);
extern int64 budget_cost_of(Node *value);

#endif /* FURROW_TABLET_BUDGET_H */
