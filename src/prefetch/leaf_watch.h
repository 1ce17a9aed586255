/*
 * leaf_watch.h
 *	  Reads leaves ahead of an index-only scan that has no need of its table.
 */
#ifndef FURROW_PREFETCH_LEAF_WATCH_H
#define FURROW_PREFETCH_LEAF_WATCH_H

#include "access/amapi.h"
#include "prefetch/leaves.h"

typedef struct LeafWatch
{
	const int64 *reads; /* the backend's count of blocks read into this index's pool */
	int64 wake_at;		/* dormant while that is lower */
	bool watching;
	BlockNumber leaf; /* the scan's, while watching */
	int64 arrived_ns;
	Policy policy;
	struct LeafRun *run; /* made at the first waking */
} LeafWatch;

extern void leaf_watch_init(LeafWatch *watch, const int64 *reads);
extern bool leaf_watch_next(LeafWatch *watch, IndexScanDesc scan, ScanDirection direction,
							amgettuple_function next);
extern void leaf_watch_reset(LeafWatch *watch);
extern void leaf_watch_count(const LeafWatch *watch, PrefetchCounts *sum);

#endif /* FURROW_PREFETCH_LEAF_WATCH_H */
