/*
 * bitmap_tids.h
 *	  Lists what a bitmap heap scan has yet to read.
 */
#ifndef FURROW_PREFETCH_BITMAP_TIDS_H
#define FURROW_PREFETCH_BITMAP_TIDS_H

#include "nodes/execnodes.h"

/* A stretch of coming rows.  An invalid offset stands for all the rows of its block. */
typedef struct TidList
{
	ItemPointer tids;
	int capacity;
	int count;
	int next;  /* the first that the caller has not dealt with */
	bool more; /* the scan goes on after these */
} TidList;

extern void tid_list_clear(TidList *list);
extern void tid_list_append(TidList *list, BlockNumber block, OffsetNumber offset);
extern bool bitmap_list_tids(BitmapHeapScanState *node, BlockNumber first, bool with_offsets,
							 TidList *list);

#endif /* FURROW_PREFETCH_BITMAP_TIDS_H */
