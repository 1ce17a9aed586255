/*
 * lookahead.c
 *	  Keeps the queue of targets full, and finds each of the consumer's steps in it.
 *
 *		  consumer				 queue of targets				source
 *		   "here"	-->	 [ 17 | 18 | 93 | leaf | 40 | ... ]  <--  "front"
 *
 * Three things bound the queue: the policy's window, the reader's share of the
 * device, and the nearest LIMIT.  Within them, older targets go first, so that
 * a chain is finished before another is begun.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "prefetch/core/targets.h"

/* Targets to queue for each read allowed, so that hits among the misses do not thin the reads. */
#define TARGETS_PER_READ 16

/*
 * How many blocks may be requested and not yet used.  Guides that are ahead widen the
 * window, since where they are many they would otherwise fill all of it.
 */
static inline int
window_of(const Prefetcher *prefetcher)
{
	const TargetQueue *queue = prefetcher->queue;
	int guides = queue->nguides + (int) (queue->front.guide_reads - queue->here.guide_reads);
	int credit = prefetcher->source->credit + (int) Min(guides, prefetcher->policy.guide_reads);

	return policy_window(&prefetcher->policy, credit, queue->max_ahead);
}

/* The blocks that will have been read for nothing if the consumer stops now. */
static inline int
reads_ahead(const TargetQueue *queue)
{
	return queue->ahead + (int) (queue->front.guide_reads - queue->here.guide_reads) -
		   queue->requested_guides;
}

/* Is there a budget to go on with, after counting what has been read since we last asked? */
bool
lookahead_can_pay(Prefetcher *prefetcher)
{
	if (policy_over_budget(&prefetcher->policy))
		policy_earn(&prefetcher->policy, readahead_waits_saved(prefetcher->queue->readahead));
	return !policy_over_budget(&prefetcher->policy);
}

/* Advances the target that has waited longest, if its block is due.  Returns false if none is. */
static bool
advance_next(Prefetcher *prefetcher)
{
	dlist_head *waiting = &prefetcher->queue->waiting;

	if (dlist_is_empty(waiting) || !target_is_due(dlist_head_element(Target, stage_link, waiting)))
		return false;
	targets_advance(prefetcher, dlist_head_element(Target, stage_link, waiting));
	return true;
}

static inline bool
may_produce(const TargetQueue *queue, int window, int batch)
{
	return reads_ahead(queue) + queue->reserved + batch <= window &&
		   queue->length + batch * TARGETS_PER_READ <= window * TARGETS_PER_READ;
}

/* Makes requests until one of the bounds is reached, or the source has no more. */
static void
fill(Prefetcher *prefetcher, int window, int batch)
{
	TargetQueue *queue = prefetcher->queue;

	/* A few at a time would keep neighbouring guides from merging into one read. */
	bool foreseeing =
		queue->nguides <= policy_guide_window(&prefetcher->policy, queue->max_ahead, 0) / 2;
	bool producing = may_produce(queue, window, batch);

	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		if (advance_next(prefetcher))
			continue;
		if (reads_ahead(queue) >= window || !readahead_has_room(queue->readahead))
			break;
		if (!dlist_is_empty(&queue->unrequested))
		{
			targets_request(prefetcher,
							dlist_head_element(Target, stage_link, &queue->unrequested));
			continue;
		}
		if (!prefetcher_wants_rows(prefetcher))
			break;
		if ((foreseeing || queue->nguides == 0) && guides_foresee(prefetcher))
		{
			foreseeing = true;
			continue;
		}
		if (!producing || !may_produce(queue, window, 1))
			break;
		if (!prefetcher->source->produce(prefetcher))
		{
			queue->held_back = false;
			break;
		}
	}
}

/*
 * Advances the targets whose blocks have arrived, and requests more if there is
 * room for a batch.
 */
void
lookahead_refill(Prefetcher *prefetcher)
{
	TargetQueue *queue = prefetcher->queue;
	int window = window_of(prefetcher);

	/* Waiting for a quarter of the window to come free gives neighbours a chance to merge. */
	int batch = Min(Max(window / 4, 1), READAHEAD_BATCH);

	while (advance_next(prefetcher))
		CHECK_FOR_INTERRUPTS();

	queue->held_back = true;
	if ((dlist_is_empty(&queue->unrequested) ? may_produce(queue, window, batch)
											 : reads_ahead(queue) < window) &&
		lookahead_can_pay(prefetcher) && readahead_start_batch(queue->readahead))
	{
		fill(prefetcher, window, batch);
		counts_publish(queue->kind, queue->node, &queue->unpublished);
	}
	readahead_submit(queue->readahead);
}

/*
 * Requests the blocks of a step that has begun, from "first" on, whatever the
 * window.  The first takes no room, since we are about to read it in any case.
 */
static void
request_step(Prefetcher *prefetcher, Target *first)
{
	TargetQueue *queue = prefetcher->queue;

	for (dlist_node *node = &first->link;
		 node != &queue->targets.head && !dlist_is_empty(&queue->unrequested); node = node->next)
	{
		Target *target = dlist_container(Target, link, node);

		if (target->step != first->step ||
			(target != first && !readahead_has_room(queue->readahead)))
			break;
		if (!target->considered)
			targets_request(prefetcher, target);
	}
}

/* Advances a target that the consumer needs now, with the device kept busy while we wait for it. */
static void
advance_now(Prefetcher *prefetcher, Target *target)
{
	if (prefetcher->source->long_steps)
		request_step(prefetcher, target);
	lookahead_refill(prefetcher);
	if (target->advance != NULL)
		targets_advance(prefetcher, target);
}

/* The first target of a step, or NULL if it is not among the next few. */
static Target *
search(Prefetcher *prefetcher, uint64 step)
{
	TargetQueue *queue = prefetcher->queue;
	dlist_node *last = &queue->targets.head;

	for (int skipped = 0; skipped <= prefetcher->source->max_skip;)
	{
		/* With a share of one read, this is how every step is found. */
		if (!dlist_has_next(&queue->targets, last))
		{
			if (!queue->held_back || !prefetcher->source->produce(prefetcher))
				break;
			skipped += !dlist_has_next(&queue->targets, last);
			continue;
		}

		Target *target = dlist_container(Target, link, last->next);

		if (target->step == step)
			return target;
		if (!target_is_step(target) && target->advance != NULL)
			advance_now(prefetcher, target);
		skipped += target_is_step(target);
		last = &target->link;
	}
	return NULL;
}

/*
 * Counts and frees the targets before "first".  The consumer has read
 * the guides among them, and the chain that led to "first".  It may have left
 * out the rest, or read them without telling us.
 */
static void
pass_over(Prefetcher *prefetcher, Target *first)
{
	TargetQueue *queue = prefetcher->queue;
	bool leads_to_first = true;

	while (dlist_has_prev(&queue->targets, &first->link))
	{
		Target *target = dlist_container(Target, link, first->link.prev);

		/* A request that is still in a batch points to its target. */
		if (target->requested && target->ticket.queue == NULL)
			readahead_submit(queue->readahead);
		leads_to_first &= !target_is_step(target);
		targets_take(queue, target);
		targets_count(prefetcher, target,
					  prefetcher->source->proof == PROOF_PASSING || leads_to_first ||
						  target->guide || targets_was_pinned(prefetcher, target));
		targets_free(queue, target);
	}
}

/*
 * Moves the targets of the consumer's step to the list of those taken, having
 * dealt with any before them.  Returns false if the step was not foreseen.
 */
bool
lookahead_find_step(Prefetcher *prefetcher, uint64 step)
{
	TargetQueue *queue = prefetcher->queue;

	if (prefetcher->source->any_order)
		return any_order_take(prefetcher, step);

	Target *target = search(prefetcher, step);

	if (target == NULL)
		return false;
	pass_over(prefetcher, target);
	targets_move_here(prefetcher, target->mileage);

	queue->foreseen = true;
	while (!dlist_is_empty(&queue->targets) &&
		   (target = dlist_head_element(Target, link, &queue->targets))->step == step)
	{
		if (target->advance != NULL)
			advance_now(prefetcher, target);
		else if (!target->considered && readahead_has_room(queue->readahead))
			targets_request(prefetcher, target);

		queue->foreseen &= target->considered;
		targets_take(queue, target);
		dlist_push_tail(&queue->taken, &target->link);
	}
	return true;
}
