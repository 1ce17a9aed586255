/*
 * page_limit.h
 *	  Cuts short a GiST or SP-GiST scout that passes too many pages in one call.
 */
#ifndef FURROW_PREFETCH_PAGE_LIMIT_H
#define FURROW_PREFETCH_PAGE_LIMIT_H

#include "access/genam.h"

extern bool page_limit_is_bypassed(IndexScanDesc scan);
extern void page_limit_install(IndexScanDesc scan);
extern void page_limit_set(IndexScanDesc scan, int64 max_pages);
extern bool page_limit_clear(void);

#endif /* FURROW_PREFETCH_PAGE_LIMIT_H */
