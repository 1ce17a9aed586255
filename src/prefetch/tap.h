/*
 * tap.h
 *	  Listens to the table fetches of one index scan.
 */
#ifndef FURROW_PREFETCH_TAP_H
#define FURROW_PREFETCH_TAP_H

#include "nodes/execnodes.h"
#include "prefetch/lookahead.h"

/* What the executor knows about a scan that its descriptor does not say. */
typedef struct TapSource
{
	IndexScanDesc scan;
	ScanKey keys;
	ScanKey orderbys;
	ScanDirection plan_direction;
	PlanState *node;
} TapSource;

extern void tap_attach(const TapSource *source);
extern void tap_count(IndexScanDesc scan, PrefetchCounts *sum);
extern int64 scan_fetch_limit(const LimitState *limit, int64 fetches);

#endif /* FURROW_PREFETCH_TAP_H */
