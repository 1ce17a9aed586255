/*
 * scout_btree.c
 *	  A scout that walks the leaves of a B-tree itself.
 *
 * It starts from the matches that the scan has already copied off its leaf,
 * and then reads one leaf per step.  A second btgettuple() scan could do
 * neither: it cannot start in the middle, and a single call may pass any
 * number of leaves in search of a match.
 *
 * It takes no predicate lock, and between steps holds no pin.  The links that
 * it keeps are safe to follow for the same reason as the scan's own: a deleted
 * page is not reused while the scan's snapshot exists.
 */
#include "postgres.h"

#include "prefetch/index/btree_parent.h"
#include "prefetch/index/scout.h"
#include "utils/memutils.h"

typedef struct BtreeScout
{
	Scout base;
	IndexScanDesc scan;
	ScanDirection direction;

	/* The next step reads "sibling", or if there is an edge, asks the keys where to go. */
	BlockNumber sibling;
	OffsetNumber resume_after; /* the scan has had the entries up to this one */
	IndexTuple edge;		   /* of the last leaf */
	BlockNumber last_block;	   /* of the last match */

	BtreeKeys *keys; /* loaded when first needed */
	MemoryContext keys_context;
	MemoryContext leaf_context; /* for what comparisons leave behind */

	BtreeParent parent;
	PGAlignedBlock edge_space;
	ItemPointerData found[MaxTIDsPerBTreePage];
} BtreeScout;

static void
btree_forget_keys(Scout *base)
{
	BtreeScout *scout = (BtreeScout *) base;

	scout->keys = NULL;
	MemoryContextReset(scout->keys_context);
}

static int64
btree_seek_distance(Scout *scout, const ScanPlace *place)
{
	return 0;
}

static void
btree_seek(Scout *base, const ScanPlace *place)
{
	BtreeScout *scout = (BtreeScout *) base;
	BTScanOpaque so = scout->scan->opaque;
	BTScanPos pos = &so->currPos;
	bool forward = ScanDirectionIsForward(place->direction);
	int last = forward ? pos->lastItem : pos->firstItem;

	Assert(BTScanPosIsValid(*pos));

	base->nfound = 0;
	for (int i = pos->itemIndex; i != last;)
	{
		i += forward ? 1 : -1;
		scout->found[base->nfound++] = pos->items[i].heapTid;
	}

	/* In a parallel scan the next leaf may go to anyone. */
	base->done = scout->scan->parallel_scan != NULL ||
				 (so->numArrayKeys == 0 && !(forward ? pos->moreRight : pos->moreLeft));

	scout->direction = place->direction;
	scout->sibling = pos->currPage;
	scout->resume_after = pos->items[last].indexOffset;
	scout->edge = NULL;
	scout->last_block = InvalidBlockNumber;
	btree_forget_keys(base);
}

/* Notes the rows of one entry, if it matches. */
static inline void
consider_entry(BtreeScout *scout, IndexTuple entry)
{
	/*
	 * An entry for the block of the last match changes nothing that we ask
	 * for, matching or not.  In a clustered table that is nearly all of them.
	 */
	if (!scout->base.exact && !BTreeTupleIsPosting(entry) &&
		ItemPointerGetBlockNumberNoCheck(&entry->t_tid) == scout->last_block)
		return;
	if (BTreeTupleIsPivot(entry) || !btree_entry_is_sound(scout->scan->indexRelation, entry) ||
		!btree_keys_match(scout->keys, entry))
		return;

	for (int i = 0; i < btree_count_rows(entry) && scout->base.nfound < MaxTIDsPerBTreePage; i++)
	{
		ItemPointer tid = btree_nth_row(entry, i, ScanDirectionIsForward(scout->direction));

		if (index_tid_is_possible(tid))
			scout->found[scout->base.nfound++] = *tid;
		scout->last_block = ItemPointerGetBlockNumberNoCheck(tid);
	}
}

/* Collects the matches on a locked leaf, and notes the way onward. */
static void
read_leaf(BtreeScout *scout, Page page)
{
	BTPageOpaque opaque = BTPageGetOpaque(page);
	bool forward = ScanDirectionIsForward(scout->direction);
	int first = P_FIRSTDATAKEY(opaque);
	int last = PageGetMaxOffsetNumber(page);
	int edge = forward ? P_HIKEY : first;

	scout->sibling = forward ? opaque->btpo_next : opaque->btpo_prev;
	scout->edge = NULL;

	/* A deleted page's left link is not kept up to date. */
	scout->base.done =
		scout->sibling == P_NONE || !P_ISLEAF(opaque) || (P_ISDELETED(opaque) && !forward);
	if (P_IGNORE(opaque) || !P_ISLEAF(opaque))
		return;

	if (scout->resume_after != InvalidOffsetNumber)
	{
		if (forward)
			first = Max(first, scout->resume_after + 1);
		else
			last = Min(last, scout->resume_after - 1);
	}

	for (int i = 0; i <= last - first; i++)
	{
		int offset = forward ? first + i : last - i;
		IndexTuple entry = index_file_item(page, offset);

		if (entry != NULL &&
			(!ItemIdIsDead(PageGetItemId(page, offset)) || !scout->scan->ignore_killed_tuples))
			consider_entry(scout, entry);
	}

	IndexTuple entry =
		scout->base.done ? NULL : btree_sound_item(scout->scan->indexRelation, page, edge);

	if (entry != NULL)
		scout->edge = memcpy(scout->edge_space.data, entry, IndexTupleSize(entry));
}

/* Returns the next leaf that can hold a match, share-locked, or InvalidBuffer. */
static Buffer
next_leaf(BtreeScout *scout)
{
	IndexFile *file = &scout->parent.file;
	BTScanInsert target;
	BtreeRoute route =
		scout->edge != NULL ? btree_keys_route(scout->keys, scout->edge, &target) : ROUTE_SIBLING;

	if (route == ROUTE_END)
		return InvalidBuffer;

	BlockNumber leaf = route == ROUTE_DESCEND ? btree_leaf_for(file, target) : scout->sibling;

	/* Going backward, the target can lie between a leaf's bound and its first entry. */
	if (route == ROUTE_DESCEND && leaf == scout->base.leaf)
		leaf = scout->sibling;
	return btree_lock_page(file, leaf);
}

/* Gets ready to compare.  Returns the memory context to go back to. */
static MemoryContext
begin_comparing(BtreeScout *scout)
{
	MemoryContext caller = MemoryContextSwitchTo(scout->keys_context);

	if (scout->keys == NULL)
		scout->keys = btree_keys_load(scout->scan, scout->direction);
	MemoryContextReset(scout->leaf_context);
	MemoryContextSwitchTo(scout->leaf_context);
	return caller;
}

static void
btree_step(Scout *base, int max_pages)
{
	BtreeScout *scout = (BtreeScout *) base;
	MemoryContext caller = begin_comparing(scout);
	Buffer buffer = next_leaf(scout);

	base->nfound = 0;
	if (BufferIsValid(buffer))
	{
		read_leaf(scout, BufferGetPage(buffer));
		scout->base.leaf = BufferGetBlockNumber(buffer);
		scout->resume_after = InvalidOffsetNumber;
		_bt_relbuf(scout->scan->indexRelation, buffer);
	}
	else
		base->done = true;

	MemoryContextSwitchTo(caller);
}

/* The first step after a seek reads the scan's own leaf again, and finds its edge. */
static void
btree_settle(Scout *base, const ScanPlace *place)
{
	btree_seek(base, place);
	if (!base->done)
		btree_step(base, 1);
}

static BlockNumber
btree_foresee_leaf(Scout *base, bool afresh)
{
	BtreeScout *scout = (BtreeScout *) base;

	if (base->done || (afresh && scout->edge == NULL))
		return InvalidBlockNumber;

	MemoryContext caller = begin_comparing(scout);

	if (afresh)
	{
		scout->parent.forward = ScanDirectionIsForward(scout->direction);
		btree_parent_find(&scout->parent, base->leaf, scout->edge);
	}

	BlockNumber leaf = btree_parent_next(&scout->parent, scout->keys);

	MemoryContextSwitchTo(caller);
	return leaf;
}

static void
btree_end(Scout *scout)
{
}

Scout *
scout_btree_begin(IndexScanDesc scan)
{
	static const ScoutMethods methods = {
		.seek_distance = btree_seek_distance,
		.seek = btree_seek,
		.settle = btree_settle,
		.step = btree_step,
		.foresee_leaf = btree_foresee_leaf,
		.forget_keys = btree_forget_keys,
		.end = btree_end,
	};
	BtreeScout *scout = palloc(sizeof(BtreeScout));

	scout->base = (Scout){.methods = &methods, .found = scout->found, .done = true};
	scout->scan = scan;
	scout->parent.file = (IndexFile){.index = scan->indexRelation};
	scout->keys = NULL;
	scout->keys_context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow scout keys", ALLOCSET_SMALL_SIZES);
	scout->leaf_context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow scout leaf", ALLOCSET_SMALL_SIZES);
	return &scout->base;
}

/* Has a merge join marked a position that the scan may be sent back to? */
bool
scout_btree_has_mark(IndexScanDesc scan)
{
	BTScanOpaque so = scan->opaque;

	return BTScanPosIsValid(so->markPos) ||
		   (BTScanPosIsValid(so->currPos) && so->markItemIndex >= 0);
}
