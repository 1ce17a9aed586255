/*
 * counts.c
 *	  What prefetching has done, for each node, statement and kind of work.
 *
 * A node can have several prefetchers, some of which end before it does.  So the
 * counts of a query that may be explained are kept here, for as long as its memory
 * lasts.  Work that belongs to none of its nodes, such as a function's queries and the
 * checks of foreign keys, is shown at the top one.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "common/stats.h"
#include "fmgr.h"
#include "lib/ilist.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/prefetch.h"
#include "prefetch/report/counts.h"
#include "prefetch/report/statements.h"
#include "prefetch/report/untimed.h"
#include "prefetch/report/workers.h"

typedef struct CountedQuery
{
	dlist_node link;
	const EState *estate;
	int top; /* its plan's node ID */
	WaitMeter meter;
	bool has_workers;	   /* whose reports have yet to be collected */
	bool functions_helped; /* a query within it has been read ahead */
	MemoryContextCallback unlink;
	int nnodes;
	NodeReport *nodes; /* by node ID */
} CountedQuery;

/* The innermost first. */
static dlist_head counted_queries = DLIST_STATIC_INIT(counted_queries);

static void
unlink_query(void *arg)
{
	CountedQuery *query = arg;

	dlist_delete(&query->link);
	if (IsParallelWorker() && dlist_is_empty(&counted_queries))
		workers_post(query->nodes, query->nnodes);
}

static bool
count_nodes(PlanState *node, void *count)
{
	*(int *) count = Max(*(int *) count, node->plan->plan_node_id + 1);
	return planstate_tree_walker(node, count_nodes, count);
}

/* Call this when the executor has started, if it counts each node's buffers. */
void
prefetch_count_query(QueryDesc *desc)
{
	MemoryContext caller = MemoryContextSwitchTo(desc->estate->es_query_cxt);
	CountedQuery *query = palloc0(sizeof(CountedQuery));

	count_nodes(desc->planstate, &query->nnodes);
	query->nodes = palloc0(sizeof(NodeReport) * query->nnodes);
	query->estate = desc->estate;
	query->top = desc->planstate->plan->plan_node_id;
	query->meter = wait_meter_start();
	query->has_workers = desc->plannedstmt->parallelModeNeeded && workers_expect();
	if (IsParallelWorker())
		workers_attach();
	query->unlink = (MemoryContextCallback){.func = unlink_query, .arg = query};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &query->unlink);
	dlist_push_head(&counted_queries, &query->link);
	MemoryContextSwitchTo(caller);
}

static CountedQuery *
find_query(const EState *estate)
{
	dlist_iter iter;

	dlist_foreach(iter, &counted_queries)
	{
		if (dlist_container(CountedQuery, link, iter.cur)->estate == estate)
			return dlist_container(CountedQuery, link, iter.cur);
	}
	return NULL;
}

/*
 * Call this before a query that has run is explained.  It adds its workers' counts,
 * and tells whether the blocks that the query has read can have come from a device.
 */
bool
counts_query_has_waited(const EState *estate)
{
	CountedQuery *query = find_query(estate);

	if (query == NULL)
		return false;
	if (query->has_workers)
		workers_collect(query->nodes, query->nnodes, estate->es_query_cxt);
	query->has_workers = false;
	return wait_meter_saw_device(&query->meter);
}

/* Has anything been read ahead for the queries that this one's functions have run? */
bool
counts_functions_were_helped(const EState *estate)
{
	const CountedQuery *query = find_query(estate);

	return query != NULL && query->functions_helped;
}

static void
note_help_for_outer_queries(const EState *helped)
{
	dlist_iter iter;

	dlist_foreach(iter, &counted_queries)
	{
		CountedQuery *query = dlist_container(CountedQuery, link, iter.cur);

		query->functions_helped |= query->estate != helped;
	}
}

/* Returns NULL unless the node's own query is counted. */
NodeReport *
counts_of_node(const PlanState *node)
{
	const CountedQuery *query = node != NULL ? find_query(node->state) : NULL;

	return query != NULL && node->plan->plan_node_id < query->nnodes
			   ? &query->nodes[node->plan->plan_node_id]
			   : NULL;
}

/* Where a node's counts go, or NULL if nobody will look.  "node" may be NULL. */
NodeReport *
counts_for_node(const PlanState *node)
{
	NodeReport *own = counts_of_node(node);

	if (own != NULL || dlist_is_empty(&counted_queries))
		return own;

	const CountedQuery *innermost = dlist_head_element(CountedQuery, link, &counted_queries);

	return &innermost->nodes[innermost->top];
}

/* Records why a stalled node is not helped.  "node" may be NULL.  Its first reason stays. */
void
counts_give_reason(const PlanState *node, const char *reason)
{
	NodeReport *report = counts_of_node(node);

	if (report != NULL && report->reason == NULL)
		report->reason = MemoryContextStrdup(node->state->es_query_cxt, reason);
	statements_add_reason(node, reason);
}

/* Adds "fresh" to the views, and zeroes it.  "node" may be NULL.  Safe during abort. */
void
counts_publish(WorkKind kind, const PlanState *node, PrefetchCounts *fresh)
{
	if (memcmp(fresh, &(PrefetchCounts){0}, sizeof(PrefetchCounts)) == 0)
		return;
	if (fresh->requested > 0 && node != NULL)
		note_help_for_outer_queries(node->state);
	stats_add(STATS_SCANS_HELPED, fresh->runs);
	stats_add(STATS_BLOCKS_REQUESTED, fresh->requested);
	stats_add(STATS_BLOCKS_USED, fresh->used);
	stats_add(STATS_BLOCKS_WASTED, fresh->wasted);
	totals_add(kind, fresh);
	statements_add(node, fresh);
	*fresh = (PrefetchCounts){0};
}

void
prefetch_shmem_request(void)
{
	totals_shmem_request();
	statements_shmem_request();
}

void
prefetch_shmem_startup(void)
{
	totals_shmem_startup();
	statements_shmem_startup();
}

PG_FUNCTION_INFO_V1(furrow_reset_stats);

Datum
furrow_reset_stats(PG_FUNCTION_ARGS)
{
	stats_reset();
	totals_reset();
	statements_reset();
	PG_RETURN_VOID();
}
