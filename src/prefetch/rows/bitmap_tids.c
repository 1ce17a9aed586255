/*
 * bitmap_tids.c
 *	  Lists what a bitmap heap scan has yet to read.
 *
 * A second iterator over the scan's bitmap gives the same blocks in the same
 * order.  We copy a stretch of them and end the iterator at once, because the
 * bitmap can be freed without notice.  An iterator cannot start in the middle,
 * so each stretch is as long as all before it, up to work_mem.
 */
#include "postgres.h"

#include "common/compat.h"
#include "miscadmin.h"
#include "prefetch/rows/bitmap_tids.h"
#include "utils/memutils.h"

/*
 * The first stretch is many times the usual furrow.prefetch_depth, and takes 50
 * microseconds to list.
 */
#define MIN_STRETCH 2048

void
tid_list_clear(TidList *list)
{
	list->count = list->next = 0;
	list->more = false;
}

/* Appends a TID.  The list stays in the memory context that was current at the first call. */
void
tid_list_append(TidList *list, BlockNumber block, OffsetNumber offset)
{
	if (list->count == list->capacity)
	{
		list->capacity = Max(2 * list->capacity, 64);
		list->tids = list->tids == NULL
						 ? palloc(sizeof(ItemPointerData) * list->capacity)
						 : repalloc(list->tids, sizeof(ItemPointerData) * list->capacity);
	}
	ItemPointerSet(&list->tids[list->count], block, offset);
	list->count++;
}

/*
 * Appends a stretch of the bitmap's entries, from block "first" on.  Returns
 * true if more follow.  Of a parallel scan's processes, only the one that built
 * the bitmap gets any, and it must be within a call of the node.
 */
bool
bitmap_list_tids(BitmapHeapScanState *node, BlockNumber first, bool with_offsets, TidList *list)
{
	int64 most = Min((int64) work_mem * 1024, (int64) MaxAllocSize / 4) / sizeof(ItemPointerData);
	int64 passed = 0;
	int start = list->count;
	bool more = false;
	CompatBitmapIterator iterator;
	OffsetNumber offsets[MaxHeapTuplesPerPage];
	BlockNumber block;
	int noffsets;

	if (!node->initialized || node->tbm == NULL)
		return false;

	compat_bitmap_begin(&iterator, node->tbm,
						node->pstate != NULL ? node->ss.ps.state->es_query_dsa : NULL);
	while (compat_bitmap_next(&iterator, &block, with_offsets ? offsets : NULL, &noffsets))
	{
		if (block < first)
			passed++;
		else if (list->count - start >= Min(Max(passed, MIN_STRETCH), most))
		{
			more = true;
			break;
		}
		else if (noffsets == 0)
			tid_list_append(list, block, InvalidOffsetNumber);
		else
		{
			for (int i = 0; i < noffsets; i++)
				tid_list_append(list, block, offsets[i]);
		}
	}
	compat_bitmap_end(&iterator);
	return more;
}
