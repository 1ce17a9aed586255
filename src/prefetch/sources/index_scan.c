/*
 * index_scan.c
 *	  Reads table blocks ahead of an index scan or an index-only scan.
 *
 * The consumer's steps are its arrivals at a table block, which a tap on the
 * scan reports.  A scout runs ahead in the index, and its entries are reduced
 * to the same steps.  The leaves that it reads are the guides.
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "common/compat.h"
#include "exec/index_node.h"
#include "prefetch/index/tap.h"
#include "prefetch/report/untimed.h"
#include "prefetch/sources/probe_detector.h"

/* The scan leaves out entries that have died since the scout saw them. */
#define MAX_SKIPPED_BLOCKS 16

/*
 * In a nearly sorted table, a scan keeps coming back to a few hundred blocks.
 * Those returns are not steps, or they would fill the queue and leave no room
 * for new blocks.  The scan and the scout each keep a direct-mapped table of
 * this size, so that they agree on which arrivals those are.
 */
#define RECENT_BLOCKS 512

typedef struct RecentBlocks
{
	BlockNumber blocks[RECENT_BLOCKS];
} RecentBlocks;

/* What is needed only once the scan has stalled. */
typedef struct ScanAhead
{
	Scout *scout;
	int next_found; /* in scout->found */
	Buffer map;		/* of the visibility map; pinned only during a step */
	uint32 recent_mask;
	RecentBlocks visited;
	RecentBlocks foreseen;
} ScanAhead;

typedef struct ScanTap
{
	IndexFetchTableData base;
	IndexFetchTableData *heap_fetch;
	const TableAmRoutine *heap_am;
	IndexScanDesc scan;
	Prefetcher prefetcher;
	ScanAhead *ahead;
	ProbeDetector detector;

	int64 fetches;		 /* in this run */
	uint32 resets;		 /* see index_scan_resets() */
	ItemPointerData tid; /* of the present step */
	BlockNumber block;	 /* of the last fetch, unless dormant */
	bool maybe_rescanned;

	TreePages *tree_pages; /* NULL except for GiST and SP-GiST */

	/* Set up only for an index-only scan with a native scout.  See has_leaves(). */
	IndexLeaves leaves;
} ScanTap;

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
static RelationData leaves_relation = {.rd_tableam = &tap_am};

/*
 * Does this tap also read the scan's leaves ahead?  Such taps have a dummy relation of
 * their own, so that our amgettuple can recognize one by a single comparison.
 */
static inline bool
has_leaves(const ScanTap *tap)
{
	return tap->base.rel == &leaves_relation;
}

static inline ScanTap *
tap_for(Prefetcher *prefetcher)
{
	return prefetcher_owner(ScanTap, prefetcher, prefetcher);
}

/* Notes a block as recent, and returns true if it was not. */
static inline bool
is_new_block(const ScanAhead *ahead, RecentBlocks *recent, BlockNumber block)
{
	BlockNumber *slot = &recent->blocks[block & ahead->recent_mask];
	bool is_new = *slot != block;

	*slot = block;
	return is_new;
}

/* Returns NULL if the scan can have none. */
static Scout *
begin_scout(IndexScanDesc scan, PlanState *node)
{
	if (index_is_tree(scan->indexRelation))
		return scout_tree_begin(scan);
	if (!scout_can_trust(scan))
		return NULL;
	if (scout_is_native(scan))
		return scout_begin_native(scan);
	return scout_replay_possible(scan) ? scout_replay_begin(scan, index_node(node).keys) : NULL;
}

static bool
scan_begin(Prefetcher *prefetcher)
{
	ScanTap *tap = tap_for(prefetcher);
	IndexScanDesc scan = tap->scan;
	Scout *scout = begin_scout(scan, prefetcher->node);

	if (scout == NULL)
		return false;

	ScanAhead *ahead = tap->ahead = palloc(sizeof(ScanAhead));

	/* A block is recent only for as long as it is likely to stay in memory. */
	int recent = Min(readahead_max_blocks(scan->heapRelation), RECENT_BLOCKS);

	ahead->scout = scout;
	ahead->next_found = 0;
	ahead->map = InvalidBuffer;
	ahead->recent_mask = pg_prevpower2_32(recent) - 1;
	for (int i = 0; i < RECENT_BLOCKS; i++)
		ahead->visited.blocks[i] = InvalidBlockNumber;
	return true;
}

static void
scan_seek(Prefetcher *prefetcher)
{
	ScanTap *tap = tap_for(prefetcher);
	ScanAhead *ahead = tap->ahead;
	Scout *scout = ahead->scout;
	ScanPlace place = {tap->tid, tap->fetches, index_node_direction(prefetcher->node)};

	is_new_block(ahead, &ahead->visited, ItemPointerGetBlockNumber(&tap->tid));
	ahead->foreseen = ahead->visited;
	ahead->next_found = scout->nfound = 0;
	scout->done = true;
	if (policy_buy_replay(&prefetcher->policy, scout->methods->seek_distance(scout, &place)))
		scout->methods->seek(scout, &place);
}

/* Adds a target for the next block that the scout has found, or else moves the scout on. */
static bool
scan_produce(Prefetcher *prefetcher)
{
	ScanTap *tap = tap_for(prefetcher);
	ScanAhead *ahead = tap->ahead;
	Scout *scout = ahead->scout;
	BlockNumber all_visible = InvalidBlockNumber;

	while (ahead->next_found < scout->nfound)
	{
		if (!prefetcher_wants_rows(prefetcher))
			return false;

		ItemPointer tid = &scout->found[ahead->next_found++];
		BlockNumber block = ItemPointerGetBlockNumberNoCheck(tid);

		/* An index-only scan will not go there. */
		if (tap->scan->xs_want_itup &&
			(block == all_visible || VM_ALL_VISIBLE(prefetcher->rel, block, &ahead->map)))
		{
			all_visible = block;
			continue;
		}
		prefetcher_count_row(prefetcher);
		if (is_new_block(ahead, &ahead->foreseen, block))
		{
			prefetcher_add(prefetcher, block, prefetcher->rel, block);
			return true;
		}
	}

	int max_pages =
		scout->done || !prefetcher_wants_rows(prefetcher) ? 0 : prefetcher_begin_guide(prefetcher);

	if (max_pages == 0)
		return false;
	scout->exact = prefetcher_is_limited(prefetcher);
	scout->methods->step(scout, max_pages);
	ahead->next_found = 0;
	prefetcher_end_guide(prefetcher,
						 scout->methods->foresee_leaf != NULL ? scout->leaf : InvalidBlockNumber);
	return true;
}

static BlockNumber
scan_foresee_leaf(Prefetcher *prefetcher, bool afresh, Relation *rel)
{
	ScanTap *tap = tap_for(prefetcher);
	Scout *scout = tap->ahead->scout;

	*rel = tap->scan->indexRelation;
	if (scout->methods->foresee_leaf == NULL)
		return InvalidBlockNumber;
	return scout->methods->foresee_leaf(scout, afresh);
}

static const PrefetchSource scan_source = {
	.kind = WORK_INDEX_SCANS,
	.begin = scan_begin,
	.seek = scan_seek,
	.produce = scan_produce,
	.foresee_guide = scan_foresee_leaf,
	.patience = USUAL_PATIENCE,
	.max_skip = MAX_SKIPPED_BLOCKS,
	.step_cost_ns = COST_STEP,
};

static inline void
start_run(ScanTap *tap)
{
	tap->fetches = 0;
	tap->maybe_rescanned = false;
	tap->block = InvalidBlockNumber;
}

static void
forget_keys(ScanTap *tap)
{
	if (tap->ahead != NULL)
		tap->ahead->scout->methods->forget_keys(tap->ahead->scout);
}

static void
next_run(ScanTap *tap)
{
	prefetcher_end_run(&tap->prefetcher);
	forget_keys(tap);
	start_run(tap);
}

/* Has a merge join marked a position that the scan may be sent back to? */
static bool
has_mark(const ScanTap *tap)
{
	return tap->scan->indexRelation->rd_rel->relam == BTREE_AM_OID &&
		   scout_btree_has_mark(tap->scan);
}

static pg_noinline bool
fetch_as_step(ScanTap *tap, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot,
			  bool *call_again, bool *all_dead)
{
	Prefetcher *prefetcher = &tap->prefetcher;
	BlockNumber block = ItemPointerGetBlockNumber(tid);

	if (prefetcher->state == PREFETCHER_DORMANT)
	{
		Buffer buffer = ((IndexFetchHeapData *) tap->heap_fetch)->xs_cbuf;

		tap->block = BufferIsValid(buffer) ? BufferGetBlockNumber(buffer) : InvalidBlockNumber;
	}
	else if (tap->maybe_rescanned && !has_mark(tap))
	{
		next_run(tap);
		tap->fetches = 1;
	}
	tap->maybe_rescanned = false;

	int64 blocks_on = (int64) block - tap->block;

	tap->block = block;
	tap->tid = *tid;
	if (blocks_on != 0 && (prefetcher->state != PREFETCHER_AWAKE ||
						   is_new_block(tap->ahead, &tap->ahead->visited, block)))
	{
		prefetcher->rows_early = probes_rows_taken_early(prefetcher->node);
		prefetcher_enter(prefetcher, block, tap->fetches);
		if (tap->ahead != NULL && BufferIsValid(tap->ahead->map))
		{
			ReleaseBuffer(tap->ahead->map);
			tap->ahead->map = InvalidBuffer;
		}
	}

	bool found =
		tap->heap_am->index_fetch_tuple(tap->heap_fetch, tid, snapshot, slot, call_again, all_dead);

	prefetcher_leave(prefetcher, blocks_on);
	return found;
}

static bool
tap_fetch(IndexFetchTableData *fetch, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot,
		  bool *call_again, bool *all_dead)
{
	ScanTap *tap = (ScanTap *) fetch;

	tap->fetches++;
	if (unlikely(!prefetcher_is_dormant(&tap->prefetcher)) &&
		(tap->prefetcher.state == PREFETCHER_DORMANT ||
		 ItemPointerGetBlockNumber(tid) != tap->block))
		return fetch_as_step(tap, tid, snapshot, slot, call_again, all_dead);
	return tap->heap_am->index_fetch_tuple(tap->heap_fetch, tid, snapshot, slot, call_again,
										   all_dead);
}

/* The scan has run out of entries, or is about to be rescanned or restored. */
static void
tap_reset(IndexFetchTableData *fetch)
{
	ScanTap *tap = (ScanTap *) fetch;
	bool dormant = tap->prefetcher.state == PREFETCHER_DORMANT;

	tap->heap_am->index_fetch_reset(tap->heap_fetch);
	tap->resets++;
	probe_detector_check(&tap->detector);
	if (unlikely(has_leaves(tap)))
		index_leaves_end_run(&tap->leaves);
	if (unlikely(tap->tree_pages != NULL))
		tree_pages_end_run(tap->tree_pages);

	if (dormant && tap->ahead == NULL)
		start_run(tap);
	else if (dormant || !has_mark(tap))
		next_run(tap);
	else
	{
		/*
		 * A restore leaves the mark and a rescan clears it, so the next fetch can
		 * tell.  After a restore the queue holds, since the scan comes this way again.
		 */
		forget_keys(tap);
		tap->maybe_rescanned = true;
		tap->block = InvalidBlockNumber;
	}
}

static void
tap_end(IndexFetchTableData *fetch)
{
	ScanTap *tap = (ScanTap *) fetch;

	if (tap->ahead != NULL)
	{
		tap->ahead->scout->methods->end(tap->ahead->scout);
		prefetcher_end(&tap->prefetcher);
	}
	if (has_leaves(tap))
		prefetcher_end(&tap->leaves.prefetcher);
	if (tap->tree_pages != NULL)
		tree_pages_end(tap->tree_pages);
	tap->heap_am->index_fetch_end(tap->heap_fetch);
}

static amgettuple_function furrow_get_tuple;

static pg_noinline bool
next_entry_as_step(IndexLeaves *leaves, ScanDirection direction, amgettuple_function next)
{
	if (!next(leaves->scan, direction))
		return false;
	index_leaves_arrive(leaves, direction);
	return true;
}

static inline bool
next_entry(IndexScanDesc scan, ScanDirection direction, amgettuple_function next)
{
	ScanTap *tap = tap_of(scan, &leaves_relation);

	if (tap != NULL && unlikely(!prefetcher_is_dormant(&tap->leaves.prefetcher)))
		return next_entry_as_step(&tap->leaves, direction, next);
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
	return next_entry(scan, direction, furrow_get_tuple);
}

/*
 * An index-only scan does not reach the tap for all-visible pages, so only the
 * index method sees it go from leaf to leaf.  We change the open index's own table
 * of methods for good.  Other scans of the index just pass through.
 */
static void
follow_leaves(ScanTap *tap, PlanState *node, PlanState *root)
{
	Relation index = tap->scan->indexRelation;
	amgettuple_function method = index->rd_indam->amgettuple;

	tap->base.rel = &leaves_relation;
	index_leaves_init(&tap->leaves, tap->scan, node, root);
	if (method == btgettuple)
		compat_own_index_methods(index)->amgettuple = next_btree_entry;
	else if (method != next_furrow_entry && index_is_furrow(index))
	{
		furrow_get_tuple = method;
		compat_own_index_methods(index)->amgettuple = next_furrow_entry;
	}
}

/*
 * A node makes its scan descriptor in the same call that starts to use it,
 * which leaves no moment to add a tap.  So these two make it beforehand, as the
 * executor does for a parallel scan.  Keys that are not ready yet get passed on
 * by the rescan that computes them.
 */
static IndexScanDesc
open_index_scan(IndexScanState *node)
{
	if (node->iss_ScanDesc == NULL)
	{
		node->iss_ScanDesc = compat_index_beginscan_for(node, iss);
		if (node->iss_NumRuntimeKeys == 0 || node->iss_RuntimeKeysReady)
			index_rescan(node->iss_ScanDesc, node->iss_ScanKeys, node->iss_NumScanKeys,
						 node->iss_OrderByKeys, node->iss_NumOrderByKeys);
	}
	return node->iss_ScanDesc;
}

static IndexScanDesc
open_index_only_scan(IndexOnlyScanState *node)
{
	if (node->ioss_ScanDesc == NULL)
	{
		node->ioss_ScanDesc = compat_index_beginscan_for(node, ioss);
		node->ioss_ScanDesc->xs_want_itup = true;
		if (node->ioss_NumRuntimeKeys == 0 || node->ioss_RuntimeKeysReady)
			index_rescan(node->ioss_ScanDesc, node->ioss_ScanKeys, node->ioss_NumScanKeys,
						 node->ioss_OrderByKeys, node->ioss_NumOrderByKeys);
	}
	return node->ioss_ScanDesc;
}

/* Takes an index scan or an index-only scan of a heap. */
void
index_scan_attach(PlanState *node, PlanState *root)
{
	Relation table = ((ScanState *) node)->ss_currentRelation;

	if (!index_method_is_known(index_node(node).index))
	{
		untimed_follow(node, WORK_INDEX_SCANS, table, index_node(node).index);
		return;
	}

	IndexScanDesc scan = IsA(node, IndexScanState)
							 ? open_index_scan((IndexScanState *) node)
							 : open_index_only_scan((IndexOnlyScanState *) node);

	/* Another extension has had the same idea. */
	if (scan->xs_heapfetch->rel != table)
		return;

	ScanTap *tap = MemoryContextAlloc(node->state->es_query_cxt, sizeof(ScanTap));

	tap->base.rel = &tap_relation;
	tap->heap_fetch = scan->xs_heapfetch;
	tap->heap_am = table->rd_tableam;
	tap->scan = scan;
	tap->ahead = NULL;
	tap->resets = 0;
	tap->tree_pages = NULL;
	prefetcher_init(&tap->prefetcher, &scan_source, table, node, root);
	probe_detector_init(&tap->detector, node, table, root);
	start_run(tap);
	if (index_is_tree(scan->indexRelation))
		tap->tree_pages = tree_pages_attach(scan, node, root, &tap->fetches);
	else if (scan->xs_want_itup && scout_is_native(scan))
		follow_leaves(tap, node, root);
	scan->xs_heapfetch = &tap->base;
}

/* A number that changes whenever the scan ends or is rescanned or restored.  NULL without a tap. */
const uint32 *
index_scan_resets(IndexScanDesc scan)
{
	ScanTap *tap = tap_of(scan, &tap_relation);

	return tap != NULL ? &tap->resets : NULL;
}
