/*
 * early_ctes.c
 *	  Lets one of a CTE's scans run the CTE's plan early.
 *
 * Any of the scans may be the first to need the row on which that plan has failed.
 * So the error is held in front of the plan, where they all come to it.
 */
#include "postgres.h"

#include "prefetch/rows/early_ctes.h"
#include "prefetch/rows/early_expr.h"
#include "prefetch/rows/early_plans.h"

typedef struct CteGuard
{
	Intercept intercept;
	List *nodes; /* see early_plan_nodes() */
	bool ready;
	bool early; /* the present call is ours */
	ErrorData *error;
} CteGuard;

static TupleTableSlot *
guard_next(PlanState *plan)
{
	CteGuard *guard = (CteGuard *) intercept_find(plan, guard_next);

	if (guard->early)
		return early_plan_call(&guard->intercept, &guard->error);
	if (guard->error != NULL)
		ReThrowError(guard->error);
	return guard->intercept.next(plan);
}

/*
 * Returns the guard in front of a CTE's plan, made if need be.  NULL unless the plan
 * may be run early now.
 */
static CteGuard *
ready_guard(PlanState *plan, PlanState *root)
{
	CteGuard *guard = (CteGuard *) intercept_find(plan, guard_next);

	/* A plan without parameters is never rescanned. */
	if (plan->plan->extParam != NULL)
		return NULL;
	if (guard == NULL)
	{
		guard = palloc0(sizeof(CteGuard));
		guard->nodes = early_plan_nodes(plan);
		intercept_begin_late(&guard->intercept, root, plan, guard_next);
	}
	guard->ready = guard->ready || (guard->nodes != NIL && early_plan_is_ready(guard->nodes));
	return guard->ready && guard->error == NULL && early_error_can_be_dropped() ? guard : NULL;
}

/*
 * Like raw_row_fetch_early(), for a CTE scan, in the query's memory.  If the plan may not
 * be run, the scan is told that it has ended, and so gives only the rows that are stored.
 */
RawRow
early_cte_fetch(const Driver *driver, bool *ended)
{
	const Intercept *intercept = &driver->intercept;
	CteScanState *leader = castNode(CteScanState, intercept->node)->leader;
	bool complete = leader->eof_cte;
	CteGuard *guard = complete ? NULL : ready_guard(leader->cteplanstate, intercept->root);

	if (guard != NULL)
		guard->early = true;
	leader->eof_cte = guard == NULL;

	RawRow row = raw_row_fetch(driver);

	if (guard != NULL)
	{
		guard->early = false;
		complete = leader->eof_cte && guard->error == NULL;
	}
	leader->eof_cte = complete;
	*ended = row.slot == NULL && complete;
	return row;
}
