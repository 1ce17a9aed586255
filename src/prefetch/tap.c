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

#include "exec/limit.h"
#include "access/heapam.h"
#include "access/tableam.h"
#include "catalog/pg_am.h"
#include "common/int.h"
#include "common/compat.h"
#include "index/index.h"
#include "prefetch/leaf_watch.h"
#include "prefetch/prefetch.h"
#include "prefetch/stalls.h"
#include "prefetch/tap.h"
#include "readahead/readahead.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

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
	LeafWatch leaves; /* for an index-only scan */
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

static amgettuple_function furrow_next_entry;

static inline bool
next_entry(IndexScanDesc scan, ScanDirection direction, amgettuple_function next)
{
	Tap *tap = (Tap *) scan->xs_heapfetch;

	if (scan->xs_want_itup && tap != NULL && tap->base.rel == &tap_relation &&
		unlikely(*tap->reads >= tap->leaves.wake_at))
		return leaf_watch_next(&tap->leaves, scan, direction, next);
	return next(scan, direction);
}

static bool
next_btree_entry(IndexScanDesc scan, ScanDirection direction)
{
	return next_entry(scan, direction, btgettuple);
}

static bool
next_furrow_entry(IndexScanDesc scan, ScanDirection direction)
{
	return next_entry(scan, direction, furrow_next_entry);
}

/*
 * Only the index method sees the entries whose pages are all-visible.  Each open
 * index has its own table of methods in this backend, so we change that, for
 * good.  Other scans of the index just pass through.
 */
static void
watch_leaves(Tap *tap)
{
	Relation index = tap->source.scan->indexRelation;
	IndexAmRoutine *methods = index->rd_indam;

	leaf_watch_init(&tap->leaves, tap->reads);
	if (methods->amgettuple == btgettuple)
		methods->amgettuple = next_btree_entry;
	else if (methods->amgettuple != next_furrow_entry && index_is_furrow(index))
	{
		furrow_next_entry = methods->amgettuple;
		methods->amgettuple = next_furrow_entry;
	}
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
	tap->counts_entries = scan->xs_want_itup && !scout_is_native(scan);

	policy_init(&tap->policy);
	start_run(tap);
	go_dormant(tap, 0);
	tap->leaves.run = NULL;
	tap->leaves.watching = false;
	tap->leaves.wake_at = PG_INT64_MAX;
	if (scan->xs_want_itup && !tap->counts_entries)
		watch_leaves(tap);
	scan->xs_heapfetch = &tap->base;
}

/* Adds what has been done for a scan, which may be NULL or have no tap. */
void
tap_count(IndexScanDesc scan, PrefetchCounts *sum)
{
	if (scan == NULL || scan->xs_heapfetch == NULL || scan->xs_heapfetch->rel != &tap_relation)
		return;

	const Tap *tap = (Tap *) scan->xs_heapfetch;

	if (tap->lookahead != NULL)
		lookahead_count(tap->lookahead, sum);
	leaf_watch_count(&tap->leaves, sum);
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
		tap->limit = limit_above(source->node);
	}

	if (tap->lookahead != NULL)
		tap->state = TAP_AWAKE;
	else
	{
		tap->state = TAP_DORMANT;
		tap->wake_at = PG_INT64_MAX;
	}
}

/* How many fetches are likely to follow the one numbered "fetches".  "limit" may be NULL. */
int64
scan_fetch_limit(const LimitState *limit, int64 fetches)
{
	int64 rows_wanted;

	if (limit == NULL || limit->noCount || !ScanDirectionIsForward(limit->ps.state->es_direction) ||
		pg_add_s64_overflow(limit->offset, limit->count, &rows_wanted))
		return PG_INT32_MAX;
	return policy_fetch_limit(fetches, limit->position, rows_wanted);
}

/* Returns true if the look-ahead had foreseen the visit. */
static bool
announce_visit(Tap *tap, ItemPointer tid)
{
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

	return lookahead_visit(tap->lookahead, &place, scan_fetch_limit(tap->limit, tap->fetches));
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
	int64 start_ns = left_to_kernel ? 0 : clock_ns();
	bool found =
		tap->heap_am->index_fetch_tuple(tap->heap_fetch, tid, snapshot, slot, call_again, all_dead);

	if (*tap->reads == reads)
		policy_spend(&tap->policy, COST_VISIT);
	else
	{
		if (left_to_kernel)
			policy_spend(&tap->policy, COST_REQUEST);
		else
			stalls_judge(&tap->policy, blocks_on, start_ns);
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
	if (unlikely(tap->leaves.watching || tap->leaves.run != NULL))
		leaf_watch_reset(&tap->leaves);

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
