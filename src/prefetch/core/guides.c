/*
 * guides.c
 *	  Reads ahead of a source that has to read pages in order to produce targets.
 *
 * An index scan's table blocks come from its leaves, and large values from the
 * table's pages.  We call such pages guides.  A source that waits for each of
 * them holds back all the reads behind it, so once one has had to be read, the
 * source is asked to foresee the next.
 *
 * The consumer reads the guides too.  One counts as used when the consumer has
 * come to a step that lies beyond it, and not when the source reads it.
 */
#include "postgres.h"

#include "prefetch/core/targets.h"

/* After this many in a row that were in the pool, we stop foreseeing them until one is not. */
#define MAX_CACHED_GUIDES 16

static Target *
pop_guide(TargetQueue *queue)
{
	queue->nguides--;
	return dlist_container(Target, link, dlist_pop_head_node(&queue->guides));
}

static void
drop_guide(TargetQueue *queue)
{
	Target *guide = pop_guide(queue);

	queue->ahead -= guide->requested;
	targets_free(queue, guide);
}

/* Drops the guides that were foreseen.  No request may be waiting for readahead_submit(). */
void
guides_discard(Prefetcher *prefetcher)
{
	TargetQueue *queue = prefetcher->queue;

	while (queue->nguides > 0)
		drop_guide(queue);
	queue->follow_guides = false;
}

/* Requests one more guide, if the policy allows it.  Returns false if it does not. */
bool
guides_foresee(Prefetcher *prefetcher)
{
	TargetQueue *queue = prefetcher->queue;
	int reads_ahead = (int) (queue->front.guide_reads - queue->here.guide_reads);
	Relation rel;

	if (!queue->follow_guides ||
		queue->nguides >= policy_guide_window(&prefetcher->policy, queue->max_ahead, reads_ahead))
		return false;

	BlockNumber block = prefetcher->source->foresee_guide(prefetcher, queue->guides_afresh, &rel);

	queue->guides_afresh = false;
	if (!BlockNumberIsValid(block) || !readahead_possible(rel))
		return queue->follow_guides = false;

	Target *guide = targets_new(queue, rel, block);

	guide->guide = guide->considered = true;
	dlist_push_tail(&queue->guides, &guide->link);
	queue->nguides++;

	if (targets_request(prefetcher, guide) != REQUEST_IN_POOL)
		queue->cached_guides = 0;
	else if (++queue->cached_guides >= MAX_CACHED_GUIDES)
		queue->follow_guides = false;
	return true;
}

/*
 * A source calls this before it reads its next guide.  Returns how many pages
 * it may pass, or 0 if it should try again later.  Otherwise it must call
 * prefetcher_end_guide() next.
 */
int
prefetcher_begin_guide(Prefetcher *prefetcher)
{
	TargetQueue *queue = prefetcher->queue;
	int page_limit = policy_page_limit(&prefetcher->policy, queue->max_ahead);
	Target *next = queue->nguides > 0 ? dlist_head_element(Target, link, &queue->guides) : NULL;

	if ((int) (queue->front.guide_pages - queue->here.guide_pages) >= page_limit)
		return 0;

	/* Waiting is no loss if the consumer has nothing but guides to read first. */
	if (next != NULL && !target_is_due(next) && queue->length > queue->requested_guides)
		return 0;

	/* The page may not be there, and what is requested should not wait behind it. */
	if (next == NULL ? queue->follow_guides : !target_is_due(next))
		readahead_submit(queue->readahead);

	queue->guide_start_ns = clock_ns();
	queue->guide_start_pages = pages_touched();
	queue->guide_start_reads = pages_read();
	if (next != NULL && next->requested)
		readahead_await(queue->readahead, next->block);
	return page_limit;
}

/* Takes "block" off the guides foreseen, with any before it.  Returns NULL if it is not there. */
static Target *
take_guide(TargetQueue *queue, BlockNumber block)
{
	dlist_iter iter;

	dlist_foreach(iter, &queue->guides)
	{
		if (dlist_container(Target, link, iter.cur)->block != block)
			continue;
		while (dlist_head_node(&queue->guides) != iter.cur)
		{
			readahead_submit(queue->readahead);
			drop_guide(queue);
		}
		return pop_guide(queue);
	}
	return NULL;
}

/* The source has read a guide, and pages on the way to it.  "block" is invalid if it can't say. */
void
prefetcher_end_guide(Prefetcher *prefetcher, BlockNumber block)
{
	TargetQueue *queue = prefetcher->queue;
	Target *guide = take_guide(queue, block);
	uint32 reads = (uint32) (pages_read() - queue->guide_start_reads);
	bool requested = guide != NULL && guide->requested;

	queue->front.guide_pages += (uint32) (pages_touched() - queue->guide_start_pages);

	/* A guide that was read ahead into the pool looks like a hit. */
	queue->front.guide_reads += Max(reads, requested);

	if (requested)
	{
		targets_waited(prefetcher, guide, queue->guide_start_ns, savings_waits_so_far());
		targets_note_pins(prefetcher, guide);
		dlist_push_tail(&queue->targets, &guide->link);
		queue->length++;
		queue->requested_guides++;
	}
	else if (guide != NULL)
		targets_free(queue, guide);
	else if (reads > 0 && prefetcher->source->foresee_guide != NULL)
	{
		readahead_submit(queue->readahead);
		guides_discard(prefetcher);
		queue->follow_guides = true;
		queue->cached_guides = 0;
	}
	queue->guides_afresh |= guide == NULL && queue->nguides == 0;
}
