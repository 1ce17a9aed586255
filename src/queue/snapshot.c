/*
 * snapshot.c
 *	  Lets a statement that waits do so without a snapshot.
 *
 * The snapshot of "SELECT * FROM furrow.claim(...)" would hold back VACUUM for as
 * long as the claim waits, although the statement reads nothing with it.  So we
 * give up the executor's references to it, and snapmgr.c clears our xmin unless
 * something else, such as a cursor, still needs one.
 *
 * The executor keeps pointers to the snapshot, and a STABLE function may yet read
 * with it.  Before we return, it therefore gets the contents of a new snapshot,
 * as if the statement had begun when the wait ended.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "queue/snapshot.h"
#include "tcop/pquery.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

/*
 * How often the executor registers a statement's snapshot: once in CreateQueryDesc()
 * and once in ExecutorStart(), both under the portal's resource owner.
 */
#define EXECUTOR_REGISTRATIONS 2

static bool
reads_a_table(const PlannedStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->rtable)
	{
		const RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_RELATION && entry->relkind != RELKIND_VIEW)
			return true;
	}
	return false;
}

/* Do all the statement's rows come from this call, so that nothing has been computed yet? */
static bool
is_first_source(const PlannedStmt *statement, const Node *call)
{
	const Plan *plan = statement->planTree;

	while (outerPlan(plan) != NULL && innerPlan(plan) == NULL)
		plan = outerPlan(plan);
	if (statement->subplans != NIL || !IsA(plan, FunctionScan))
		return false;

	const List *functions = ((const FunctionScan *) plan)->functions;

	return list_length(functions) == 1 &&
		   linitial_node(RangeTblFunction, functions)->funcexpr == call;
}

/*
 * Is this the only function that the statement calls, apart from PostgreSQL's own?  A
 * plan's invalItems list all the others.
 */
static bool
is_only_function(const PlannedStmt *statement, Oid function)
{
	ListCell *cell;

	foreach(cell, statement->invalItems)
	{
		const PlanInvalItem *item = lfirst(cell);

		if (item->cacheId == PROCOID &&
			item->hashValue != GetSysCacheHashValue1(PROCOID, ObjectIdGetDatum(function)))
			return false;
	}
	return true;
}

/*
 * Can the statement do without its snapshot while the claim waits?  The running
 * portal's own query must hold every reference to it.  And the query must not scan a
 * table, or hold a TOAST pointer that another function has returned.
 */
static bool
is_idle(Snapshot snapshot, FunctionCallInfo fcinfo)
{
	const QueryDesc *query = ActivePortal != NULL ? ActivePortal->queryDesc : NULL;

	return query != NULL && query->snapshot == snapshot && query->estate != NULL &&
		   query->estate->es_snapshot == snapshot && snapshot->active_count == 1 &&
		   snapshot->regd_count == EXECUTOR_REGISTRATIONS &&
		   CurrentResourceOwner == ActivePortal->resowner && !reads_a_table(query->plannedstmt) &&
		   (is_first_source(query->plannedstmt, fcinfo->flinfo->fn_expr) ||
			is_only_function(query->plannedstmt, fcinfo->flinfo->fn_oid));
}

/*
 * Pops and unregisters the statement's snapshot, if that is safe, and returns it
 * or else NULL.  The caller must renew it, unless it raises an error: the
 * executor of a failed portal is not run again, not even to end it.
 */
Snapshot
snapshot_set_aside(FunctionCallInfo fcinfo)
{
	Snapshot snapshot = GetActiveSnapshot();

	Assert(!IsolationUsesXactSnapshot());
	if (!is_idle(snapshot, fcinfo))
		return NULL;

	/* This count keeps its memory from being freed, and has no effect on our xmin. */
	snapshot->active_count++;
	PopActiveSnapshot();
	for (int i = 0; i < EXECUTOR_REGISTRATIONS; i++)
		UnregisterSnapshot(snapshot);
	return snapshot;
}

static TransactionId *
copy_xids(const TransactionId *xids, Size count)
{
	TransactionId *copy = MemoryContextAlloc(TopTransactionContext, count * sizeof(TransactionId));

	return count > 0 ? memcpy(copy, xids, count * sizeof(TransactionId)) : copy;
}

/* Undoes snapshot_set_aside(), but the snapshot now sees all that has committed. */
void
snapshot_renew(Snapshot snapshot)
{
	SnapshotData renewed = *GetTransactionSnapshot();

	Assert(snapshot->active_count == 1 && snapshot->regd_count == 0);
	renewed.xip = copy_xids(renewed.xip, renewed.xcnt);
	renewed.subxip = copy_xids(renewed.subxip, renewed.subxcnt);
	renewed.curcid = snapshot->curcid;
	renewed.copied = true;
	renewed.active_count = 0;
	renewed.regd_count = 0;
	renewed.snapXactCompletionCount = 0;
	*snapshot = renewed;

	for (int i = 0; i < EXECUTOR_REGISTRATIONS; i++)
		RegisterSnapshot(snapshot);
	PushActiveSnapshot(snapshot);
}
