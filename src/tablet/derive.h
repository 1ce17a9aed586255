/*
 * derive.h
 *	  What a query's conditions imply for the hash code of a table's key.
 */
#ifndef FURROW_TABLET_DERIVE_H
#define FURROW_TABLET_DERIVE_H

#include "nodes/pathnodes.h"
#include "tablet/budget.h"

/* The work on one reference to a table of tablets. */
typedef struct Pruner
{
	PlannerInfo *root;
	RelOptInfo *parent;
	FuncExpr *code; /* its partition key, or NULL if it is partitioned by hash */
	Budget budget;
	int copies; /* how many the planner will make of the result, which all count */
	int keys;	/* derived so far */
} Pruner;

extern bool derive_is_known_before_scan(const Pruner *pruner, Node *value);
extern List *derive_array_elements(Pruner *pruner, Node *array);
extern List *derive_conditions(Pruner *pruner, List *conditions, List *context);

#endif /* FURROW_TABLET_DERIVE_H */
