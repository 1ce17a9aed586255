/*
 * coming_rows.h
 *	  Shows the rows with large values that a scan or a sort will come to next.
 *
 * What is shown is a forecast.  It may leave rows out, and include some that
 * the node will not return.  The node's filter is not applied.
 */
#ifndef FURROW_PREFETCH_COMING_ROWS_H
#define FURROW_PREFETCH_COMING_ROWS_H

#include "access/heapam.h"
#include "prefetch/core/prefetcher.h"

typedef struct ComingRows ComingRows;

struct ComingRows
{
	/* Goes to just after the node's present row. */
	void (*seek)(ComingRows *rows);

	/*
	 * Goes a little further.  Returns false if it cannot for now.  Otherwise "row"
	 * is the next one, which lasts until the next call, or NULL if none was found yet.
	 */
	bool (*next)(ComingRows *rows, Prefetcher *prefetcher, TupleTableSlot **row);

	/* As in PrefetchSource. */
	BlockNumber (*foresee_guide)(ComingRows *rows, bool afresh, Relation *rel);
};

/* heap_rows.c.  These allocate in the current memory context. */
extern ComingRows *coming_rows_of_heap_scan(HeapScanDesc scan);
extern ComingRows *coming_rows_of_bitmap_scan(BitmapHeapScanState *node, HeapScanDesc scan);
extern ComingRows *coming_rows_of_index_scan(IndexScanState *node, const uint32 *resets);

/* sorted_rows.c */
extern TupleTableSlot *sort_present_row(SortState *node);
extern ComingRows *coming_rows_of_sort(SortState *node, PlanState *root, int count);

#endif /* FURROW_PREFETCH_COMING_ROWS_H */
