/*
 * fuse.h
 *	  Cuts short a GiST or SP-GiST scout that passes too many pages in one call.
 */
#ifndef FURROW_PREFETCH_FUSE_H
#define FURROW_PREFETCH_FUSE_H

#include "access/genam.h"
#include "executor/instrument.h"

/* The pages that this backend has been to so far, cached or not. */
static inline int64
pages_touched(void)
{
	return pgBufferUsage.shared_blks_hit + pgBufferUsage.shared_blks_read +
		   pgBufferUsage.local_blks_hit + pgBufferUsage.local_blks_read;
}

extern bool fuse_is_bypassed(IndexScanDesc scan);
extern void fuse_fit(IndexScanDesc scan);
extern void fuse_arm(IndexScanDesc scan, int64 max_pages);
extern bool fuse_disarm(void);

#endif /* FURROW_PREFETCH_FUSE_H */
