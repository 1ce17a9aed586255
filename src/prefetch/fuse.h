/*
 * fuse.h
 *	  Cuts short a GiST or SP-GiST scout that passes too many pages in one call.
 */
#ifndef FURROW_PREFETCH_FUSE_H
#define FURROW_PREFETCH_FUSE_H

#include "access/genam.h"

extern bool fuse_is_bypassed(IndexScanDesc scan);
extern void fuse_fit(IndexScanDesc scan);
extern void fuse_arm(IndexScanDesc scan, int64 max_pages);
extern bool fuse_disarm(void);

#endif /* FURROW_PREFETCH_FUSE_H */
