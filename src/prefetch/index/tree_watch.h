/*
 * tree_watch.h
 *	  Tells when a GiST or SP-GiST search has come to another page.
 */
#ifndef FURROW_PREFETCH_TREE_WATCH_H
#define FURROW_PREFETCH_TREE_WATCH_H

#include "access/genam.h"
#include "access/relscan.h"
#include "fmgr.h"
#include "lib/pairingheap.h"
#include "prefetch/core/prefetcher.h"

/* Called with a page of the index share-locked, so it must lock no other. */
typedef void (*TreeWatchReport)(Prefetcher *prefetcher);

typedef struct TreeWatch
{
	IndexScanDesc scan;
	Prefetcher *prefetcher; /* nothing is reported while it is dormant */
	TreeWatchReport report;

	FmgrInfo *replaced; /* a GiST key's function or SP-GiST's for leaves, while it is ours */
	FmgrInfo saved;		/* what was there */

	/* GiST */
	MemoryContextCallback at_next_page;
	bool callback_is_set;

	/* SP-GiST */
	FmgrInfo inner_consistent;
	const pairingheap_node *head; /* of the queue at the last report; only to be compared */
} TreeWatch;

extern void tree_watch_begin(TreeWatch *watch, IndexScanDesc scan, Prefetcher *prefetcher,
							 TreeWatchReport report);
extern void tree_watch_end_run(TreeWatch *watch);

#endif /* FURROW_PREFETCH_TREE_WATCH_H */
