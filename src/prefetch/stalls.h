/*
 * stalls.h
 *	  Tells reads that waited for the device from those that did not.
 */
#ifndef FURROW_PREFETCH_STALLS_H
#define FURROW_PREFETCH_STALLS_H

#include "common/clock.h"
#include "executor/instrument.h"
#include "prefetch/policy.h"

extern void stalls_judge(Policy *policy, int64 blocks_on, int64 start_ns);

/* The blocks that this backend has not found in the pool so far. */
static inline int64
pages_read(void)
{
	return pgBufferUsage.shared_blks_read + pgBufferUsage.local_blks_read;
}

/* The pages that this backend has been to so far, cached or not. */
static inline int64
pages_touched(void)
{
	return pgBufferUsage.shared_blks_hit + pgBufferUsage.shared_blks_read +
		   pgBufferUsage.local_blks_hit + pgBufferUsage.local_blks_read;
}

#endif /* FURROW_PREFETCH_STALLS_H */
