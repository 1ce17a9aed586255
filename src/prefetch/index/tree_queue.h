/*
 * tree_queue.h
 *	  Lists what a GiST or SP-GiST search has queued, in the order in which it would take it.
 */
#ifndef FURROW_PREFETCH_TREE_QUEUE_H
#define FURROW_PREFETCH_TREE_QUEUE_H

#include "access/genam.h"
#include "access/relscan.h"
#include "lib/pairingheap.h"

typedef struct TreeItem
{
	bool is_row;		 /* only a search by distance queues rows */
	ItemPointerData tid; /* of an index page, only the block is of use */
} TreeItem;

typedef struct TreeQueue
{
	IndexScanDesc scan;
	pairingheap *original;
	pairingheap copy;
	MemoryContext context; /* of the copy's nodes */
} TreeQueue;

extern void tree_queue_init(TreeQueue *queue, IndexScanDesc scan);
extern void tree_queue_start(TreeQueue *queue);
extern bool tree_queue_next(TreeQueue *queue, TreeItem *item);

#endif /* FURROW_PREFETCH_TREE_QUEUE_H */
