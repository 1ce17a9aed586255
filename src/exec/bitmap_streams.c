/*
 * bitmap_streams.c
 *	  Switches a bitmap heap scan's own read-ahead off and on, from PostgreSQL 18.
 *
 * A read stream's concurrency is fixed when it is made.  So the scan has two.  Its
 * first makes one read at a time, in this backend.  The other is as on stock,
 * and comes from a second descriptor that is used for nothing else.  Each stream
 * takes blocks from the iterator in the descriptor that it was made for.
 *
 * A stream holds blocks that it has already taken from the bitmap.  To switch,
 * we give it an empty bitmap and let the scan go on until the stream has ended.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "exec/bitmap_streams.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"

#if HAVE_BITMAP_READ_STREAM

/*
 * Begins a scan whose stream does not read ahead, though it still merges
 * neighbouring blocks.  A tablespace's own effective_io_concurrency overrides this.
 */
TableScanDesc
bitmap_streams_begin_scan(ScanState *node)
{
	int concurrency = effective_io_concurrency;
	TableScanDesc volatile scan;

	/* Not PG_FINALLY, whose own flag draws -Wclobbered from gcc -Og here. */
	effective_io_concurrency = 0;
	PG_TRY();
	{
		scan = compat_beginscan_bitmap(node->ss_currentRelation, node->ps.state->es_snapshot,
									   compat_scan_options(node));
	}
	PG_CATCH();
	{
		effective_io_concurrency = concurrency;
		PG_RE_THROW();
	}
	PG_END_TRY();
	effective_io_concurrency = concurrency;
	return scan;
}

/*
 * Starts to change over to the other read stream.  The present one gets no more blocks,
 * and bitmap_streams_continue() swaps the two when it has ended.
 */
void
bitmap_streams_switch(BitmapStreams *streams, HeapScanDesc heap)
{
	if (streams->second == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(heap));

		streams->no_blocks = tbm_begin_iterate(tbm_create(BLCKSZ, NULL), NULL, InvalidDsaPointer);
		streams->second = (HeapScanDesc) compat_beginscan_bitmap(heap->rs_base.rs_rd,
																 heap->rs_base.rs_snapshot, 0);
		compat_share_io_counts(streams->second, heap);
		MemoryContextSwitchTo(caller);
	}
	streams->draining = true;
}

/* The heap has found no more rows.  Returns true if it should be asked again. */
bool
bitmap_streams_continue(BitmapStreams *streams, HeapScanDesc heap, TBMIterator blocks)
{
	if (!streams->draining)
		return false;

	ReadStream *ended = heap->rs_read_stream;

	read_stream_reset(ended);
	heap->rs_read_stream = streams->second->rs_read_stream;
	streams->second->rs_read_stream = ended;
	streams->reads_ahead = !streams->reads_ahead;
	streams->draining = false;
	bitmap_streams_feed(streams, heap, blocks);
	return true;
}

/* Call this after heap_endscan(), which ends the stream in use.  The other holds no block. */
void
bitmap_streams_end(BitmapStreams *streams)
{
	if (streams->second != NULL)
		heap_endscan(&streams->second->rs_base);
}

#endif /* HAVE_BITMAP_READ_STREAM */
