/*
 * gin_pending.c
 *	  Reads a GIN index's pending list before its search does.
 *
 * The list's pages are linked, and nothing says which comes after the next.
 * But they are mostly taken one after another from the end of the file, or from
 * what the last list left free.  So we walk the list, and guess at each page
 * that the blocks after it come next.  The consumer is that walk.
 *
 * This is the smallest source, and ../README.md goes through it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "prefetch/index/gin_page.h"
#include "prefetch/sources/sources.h"

/* A shorter list is over before reading ahead gets going. */
#define MIN_PENDING_PAGES 8

typedef struct PendingWalk
{
	Prefetcher prefetcher;
	IndexFile file;
	BlockNumber block; /* where the walk is */
	int64 pages_left;  /* after that one */
	BlockNumber guess; /* the last one made */
	int64 guesses_left;
} PendingWalk;

static void
pending_seek(Prefetcher *prefetcher)
{
	PendingWalk *walk = (PendingWalk *) prefetcher;

	walk->guess = walk->block;
	walk->guesses_left = walk->pages_left;
}

static bool
pending_produce(Prefetcher *prefetcher)
{
	PendingWalk *walk = (PendingWalk *) prefetcher;

	if (walk->guesses_left <= 0 || !index_file_has_block(&walk->file, walk->guess + 1))
		return false;
	walk->guesses_left--;
	walk->guess++;
	prefetcher_add(prefetcher, walk->guess, walk->file.index, walk->guess);
	return true;
}

static const PrefetchSource pending_source = {
	.kind = WORK_GIN,
	.seek = pending_seek,
	.produce = pending_produce,
	.patience = 1,
	.credit = MIN_PENDING_PAGES,
	.max_skip = MIN_PENDING_PAGES,
	.step_cost_ns = COST_STEP,
};

/* Reads a page of the list, and returns the next one's number or InvalidBlockNumber. */
static BlockNumber
follow_link(PendingWalk *walk)
{
	Buffer buffer = gin_lock_page(&walk->file, walk->block, GIN_LIST);

	if (!BufferIsValid(buffer))
		return InvalidBlockNumber;

	BlockNumber next = GinPageGetOpaque(BufferGetPage(buffer))->rightlink;

	UnlockReleaseBuffer(buffer);
	return next;
}

/* Walks at most "max_pages" of the list, and stops where they prove to be cached. */
void
gin_pending_read(Relation index, PlanState *node, int max_pages)
{
	PendingWalk walk = {.file.index = index};
	int64 length = gin_pending_length(index, &walk.block);

	if (length < MIN_PENDING_PAGES)
		return;
	walk.pages_left = Min(length, max_pages);
	prefetcher_init(&walk.prefetcher, &pending_source, index, node, NULL);
	prefetcher_watch_now(&walk.prefetcher);

	while (walk.pages_left-- > 0 && BlockNumberIsValid(walk.block) &&
		   !prefetcher_is_dormant(&walk.prefetcher))
	{
		CHECK_FOR_INTERRUPTS();
		prefetcher_enter(&walk.prefetcher, walk.block, 0);
		walk.block = follow_link(&walk);
		prefetcher_leave(&walk.prefetcher, 0);
	}
	prefetcher_end(&walk.prefetcher);
}
