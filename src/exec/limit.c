/*
 * limit.c
 *	  Finds the LIMITs that can end a node early.
 *
 * Nodes do not know their parents, so we search the plan from its root.  That
 * is done only for a scan that is large or has stalled.
 */
#include "postgres.h"

#include "common/int.h"
#include "exec/limit.h"
#include "nodes/nodeFuncs.h"

typedef struct LimitSearch
{
	const PlanState *wanted;
	const PlanState *child; /* the node on the way up that was last passed */
	bool cut_off;			/* no LIMIT further up can end the wanted node */
	List *limits;
} LimitSearch;

/* Does the node take all its input before it gives a row? */
static bool
is_blocking(const PlanState *node)
{
	if (IsA(node, AggState))
		return ((Agg *) node->plan)->aggstrategy == AGG_PLAIN ||
			   ((Agg *) node->plan)->aggstrategy == AGG_HASHED;
	return IsA(node, SortState) || IsA(node, HashState);
}

/* Is "child" the plan of a subquery that runs to its own end whenever its value is needed? */
static bool
is_subquery_in(List *subplans, const PlanState *child)
{
	ListCell *cell;

	foreach(cell, subplans)
	{
		SubPlanState *subplan = lfirst(cell);

		if (subplan->planstate == child)
			return subplan->subplan->subLinkType != CTE_SUBLINK;
	}
	return false;
}

static bool
search_below(PlanState *node, void *context)
{
	LimitSearch *search = context;

	if (node != search->wanted)
	{
		if (!planstate_tree_walker(node, search_below, search))
			return false;
		search->cut_off |= is_blocking(node) || is_subquery_in(node->initPlan, search->child) ||
						   is_subquery_in(node->subPlan, search->child);
		if (IsA(node, LimitState) && !search->cut_off)
			search->limits = lappend(search->limits, node);
	}
	search->child = node;
	return true;
}

/* Returns the LimitStates that can end "node" early, the nearest first.  "root" may be NULL. */
List *
limits_above(PlanState *root, const PlanState *node)
{
	LimitSearch search = {.wanted = node};

	if (root != NULL)
		search_below(root, &search);
	return search.limits;
}

/*
 * How many rows a sort may yet be asked for, counting any that have been taken
 * early.  It is an error to ask a bounded sort for more than its bound, and it has
 * given its parent no more than "limit", the nearest above it, has had.
 */
int64
sort_rows_left(const SortState *sort, const LimitState *limit)
{
	if (!sort->bounded_Done)
		return PG_INT64_MAX;
	return limit != NULL ? sort->bound_Done - limit->position : 0;
}

/* How many more rows a LIMIT, which may be NULL, will take.  PG_INT64_MAX if nobody knows. */
int64
limit_rows_left(const LimitState *limit)
{
	int64 total;

	if (limit == NULL || limit->noCount || !ScanDirectionIsForward(limit->ps.state->es_direction) ||
		pg_add_s64_overflow(limit->offset, limit->count, &total))
		return PG_INT64_MAX;

	/* WITH TIES goes on beyond its count. */
	return limit->position < total ? total - limit->position : PG_INT64_MAX;
}
