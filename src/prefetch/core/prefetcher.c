/*
 * prefetcher.c
 *	  Follows one consumer, and decides when to read ahead for it.
 *
 *				 the backend reads a block				 enough stalls
 *		DORMANT ---------------------------> WATCHING -------------------> AWAKE
 *		   ^									|							 |
 *		   +------------------------------------+----------------------------+
 *				   the budget runs out, or the forecasts prove wrong
 *
 * Dormant, a step costs its source one comparison.  Watching, steps are timed.
 * Awake, each is looked up in a queue of targets, which is then refilled.
 *
 * A step that is not in the queue is a stray.  It may be harmless, as when a
 * merge join goes over some rows again, so the source is sent to the consumer's
 * place only if the queue is empty or the last stray had to be read.
 */
#include "postgres.h"

#include "common/compat.h"
#include "exec/limit.h"
#include "miscadmin.h"
#include "prefetch/core/targets.h"
#include "prefetch/prefetch.h"
#include "prefetch/report/calls.h"
#include "prefetch/report/reasons.h"
#include "prefetch/report/statements.h"
#include "prefetch/report/untimed.h"
#include "utils/memutils.h"

/* Looking ahead pins up to two buffers beside the consumer's, so a pool must have some to spare. */
#define MIN_BUFFERS_PER_BACKEND 4

bool prefetch_enabled = true;
int prefetch_depth = PREFETCH_DEFAULT_DEPTH;
bool prefetch_forced = false;

static void
go_dormant(Prefetcher *prefetcher, int64 reads_to_skip)
{
	prefetcher->state = PREFETCHER_DORMANT;
	prefetcher->in_step = false;
	prefetcher->wake_at =
		prefetch_forced && reads_to_skip == 0 ? 0 : *prefetcher->reads + 1 + reads_to_skip;
}

/*
 * "prefetcher" must lie in its source's struct.  "node" is the one whose
 * EXPLAIN shows the counts, and "root" the top of its plan; either may be NULL.
 * What the prefetcher needs later is allocated below the node's query, or else
 * below the memory context that is current at the step that wakes it.
 */
void
prefetcher_init(Prefetcher *prefetcher, const PrefetchSource *source, Relation rel, PlanState *node,
				PlanState *root)
{
	prefetcher->reads = read_counter(rel);
	prefetcher->source = source;
	prefetcher->node = node;
	prefetcher->root = root;
	prefetcher->rel = rel;
	prefetcher->queue = NULL;
	prefetcher->kind = source->kind;
	prefetcher->lag = 0;
	prefetcher->rows_early = 0;
	prefetcher->sleeps = 0;
	prefetcher->policy = (Policy){.patience = source->patience, .min_patience = source->patience};
	go_dormant(prefetcher, 0);
}

/* Has the consumer's next step timed, without waiting for the backend to read something first. */
void
prefetcher_watch_now(Prefetcher *prefetcher)
{
	prefetcher->wake_at = 0;
}

/*
 * Has the next step look ahead, for a consumer whose stalls we cannot see.  The budget
 * still holds.
 */
void
prefetcher_presume_stalls(Prefetcher *prefetcher)
{
	prefetcher_watch_now(prefetcher);
	prefetcher->policy.stalls = Max(prefetcher->policy.stalls, prefetcher->policy.patience);
}

/* Will the next prefetcher_enter() want to look ahead? */
bool
prefetcher_wants_help(const Prefetcher *prefetcher)
{
	return prefetch_forced || prefetcher->state == PREFETCHER_AWAKE ||
		   policy_wants_prefetch(&prefetcher->policy);
}

/* Runs when the queue's memory goes, whether the query ended or failed. */
static void
cleanup(void *arg)
{
	TargetQueue *queue = arg;

	targets_write_off(queue);
	counts_publish(queue->kind, queue->node, &queue->unpublished);
	readahead_end(queue->readahead);
}

/* Could anything be read ahead in this relation, with the present settings? */
bool
prefetcher_possible(Relation rel)
{
	return prefetch_depth > 0 && NBuffers / MaxBackends >= MIN_BUFFERS_PER_BACKEND &&
		   readahead_possible(rel) && readahead_max_blocks(rel) > 0;
}

/*
 * Makes the queue, and lets the source get ready.  Returns false if the
 * consumer can't be helped.
 */
static bool
begin(Prefetcher *prefetcher)
{
	PlanState *node = prefetcher->node;

	if (!prefetcher_possible(prefetcher->rel))
		return false;

	MemoryContext context = AllocSetContextCreate(
		node != NULL ? node->state->es_query_cxt : CurrentMemoryContext, "pg_furrow prefetcher",
		ALLOCSET_SMALL_MINSIZE, ALLOCSET_SMALL_INITSIZE, ALLOCSET_DEFAULT_INITSIZE * 4);
	MemoryContext caller = MemoryContextSwitchTo(context);

	if (prefetcher->source->begin != NULL && !prefetcher->source->begin(prefetcher))
	{
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(context);
		return false;
	}

	TargetQueue *queue = palloc0(sizeof(TargetQueue));
	List *limits = limits_above(prefetcher->root, node);

	queue->context = context;
	queue->max_ahead = Min(prefetch_depth, readahead_max_blocks(prefetcher->rel));
	queue->limit = limits != NIL ? linitial(limits) : NULL;
	queue->kind = prefetcher->kind;
	queue->node = node;
	savings_begin(&queue->cold_share);
	dlist_init(&queue->targets);
	dlist_init(&queue->unrequested);
	dlist_init(&queue->waiting);
	dlist_init(&queue->taken);
	dlist_init(&queue->lingering);
	dlist_init(&queue->spare);
	dlist_init(&queue->guides);
	if (prefetcher->source->any_order)
		any_order_begin(prefetcher, queue);
	queue->readahead = readahead_begin();
	if (prefetch_forced)
		readahead_use_max_depth(queue->readahead);
	else if (prefetcher->source->outruns_kernel && prefetcher->source->long_steps)
		readahead_outrun_kernel(queue->readahead, SLOW_DEVICE_NS);
	queue->cleanup = (MemoryContextCallback){.func = cleanup, .arg = queue};
	MemoryContextRegisterResetCallback(context, &queue->cleanup);
	prefetcher->queue = queue;

	MemoryContextSwitchTo(caller);
	return true;
}

/*
 * How many more rows the consumer is likely to take after its row number "rows".
 * A source's functions may use any unit that grows with the consumer's rows.
 */
int64
prefetcher_rows_wanted(const Prefetcher *prefetcher, int64 rows)
{
	const LimitState *limit = prefetcher->queue->limit;
	int64 left = limit_rows_left(limit);

	if (left == PG_INT64_MAX)
		return PG_INT32_MAX;
	return policy_rows_wanted(rows - prefetcher->rows_early, limit->position, left) -
		   prefetcher->rows_early;
}

/* For a source's functions: should it leave blocks that ascend to the kernel's read-ahead? */
bool
prefetcher_kernel_suffices(const Prefetcher *prefetcher)
{
	return readahead_kernel_suffices(prefetcher->queue->readahead);
}

/* Gets ready for a step of the consumer.  A dormant prefetcher starts watching. */
static void
start_step(Prefetcher *prefetcher)
{
	if (prefetcher->state == PREFETCHER_DORMANT)
	{
		prefetcher->state = PREFETCHER_WATCHING;
		prefetcher->wake_at = 0;
		policy_start_watching(&prefetcher->policy);
	}
	if (prefetch_forced)
		policy_force(&prefetcher->policy);
	if (prefetcher->queue != NULL)
		prefetcher->queue->foreseen = prefetcher->queue->stray = false;
}

static void
start_clock(Prefetcher *prefetcher)
{
	prefetcher->in_step = true;
	prefetcher->step_reads = pages_read();
	prefetcher->step_waits = savings_waits_so_far();
	prefetcher->step_start_ns = clock_ns();
}

/* Wakes the prefetcher if its consumer has stalled enough.  Returns true if it may look ahead. */
static bool
wake_if_wanted(Prefetcher *prefetcher)
{
	if (prefetcher->state == PREFETCHER_WATCHING && policy_wants_prefetch(&prefetcher->policy))
	{
		if (prefetcher->queue != NULL || begin(prefetcher))
			prefetcher->state = PREFETCHER_AWAKE;
		else
			prefetcher_give_up(prefetcher, reason_for_obstacle(prefetcher->node));
	}

	/* The settings can change while a cursor is open. */
	return prefetcher->state == PREFETCHER_AWAKE && !readahead_would_hide_damage();
}

static inline void
close_relations(Prefetcher *prefetcher)
{
	if (prefetcher->source->close_relations != NULL && prefetcher->queue != NULL)
		prefetcher->source->close_relations(prefetcher);
}

/* Looks the step up in the queue.  Runs in the queue's memory. */
static void
follow(Prefetcher *prefetcher, uint64 step, int64 rows)
{
	TargetQueue *queue = prefetcher->queue;
	bool lost = queue->lost && (!prefetcher->source->any_order || any_order_is_full(queue));
	dlist_iter iter;

	queue->rows_wanted = prefetcher_rows_wanted(prefetcher, rows);
	queue->lost = false;
	if (!lookahead_find_step(prefetcher, step))
	{
		queue->stray = !lost && queue->length > 0;
		if (queue->stray)
			return;

		/* With nothing left in the queue, the consumer has overtaken the source. */
		if (queue->length == 0)
			targets_move_here(prefetcher, queue->front);
		policy_count_seek(&prefetcher->policy, queue->ahead);
		targets_discard(prefetcher);
		prefetcher->source->seek(prefetcher);
		queue->held_back = prefetcher->source->long_steps;
		if (prefetcher->source->long_steps)
			lookahead_find_step(prefetcher, step);
	}
	if (prefetcher->source->proof <= PROOF_PASSING)
	{
		dlist_foreach(iter, &queue->taken)
			targets_count(prefetcher, dlist_container(Target, link, iter.cur), true);
	}
}

/*
 * The consumer is about to take a step, in which it comes to its row number
 * "rows" of this run.  Call prefetcher_leave() when it has.
 */
void
prefetcher_enter(Prefetcher *prefetcher, uint64 step, int64 rows)
{
	Assert(!prefetcher_is_dormant(prefetcher) && !prefetcher->in_step);
	start_step(prefetcher);
	if (!wake_if_wanted(prefetcher))
	{
		if (prefetcher->state != PREFETCHER_DORMANT)
			start_clock(prefetcher);
		return;
	}

	TargetQueue *queue = prefetcher->queue;
	MemoryContext caller = MemoryContextSwitchTo(queue->context);

	follow(prefetcher, step, rows);
	lookahead_refill(prefetcher);
	MemoryContextSwitchTo(caller);

	if (prefetcher->source->proof == PROOF_PIN)
		prefetcher_note_pins(prefetcher);
	close_relations(prefetcher);
	start_clock(prefetcher);
	if (prefetcher->source->proof != PROOF_LATER_PIN && !dlist_is_empty(&queue->taken))
		readahead_await(queue->readahead, dlist_head_element(Target, link, &queue->taken)->block);
}

/* Only starts timing a step: one that the source cannot look ahead from, or cannot name yet. */
void
prefetcher_watch(Prefetcher *prefetcher)
{
	Assert(!prefetcher_is_dormant(prefetcher));
	start_step(prefetcher);
	start_clock(prefetcher);
}

/* Tells the read-ahead layer that the blocks of the step have arrived, and frees their targets. */
static void
settle_taken(Prefetcher *prefetcher)
{
	TargetQueue *queue = prefetcher->queue;
	const Target *last = NULL;
	int64 reads = pages_read() - prefetcher->step_reads;
	dlist_iter iter;

	if (queue == NULL || prefetcher->source->proof == PROOF_LATER_PIN)
		return;

	dlist_foreach(iter, &queue->taken)
	{
		const Target *target = dlist_container(Target, link, iter.cur);

		reads -= target->ticket.queue != NULL;
		if (target->ticket.queue != NULL &&
			(last == NULL || target->ticket.started_ns >= last->ticket.started_ns))
			last = target;
	}

	/* If a long step has read other blocks too, its time says nothing about ours. */
	if (last != NULL && prefetcher->source->proof == PROOF_PIN && reads > 0)
	{
		int64 step_ns = clock_ns() - prefetcher->step_start_ns;
		int64 ns = Min(step_ns, reads * prefetcher->policy.stall_ns);
		int64 waited_ns = savings_note_stall(step_ns, ns, reads, prefetcher->step_waits);

		readahead_arrived(&last->ticket, false);
		targets_add_counts(queue, (PrefetchCounts){.waited_ns = waited_ns});
	}
	else if (last != NULL)
		targets_waited(prefetcher, last, prefetcher->step_start_ns, prefetcher->step_waits);
	prefetcher_count_pins(prefetcher);
}

/* A step that nobody had read ahead for has waited "ns" in all, for some blocks. */
static void
count_stall(Prefetcher *prefetcher, int64 ns, int64 blocks)
{
	PrefetchCounts counts = {.waited_ns = savings_note_stall(ns, Min(ns, blocks * MAX_STALL_NS),
															 blocks, prefetcher->step_waits)};

	policy_stalled(&prefetcher->policy, Max(ns / blocks, MIN_STALL_NS), blocks);
	counts_publish(prefetcher->kind, prefetcher->node, &counts);

	/* Finding the reason reads catalogs, and a GiST search has a page locked here. */
	if (InterruptHoldoffCount == 0 && statements_note_stall())
	{
		const char *reason = reason_for_obstacle(NULL);

		statements_add_reason(NULL,
							  reason != NULL ? reason : reason_for_small_queries(call_plan()));
	}
}

/* Judges a step that nobody had read ahead for. */
static void
judge_step(Prefetcher *prefetcher, int64 blocks_on)
{
	Policy *policy = &prefetcher->policy;

	if (pages_read() == prefetcher->step_reads)
	{
		policy_spend(policy, prefetcher->source->step_cost_ns);
		return;
	}
	if (prefetcher->queue != NULL)
		prefetcher->queue->lost = prefetcher->queue->stray;

	int64 ns = clock_ns() - prefetcher->step_start_ns;
	int64 reads = prefetcher->source->long_steps ? pages_read() - prefetcher->step_reads : 1;

	/* The kernel reads ahead of an ascending run by itself, and advice would get in its way. */
	if (readahead_kernel_caches() && blocks_on == 1 &&
		!(prefetcher->source->outruns_kernel && policy_device_may_be_slow(policy)))
		policy_spend(policy, COST_REQUEST);
	else if (!readahead_kernel_caches() || stall_was_real(ns, &prefetcher->sleeps))
		count_stall(prefetcher, ns, reads);
	else
		policy_quick_read(policy, blocks_on);
}

static void
finish_step(Prefetcher *prefetcher, int64 blocks_on)
{
	TargetQueue *queue = prefetcher->queue;
	int64 stalled_ns = prefetcher->policy.stalled_ns;

	Assert(queue != NULL || prefetcher->state != PREFETCHER_AWAKE);
	prefetcher->in_step = false;
	if (queue == NULL || !queue->foreseen)
		judge_step(prefetcher, blocks_on);

	/*
	 * Guides, and blocks that have been put off, can fill our share long after they
	 * have arrived.  They were requested before the block just waited for.
	 */
	if (queue != NULL && (prefetcher->source->any_order || queue->nguides > 0) &&
		prefetcher->policy.stalled_ns > stalled_ns)
		readahead_forget(queue->readahead);
	settle_taken(prefetcher);
	close_relations(prefetcher);
	if (prefetch_forced)
		return;

	/* Blocks that are on their way are worth following the consumer to. */
	bool spent = prefetcher->state == PREFETCHER_AWAKE
					 ? queue->ahead == 0 && !lookahead_can_pay(prefetcher)
					 : policy_over_budget(&prefetcher->policy);

	if (spent || policy_is_wasteful(&prefetcher->policy))
		prefetcher_rest(prefetcher, 0);
}

/*
 * The consumer has finished its step, at a block "blocks_on" after that of the
 * step before.  Give 0 if that is not known.  With no step begun, this does nothing.
 */
void
prefetcher_leave(Prefetcher *prefetcher, int64 blocks_on)
{
	if (prefetcher->in_step)
		finish_step(prefetcher, blocks_on);
}

/* For a step that is about to end, and is mostly other work: it has waited only this long. */
void
prefetcher_set_wait(Prefetcher *prefetcher, int64 ns)
{
	prefetcher->step_start_ns = clock_ns() - ns;
}

/*
 * Reports a step that the consumer has taken already, for a source that cannot
 * know of it sooner.  It is timed from the previous call, or from prefetcher_watch().
 */
void
prefetcher_arrive(Prefetcher *prefetcher, uint64 step, int64 rows, int64 blocks_on)
{
	bool timed = prefetcher->in_step;

	Assert(!prefetcher_is_dormant(prefetcher) && prefetcher->source->proof != PROOF_LATER_PIN);
	start_step(prefetcher);

	/* What the source reads for itself is no part of the step. */
	if (prefetcher->state == PREFETCHER_AWAKE && wake_if_wanted(prefetcher))
	{
		MemoryContext caller = MemoryContextSwitchTo(prefetcher->queue->context);
		int64 reads = pages_read();
		int64 start_ns = clock_ns();

		prefetcher->queue->lost = reads != prefetcher->step_reads;
		follow(prefetcher, step, rows);
		prefetcher->step_reads += pages_read() - reads;
		prefetcher->step_start_ns += clock_ns() - start_ns;
		MemoryContextSwitchTo(caller);
	}
	if (timed)
		finish_step(prefetcher, blocks_on);

	bool was_awake = prefetcher->state == PREFETCHER_AWAKE;

	if (wake_if_wanted(prefetcher))
	{
		MemoryContext caller = MemoryContextSwitchTo(prefetcher->queue->context);

		if (!was_awake)
			follow(prefetcher, step, rows);
		lookahead_refill(prefetcher);
		MemoryContextSwitchTo(caller);
	}
	if (prefetcher->state != PREFETCHER_DORMANT)
		start_clock(prefetcher);
}

/* Drops every forecast, so that the next step makes the source seek. */
void
prefetcher_forget(Prefetcher *prefetcher)
{
	if (prefetcher->queue != NULL)
		targets_discard(prefetcher);
	close_relations(prefetcher);
}

/* Goes dormant until the backend has read as many blocks as the policy says, plus "reads". */
void
prefetcher_rest(Prefetcher *prefetcher, int reads)
{
	prefetcher_forget(prefetcher);
	go_dormant(prefetcher, (prefetch_forced ? 0 : policy_rest(&prefetcher->policy)) + reads);
}

/*
 * Goes dormant for good.  "reason" is NULL if one has been given already, or there is none
 * to give.
 */
void
prefetcher_give_up(Prefetcher *prefetcher, const char *reason)
{
	if (reason != NULL)
		counts_give_reason(prefetcher->node, reason);
	if (prefetcher->node != NULL)
		untimed_follow(prefetcher->node, prefetcher->kind, NULL, NULL);
	prefetcher_forget(prefetcher);
	go_dormant(prefetcher, 0);
	prefetcher->wake_at = PG_INT64_MAX;
}

/* The consumer has ended, or is about to start again.  Its relations must still be open. */
void
prefetcher_end_run(Prefetcher *prefetcher)
{
	TargetQueue *queue = prefetcher->queue;
	PrefetchCounts run = {0};

	prefetcher->in_step = false;
	if (queue != NULL)
	{
		prefetcher_count_pins(prefetcher);
		targets_discard(prefetcher);
		close_relations(prefetcher);
		counts_publish(queue->kind, queue->node, &queue->unpublished);
		run = queue->run;
		queue->run = (PrefetchCounts){0};
	}
	policy_end_run(&prefetcher->policy, run.used, run.wasted);
	if (prefetcher->state == PREFETCHER_AWAKE && !policy_wants_prefetch(&prefetcher->policy))
		prefetcher->state = PREFETCHER_WATCHING;
}

/* Ends the run, and frees all that the prefetcher and its source's functions have allocated. */
void
prefetcher_end(Prefetcher *prefetcher)
{
	if (prefetcher->queue == NULL)
		return;
	prefetcher_end_run(prefetcher);
	MemoryContextDelete(prefetcher->queue->context);
	prefetcher_lose_queue(prefetcher);
}

/*
 * Call this when the queue's memory has been freed, or is about to be.  The prefetcher
 * keeps its policy, and makes a new queue when it needs one.
 */
void
prefetcher_lose_queue(Prefetcher *prefetcher)
{
	prefetcher->queue = NULL;
	prefetcher->in_step = false;
	if (prefetcher->state == PREFETCHER_AWAKE)
		prefetcher->state = PREFETCHER_WATCHING;
}
