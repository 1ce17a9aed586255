/*
 * bitmap_heap.c
 *	  Reads table blocks ahead of a bitmap heap scan.
 *
 * The consumer's steps are the bitmap's blocks, which a relay in front of the
 * heap reports.  In a parallel scan, the process that built the bitmap reads
 * ahead for all, and the blocks that go to the others are steps that it skips.
 *
 * PostgreSQL reads ahead here too, by as much as effective_io_concurrency and
 * io_workers say, whatever the device can use.  Its reads would be outside the
 * device's share and hide the latency of ours, so we take its place.  On 18 we
 * give that back while we have nothing to do, since I/O workers also speed up
 * copying from the kernel's cache.
 */
#include "postgres.h"

#include "common/compat.h"
#include "exec/bitmap_streams.h"
#include "exec/relay.h"
#include "prefetch/prefetch.h"
#include "prefetch/report/untimed.h"
#include "prefetch/rows/bitmap_tids.h"
#include "prefetch/sources/sources.h"

/* PostgreSQL 18 itself has this many blocks ahead within a few steps. */
#define BITMAP_CREDIT 16

/* After this many reads that we have not helped with, the scan's own read-ahead takes over. */
#define MAX_UNHELPED_READS 32

/* And keeps that job until it has waited for a slow read, or at most for this many. */
#define MAX_SLOW_TURNS 64

typedef struct BitmapRelay
{
	ScanRelay relay;
	const TableAmRoutine *heap_am;
	Prefetcher prefetcher;

	BlockNumber block;
	int64 nblocks; /* that this process has come to in this run */
	TidList coming;
	BlockNumber produced; /* the last block that has a target, or that the scan has read */
#if HAVE_BITMAP_READ_STREAM
	BitmapStreams streams;
	int64 unhelped; /* blocks read lately while the prefetcher was not awake */
	int slow_turns; /* of the page, under the scan's own read-ahead */
	int patience;	/* how many of those it takes for us to take over again */

	/* While the pages are cached we pass calls straight on, until the backend reads a block. */
	int64 idle_reads;  /* its count of reads when that began, or -1 */
	uint64 idle_pages; /* and the node's count of pages */
#endif
} BitmapRelay;

static void
list_from(BitmapRelay *relay, BlockNumber first)
{
	tid_list_clear(&relay->coming);
	relay->coming.more = bitmap_list_tids((BitmapHeapScanState *) relay->prefetcher.node, first,
										  false, &relay->coming);
}

static inline BlockNumber
listed_block(const TidList *coming, int n)
{
	return ItemPointerGetBlockNumberNoCheck(&coming->tids[n]);
}

static void
bitmap_seek(Prefetcher *prefetcher)
{
	BitmapRelay *relay = prefetcher_owner(BitmapRelay, prefetcher, prefetcher);
	TidList *coming = &relay->coming;

	while (coming->next > 0 && listed_block(coming, coming->next - 1) > relay->block)
		coming->next--;
	while (coming->next < coming->count && listed_block(coming, coming->next) <= relay->block)
		coming->next++;
	if (coming->next == coming->count && (coming->count == 0 || coming->more))
		list_from(relay, relay->block + 1);

	/* A read stream has the next block already. */
	if (HAVE_BITMAP_READ_STREAM && coming->next < coming->count)
		relay->produced = listed_block(coming, coming->next++);
}

static bool
bitmap_produce(Prefetcher *prefetcher)
{
	BitmapRelay *relay = prefetcher_owner(BitmapRelay, prefetcher, prefetcher);
	TidList *coming = &relay->coming;

	if (coming->next == coming->count && coming->more)
		list_from(relay, listed_block(coming, coming->count - 1) + 1);

	/* The scan leaves out blocks that the table did not have when it began. */
	if (coming->next == coming->count ||
		listed_block(coming, coming->next) >= relay->relay.heap->rs_nblocks)
		return false;

	BlockNumber block = listed_block(coming, coming->next++);

	prefetcher_count_row(prefetcher);

	/* A read stream reads each block just before it hands over the one before. */
	prefetcher_add(prefetcher, HAVE_BITMAP_READ_STREAM ? relay->produced : block, prefetcher->rel,
				   block);
	relay->produced = block;
	return true;
}

static const PrefetchSource bitmap_source = {
	.kind = WORK_BITMAP_SCANS,
	.seek = bitmap_seek,
	.produce = bitmap_produce,
	.patience = 2,
	.credit = BITMAP_CREDIT,
	.outruns_kernel = true,
	.max_skip = PREFETCH_MAX_DEPTH,
	.step_cost_ns = COST_STEP,
};

#if HAVE_BITMAP_READ_STREAM

static TableScanDesc
begin_scan(ScanState *node)
{
	return bitmap_streams_begin_scan(node);
}

/* Takes a turn of the page that was left to the scan's own read-ahead, and began at "start_ns". */
static void
judge_own_turn(BitmapRelay *relay, int64 start_ns)
{
	int64 latencies = (clock_ns() - start_ns) / SLOW_DEVICE_NS;

	/* One wait as long as the most that we would sit through is proof enough. */
	if (latencies == 0 || (latencies < MAX_SLOW_TURNS && ++relay->slow_turns < relay->patience))
		return;

	/* An I/O worker can also be late for want of a processor, and then we are soon back here. */
	relay->slow_turns = 0;
	relay->patience = Min(4 * relay->patience, MAX_SLOW_TURNS);
	bitmap_streams_switch(&relay->streams, relay->relay.heap);
}

/*
 * Accounts for a move to the next page in which the scan read some blocks while its own
 * read-ahead was off.  After too many reads that we have not helped with, switches that
 * back on.
 */
static void
judge_our_turn(BitmapRelay *relay, int64 reads)
{
	if (relay->prefetcher.state == PREFETCHER_AWAKE)
		relay->unhelped = Max(relay->unhelped - reads, 0);
	else if ((relay->unhelped += reads) > MAX_UNHELPED_READS)
	{
		relay->unhelped = 0;
		prefetcher_rest(&relay->prefetcher, 0);
		bitmap_streams_switch(&relay->streams, relay->relay.heap);
	}
}

/* Catches up with the pages that the scan has turned without us. */
static void
end_idling(BitmapRelay *relay, uint64 pages)
{
	judge_our_turn(relay, *relay->prefetcher.reads - relay->idle_reads);
	relay->block = relay->relay.heap->rs_cblock;
	relay->nblocks += (int64) (pages - relay->idle_pages);
	relay->idle_reads = -1;
}

/* The heap picks its next block itself, so we hear of each step when it has been taken. */
static pg_noinline bool
turn_page(BitmapRelay *relay, TupleTableSlot *slot, bool *recheck, uint64 *lossy, uint64 *exact)
{
	HeapScanDesc heap = relay->relay.heap;
	Prefetcher *prefetcher = &relay->prefetcher;
	BitmapStreams *streams = &relay->streams;

	if (relay->idle_reads >= 0)
		end_idling(relay, *lossy + *exact);

	bool ours = !streams->reads_ahead && !streams->draining;
	int64 start_ns = streams->reads_ahead && !streams->draining ? clock_ns() : 0;
	int64 reads = *prefetcher->reads;

	/* The node gives its descriptor a new iterator for each run, and later ends it there. */
	bitmap_streams_feed(streams, heap, relay->relay.base.st.rs_tbmiterator);
	if (unlikely(!prefetcher_is_dormant(prefetcher)) && ours)
		prefetcher_watch(prefetcher);
	while (!relay->heap_am->scan_bitmap_next_tuple(&heap->rs_base, slot, recheck, lossy, exact))
	{
		if (bitmap_streams_continue(streams, heap, relay->relay.base.st.rs_tbmiterator))
			continue;
		if (prefetcher->queue != NULL)
			prefetcher_end_run(prefetcher);
		return false;
	}

	int64 blocks_on = (int64) heap->rs_cblock - relay->block;

	relay->block = heap->rs_cblock;
	relay->nblocks++;
	reads = *prefetcher->reads - reads;
	if (unlikely(!prefetcher_is_dormant(prefetcher)) && ours)
		prefetcher_arrive(prefetcher, relay->block, relay->nblocks, blocks_on);
	if (unlikely(start_ns != 0))
		judge_own_turn(relay, start_ns);
	else if (unlikely(reads > 0) && ours)
		judge_our_turn(relay, reads);
	else if (ours && prefetcher_is_dormant(prefetcher))
	{
		relay->idle_reads = *prefetcher->reads;
		relay->idle_pages = *lossy + *exact;
	}
	return true;
}

static bool
relay_next_tuple(TableScanDesc scan, TupleTableSlot *slot, bool *recheck, uint64 *lossy,
				 uint64 *exact)
{
	BitmapRelay *relay = (BitmapRelay *) scan;
	HeapScanDesc heap = relay->relay.heap;

	if (unlikely(*relay->prefetcher.reads != relay->idle_reads) &&
		heap->rs_cindex >= heap->rs_ntuples)
		return turn_page(relay, slot, recheck, lossy, exact);
	return relay->heap_am->scan_bitmap_next_tuple(&heap->rs_base, slot, recheck, lossy, exact);
}

#else /* !HAVE_BITMAP_READ_STREAM */

static TableScanDesc
begin_scan(ScanState *node)
{
	return compat_beginscan_bitmap(node->ss_currentRelation, node->ps.state->es_snapshot,
								   compat_scan_options(node));
}

/*
 * The node reads ahead with a second iterator, which it drops when that is
 * used up.  We drop it before its first request, which would name the relay's
 * dummy relation.
 */
static void
stop_own_prefetch(BitmapHeapScanState *node)
{
	if (node->prefetch_iterator != NULL)
		tbm_end_iterate(node->prefetch_iterator);
	if (node->shared_prefetch_iterator != NULL)
		tbm_end_shared_iterate(node->shared_prefetch_iterator);
	node->prefetch_iterator = NULL;
	node->shared_prefetch_iterator = NULL;
}

static bool
relay_next_block(TableScanDesc scan, TBMIterateResult *page)
{
	BitmapRelay *relay = (BitmapRelay *) scan;
	Prefetcher *prefetcher = &relay->prefetcher;
	int64 blocks_on = (int64) page->blockno - relay->block;

	if (relay->nblocks++ == 0)
		stop_own_prefetch((BitmapHeapScanState *) prefetcher->node);
	relay->block = page->blockno;
	if (likely(prefetcher_is_dormant(prefetcher)))
		return relay->heap_am->scan_bitmap_next_block(&relay->relay.heap->rs_base, page);

	prefetcher_enter(prefetcher, relay->block, relay->nblocks);
	bool has_rows = relay->heap_am->scan_bitmap_next_block(&relay->relay.heap->rs_base, page);
	prefetcher_leave(prefetcher, blocks_on);

	return has_rows;
}

static bool
relay_next_tuple(TableScanDesc scan, TBMIterateResult *page, TupleTableSlot *slot)
{
	BitmapRelay *relay = (BitmapRelay *) scan;

	return relay->heap_am->scan_bitmap_next_tuple(&relay->relay.heap->rs_base, page, slot);
}

#endif /* !HAVE_BITMAP_READ_STREAM */

static void
relay_rescan(TableScanDesc scan, ScanKey key, bool set_params, bool allow_strategy, bool allow_sync,
			 bool allow_pagemode)
{
	BitmapRelay *relay = (BitmapRelay *) scan;

	if (relay->prefetcher.state != PREFETCHER_DORMANT || relay->prefetcher.queue != NULL)
		prefetcher_end_run(&relay->prefetcher);
	tid_list_clear(&relay->coming);
	relay->nblocks = 0;
#if HAVE_BITMAP_READ_STREAM
	relay->idle_reads = -1;
#endif
	heap_rescan(&relay->relay.heap->rs_base, key, set_params, allow_strategy, allow_sync,
				allow_pagemode);
}

static void
relay_end(TableScanDesc scan)
{
	BitmapRelay *relay = (BitmapRelay *) scan;

	prefetcher_end(&relay->prefetcher);
	heap_endscan(&relay->relay.heap->rs_base);
#if HAVE_BITMAP_READ_STREAM
	bitmap_streams_end(&relay->streams);
#endif
}

static const TableAmRoutine relay_am = {
	.type = T_TableAmRoutine,
	.scan_begin = relay_cannot_begin,
#if !HAVE_BITMAP_READ_STREAM
	.scan_bitmap_next_block = relay_next_block,
#endif
	.scan_bitmap_next_tuple = relay_next_tuple,
	.scan_rescan = relay_rescan,
	.scan_end = relay_end,
};
static RelationData relay_relation = {.rd_tableam = &relay_am};

/* Takes a bitmap scan of a heap. */
void
bitmap_heap_attach(BitmapHeapScanState *node, PlanState *root)
{
	EState *estate = node->ss.ps.state;
	Relation table = node->ss.ss_currentRelation;

	if (compat_bitmap_skips_blocks(node) || !prefetcher_possible(table) ||
		readahead_would_hide_damage())
	{
		untimed_follow(&node->ss.ps, WORK_BITMAP_SCANS, table, NULL);
		return;
	}

	/* The node would do this once it has its bitmap.  Some versions have done it already. */
	if (node->ss.ss_currentScanDesc == NULL)
		node->ss.ss_currentScanDesc = begin_scan(&node->ss);
	if (node->ss.ss_currentScanDesc->rs_rd != table)
		return;

	BitmapRelay *relay = MemoryContextAlloc(estate->es_query_cxt, sizeof(BitmapRelay));

	relay_init(&relay->relay, (HeapScanDesc) node->ss.ss_currentScanDesc, &relay_relation);
	prefetcher_init(&relay->prefetcher, &bitmap_source, table, &node->ss.ps, root);
	relay->heap_am = table->rd_tableam;
	relay->block = InvalidBlockNumber;
	relay->nblocks = 0;
	relay->coming = (TidList){0};
#if HAVE_BITMAP_READ_STREAM
	relay->streams = (BitmapStreams){0};
	relay->unhelped = relay->slow_turns = 0;
	relay->patience = 1;
	relay->idle_reads = -1;
#endif
	node->ss.ss_currentScanDesc = &relay->relay.base;
}
