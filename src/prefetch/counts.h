/*
 * counts.h
 *	  What prefetching has done for one node.
 */
#ifndef FURROW_PREFETCH_COUNTS_H
#define FURROW_PREFETCH_COUNTS_H

#include "common/stats.h"

typedef struct PrefetchCounts
{
	int64 runs; /* in which a block was requested */
	int64 requested;
	int64 used;
	int64 wasted;
} PrefetchCounts;

typedef struct Tally
{
	PrefetchCounts counts;
	PrefetchCounts at_run_start;
	PrefetchCounts published;
} Tally;

static inline int
counts_ahead(const PrefetchCounts *counts)
{
	return (int) (counts->requested - counts->used - counts->wasted);
}

/* Adds a tally as it will stand if its node goes no further. */
static inline void
counts_add(PrefetchCounts *sum, const Tally *tally)
{
	sum->runs = Max(sum->runs, tally->counts.runs);
	sum->requested += tally->counts.requested;
	sum->used += tally->counts.used;
	sum->wasted += tally->counts.wasted + counts_ahead(&tally->counts);
}

/* Brings furrow.stats up to date. */
static inline void
tally_publish(Tally *tally)
{
	PrefetchCounts *counts = &tally->counts;

	if (counts->requested > tally->at_run_start.requested)
		counts->runs = tally->at_run_start.runs + 1;
	stats_add(STATS_SCANS_HELPED, counts->runs - tally->published.runs);
	stats_add(STATS_BLOCKS_REQUESTED, counts->requested - tally->published.requested);
	stats_add(STATS_BLOCKS_USED, counts->used - tally->published.used);
	stats_add(STATS_BLOCKS_WASTED, counts->wasted - tally->published.wasted);
	tally->published = *counts;
}

/* Writes off what is still ahead, and returns what the run has used and wasted. */
static inline PrefetchCounts
tally_end_run(Tally *tally)
{
	tally->counts.wasted += counts_ahead(&tally->counts);
	tally_publish(tally);

	PrefetchCounts run = {.used = tally->counts.used - tally->at_run_start.used,
						  .wasted = tally->counts.wasted - tally->at_run_start.wasted};

	tally->at_run_start = tally->counts;
	return run;
}

#endif /* FURROW_PREFETCH_COUNTS_H */
