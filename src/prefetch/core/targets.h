/*
 * targets.h
 *	  The queue of targets ahead of one consumer.  Private to src/prefetch/core.
 */
#ifndef FURROW_PREFETCH_TARGETS_H
#define FURROW_PREFETCH_TARGETS_H

#include "prefetch/core/prefetcher.h"
#include "prefetch/core/savings.h"

typedef struct TargetQueue
{
	MemoryContext context;
	MemoryContextCallback cleanup;
	Readahead *readahead;
	int max_ahead;	   /* the most blocks that may be ahead */
	LimitState *limit; /* the nearest above the consumer, or NULL */
	int64 rows_wanted; /* after the consumer's present one */

	dlist_head targets;		/* in the order of their steps */
	dlist_head unrequested; /* those of them that wait for room, oldest first */
	dlist_head waiting;		/* those that wait for their block so as to advance, likewise */
	dlist_head taken;		/* of the present step */
	dlist_head lingering;	/* of past steps, which a consumer that lags may yet read */
	dlist_head spare;
	dlist_head *buckets;	  /* by step, if steps come in any order; otherwise NULL */
	dlist_node *insert_after; /* while a target is being advanced; otherwise NULL */
	int length;				  /* of "targets" */
	int ahead;				  /* requested blocks in "targets" and "guides" */
	int requested_guides;	  /* those in "targets", which the mileage counts as well */
	int reserved;			  /* blocks that the targets are expected to request yet */
	bool held_back;			  /* the source had more to give when we last stopped asking */
	Mileage here;			  /* the consumer's */
	Mileage front;			  /* the source's */

	/* Guides that are foreseen.  One that has been read moves to "targets". */
	dlist_head guides;
	int nguides;
	int cached_guides;	  /* the latest ones in a row that were in the pool */
	bool follow_guides;	  /* one had to be read, so it is worth foreseeing more */
	bool guides_afresh;	  /* the source has gone past the last one foreseen */
	int64 guide_start_ns; /* these three from prefetcher_begin_guide() */
	int64 guide_start_pages;
	int64 guide_start_reads;

	bool foreseen; /* the present step was dealt with ahead */
	bool stray;	   /* it was not in the queue, and we let that pass */
	bool lost;	   /* the next such step calls for a seek */

	PrefetchCounts run;			/* since the run began */
	PrefetchCounts unpublished; /* since counts_publish() */
	WorkKind kind;
	const PlanState *node;
	ColdShare cold_share;
} TargetQueue;

/* targets.c */
extern Target *targets_new(TargetQueue *queue, Relation rel, BlockNumber block);
extern RequestResult targets_request(Prefetcher *prefetcher, Target *target);
extern void targets_advance(Prefetcher *prefetcher, Target *target);
extern void targets_note_pins(Prefetcher *prefetcher, Target *target);
extern bool targets_was_pinned(Prefetcher *prefetcher, const Target *target);
extern void targets_take(TargetQueue *queue, Target *target);
extern void targets_count(Prefetcher *prefetcher, Target *target, bool used);
extern void targets_free(TargetQueue *queue, Target *target);
extern void targets_move_here(Prefetcher *prefetcher, Mileage to);
extern void targets_waited(Prefetcher *prefetcher, const Target *target, int64 start_ns,
						   int64 waits_before);
extern void targets_add_counts(TargetQueue *queue, PrefetchCounts more);
extern void targets_discard(Prefetcher *prefetcher);
extern void targets_write_off(TargetQueue *queue);

/* any_order.c */
extern void any_order_begin(const Prefetcher *prefetcher, TargetQueue *queue);
extern void any_order_file(TargetQueue *queue, Target *target);
extern bool any_order_take(Prefetcher *prefetcher, uint64 step);
extern bool any_order_is_full(const TargetQueue *queue);

/* guides.c */
extern bool guides_foresee(Prefetcher *prefetcher);
extern void guides_discard(Prefetcher *prefetcher);

/* lookahead.c */
extern bool lookahead_can_pay(Prefetcher *prefetcher);
extern bool lookahead_find_step(Prefetcher *prefetcher, uint64 step);
extern void lookahead_refill(Prefetcher *prefetcher);

/* Does the target stand for a step, rather than only lead to some? */
static inline bool
target_is_step(const Target *target)
{
	return (BlockNumber) target->step != UNKNOWN_STEP;
}

/* May the target's block be read now, without a long wait? */
static inline bool
target_is_due(const Target *target)
{
	return !target->requested || readahead_is_due(&target->ticket);
}

#endif /* FURROW_PREFETCH_TARGETS_H */
