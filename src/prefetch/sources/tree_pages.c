/*
 * tree_pages.c
 *	  Reads ahead the pages that a GiST or SP-GiST search has queued.
 *
 * The consumer is an index, index-only or bitmap scan, and its steps are its
 * pages.  We only look at its queue, so we read no page ourselves and run no
 * function of the operator class.
 *
 * The search reads every page in its queue unless it is stopped.  But each
 * inner page reshuffles the queue, so a page that was about to be read may then
 * be put off for long.  Its target waits for it, while we request the pages
 * that have come to the front.
 */
#include "postgres.h"

#include "prefetch/index/tree_queue.h"
#include "prefetch/index/tree_watch.h"
#include "prefetch/prefetch.h"
#include "prefetch/sources/sources.h"
#include "readahead/residence.h"

/* Finding the head of the queue, and timing the step */
#define COST_WATCHED_PAGE 400

/* A search by distance can have queued any number of rows in front of its next page. */
#define MAX_ROWS_PASSED 8192

/* We look through the queue again when the search has had this part of the pages last seen. */
#define LOOK_FRACTION 4

/* Under a LIMIT, a look goes only this part of furrow.prefetch_depth. */
#define LIMITED_FRACTION 4

/* What is needed only once the search has stalled. */
typedef struct PagesAhead
{
	TreeQueue queue;
	int64 look_step;	  /* the step in which we last began to look through the queue */
	int64 next_look_step; /* the first in which we may again, unless it is urgent */
	int pages_passed;	  /* in that look */
	int rows_passed;
} PagesAhead;

struct TreePages
{
	Prefetcher prefetcher;
	TreeWatch watch;
	const int64 *fetches; /* the scan's of table rows in this run; NULL for a bitmap */
	int64 steps;		  /* that we have heard of in this run */
	BlockNumber next;	  /* the first page in the queue at the last step, if awake */
	PagesAhead *ahead;
};

static bool
pages_begin(Prefetcher *prefetcher)
{
	TreePages *pages = (TreePages *) prefetcher;

	pages->ahead = palloc(sizeof(PagesAhead));
	tree_queue_init(&pages->ahead->queue, pages->watch.scan);
	pages->ahead->look_step = pages->ahead->next_look_step = -1;
	return true;
}

/* There is no place to go to, since each look begins at the head of the queue. */
static void
pages_seek(Prefetcher *prefetcher)
{
}

static void
start_look(PagesAhead *ahead)
{
	tree_queue_start(&ahead->queue);
	ahead->pages_passed = ahead->rows_passed = 0;
}

/* The next page in the queue, or InvalidBlockNumber if it has none in front of "max_rows" rows. */
static BlockNumber
next_page(PagesAhead *ahead, int64 max_rows)
{
	TreeItem item;

	while (ahead->rows_passed < max_rows && tree_queue_next(&ahead->queue, &item))
	{
		if (!item.is_row)
		{
			ahead->pages_passed++;
			return ItemPointerGetBlockNumberNoCheck(&item.tid);
		}
		ahead->rows_passed++;
	}
	return InvalidBlockNumber;
}

static bool
needs_request(const TreePages *pages, BlockNumber block)
{
	return !prefetcher_has_target(&pages->prefetcher, block) &&
		   residence_of(pages->prefetcher.rel, block) != BLOCK_PRESENT;
}

/*
 * How far to look into the queue.  Under a LIMIT we go by the pages that each
 * row has taken so far, and keep nearer, since what is put off may never be read.
 */
static int64
pages_to_pass(const TreePages *pages)
{
	if (!prefetcher_is_limited(&pages->prefetcher))
		return prefetch_depth;
	return Min(prefetcher_rows_wanted(&pages->prefetcher, pages->steps),
			   Max(prefetch_depth / LIMITED_FRACTION, 1));
}

/* Adds a target for the first page in the queue that needs one. */
static bool
pages_produce(Prefetcher *prefetcher)
{
	TreePages *pages = (TreePages *) prefetcher;
	PagesAhead *ahead = pages->ahead;

	if (ahead->look_step != pages->steps)
	{
		if (pages->steps < ahead->next_look_step)
			return false;
		ahead->look_step = pages->steps;
		start_look(ahead);
	}

	/* A page is of no use behind more rows than a LIMIT will take. */
	int64 entries = pages->fetches != NULL ? *pages->fetches : 0;
	int64 max_rows = Min(prefetcher_rows_wanted(prefetcher, entries + 1) + 1, MAX_ROWS_PASSED);
	int64 max_pages = pages_to_pass(pages);
	BlockNumber block;

	while (ahead->pages_passed < max_pages &&
		   BlockNumberIsValid(block = next_page(ahead, max_rows)))
	{
		if (needs_request(pages, block))
		{
			prefetcher_add(prefetcher, block, prefetcher->rel, block);
			return true;
		}
	}
	ahead->next_look_step = pages->steps + ahead->pages_passed / LOOK_FRACTION;
	return false;
}

static const PrefetchSource scan_source = {
	.kind = WORK_TREES,
	.begin = pages_begin,
	.seek = pages_seek,
	.produce = pages_produce,
	.proof = PROOF_PIN,
	.patience = USUAL_PATIENCE,
	.any_order = true,
	.step_cost_ns = COST_WATCHED_PAGE,
};

/* A bitmap is always built to its end, so nothing that is read for it can be wasted. */
static const PrefetchSource bitmap_source = {
	.kind = WORK_TREES,
	.begin = pages_begin,
	.seek = pages_seek,
	.produce = pages_produce,
	.proof = PROOF_PIN,
	.patience = 1,
	.credit = PG_INT16_MAX,
	.any_order = true,
	.step_cost_ns = COST_WATCHED_PAGE,
};

/*
 * The search does not say which page it is on.  That is either the one that was
 * first in its queue at the last step, or a child of the last page, which we
 * cannot have requested.  So we name the former, and its buffer tells the engine.
 */
static void
report_page(Prefetcher *prefetcher)
{
	TreePages *pages = (TreePages *) prefetcher;
	BlockNumber step = pages->next;

	pages->next = InvalidBlockNumber;
	if (prefetcher->state == PREFETCHER_AWAKE)
	{
		start_look(pages->ahead);
		pages->next = next_page(pages->ahead, MAX_ROWS_PASSED);

		/* The search is about to wait, and the pages behind that one should come meanwhile. */
		if (BlockNumberIsValid(pages->next) && needs_request(pages, pages->next))
			pages->ahead->next_look_step = 0;
	}
	prefetcher_arrive(prefetcher, step, ++pages->steps, 0);
}

/* Takes a scan of a GiST or SP-GiST index.  "root" and "fetches" are NULL for a bitmap. */
TreePages *
tree_pages_attach(IndexScanDesc scan, PlanState *node, PlanState *root, const int64 *fetches)
{
	TreePages *pages = MemoryContextAlloc(node->state->es_query_cxt, sizeof(TreePages));

	prefetcher_init(&pages->prefetcher,
					IsA(node, BitmapIndexScanState) ? &bitmap_source : &scan_source,
					scan->indexRelation, node, root);
	tree_watch_begin(&pages->watch, scan, &pages->prefetcher, report_page);
	pages->fetches = fetches;
	pages->steps = 0;
	pages->next = InvalidBlockNumber;
	pages->ahead = NULL;
	return pages;
}

/* The scan has run out of entries, or is about to be rescanned. */
void
tree_pages_end_run(TreePages *pages)
{
	tree_watch_end_run(&pages->watch);
	if (pages->steps == 0)
		return;
	prefetcher_end_run(&pages->prefetcher);
	if (pages->ahead != NULL)
		pages->ahead->look_step = pages->ahead->next_look_step = -1;
	pages->steps = 0;
	pages->next = InvalidBlockNumber;
}

/* Call this before the index method ends the scan. */
void
tree_pages_end(TreePages *pages)
{
	prefetcher_end(&pages->prefetcher);
}
