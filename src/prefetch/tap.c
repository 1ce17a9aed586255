/*
 * tap.c
 *	  Listens to the table fetches of one index scan.
 *
 * An index scan reaches its table through scan->xs_heapfetch, by way of the
 * access method of the relation named there.  We put a Tap in that place,
 * which names a dummy relation whose three fetch callbacks are ours and pass
 * each call on to the heap.  This changes nothing outside the one scan, sees
 * the rows that a filter rejects, and costs an index-only scan nothing on
 * all-visible pages.
 *
 *				 the backend reads a block				 enough stalls
 *		DORMANT ---------------------------> WATCHING -------------------> AWAKE
 *		   ^									|							 |
 *		   +------------------------------------+----------------------------+
 *							the balance runs out (see policy.c)
 *
 * Dormant, a fetch costs one comparison.  Watching, reads are timed.  Awake, a
 * Lookahead is told of each visit.
 */
#include "postgres.h"

#include <sys/resource.h>

#include "access/heapam.h"
#include "access/tableam.h"
#include "catalog/pg_am.h"
#include "common/int.h"
#include "compat.h"
#include "executor/instrument.h"
#include "prefetch/prefetch.h"
#include "prefetch/tap.h"
#include "readahead/readahead.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

bool prefetch_enabled = true;
int prefetch_depth = PREFETCH_DEFAULT_DEPTH;
bool prefetch_forced = false;

typedef enum TapState
{
	TAP_DORMANT,
	TAP_WATCHING,
	TAP_AWAKE
} TapState;

typedef struct Tap
{
	IndexFetchTableData base;
	IndexFetchTableData *heap_fetch;
	const TableAmRoutine *heap_am;

	const int64 *reads; /* the backend's count of blocks read into this table's pool */
	int64 wake_at;		/* dormant while that is lower; 0 in the other states */
	int64 fetches;		/* in this run */

	TapState state;
	BlockNumber block; /* of the last fetch, unless dormant */
	bool maybe_rescanned;
	bool counts_entries;
	int64 entries_at_start;

	TapSource source;
	Policy policy;
	Lookahead *lookahead; /* made at the first waking */
	LimitState *limit;
} Tap;

static bool tap_fetch(IndexFetchTableData *fetch, ItemPointer tid, Snapshot snapshot,
					  TupleTableSlot *slot, bool *call_again, bool *all_dead);
static void tap_reset(IndexFetchTableData *fetch);
static void tap_end(IndexFetchTableData *fetch);

static const TableAmRoutine tap_am = {
	.type = T_TableAmRoutine,
	.index_fetch_tuple = tap_fetch,
	.index_fetch_reset = tap_reset,
	.index_fetch_end = tap_end,
};
static RelationData tap_relation = {.rd_tableam = &tap_am};

/* The entries that this backend's scans have had from the index, if it keeps count. */
static int64
index_entries_returned(const Tap *tap)
{
	PgStat_TableStatus *stats = tap->source.scan->indexRelation->pgstat_info;

	return stats != NULL ? compat_stat_entries(stats) : 0;
}

static void
start_run(Tap *tap)
{
	tap->fetches = 0;
	tap->maybe_rescanned = false;
	tap->block = InvalidBlockNumber;
	if (unlikely(tap->counts_entries))
		tap->entries_at_start = index_entries_returned(tap);
}

static void
next_run(Tap *tap)
{
	if (tap->lookahead != NULL)
		lookahead_end_run(tap->lookahead);
	else
		policy_end_run(&tap->policy, 0, 0);
	if (tap->state == TAP_AWAKE && !policy_wants_prefetch(&tap->policy))
		tap->state = TAP_WATCHING;
	start_run(tap);
}

static bool
has_mark(const Tap *tap)
{
	IndexScanDesc scan = tap->source.scan;

	return scan->indexRelation->rd_rel->relam == BTREE_AM_OID && scout_btree_has_mark(scan);
}

static void
go_dormant(Tap *tap, int64 reads_to_ignore)
{
	tap->state = TAP_DORMANT;
	tap->wake_at = prefetch_forced ? 0 : *tap->reads + 1 + reads_to_ignore;
}

void
tap_attach(const TapSource *source)
{
	IndexScanDesc scan = source->scan;
	Relation table = scan->heapRelation;

	/* Another method's TIDs need not name blocks. */
	if (table->rd_tableam != GetHeapamTableAmRoutine() || scan->xs_heapfetch->rel != table ||
		!IsMVCCSnapshot(scan->xs_snapshot))
		return;

	Tap *tap = MemoryContextAlloc(GetMemoryChunkContext(scan), sizeof(Tap));

	tap->base.rel = &tap_relation;
	tap->heap_fetch = scan->xs_heapfetch;
	tap->heap_am = table->rd_tableam;
	tap->reads = RelationUsesLocalBuffers(table) ? &pgBufferUsage.local_blks_read
												 : &pgBufferUsage.shared_blks_read;
	tap->source = *source;
	tap->lookahead = NULL;

	/* A replay must know how far the scan has come, and its fetches do not tell. */
	tap->counts_entries = scan->xs_want_itup && scan->indexRelation->rd_rel->relam != BTREE_AM_OID;

	policy_init(&tap->policy);
	start_run(tap);
	go_dormant(tap, 0);
	scan->xs_heapfetch = &tap->base;
}

/* NULL unless the scan has a tap that has woken. */
const Lookahead *
tap_lookahead(IndexScanDesc scan)
{
	if (scan == NULL || scan->xs_heapfetch == NULL || scan->xs_heapfetch->rel != &tap_relation)
		return NULL;
	return ((Tap *) scan->xs_heapfetch)->lookahead;
}

static void
start_watching(Tap *tap)
{
	Buffer buffer = ((IndexFetchHeapData *) tap->heap_fetch)->xs_cbuf;

	tap->state = TAP_WATCHING;
	tap->wake_at = 0;
	tap->block = BufferIsValid(buffer) ? BufferGetBlockNumber(buffer) : InvalidBlockNumber;
	policy_probe(&tap->policy);
}

static void
wake(Tap *tap)
{
	const TapSource *source = &tap->source;

	if (tap->lookahead == NULL)
	{
		tap->lookahead =
			lookahead_begin(source->scan, source->keys, source->orderbys, &tap->policy);
		tap->limit = source->find_limit(source->node);
	}

	if (tap->lookahead != NULL)
		tap->state = TAP_AWAKE;
	else
	{
		tap->state = TAP_DORMANT;
		tap->wake_at = PG_INT64_MAX;
	}
}

/* Returns true if the look-ahead had foreseen the visit. */
static bool
announce_visit(Tap *tap, ItemPointer tid)
{
	const LimitState *limit = tap->limit;
	int64 fetch_limit = PG_INT32_MAX;
	ScanPlace place = {
		.tid = *tid,
		.entries = tap->fetches,
		.direction = tap->source.node->state->es_direction,
	};

	if (ScanDirectionIsBackward(tap->source.plan_direction))
		place.direction =
			ScanDirectionIsForward(place.direction) ? BackwardScanDirection : ForwardScanDirection;
	if (tap->counts_entries)
		place.entries = Max(place.entries, index_entries_returned(tap) - tap->entries_at_start);

	int64 rows_wanted;

	if (limit != NULL && !limit->noCount && ScanDirectionIsForward(limit->ps.state->es_direction) &&
		!pg_add_s64_overflow(limit->offset, limit->count, &rows_wanted))
		fetch_limit = policy_fetch_limit(tap->fetches, limit->position, rows_wanted);

	return lookahead_visit(tap->lookahead, &place, fetch_limit);
}

/*
 * Has this process slept or been to a device since the last call?  If not, a
 * slow read was slow because it lost the processor or took a page fault.
 */
static bool
has_waited(void)
{
	static long waits;
	long before = waits;
	struct rusage usage;

	if (getrusage(RUSAGE_SELF, &usage) != 0)
		return true;
	waits = usage.ru_nvcsw + usage.ru_inblock;
	return waits != before;
}

/* A visit that began at "start" has had to read its block. */
static void
judge_read(Tap *tap, int64 blocks_on, instr_time start)
{
	instr_time elapsed;

	INSTR_TIME_SET_CURRENT(elapsed);
	INSTR_TIME_SUBTRACT(elapsed, start);

	int64 ns = (int64) INSTR_TIME_GET_MICROSEC(elapsed) * 1000;

	if (!readahead_kernel_caches() || (ns >= MIN_STALL_NS && has_waited()))
		policy_stalled(&tap->policy, Max(ns, MIN_STALL_NS));
	else
		policy_quick_read(&tap->policy, blocks_on);
}

static pg_noinline bool
fetch_and_listen(Tap *tap, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot,
				 bool *call_again, bool *all_dead)
{
	BlockNumber block = ItemPointerGetBlockNumber(tid);

	if (tap->state == TAP_DORMANT)
		start_watching(tap);
	else if (tap->maybe_rescanned && !has_mark(tap))
	{
		next_run(tap);
		tap->fetches = 1;
	}
	tap->maybe_rescanned = false;

	/* The kernel reads ahead of an ascending run by itself, and advice would get in its way. */
	int64 blocks_on = (int64) block - tap->block;
	bool left_to_kernel = blocks_on == 1 && readahead_kernel_caches();
	bool unforeseen = blocks_on != 0;

	tap->block = block;
	if (prefetch_forced)
		policy_force(&tap->policy);
	if (unforeseen && tap->state == TAP_WATCHING && policy_wants_prefetch(&tap->policy))
		wake(tap);
	if (unforeseen && tap->state == TAP_AWAKE)
		unforeseen = !announce_visit(tap, tid);
	if (!unforeseen || tap->state == TAP_DORMANT)
		return tap->heap_am->index_fetch_tuple(tap->heap_fetch, tid, snapshot, slot, call_again,
											   all_dead);

	int64 reads = *tap->reads;
	instr_time start = {0};

	if (!left_to_kernel)
		INSTR_TIME_SET_CURRENT(start);

	bool found =
		tap->heap_am->index_fetch_tuple(tap->heap_fetch, tid, snapshot, slot, call_again, all_dead);

	if (*tap->reads == reads)
		policy_spend(&tap->policy, COST_VISIT);
	else
	{
		if (left_to_kernel)
			policy_spend(&tap->policy, COST_REQUEST);
		else
			judge_read(tap, blocks_on, start);
		if (tap->state == TAP_AWAKE)
			lookahead_missed(tap->lookahead);
	}

	if (tap->state == TAP_AWAKE ? lookahead_is_spent(tap->lookahead)
								: policy_is_broke(&tap->policy))
		go_dormant(tap, policy_rest(&tap->policy));
	return found;
}

static bool
tap_fetch(IndexFetchTableData *fetch, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot,
		  bool *call_again, bool *all_dead)
{
	Tap *tap = (Tap *) fetch;

	tap->fetches++;
	if (unlikely(*tap->reads >= tap->wake_at) &&
		(tap->state == TAP_DORMANT || ItemPointerGetBlockNumber(tid) != tap->block))
		return fetch_and_listen(tap, tid, snapshot, slot, call_again, all_dead);
	return tap->heap_am->index_fetch_tuple(tap->heap_fetch, tid, snapshot, slot, call_again,
										   all_dead);
}

/* The scan has run out of entries, or is about to be rescanned or restored. */
static void
tap_reset(IndexFetchTableData *fetch)
{
	Tap *tap = (Tap *) fetch;

	tap->heap_am->index_fetch_reset(tap->heap_fetch);

	if (tap->state == TAP_DORMANT && tap->lookahead == NULL)
		start_run(tap);
	else if (tap->state == TAP_DORMANT || !has_mark(tap))
		next_run(tap);
	else
	{
		/* A restore leaves the mark and a rescan clears it, so the next fetch can tell. */
		if (tap->lookahead != NULL)
			lookahead_forget_keys(tap->lookahead);
		tap->maybe_rescanned = true;
		tap->block = InvalidBlockNumber;
	}
}

static void
tap_end(IndexFetchTableData *fetch)
{
	Tap *tap = (Tap *) fetch;

	if (tap->lookahead != NULL)
		lookahead_end(tap->lookahead);
	tap->heap_am->index_fetch_end(tap->heap_fetch);
	pfree(tap);
}
