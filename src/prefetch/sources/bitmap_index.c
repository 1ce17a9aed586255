/*
 * bitmap_index.c
 *	  Takes part in the building of a bitmap, so as to read the index's pages ahead.
 *
 * amgetbitmap() does all its work in one call.  So we put a function of ours in
 * the index's table of methods, which each open index has its own of in this
 * backend.  It finds our state in a tap, and passes other scans straight on.
 *
 * From a B-tree or a furrow index it gets the same entries a leaf at a time.
 * GIN has no call for that, and is helped from around and within its own: see
 * gin_entries.c and gin_postings.c.  GiST and SP-GiST are helped from within
 * alone, by tree_pages.c.
 */
#include "postgres.h"

#include "access/gin_private.h"
#include "access/gist_private.h"
#include "access/spgist.h"
#include "common/compat.h"
#include "prefetch/index/tap.h"
#include "prefetch/sources/probe_detector.h"

typedef struct BitmapTap
{
	IndexFetchTableData base;
	PlanState *node;
	Relation table;
	IndexLeaves leaves; /* for a B-tree or a furrow index */
	GinPostings *postings;
	ProbeDetector detector;
	TreePages *tree_pages;
} BitmapTap;

static void
tap_ignore(IndexFetchTableData *fetch)
{
}

static void
tap_reset(IndexFetchTableData *fetch)
{
	probe_detector_check(&((BitmapTap *) fetch)->detector);
}

static const TableAmRoutine tap_am = {
	.type = T_TableAmRoutine,
	.index_fetch_reset = tap_reset,
	.index_fetch_end = tap_ignore,
};
static RelationData tap_relation = {.rd_tableam = &tap_am};

static amgetbitmap_function furrow_get_bitmap;

static int64
get_btree_bitmap(IndexScanDesc scan, TIDBitmap *bitmap)
{
	BitmapTap *tap = tap_of(scan, &tap_relation);

	if (tap == NULL)
		return btgetbitmap(scan, bitmap);

	BTScanPos position = &((BTScanOpaque) scan->opaque)->currPos;
	int64 count = 0;

	/* btgettuple() asserts that its scan has a table, though it does not use it. */
	scan->heapRelation = tap->table;
	while (btgettuple(scan, ForwardScanDirection))
	{
		if (unlikely(!prefetcher_is_dormant(&tap->leaves.prefetcher)))
			index_leaves_arrive(&tap->leaves, ForwardScanDirection);

		/* The scan has copied all the leaf's matches, and need not be asked for each. */
		for (int i = position->itemIndex; i <= position->lastItem; i++)
			tbm_add_tuples(bitmap, &position->items[i].heapTid, 1, false);
		count += position->lastItem - position->itemIndex + 1;
		position->itemIndex = position->lastItem;
	}
	scan->heapRelation = NULL;
	index_leaves_end_run(&tap->leaves);
	return count;
}

static int64
get_furrow_bitmap(IndexScanDesc scan, TIDBitmap *bitmap)
{
	BitmapTap *tap = tap_of(scan, &tap_relation);
	int64 count = 0;

	if (tap == NULL)
		return furrow_get_bitmap(scan, bitmap);

	for (int added; (added = index_add_leaf_to_bitmap(scan, bitmap)) > 0; count += added)
	{
		if (unlikely(!prefetcher_is_dormant(&tap->leaves.prefetcher)))
			index_leaves_arrive(&tap->leaves, ForwardScanDirection);
	}
	index_leaves_end_run(&tap->leaves);
	return count;
}

static int64
get_gin_bitmap(IndexScanDesc scan, TIDBitmap *bitmap)
{
	BitmapTap *tap = tap_of(scan, &tap_relation);

	if (tap == NULL)
		return gingetbitmap(scan, bitmap);

	int64 count = gin_entries_get_bitmap(scan, bitmap, tap->node);

	gin_postings_end_run(tap->postings);
	return count;
}

static int64
get_tree_bitmap(IndexScanDesc scan, TIDBitmap *bitmap)
{
	BitmapTap *tap = tap_of(scan, &tap_relation);
	int64 count = scan->indexRelation->rd_rel->relam == GIST_AM_OID ? gistgetbitmap(scan, bitmap)
																	: spggetbitmap(scan, bitmap);

	if (tap != NULL)
		tree_pages_end_run(tap->tree_pages);
	return count;
}

/* Returns false if the index's method is not one of these, or is not as the server made it. */
static bool
replace_get_bitmap(Relation index)
{
	amgetbitmap_function method = index->rd_indam->amgetbitmap;
	amgetbitmap_function ours;

	if (method == get_btree_bitmap || method == get_gin_bitmap || method == get_tree_bitmap ||
		method == get_furrow_bitmap)
		return true;

	if (method == btgetbitmap)
		ours = get_btree_bitmap;
	else if (method == gingetbitmap)
		ours = get_gin_bitmap;
	else if (method == gistgetbitmap || method == spggetbitmap)
		ours = get_tree_bitmap;
	else if (index_is_furrow(index))
	{
		furrow_get_bitmap = method;
		ours = get_furrow_bitmap;
	}
	else
		return false;
	compat_own_index_methods(index)->amgetbitmap = ours;
	return true;
}

/* "table" is that of the bitmap heap scan above the node. */
void
bitmap_index_attach(BitmapIndexScanState *node, Relation table, PlanState *root)
{
	IndexScanDesc scan = node->biss_ScanDesc;

	if (!index_method_is_known(scan->indexRelation) || scan->xs_heapfetch != NULL)
		return;

	BitmapTap *tap = MemoryContextAlloc(node->ss.ps.state->es_query_cxt, sizeof(BitmapTap));

	tap->base.rel = &tap_relation;
	tap->node = &node->ss.ps;
	tap->table = table;
	probe_detector_init(&tap->detector, tap->node, table, root);
	scan->xs_heapfetch = &tap->base;
	if (!replace_get_bitmap(scan->indexRelation))
		return;
	if (scan->indexRelation->rd_rel->relam == GIN_AM_OID)
		tap->postings = gin_postings_attach(scan, tap->node);
	else if (index_is_tree(scan->indexRelation))
		tap->tree_pages = tree_pages_attach(scan, tap->node, NULL, NULL);
	else
		index_leaves_init(&tap->leaves, scan, tap->node, NULL);
}
