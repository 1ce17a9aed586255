/*
 * lookup_gist.c
 *	  A lookup in a GiST index, in no order or by distance.
 */
#include "postgres.h"

#include "lib/pairingheap.h"
#include "prefetch/index/gist_page.h"
#include "prefetch/index/lookup.h"
#include "prefetch/rows/early_expr.h"
#include "utils/float.h"

/* A search that passes more pages than this reads its own queue ahead. */
#define MAX_PAGES 24

typedef struct GistLookup
{
	IndexLookup base;
	GistKeys keys;
} GistLookup;

/* A page or a row that the search has yet to come to. */
typedef struct QueueItem
{
	pairingheap_node node;
	double distance;
	bool is_row;
	ItemPointerData tid;
} QueueItem;

/* The greatest comes first: the nearest, and then a row. */
static int
compare_items(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	const QueueItem *first = (const QueueItem *) a;
	const QueueItem *second = (const QueueItem *) b;
	int order = float8_cmp_internal(second->distance, first->distance);

	return order != 0 ? order : first->is_row - second->is_row;
}

static void
queue_matches(GistLookup *lookup, BlockNumber block, pairingheap *queue)
{
	PGAlignedBlock copy;
	Page page = copy.data;

	if (!gist_copy_page(&lookup->base.file, block, &copy))
		return;
	for (int offset = FirstOffsetNumber;
		 !GistPageIsDeleted(page) && offset <= gist_last_offset(page); offset++)
	{
		IndexTuple entry = gist_matching_entry(&lookup->keys, page, offset);

		if (entry == NULL)
			continue;

		QueueItem *item = palloc(sizeof(QueueItem));

		item->distance = gist_entry_distance(&lookup->keys, page, offset);
		item->is_row = GistPageIsLeaf(page);
		item->tid = entry->t_tid;
		pairingheap_add(queue, &item->node);
	}
}

/*
 * Searches the pages that are in the pool, and notes those that are missing.  A search
 * by distance stops at the first missing page, since what comes next depends on it.
 * Any other goes on, since the real scan will read every page that matches.
 */
static void
search_tree(GistLookup *lookup, LookupResult *result)
{
	pairingheap *queue = pairingheap_allocate(compare_items, NULL);
	int pages = 1;

	queue_matches(lookup, GIST_ROOT_BLKNO, queue);
	while (!pairingheap_is_empty(queue) && !result->cut_short)
	{
		const QueueItem *item = (QueueItem *) pairingheap_remove_first(queue);
		BlockNumber block = ItemPointerGetBlockNumberNoCheck(&item->tid);

		if (item->is_row)
			lookup_add_row(result, &item->tid, NULL);
		else if (++pages > MAX_PAGES)
			result->cut_short = true;
		else if (lookup_may_read(&lookup->base, block, result))
			queue_matches(lookup, block, queue);
		else if (lookup->base.scan->numberOfOrderBys > 0)
			break;
	}
}

static void
search_gist(IndexLookup *base, LookupResult *result)
{
	MemoryContext caller = CurrentMemoryContext;

	if (!early_error_can_be_dropped())
	{
		result->cut_short = true;
		return;
	}
	PG_TRY();
	{
		search_tree((GistLookup *) base, result);
	}
	PG_CATCH();
	{
		early_error_drop(caller);
		result->cut_short = true;
	}
	PG_END_TRY();
}

IndexLookup *
lookup_begin_gist(IndexScanDesc scan)
{
	if (scan->numberOfKeys + scan->numberOfOrderBys == 0)
		return NULL;

	GistLookup *lookup = palloc(sizeof(GistLookup));

	lookup->base = (IndexLookup){search_gist, scan, {.index = scan->indexRelation}};
	gist_keys_load(&lookup->keys, scan, initGISTstate(scan->indexRelation), CurrentMemoryContext);
	return &lookup->base;
}
