/*
 * savings.h
 *	  Estimates the waiting that reading ahead has saved, and adds up what is left.
 */
#ifndef FURROW_PREFETCH_SAVINGS_H
#define FURROW_PREFETCH_SAVINGS_H

#include "prefetch/core/prefetcher.h"

/* Of one queue's requests, the share that the kernel did not have already. */
typedef struct ColdShare
{
	double share;
	bool known;
	int requested;		 /* since it was last worked out */
	int64 device_blocks; /* the process's count then */
} ColdShare;

extern void savings_begin(ColdShare *reads);
extern bool savings_note_request(ColdShare *reads, Relation rel, BlockNumber block);
extern int64 savings_of_block(const Prefetcher *prefetcher, ColdShare *reads, const Target *target);
extern int64 savings_note_stall(int64 step_ns, int64 wait_ns, int64 blocks, int64 waits_before);
extern int64 savings_note_wait(int64 ns, int64 waits_before);
extern int64 savings_waits_so_far(void);

#endif /* FURROW_PREFETCH_SAVINGS_H */
