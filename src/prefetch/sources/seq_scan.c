/*
 * seq_scan.c
 *	  Reads table blocks ahead of a sequential scan whose rows lead to probes.
 *
 * Once the probes overlap, such a scan is what the statement waits for: the
 * kernel keeps two reads in flight for it, whatever the device can use.  A relay
 * in front of the heap reports each turn of the page.  A step is a stretch of blocks,
 * and begins when the heap asks for one of them.  From 17 on its read stream does
 * that well before the scan gets there.
 *
 * Under direct I/O that stream does better than we could, and a convoy reads
 * ahead for its own members.
 */
#include "postgres.h"

#include "common/compat.h"
#include "exec/relay.h"
#include "prefetch/prefetch.h"
#include "prefetch/sources/sources.h"

/* A smaller table is finished before the device has shown how slow it is. */
#define MIN_TABLE_BLOCKS 256

/* The kernel's two reads in flight halve the wait for a slow device. */
#define MIN_WAIT_NS (SLOW_DEVICE_NS / 2)

typedef struct SeqRelay
{
	ScanRelay relay;
	TableScanDesc next; /* the heap's descriptor, or a convoy's relay */
	Prefetcher prefetcher;

	BlockNumber block;	   /* the last that the heap has asked for */
	BlockNumber produced;  /* the last that has a target */
	int64 longest_turn_ns; /* of the page, in this step */
} SeqRelay;

static inline uint64
step_of(BlockNumber block)
{
	return block / BLOCKS_PER_READ;
}

/* How far along the scan a block is.  A synchronized scan wraps round at the table's end. */
static inline BlockNumber
position_of(HeapScanDesc heap, BlockNumber block)
{
	return ((uint64) block + heap->rs_nblocks - heap->rs_startblock) % heap->rs_nblocks;
}

static void
seq_seek(Prefetcher *prefetcher)
{
	SeqRelay *relay = prefetcher_owner(SeqRelay, prefetcher, prefetcher);

	relay->produced =
		Min((step_of(relay->block) + 1) * BLOCKS_PER_READ, relay->relay.heap->rs_nblocks) - 1;
}

static bool
seq_produce(Prefetcher *prefetcher)
{
	SeqRelay *relay = prefetcher_owner(SeqRelay, prefetcher, prefetcher);
	HeapScanDesc heap = relay->relay.heap;
	BlockNumber block = (relay->produced + 1) % heap->rs_nblocks;

	if (block == heap->rs_startblock)
		return false;

	/*
	 * A read stream can leap past all that we have produced.  We go on from where it is, so
	 * that its step is found, and our blocks before it count as used even if not yet pinned.
	 */
	if (position_of(heap, block) <= position_of(heap, relay->block))
	{
		if (step_of(relay->produced) == step_of(relay->block))
			return false;
		block = relay->block;
	}
	prefetcher_count_row(prefetcher);
	prefetcher_add(prefetcher, step_of(block), prefetcher->rel, block);
	relay->produced = block;
	return true;
}

static const PrefetchSource seq_source = {
	.kind = WORK_SEQ_SCANS,
	.seek = seq_seek,
	.produce = seq_produce,
	.proof = PROOF_PASSING,
	.patience = 2,
	.credit = 4 * BLOCKS_PER_READ,
	.max_skip = PREFETCH_MAX_DEPTH,
	.step_cost_ns = COST_STEP,
};

static pg_noinline bool
turn_page(SeqRelay *relay, TupleTableSlot *slot)
{
	HeapScanDesc heap = relay->relay.heap;
	Prefetcher *prefetcher = &relay->prefetcher;

	if (!prefetcher->in_step)
		prefetcher_watch(prefetcher);

	int64 start_ns = clock_ns();
	bool found = table_scan_getnextslot(relay->next, ForwardScanDirection, slot);
	BlockNumber block = compat_last_block_asked_for(heap);

	relay->longest_turn_ns = Max(relay->longest_turn_ns, clock_ns() - start_ns);
	if (!found)
		prefetcher_end_run(prefetcher);
	if (!found || !BlockNumberIsValid(block) || step_of(block) == step_of(relay->block))
		return found;

	relay->block = block;
	prefetcher_set_wait(prefetcher, relay->longest_turn_ns);

	/* The engine leaves a step of one block upward to the kernel, and judges others by the wait. */
	int blocks_on = relay->longest_turn_ns < MIN_WAIT_NS ? 1 : 0;

	if (relay_is_shared(relay->next))
		prefetcher_rest(prefetcher, MIN_TABLE_BLOCKS);
	else
		prefetcher_arrive(prefetcher, step_of(block), position_of(heap, block), blocks_on);
	relay->longest_turn_ns = 0;
	return true;
}

static bool
relay_next(TableScanDesc scan, ScanDirection direction, TupleTableSlot *slot)
{
	SeqRelay *relay = (SeqRelay *) scan;
	HeapScanDesc heap = relay->relay.heap;

	if (unlikely(heap->rs_cindex + 1 >= heap->rs_ntuples) &&
		!prefetcher_is_dormant(&relay->prefetcher) && ScanDirectionIsForward(direction))
		return turn_page(relay, slot);
	return table_scan_getnextslot(relay->next, direction, slot);
}

static void
relay_rescan(TableScanDesc scan, ScanKey key, bool set_params, bool allow_strategy, bool allow_sync,
			 bool allow_pagemode)
{
	SeqRelay *relay = (SeqRelay *) scan;

	prefetcher_end_run(&relay->prefetcher);
	relay->block = InvalidBlockNumber;
	relay->next->rs_rd->rd_tableam->scan_rescan(relay->next, key, set_params, allow_strategy,
												allow_sync, allow_pagemode);
}

static void
relay_end(TableScanDesc scan)
{
	SeqRelay *relay = (SeqRelay *) scan;

	prefetcher_end(&relay->prefetcher);
	table_endscan(relay->next);
}

static const TableAmRoutine relay_am = {
	.type = T_TableAmRoutine,
	.scan_begin = relay_cannot_begin,
	.scan_getnextslot = relay_next,
	.scan_rescan = relay_rescan,
	.scan_end = relay_end,
};
static RelationData relay_relation = {.rd_tableam = &relay_am};

/* Takes a scan that has begun.  The node looks its descriptor up again for each row. */
void
seq_scan_attach(SeqScanState *node, PlanState *root)
{
	TableScanDesc scan = node->ss.ss_currentScanDesc;
	HeapScanDesc heap = relay_heap_scan(scan);
	Relation table = node->ss.ss_currentRelation;

	if (heap == NULL || heap->rs_base.rs_parallel != NULL || heap->rs_nblocks < MIN_TABLE_BLOCKS ||
		!(heap->rs_base.rs_flags & SO_ALLOW_PAGEMODE) || !readahead_kernel_caches() ||
		!prefetcher_possible(table))
		return;

	SeqRelay *relay = MemoryContextAllocZero(node->ss.ps.state->es_query_cxt, sizeof(SeqRelay));

	relay_init(&relay->relay, heap, &relay_relation);
	prefetcher_init(&relay->prefetcher, &seq_source, table, &node->ss.ps, root);
	relay->next = scan;
	relay->block = InvalidBlockNumber;
	node->ss.ss_currentScanDesc = &relay->relay.base;
}
