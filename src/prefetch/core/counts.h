/*
 * counts.h
 *	  What prefetching has done, for each node and for the server.
 */
#ifndef FURROW_PREFETCH_COUNTS_H
#define FURROW_PREFETCH_COUNTS_H

#include "nodes/execnodes.h"

/* A block that is requested ends up as used if the consumer reads it, and otherwise as wasted. */
typedef struct PrefetchCounts
{
	int64 runs; /* in which a block was requested */
	int64 requested;
	int64 used;
	int64 wasted;
} PrefetchCounts;

extern PrefetchCounts *counts_for_node(PlanState *node);
extern const PrefetchCounts *counts_find(const PlanState *node);
extern void counts_give_reason(PlanState *node, const char *reason);
extern const char *counts_find_reason(const PlanState *node);
extern void counts_publish(PrefetchCounts *fresh);

static inline void
counts_add(PrefetchCounts *sum, PrefetchCounts more)
{
	sum->runs += more.runs;
	sum->requested += more.requested;
	sum->used += more.used;
	sum->wasted += more.wasted;
}

#endif /* FURROW_PREFETCH_COUNTS_H */
