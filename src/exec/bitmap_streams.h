/*
 * bitmap_streams.h
 *	  Switches a bitmap heap scan's own read-ahead off and on, from PostgreSQL 18.
 */
#ifndef FURROW_EXEC_BITMAP_STREAMS_H
#define FURROW_EXEC_BITMAP_STREAMS_H

#include "access/heapam.h"
#include "common/compat.h"

#if HAVE_BITMAP_READ_STREAM

/* Zeros are right for a scan that has just begun. */
typedef struct BitmapStreams
{
	bool reads_ahead;	   /* the stream in use is the one that the scan has on stock */
	bool draining;		   /* it gets no more blocks, and the other takes over when it ends */
	HeapScanDesc second;   /* NULL until the first switch */
	TBMIterator no_blocks; /* over an empty bitmap */
} BitmapStreams;

extern TableScanDesc bitmap_streams_begin_scan(ScanState *node);
extern void bitmap_streams_switch(BitmapStreams *streams, HeapScanDesc heap);
extern bool bitmap_streams_continue(BitmapStreams *streams, HeapScanDesc heap, TBMIterator blocks);
extern void bitmap_streams_end(BitmapStreams *streams);

/* Call this before the heap may go to another page, with the node's present iterator. */
static inline void
bitmap_streams_feed(BitmapStreams *streams, HeapScanDesc heap, TBMIterator blocks)
{
	HeapScanDesc owner = streams->reads_ahead ? streams->second : heap;

	owner->rs_base.st.rs_tbmiterator = streams->draining ? streams->no_blocks : blocks;
	owner->rs_nblocks = heap->rs_nblocks;
}

#endif /* HAVE_BITMAP_READ_STREAM */

#endif /* FURROW_EXEC_BITMAP_STREAMS_H */
