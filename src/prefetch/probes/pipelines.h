/*
 * pipelines.h
 *	  Finds the nodes of a plan whose rows lead to probes.
 */
#ifndef FURROW_PREFETCH_PIPELINES_H
#define FURROW_PREFETCH_PIPELINES_H

#include "nodes/execnodes.h"

/* A driver, and the nodes that pass each of its rows on before they ask for the next. */
typedef struct Pipeline
{
	List *nodes;	   /* from the highest that probes down to the driver */
	PlanState *prober; /* the lowest that probes */
	List *early_plan;  /* see early_plan_nodes(); NIL unless the driver is run as a whole */
	Relation table;	   /* one that it probes */
	bool writes;	   /* its rows lead to a ModifyTable */
	bool lags;		   /* a node may keep rows back for a while, as for a group */
	bool reversible;   /* the driver may be run backward, or sent back to a mark */
	bool hides_rows;   /* row security or a security barrier may apply in the statement */
} Pipeline;

extern List *pipelines_of_plan(PlanState *root);
extern Relation subqueries_probe(const PlanState *node);

static inline PlanState *
pipeline_driver(const Pipeline *pipeline)
{
	return llast(pipeline->nodes);
}

static inline bool
pipeline_has(const Pipeline *pipeline, const PlanState *node)
{
	return list_member_ptr(pipeline->nodes, node);
}

/* The node that gives this one the driver's rows, or NULL. */
static inline PlanState *
pipeline_below(const Pipeline *pipeline, const PlanState *node)
{
	for (int i = 0; i + 1 < list_length(pipeline->nodes); i++)
	{
		if (list_nth(pipeline->nodes, i) == node)
			return list_nth(pipeline->nodes, i + 1);
	}
	return NULL;
}

#endif /* FURROW_PREFETCH_PIPELINES_H */
