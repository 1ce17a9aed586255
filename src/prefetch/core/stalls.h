/*
 * stalls.h
 *	  Tells reads that waited for the device from those that did not.
 */
#ifndef FURROW_PREFETCH_STALLS_H
#define FURROW_PREFETCH_STALLS_H

#include "common/clock.h"
#include "executor/instrument.h"
#include "utils/rel.h"

extern bool stall_was_real(int64 ns, int64 *sleeps);

/*
 * The backend's count of blocks that it has read into the relation's buffer pool.  NULL is
 * shared.
 */
static inline const int64 *
read_counter(Relation rel)
{
	return rel != NULL && RelationUsesLocalBuffers(rel) ? &pgBufferUsage.local_blks_read
														: &pgBufferUsage.shared_blks_read;
}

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
