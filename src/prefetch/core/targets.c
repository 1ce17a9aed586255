/*
 * targets.c
 *	  The life of one target, from the source's forecast to its count.
 *
 *		 added --> unrequested --> requested --------------> taken --> counted
 *									   |					   ^
 *									   +--> waiting --> advanced
 *
 * Only a target with an advance function goes the lower way.  The targets that
 * it adds come right after it in the queue, which so stays in the order of the
 * consumer's steps.  lookahead.c decides which target moves when.
 */
#include "postgres.h"

#include "prefetch/core/targets.h"
#include "readahead/residence.h"
#include "storage/bufmgr.h"

/* A read that is this many times quicker than the consumer's stalls has not been to the device. */
#define CACHED_READ_FACTOR 16

/* The only read in flight is believed if the wait for it was at least this fraction of its time. */
#define LONE_READ_FACTOR 4

/* Makes a target that is in no list. */
Target *
targets_new(TargetQueue *queue, Relation rel, BlockNumber block)
{
	Target *target = dlist_is_empty(&queue->spare)
						 ? MemoryContextAlloc(queue->context, sizeof(Target))
						 : dlist_container(Target, link, dlist_pop_head_node(&queue->spare));

	*target = (Target){.step = UNKNOWN_STEP, .rel = rel, .block = block, .mileage = queue->front};
	return target;
}

static void
unstage(TargetQueue *queue, Target *target)
{
	if (target->staged)
		dlist_delete(&target->stage_link);
	target->staged = false;
	queue->reserved -= !target->considered;
	target->considered = true;
}

/*
 * Tells the engine that the consumer will read a block in the given step.  The
 * steps must come in the consumer's order.  The caller may fill in the result's
 * "data", and must give its "relid" if "rel" is NULL.
 */
Target *
prefetcher_add(Prefetcher *prefetcher, uint64 step, Relation rel, BlockNumber block)
{
	TargetQueue *queue = prefetcher->queue;
	Target *target = targets_new(queue, rel, block);

	target->step = step;
	if (queue->insert_after == NULL)
		dlist_push_tail(&queue->targets, &target->link);
	else
	{
		target->mileage = dlist_container(Target, link, queue->insert_after)->mileage;
		dlist_insert_after(queue->insert_after, &target->link);
		queue->insert_after = &target->link;
	}
	dlist_push_tail(&queue->unrequested, &target->stage_link);
	target->staged = true;
	queue->length++;
	queue->reserved++;
	return target;
}

/*
 * Like prefetcher_add(), for a block that tells which others come next.  Once
 * it has arrived, "advance" is called to add about "expected" more.
 */
Target *
prefetcher_add_chain(Prefetcher *prefetcher, uint64 step, Relation rel, BlockNumber block,
					 TargetAdvance advance, int expected)
{
	Target *target = prefetcher_add(prefetcher, step, rel, block);

	target->advance = advance;
	target->expected = Min(expected, prefetcher->queue->max_ahead);
	prefetcher->queue->reserved += target->expected;
	return target;
}

/* Is a LIMIT likely to let the consumer take the source's next row? */
bool
prefetcher_wants_rows(const Prefetcher *prefetcher)
{
	const TargetQueue *queue = prefetcher->queue;

	return queue->front.rows - queue->here.rows < queue->rows_wanted;
}

/* Does a LIMIT bound the look-ahead, so that the source has to count every row? */
bool
prefetcher_is_limited(const Prefetcher *prefetcher)
{
	return prefetcher->queue->rows_wanted < PG_INT32_MAX;
}

/* The source has come to one more row.  Call this before adding the row's targets. */
void
prefetcher_count_row(Prefetcher *prefetcher)
{
	prefetcher->queue->front.rows++;
}

void
targets_add_counts(TargetQueue *queue, PrefetchCounts more)
{
	NodeReport *report = counts_for_node(queue->node);

	counts_add(&queue->run, more);
	counts_add(&queue->unpublished, more);
	if (report != NULL)
		counts_add(&report->counts, more);
}

/*
 * Returns the relation that has the target's block, opening it if need be, or NULL if
 * there is no such block.  A relation that was closed may have been truncated
 * meanwhile.
 */
static Relation
relation_to_read(Prefetcher *prefetcher, const Target *target)
{
	if (!BlockNumberIsValid(target->block))
		return NULL;
	if (target->rel != NULL)
		return target->rel;

	Relation rel = prefetcher->source->open_relation(prefetcher, target->relid);

	return rel != NULL && target->block < RelationGetNumberOfBlocks(rel) ? rel : NULL;
}

/* Asks for the target's block, unless it is in the pool or on its way. */
RequestResult
targets_request(Prefetcher *prefetcher, Target *target)
{
	static const int costs[] = {
		[REQUEST_IN_POOL] = COST_STEP,
		[REQUEST_UNDER_WAY] = COST_STEP,
		[REQUEST_MADE] = COST_REQUEST,
		[REQUEST_DUPLICATES_KERNEL] = COST_LONE_READ,
	};
	TargetQueue *queue = prefetcher->queue;
	Relation rel = relation_to_read(prefetcher, target);
	RequestResult result = REQUEST_IN_POOL;

	Assert(!target->requested);
	unstage(queue, target);
	if (rel != NULL)
		result = readahead_request(queue->readahead, rel, target->block, &target->ticket);
	policy_spend(&prefetcher->policy, costs[result]);

	if (result >= REQUEST_MADE)
	{
		target->requested = true;
		target->stock_waits = savings_note_request(&queue->cold_share, rel, target->block);
		target->usage = readahead_kernel_caches() ? 0 : 1;
		queue->ahead++;
		targets_add_counts(queue,
						   (PrefetchCounts){.runs = queue->run.requested == 0, .requested = 1});
	}

	/* What is in the pool goes first, and the rest in the order in which it will arrive. */
	if (target->advance != NULL && result == REQUEST_IN_POOL)
		dlist_push_head(&queue->waiting, &target->stage_link);
	else if (target->advance != NULL)
		dlist_push_tail(&queue->waiting, &target->stage_link);
	else if (queue->buckets != NULL)
		any_order_file(queue, target);
	target->staged = target->advance != NULL || queue->buckets != NULL;
	return result;
}

/*
 * Our own requests count as the process's reads, so a slow copy from the kernel's cache can
 * pass for a wait.  The governor must not take the time since the request for the device's
 * latency then: it is too short if the block was cached, and too long if it arrived long ago.
 */
static bool
shows_latency(const Prefetcher *prefetcher, const Target *target, int64 start_ns, int64 wait_ns)
{
	int64 latency_ns = start_ns + wait_ns - target->ticket.started_ns;

	return latency_ns * CACHED_READ_FACTOR >= prefetcher->policy.stall_ns &&
		   (target->ticket.in_flight > 1 || wait_ns * LONE_READ_FACTOR >= latency_ns);
}

/*
 * Somebody has just read the target's block, having begun to at "start_ns",
 * when savings_waits_so_far() was "waits_before".
 * A wait tells the governor the device's latency, and the policy too if it has
 * seen no stall of the consumer's own.  Those of a long step can seem far too
 * short, where the kernel had some of its blocks.
 */
void
targets_waited(Prefetcher *prefetcher, const Target *target, int64 start_ns, int64 waits_before)
{
	int64 ns = clock_ns() - start_ns;
	bool waited = stall_was_real(ns, &prefetcher->sleeps);

	readahead_arrived(&target->ticket, waited && shows_latency(prefetcher, target, start_ns, ns));
	if (waited)
		targets_add_counts(
			prefetcher->queue,
			(PrefetchCounts){.saved_ns = -ns, .waited_ns = savings_note_wait(ns, waits_before)});
	if (waited && (prefetcher->policy.stall_ns == 0 ||
				   (prefetcher->source->long_steps && ns > 2 * prefetcher->policy.stall_ns)))
		policy_stalled(&prefetcher->policy, ns, 1);
}

static void
read_into_pool(Prefetcher *prefetcher, const Target *target)
{
	Relation rel = relation_to_read(prefetcher, target);

	if (rel != NULL)
		ReleaseBuffer(ReadBuffer(rel, target->block));
}

/* Has the source read the target's block, and add what follows.  This waits if need be. */
void
targets_advance(Prefetcher *prefetcher, Target *target)
{
	TargetQueue *queue = prefetcher->queue;
	TargetAdvance advance = target->advance;
	int64 start_ns = 0;

	Assert(advance != NULL && queue->insert_after == NULL);
	unstage(queue, target);
	target->advance = NULL;
	target->advanced = true;
	queue->reserved -= target->expected;

	if (!target_is_due(target))
		readahead_submit(queue->readahead);
	if (target->requested)
	{
		start_ns = clock_ns();
		readahead_await(queue->readahead, target->block);
	}

	/* What such a source does next may take long, and must not be taken for the device's time. */
	if (prefetcher->source->long_steps)
		read_into_pool(prefetcher, target);
	if (target->requested && prefetcher->source->long_steps)
		targets_waited(prefetcher, target, start_ns, savings_waits_so_far());

	queue->insert_after = &target->link;
	advance(prefetcher, target);
	queue->insert_after = NULL;

	if (target->requested && !prefetcher->source->long_steps)
		targets_waited(prefetcher, target, start_ns, savings_waits_so_far());
	targets_note_pins(prefetcher, target);
}

/* The relation in which to look for pins on a block that we have requested, or NULL. */
static Relation
pinned_relation(Prefetcher *prefetcher, const Target *target)
{
	if (!target->requested)
		return NULL;
	if (target->rel != NULL || prefetcher->source->close_relations == NULL)
		return target->rel;
	return prefetcher->source->open_relation(prefetcher, target->relid);
}

/* From here on, only a new pin on the target's buffer shows that the consumer has read it. */
void
targets_note_pins(Prefetcher *prefetcher, Target *target)
{
	Relation rel = pinned_relation(prefetcher, target);

	if (rel != NULL)
		target->usage = residence_usage(rel, target->block);
}

/* Has a block that we requested been read since, other than by its source? */
bool
targets_was_pinned(Prefetcher *prefetcher, const Target *target)
{
	Relation rel = pinned_relation(prefetcher, target);

	return rel != NULL && residence_was_pinned(rel, target->block, target->usage);
}

/* Takes a target out of the queue.  It is then in no list, and no longer counts as ahead. */
void
targets_take(TargetQueue *queue, Target *target)
{
	unstage(queue, target);
	if (target->advance != NULL)
		queue->reserved -= target->expected;
	dlist_delete(&target->link);
	queue->length--;
	queue->ahead -= target->requested;
	queue->requested_guides -= target->guide;
}

static void
count_outcome(TargetQueue *queue, Target *target, bool used)
{
	targets_add_counts(queue, (PrefetchCounts){.used = used, .wasted = !used});
	target->requested = false;
}

/* Counts the block of a target that has been taken, if we requested it. */
void
targets_count(Prefetcher *prefetcher, Target *target, bool used)
{
	if (!target->requested)
		return;
	count_outcome(prefetcher->queue, target, used);
	if (used)
		targets_add_counts(
			prefetcher->queue,
			(PrefetchCounts){
				.saved_ns = savings_of_block(prefetcher, &prefetcher->queue->cold_share, target)});

	/* Guides earn their credit through the mileage. */
	if (!target->guide)
		policy_count_outcome(&prefetcher->policy, used);
	if (prefetcher->source->count_outcome != NULL)
		prefetcher->source->count_outcome(prefetcher, target, used);
}

/*
 * Frees a target, which must be in no list.  If it was requested and has not been
 * counted, it counts as wasted.
 */
void
targets_free(TargetQueue *queue, Target *target)
{
	if (target->requested)
		count_outcome(queue, target, false);
	dlist_push_head(&queue->spare, &target->link);
}

/* Records that the consumer has come as far as "to", past the guides in between. */
void
targets_move_here(Prefetcher *prefetcher, Mileage to)
{
	TargetQueue *queue = prefetcher->queue;

	prefetcher->policy.guide_pages += to.guide_pages - queue->here.guide_pages;
	prefetcher->policy.guide_reads += to.guide_reads - queue->here.guide_reads;
	queue->here = to;
}

/* Remembers the usage count of each block that is taken and not yet counted. */
void
prefetcher_note_pins(Prefetcher *prefetcher)
{
	dlist_iter iter;

	if (prefetcher->queue == NULL)
		return;
	dlist_foreach(iter, &prefetcher->queue->taken)
	{
		Target *target = dlist_container(Target, link, iter.cur);

		/* An earlier step may have needed it too.  We pin only the blocks of chains. */
		if (!target->advanced && targets_was_pinned(prefetcher, target))
			targets_count(prefetcher, target, true);
		targets_note_pins(prefetcher, target);
	}
}

/*
 * Counts a target as used if its buffer has been pinned, or else as wasted, and frees
 * it.  If a consumer that lags may yet read the block, the target is kept instead.  It
 * must be in no list.
 */
static void
count_by_pin(Prefetcher *prefetcher, Target *target)
{
	TargetQueue *queue = prefetcher->queue;
	bool used = targets_was_pinned(prefetcher, target);

	if (target->requested && !used &&
		(int) (queue->here.rows - target->mileage.rows) < prefetcher->lag)
	{
		dlist_push_tail(&queue->lingering, &target->link);
		return;
	}
	targets_count(prefetcher, target, used);
	targets_free(queue, target);
}

/* Counts those blocks as used that have been pinned since prefetcher_note_pins(). */
void
prefetcher_count_pins(Prefetcher *prefetcher)
{
	TargetQueue *queue = prefetcher->queue;
	int looks = 2;

	if (queue == NULL)
		return;
	for (; !dlist_is_empty(&queue->taken); looks += 2)
		count_by_pin(prefetcher, dlist_container(Target, link, dlist_pop_head_node(&queue->taken)));

	/* Those that linger take turns, twice as fast as they come. */
	for (; !dlist_is_empty(&queue->lingering) && looks > 0; looks--)
		count_by_pin(prefetcher,
					 dlist_container(Target, link, dlist_pop_head_node(&queue->lingering)));
}

/* Starts the reads that have been requested.  For a source that may be about to wait. */
void
prefetcher_submit(Prefetcher *prefetcher)
{
	readahead_submit(prefetcher->queue->readahead);
}

/* Drops every forecast.  The source must seek before it produces again. */
void
targets_discard(Prefetcher *prefetcher)
{
	TargetQueue *queue = prefetcher->queue;

	/* A request that is still in a batch points to its target. */
	readahead_submit(queue->readahead);
	readahead_forget(queue->readahead);

	guides_discard(prefetcher);
	while (!dlist_is_empty(&queue->targets))
	{
		Target *target = dlist_head_element(Target, link, &queue->targets);

		targets_take(queue, target);
		if (targets_was_pinned(prefetcher, target))
			targets_count(prefetcher, target, true);
		else if (target->requested && prefetcher->source->count_outcome != NULL)
			prefetcher->source->count_outcome(prefetcher, target, false);
		targets_free(queue, target);
	}
	while (!dlist_is_empty(&queue->lingering))
	{
		Target *target = dlist_container(Target, link, dlist_pop_head_node(&queue->lingering));

		targets_count(prefetcher, target, targets_was_pinned(prefetcher, target));
		targets_free(queue, target);
	}
	Assert(queue->length == 0 && queue->ahead == 0 && queue->reserved == 0);
	queue->here = queue->front;
	queue->held_back = false;
}

/* Counts as wasted all that has no outcome.  Safe after an error, which may have come anywhere. */
void
targets_write_off(TargetQueue *queue)
{
	int64 open = queue->run.requested - queue->run.used - queue->run.wasted;

	/* The node may have gone before us. */
	queue->run.wasted += open;
	queue->unpublished.wasted += open;
}
