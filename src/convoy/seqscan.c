/*
 * seqscan.c
 *	  Makes a sequential scan a member of its table's convoy.
 *
 * A relay in front of the heap (see exec/relay.h) counts down the rows of each
 * page.  So it sees the page turn, also under a filter that rejects everything,
 * for five instructions a row.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "common/compat.h"
#include "common/stats.h"
#include "convoy/convoy.h"
#include "convoy/member.h"
#include "exec/limit.h"
#include "exec/relay.h"
#include "executor/instrument.h"
#include "storage/spin.h"

/* Whoever asks for no more rows than this is in a hurry. */
#define SMALL_LIMIT 1000

typedef struct Relay
{
	ScanRelay base;
	int rows_left; /* on the current page */

	bool started;
	uint32 stock_chunk; /* a parallel scan's own size of chunk, while we have cut it */
	Member member;
	MemoryContextCallback cleanup;
	RelationData relation;
} Relay;

static ParallelBlockTableScanDesc
parallel_scan(const Relay *relay)
{
	return (ParallelBlockTableScanDesc) relay->base.heap->rs_base.rs_parallel;
}

/* The blocks from the current one to the scan's end. */
static BlockNumber
blocks_remaining(const Relay *relay)
{
	HeapScanDesc heap = relay->base.heap;
	BlockNumber start =
		parallel_scan(relay) != NULL ? parallel_scan(relay)->phs_startblock : heap->rs_startblock;

	return heap->rs_nblocks - pace_distance(start, heap->rs_cblock, heap->rs_nblocks);
}

/*
 * The workers of a parallel scan take up to 64 MB each, to suit the kernel's
 * read-ahead.  That would spread them over more than a convoy's window.
 */
static void
fit_chunks(Relay *relay, bool sharing)
{
	ParallelBlockTableScanWorker worker = relay->base.heap->rs_parallelworkerdata;

	if (sharing && worker->phsw_chunk_size > STEP_BLOCKS)
	{
		relay->stock_chunk = worker->phsw_chunk_size;
		worker->phsw_chunk_size = STEP_BLOCKS;
	}
	else if (!sharing && relay->stock_chunk > 0)
	{
		worker->phsw_chunk_size = relay->stock_chunk;
		relay->stock_chunk = 0;
	}
}

static void
step_if_due(Relay *relay)
{
	Member *member = &relay->member;
	BlockNumber remaining = blocks_remaining(relay);

	if ((int64) member->report.remaining - remaining < STEP_BLOCKS)
		return;
	member_step(member, relay->base.heap->rs_cblock, remaining);
	relay->base.shared = member->outlook.company > 0;
	if (parallel_scan(relay) != NULL)
		fit_chunks(relay, member->outlook.cold);
}

static pg_noinline bool
turn_page(Relay *relay, ScanDirection direction, TupleTableSlot *slot)
{
	Member *member = &relay->member;
	HeapScanDesc heap = relay->base.heap;
	bool taking_part = convoy_enabled && ScanDirectionIsForward(direction);

	if (taking_part && member->entry != NULL && heap->rs_inited)
		step_if_due(relay);

	int64 reads = pgBufferUsage.shared_blks_read;
	int64 start = member->outlook.cold ? clock_ns() : 0;
	bool found = heap_getnextslot(&heap->rs_base, direction, slot);

	member->misses += pgBufferUsage.shared_blks_read - reads;
	if (member->outlook.cold)
		member_page_turned(member, start);

	if (!found || !taking_part)
		member_leave(member);
	else if (!relay->started && (heap->rs_base.rs_flags & SO_ALLOW_SYNC))
		member_join(member, heap->rs_cblock, blocks_remaining(relay), heap->rs_nblocks);
	relay->started = true;
	relay->rows_left =
		member->entry != NULL ? (int) heap->rs_ntuples - (int) heap->rs_cindex - 1 : PG_INT32_MAX;
	return found;
}

static bool
relay_next(TableScanDesc scan, ScanDirection direction, TupleTableSlot *slot)
{
	Relay *relay = (Relay *) scan;

	if (unlikely(--relay->rows_left < 0))
		return turn_page(relay, direction, slot);
	return heap_getnextslot(&relay->base.heap->rs_base, direction, slot);
}

/*
 * Leaves the convoy and rescans.  The heap starts again at the block where it started
 * before, so the rows come in the same order.
 */
static void
relay_rescan(TableScanDesc scan, ScanKey key, bool set_params, bool allow_strategy, bool allow_sync,
			 bool allow_pagemode)
{
	Relay *relay = (Relay *) scan;

	member_leave(&relay->member);
	heap_rescan(&relay->base.heap->rs_base, key, set_params, allow_strategy, allow_sync,
				allow_pagemode);
	relay->started = false;
	relay->rows_left = 0;
	relay->stock_chunk = 0;
}

static void
relay_end(TableScanDesc scan)
{
	Relay *relay = (Relay *) scan;

	member_leave(&relay->member);
	heap_endscan(&relay->base.heap->rs_base);
}

static void
relay_cleanup(void *member)
{
	member_leave(member);
}

static const TableAmRoutine relay_am = {
	.type = T_TableAmRoutine,
	.scan_begin = relay_cannot_begin,
	.scan_getnextslot = relay_next,
	.scan_rescan = relay_rescan,
	.scan_end = relay_end,
};

/*
 * Makes the scan start at the rear of a convoy, if there is one.  A parallel scan's
 * start is set only if none of its processes has chosen one yet.
 */
static void
move_start(Relay *relay)
{
	ParallelBlockTableScanDesc parallel = parallel_scan(relay);
	BlockNumber start = member_choose_start(&relay->member, relay->base.heap->rs_nblocks);
	bool moved = start != InvalidBlockNumber;

	if (moved && parallel != NULL)
	{
		SpinLockAcquire(&parallel->phs_mutex);
		moved = parallel->phs_startblock == InvalidBlockNumber;
		if (moved)
			parallel->phs_startblock = start;
		SpinLockRelease(&parallel->phs_mutex);
	}
	else if (moved)
		relay->base.heap->rs_startblock = start;
	stats_add(STATS_CONVOY_JOINS, moved);
}

static bool
has_small_limit(PlanState *node, PlanState *root)
{
	ListCell *cell;

	foreach(cell, limits_above(root, node))
	{
		const LimitState *limit = lfirst(cell);

		if (!limit->noCount && limit->count <= SMALL_LIMIT &&
			limit->offset <= SMALL_LIMIT - limit->count)
			return true;
	}
	return false;
}

static bool
only_reads(const PlannedStmt *statement)
{
	return statement->commandType == CMD_SELECT && !statement->hasModifyingCTE &&
		   statement->rowMarks == NIL;
}

/*
 * Can the scan join a convoy?  It must not have begun, and must be one whose start
 * synchronize_seqscans may move on stock too.
 */
static bool
may_take_part(HeapScanDesc heap)
{
	const uint32 needed = SO_ALLOW_SYNC | SO_ALLOW_PAGEMODE;

	return (heap->rs_base.rs_flags & needed) == needed && !heap->rs_inited;
}

/* Returns the descriptor to use instead of the heap's.  It lasts as long as "context". */
static TableScanDesc
make_relay(HeapScanDesc heap, MemoryContext context, bool hurried, bool may_wait)
{
	Relay *relay = MemoryContextAllocZero(context, sizeof(Relay));
	Relation table = heap->rs_base.rs_rd;

	relay->relation.rd_tableam = &relay_am;
	relay->relation.rd_id = RelationGetRelid(table);
	relay_init(&relay->base, heap, &relay->relation);
	relay->member = (Member){
		.table = table,
		.context = context,
		.may_wait = !hurried && may_wait,
		.may_read_ahead = !hurried && readahead_possible(table),
	};
	relay->cleanup = (MemoryContextCallback){.func = relay_cleanup, .arg = &relay->member};
	MemoryContextRegisterResetCallback(context, &relay->cleanup);

	move_start(relay);
	return &relay->base.base;
}

/* Call this just before the node's first row, with the top of its plan. */
void
convoy_attach(SeqScanState *node, PlanState *root)
{
	EState *estate = node->ss.ps.state;
	Relation table = node->ss.ss_currentRelation;

	if (table->rd_tableam != GetHeapamTableAmRoutine())
		return;

	/* The node would do this next.  A parallel scan has it already. */
	if (node->ss.ss_currentScanDesc == NULL)
		node->ss.ss_currentScanDesc =
			compat_beginscan(table, estate->es_snapshot, compat_scan_options(&node->ss));

	HeapScanDesc heap = (HeapScanDesc) node->ss.ss_currentScanDesc;

	if (heap->rs_base.rs_rd == table && may_take_part(heap))
		node->ss.ss_currentScanDesc =
			make_relay(heap, estate->es_query_cxt, has_small_limit(&node->ss.ps, root),
					   only_reads(estate->es_plannedstmt));
}

/* Returns the descriptor for a COPY TO to use.  Call this in memory that goes when that ends. */
TableScanDesc
convoy_attach_copy(HeapScanDesc scan)
{
	return may_take_part(scan) ? make_relay(scan, CurrentMemoryContext, false, true)
							   : &scan->rs_base;
}
