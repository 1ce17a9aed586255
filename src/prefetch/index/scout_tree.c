/*
 * scout_tree.c
 *	  A scout for GiST and SP-GiST indexes, which goes by the search's own pending items.
 *
 * A search has found some rows that it has not returned yet: the rest of its
 * leaf's matches, or by distance the rows at the head of its queue.  Those are
 * certain, and cost nothing to find.
 *
 * A GiST search with a lossy key, such as a signature of trigrams, may find
 * just a row or two on a leaf.  So the scout goes on to test the leaves that
 * come next in the queue.  It stops at an inner page, after which the order of
 * the queue is no longer known.  It takes no predicate lock, holds no pin
 * between steps, and passes over what is damaged.
 */
#include "postgres.h"

#include "access/spgist_private.h"
#include "prefetch/core/stalls.h"
#include "prefetch/index/gist_page.h"
#include "prefetch/index/scout.h"
#include "prefetch/index/tree_queue.h"
#include "prefetch/rows/early_expr.h"
#include "utils/memutils.h"

/* As many as a leaf can hold, in either method's array of matches */
#define MAX_FOUND ((int) (BLCKSZ / sizeof(IndexTupleData)))

/* The pages that one seek takes from the queue.  About one in so many is an inner page. */
#define MAX_COMING_PAGES 128

/* To test this many leaves takes about as long as the read that one more match would save. */
#define MAX_BARREN_LEAVES 32

/* After so many waits in a row we are ahead of tree_pages.c, and leave the leaves to it. */
#define MAX_WAITS 2

typedef struct TreeScout
{
	Scout base;
	IndexScanDesc scan;
	TreeQueue queue;

	/* For testing GiST leaves */
	bool tests_leaves;
	IndexFile file;
	GistKeys keys; /* loaded when first needed */
	MemoryContext keys_context;
	MemoryContext leaf_context; /* for what the tests leave behind */
	int64 sleeps;				/* for stall_was_real() */
	int waits;					/* leaves in a row that had to be waited for */
	int barren;					/* leaves in a row without a match */
	int next_coming;
	int ncoming;
	BlockNumber coming[MAX_COMING_PAGES];

	ItemPointerData found[MAX_FOUND];
} TreeScout;

static inline void
add_found(TreeScout *scout, const ItemPointerData *tid)
{
	if (scout->base.nfound < MAX_FOUND && index_tid_is_possible(tid))
		scout->found[scout->base.nfound++] = *tid;
}

/* The matches that a search in no order has left of its present leaf. */
static void
find_on_own_leaf(TreeScout *scout)
{
	if (scout->scan->indexRelation->rd_rel->relam == GIST_AM_OID)
	{
		GISTScanOpaque search = scout->scan->opaque;

		for (int i = search->curPageData; i < search->nPageData; i++)
			add_found(scout, &search->pageData[i].heapPtr);
	}
	else
	{
		SpGistScanOpaque search = scout->scan->opaque;

		for (int i = search->iPtr; i < search->nPtrs; i++)
			add_found(scout, &search->heapPtrs[i]);
	}
}

/*
 * Collects the rows at the head of a search's queue.  It stops at the first page, whose
 * rows may come before those that are queued behind it.
 */
static void
find_in_queue(TreeScout *scout)
{
	TreeItem item;

	tree_queue_start(&scout->queue);
	for (int i = 0; i < MAX_FOUND && tree_queue_next(&scout->queue, &item) && item.is_row; i++)
		add_found(scout, &item.tid);
}

static void
list_coming_pages(TreeScout *scout)
{
	TreeItem item;

	tree_queue_start(&scout->queue);
	while (scout->ncoming < MAX_COMING_PAGES && tree_queue_next(&scout->queue, &item))
		scout->coming[scout->ncoming++] = ItemPointerGetBlockNumberNoCheck(&item.tid);
}

static int64
tree_seek_distance(Scout *scout, const ScanPlace *place)
{
	return 0;
}

static void
tree_seek(Scout *base, const ScanPlace *place)
{
	TreeScout *scout = (TreeScout *) base;

	base->nfound = scout->next_coming = scout->ncoming = scout->barren = scout->waits = 0;
	find_on_own_leaf(scout);
	if (scout->scan->numberOfOrderBys > 0)
		find_in_queue(scout);
	else if (scout->tests_leaves && early_error_can_be_dropped())
		list_coming_pages(scout);
	base->done = scout->ncoming == 0;
}

static void
find_on_leaf(TreeScout *scout, Page page)
{
	for (int offset = FirstOffsetNumber; offset <= gist_last_offset(page); offset++)
	{
		IndexTuple entry = gist_matching_entry(&scout->keys, page, offset);

		if (entry != NULL)
			add_found(scout, &entry->t_tid);
	}
}

/* Collects the matches on a copy of a leaf.  Returns false if the search is going to fail there. */
static bool
test_leaf(TreeScout *scout, Page page)
{
	MemoryContext caller = MemoryContextSwitchTo(scout->leaf_context);
	GISTScanOpaque search = scout->scan->opaque;
	volatile bool tested = true;

	if (scout->keys.scan == NULL)
		gist_keys_load(&scout->keys, scout->scan, search->giststate, scout->keys_context);
	PG_TRY();
	{
		find_on_leaf(scout, page);
	}
	PG_CATCH();
	{
		early_error_drop(caller);
		scout->base.nfound = 0;
		tested = false;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	MemoryContextReset(scout->leaf_context);
	return tested;
}

static void
tree_step(Scout *base, int max_pages)
{
	TreeScout *scout = (TreeScout *) base;
	PGAlignedBlock copy;
	Page page = copy.data;
	int64 reads = pages_read();
	int64 start_ns = clock_ns();
	bool copied = gist_copy_page(&scout->file, scout->coming[scout->next_coming++], &copy);
	bool waited = pages_read() != reads && stall_was_real(clock_ns() - start_ns, &scout->sleeps);

	scout->waits = waited ? scout->waits + 1 : 0;
	base->nfound = 0;
	base->done = true;
	if (!copied || !GistPageIsLeaf(page) || (!GistPageIsDeleted(page) && !test_leaf(scout, page)))
		return;
	scout->barren = base->nfound > 0 ? 0 : scout->barren + 1;
	base->done = scout->waits == MAX_WAITS || scout->next_coming == scout->ncoming ||
				 scout->barren == MAX_BARREN_LEAVES;
}

static void
tree_forget_keys(Scout *base)
{
	TreeScout *scout = (TreeScout *) base;

	base->done = true;
	scout->keys.scan = NULL;
	MemoryContextReset(scout->keys_context);
}

Scout *
scout_tree_begin(IndexScanDesc scan)
{
	static const ScoutMethods methods = {
		.seek_distance = tree_seek_distance,
		.seek = tree_seek,
		.step = tree_step,
		.forget_keys = tree_forget_keys,
		.end = tree_forget_keys,
	};
	TreeScout *scout = palloc0(sizeof(TreeScout));

	scout->base = (Scout){.methods = &methods, .found = scout->found, .done = true};
	scout->scan = scan;
	tree_queue_init(&scout->queue, scan);
	scout->tests_leaves =
		scan->indexRelation->rd_rel->relam == GIST_AM_OID && scout_can_trust(scan);
	scout->file.index = scan->indexRelation;
	scout->keys_context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow scout keys", ALLOCSET_SMALL_SIZES);
	scout->leaf_context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow scout leaf", ALLOCSET_DEFAULT_SIZES);
	return &scout->base;
}
