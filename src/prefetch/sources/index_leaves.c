/*
 * index_leaves.c
 *	  Reads leaves ahead of a scan that needs nothing else.
 *
 * The consumer is an index-only scan, or the building of a bitmap, on a B-tree
 * or a furrow index.  Its steps are its leaves.  The scout goes no further than
 * the scan's own leaf, and only names the next ones from the level above.
 */
#include "postgres.h"

#include "prefetch/sources/sources.h"

/* Following an index-only scan through the entries of one leaf */
#define COST_WATCHED_LEAF 4000

/* A scan passes over leaves that have no match without telling us. */
#define MAX_SKIPPED_LEAVES 128

static bool
leaves_begin(Prefetcher *prefetcher)
{
	IndexLeaves *leaves = (IndexLeaves *) prefetcher;

	/* In a parallel scan the next leaf may go to anyone. */
	if (leaves->scan->parallel_scan != NULL || !scout_can_trust(leaves->scan))
		return false;
	leaves->scout = scout_begin_native(leaves->scan);
	return true;
}

static void
leaves_seek(Prefetcher *prefetcher)
{
	IndexLeaves *leaves = (IndexLeaves *) prefetcher;
	ScanPlace place = {.tid = leaves->scan->xs_heaptid, .direction = leaves->direction};

	leaves->scout->methods->settle(leaves->scout, &place);
	leaves->afresh = true;
}

static bool
leaves_produce(Prefetcher *prefetcher)
{
	IndexLeaves *leaves = (IndexLeaves *) prefetcher;
	BlockNumber leaf = leaves->scout->methods->foresee_leaf(leaves->scout, leaves->afresh);

	leaves->afresh = false;
	if (!BlockNumberIsValid(leaf))
		return false;
	prefetcher_count_row(prefetcher);
	prefetcher_add(prefetcher, leaf, prefetcher->rel, leaf);
	return true;
}

static const PrefetchSource scan_source = {
	.kind = WORK_INDEX_LEAVES,
	.begin = leaves_begin,
	.seek = leaves_seek,
	.produce = leaves_produce,
	.patience = USUAL_PATIENCE,
	.max_skip = MAX_SKIPPED_LEAVES,
	.step_cost_ns = COST_WATCHED_LEAF,
};

/* A bitmap is always built to its end, so nothing that is read for it can be wasted. */
static const PrefetchSource bitmap_source = {
	.kind = WORK_INDEX_LEAVES,
	.begin = leaves_begin,
	.seek = leaves_seek,
	.produce = leaves_produce,
	.patience = 1,
	.credit = PG_INT16_MAX,
	.outruns_kernel = true,
	.max_skip = MAX_SKIPPED_LEAVES,
	.step_cost_ns = COST_WATCHED_LEAF,
};

void
index_leaves_init(IndexLeaves *leaves, IndexScanDesc scan, PlanState *node, PlanState *root)
{
	prefetcher_init(&leaves->prefetcher,
					IsA(node, BitmapIndexScanState) ? &bitmap_source : &scan_source,
					scan->indexRelation, node, root);
	leaves->scan = scan;
	leaves->scout = NULL;
	leaves->leaf = InvalidBlockNumber;
	leaves->nleaves = 0;
}

/* Call this when the scan has returned an entry, unless the prefetcher is dormant. */
void
index_leaves_arrive(IndexLeaves *leaves, ScanDirection direction)
{
	BlockNumber leaf = scout_scan_leaf(leaves->scan);
	int64 blocks_on = (int64) leaf - leaves->leaf;

	if (blocks_on == 0)
		return;
	leaves->leaf = leaf;
	leaves->direction = direction;
	prefetcher_arrive(&leaves->prefetcher, leaf, ++leaves->nleaves, blocks_on);
}

/* The scan has run out of entries, or is about to be rescanned or restored. */
void
index_leaves_end_run(IndexLeaves *leaves)
{
	if (leaves->nleaves == 0)
		return;
	prefetcher_end_run(&leaves->prefetcher);
	if (leaves->scout != NULL)
		leaves->scout->methods->forget_keys(leaves->scout);
	prefetcher_rest(&leaves->prefetcher, 0);
	leaves->leaf = InvalidBlockNumber;
	leaves->nleaves = 0;
}
