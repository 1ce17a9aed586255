/*
 * any_order.c
 *	  Finds the targets of a consumer that may put any of its steps off.
 *
 * Such a consumer never leaves a step out, so a target stays in the queue
 * until the consumer has read its block, however many others it reads first.
 * Those that have been put off can far outnumber those that are about to be
 * needed.  So the queue may grow beyond furrow.prefetch_depth, and is hashed.
 * It is for the source to look no further ahead than that setting.
 *
 * The source has one target for a step, no chains and no guides, and uses
 * PROOF_PIN.  It may report a step of which it is not sure.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "prefetch/core/targets.h"

/* With the default work_mem, a full queue has about thirty targets in each. */
#define BUCKETS 1024

/* That is 2 GB of blocks, which we can hardly expect the kernel to keep for us. */
#define MAX_PUT_OFF (256 * 1024)

void
any_order_begin(const Prefetcher *prefetcher, TargetQueue *queue)
{
	int64 fit = Min((int64) work_mem * 1024 / (int64) sizeof(Target), MAX_PUT_OFF);

	Assert(prefetcher->source->proof == PROOF_PIN);
	queue->max_ahead = (int) Max(Min(fit, readahead_max_blocks(prefetcher->rel)), queue->max_ahead);
	queue->buckets = palloc(sizeof(dlist_head) * BUCKETS);
	for (int i = 0; i < BUCKETS; i++)
		dlist_init(&queue->buckets[i]);
}

/*
 * Puts a target into the hash table, by its step, once it has been considered for a
 * request.  It goes on no other list of stages after that, so this can use stage_link.
 */
void
any_order_file(TargetQueue *queue, Target *target)
{
	dlist_push_head(&queue->buckets[target->step % BUCKETS], &target->stage_link);
}

static Target *
find_in_stage(dlist_head *stage, uint64 step)
{
	dlist_iter iter;

	dlist_foreach(iter, stage)
	{
		Target *target = dlist_container(Target, stage_link, iter.cur);

		if (target->step == step)
			return target;
	}
	return NULL;
}

static Target *
find(TargetQueue *queue, uint64 step)
{
	Target *target = find_in_stage(&queue->buckets[step % BUCKETS], step);

	return target != NULL ? target : find_in_stage(&queue->unrequested, step);
}

/* Is there a target for this step in the queue? */
bool
prefetcher_has_target(const Prefetcher *prefetcher, uint64 step)
{
	return find(prefetcher->queue, step) != NULL;
}

/* Takes the step's target, if it has one and the consumer has really read its block. */
bool
any_order_take(Prefetcher *prefetcher, uint64 step)
{
	TargetQueue *queue = prefetcher->queue;
	Target *target = find(queue, step);

	if (target == NULL || (target->requested && !targets_was_pinned(prefetcher, target)))
		return false;
	queue->foreseen = target->considered;
	targets_take(queue, target);
	dlist_push_tail(&queue->taken, &target->link);
	return true;
}

/* Have so many steps been put off that their targets must go, to make room for a batch? */
bool
any_order_is_full(const TargetQueue *queue)
{
	return queue->ahead > queue->max_ahead - Min(queue->max_ahead / 4 + 1, READAHEAD_BATCH);
}
