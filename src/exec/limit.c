/*
 * limit.c
 *	  Finds the LIMIT that can end a node early.
 *
 * Nodes do not know their parents, so we keep a list for the queries that are
 * running.  An entry goes with its query's memory.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "exec/limit.h"

typedef struct LimitedNode
{
	dlist_node link;
	const PlanState *node; /* a scan, a join, or another LIMIT */
	LimitState *limit;
	MemoryContextCallback unlink;
} LimitedNode;

static dlist_head limited_nodes = DLIST_STATIC_INIT(limited_nodes);

static void
forget(void *arg)
{
	dlist_delete(&((LimitedNode *) arg)->link);
}

void
limit_remember(PlanState *node, LimitState *limit)
{
	MemoryContext context = node->state->es_query_cxt;
	LimitedNode *entry = MemoryContextAlloc(context, sizeof(LimitedNode));

	entry->node = node;
	entry->limit = limit;
	entry->unlink = (MemoryContextCallback){.func = forget, .arg = entry};
	MemoryContextRegisterResetCallback(context, &entry->unlink);
	dlist_push_head(&limited_nodes, &entry->link);
}

/* The nearest one, or NULL. */
LimitState *
limit_above(const PlanState *node)
{
	dlist_iter iter;

	dlist_foreach(iter, &limited_nodes)
	{
		LimitedNode *entry = dlist_container(LimitedNode, link, iter.cur);

		if (entry->node == node)
			return entry->limit;
	}
	return NULL;
}
