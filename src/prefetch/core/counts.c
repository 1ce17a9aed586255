/*
 * counts.c
 *	  What prefetching has done, for each node and for the server.
 *
 * A node can have several prefetchers, some of which end before it does.  So
 * its counts are kept here, for as long as its query's memory lasts.
 */
#include "postgres.h"

#include "common/stats.h"
#include "lib/ilist.h"
#include "prefetch/core/counts.h"

typedef struct NodeCounts
{
	dlist_node link;
	const PlanState *node;
	PrefetchCounts counts;
	const char *reason; /* why its probes were not read ahead, or NULL */
	MemoryContextCallback unlink;
} NodeCounts;

/* The nodes that have prefetched, the latest first. */
static dlist_head counted_nodes = DLIST_STATIC_INIT(counted_nodes);

static void
unlink_node(void *arg)
{
	dlist_delete(&((NodeCounts *) arg)->link);
}

static NodeCounts *
find_entry(const PlanState *node)
{
	dlist_iter iter;

	dlist_foreach(iter, &counted_nodes)
	{
		NodeCounts *entry = dlist_container(NodeCounts, link, iter.cur);

		if (entry->node == node)
			return entry;
	}
	return NULL;
}

static NodeCounts *
entry_for(PlanState *node)
{
	NodeCounts *entry = find_entry(node);
	MemoryContext context = node->state->es_query_cxt;

	if (entry != NULL)
		return entry;

	entry = MemoryContextAllocZero(context, sizeof(NodeCounts));
	entry->node = node;
	entry->unlink = (MemoryContextCallback){.func = unlink_node, .arg = entry};
	MemoryContextRegisterResetCallback(context, &entry->unlink);
	dlist_push_head(&counted_nodes, &entry->link);
	return entry;
}

/* Returns NULL if the node has not prefetched. */
const PrefetchCounts *
counts_find(const PlanState *node)
{
	const NodeCounts *entry = find_entry(node);

	return entry != NULL ? &entry->counts : NULL;
}

/* Returns the node's counts, which start at zero. */
PrefetchCounts *
counts_for_node(PlanState *node)
{
	return &entry_for(node)->counts;
}

/* Records why a node's probes are not read ahead.  "reason" must be a constant. */
void
counts_give_reason(PlanState *node, const char *reason)
{
	entry_for(node)->reason = reason;
}

const char *
counts_find_reason(const PlanState *node)
{
	const NodeCounts *entry = find_entry(node);

	return entry != NULL ? entry->reason : NULL;
}

/* Adds "fresh" to furrow.stats, and zeroes it. */
void
counts_publish(PrefetchCounts *fresh)
{
	stats_add(STATS_SCANS_HELPED, fresh->runs);
	stats_add(STATS_BLOCKS_REQUESTED, fresh->requested);
	stats_add(STATS_BLOCKS_USED, fresh->used);
	stats_add(STATS_BLOCKS_WASTED, fresh->wasted);
	*fresh = (PrefetchCounts){0};
}
