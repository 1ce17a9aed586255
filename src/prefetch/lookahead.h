/*
 * lookahead.h
 *	  Keeps a scout, and the reads that it calls for, ahead of one scan.
 */
#ifndef FURROW_PREFETCH_LOOKAHEAD_H
#define FURROW_PREFETCH_LOOKAHEAD_H

#include "prefetch/counts.h"
#include "prefetch/policy.h"
#include "prefetch/scout.h"

typedef struct Lookahead Lookahead;

extern Lookahead *lookahead_begin(IndexScanDesc scan, ScanKey keys, ScanKey orderbys,
								  Policy *policy);
extern bool lookahead_visit(Lookahead *la, const ScanPlace *place, int64 fetch_limit);
extern void lookahead_missed(Lookahead *la);
extern bool lookahead_is_spent(Lookahead *la);
extern void lookahead_forget_keys(Lookahead *la);
extern void lookahead_end_run(Lookahead *la);
extern void lookahead_end(Lookahead *la);
extern void lookahead_count(const Lookahead *la, PrefetchCounts *sum);

#endif /* FURROW_PREFETCH_LOOKAHEAD_H */
