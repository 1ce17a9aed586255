/*
 * vacuum.c
 *	  Removes dead entries, merges thin pages, and finds the free ones.
 */
#include "postgres.h"

#include "commands/vacuum.h"
#include "index/am.h"
#include "index/directory.h"
#include "index/usable.h"
#include "index/wal.h"
#include "miscadmin.h"
#include "storage/indexfsm.h"
#include "storage/predicate.h"
#include "utils/memutils.h"

/* Neighbours merge if they leave this much room, so that they do not soon split again. */
#define MERGED_PERCENT 60

/* Leaves are visited in key order, which is not the file's, so we ask for this many at a time. */
#define PREFETCH_LEAVES 32

/* A page's fill is kept in one byte: 0 if we did not meet it, else 1 + percent, rounded up. */
#define FILL_UNSEEN 0
#define FILL_EMPTY 1

typedef struct Vacuum
{
	IndexState *state;
	IndexVacuumInfo *info;
	IndexBulkDeleteResult *stats;
	BlockNumber nblocks; /* at the start */
	uint8 *fill;
	bool usable; /* if not, its keys may be out of order, and we go by links alone */
	MemoryContext page_context;

	/* Where the walk of a level has got to. */
	Position position;
	PGAlignedBlock position_key;
} Vacuum;

/* Sets the walk's position to a copy of one of a page's pivots. */
static void
move_to(Vacuum *vacuum, const NodePage *node, const Slot *slot)
{
	NodeItem pivot = node_item(vacuum->state, node, slot);
	IndexTuple key = pivot_key(&pivot);

	if (key != NULL)
		key = memcpy(vacuum->position_key.data, key, IndexTupleSize(pivot.tuple) - BARE_SIZE);
	position_at(vacuum->state, &vacuum->position, pivot.hash, key);
}

/* Records how full a locked page is, for the later choice of pages to merge. */
static void
note_fill(Vacuum *vacuum, Buffer buffer)
{
	BlockNumber block = BufferGetBlockNumber(buffer);
	NodePage *node = buffer_node(buffer);
	Size used = node_nslots(node) > 0 ? NODE_CAPACITY - node_free_space(node) : 0;

	if (block < vacuum->nblocks)
		vacuum->fill[block] = FILL_EMPTY + (used * 100 + NODE_CAPACITY - 1) / NODE_CAPACITY;
}

/*
 * Prefetches the leaves from the walk's position on that share its parent, and
 * returns how many.
 */
static int
prefetch_leaves(Vacuum *vacuum)
{
	IndexState *state = vacuum->state;
	Buffer parent = directory_descend(state, &vacuum->position, false, 1, BUFFER_LOCK_SHARE);
	NodePage *node = buffer_node(parent);
	BlockNumber leaves[PREFETCH_LEAVES];
	int count = 0;

	for (int i = directory_child_slot(state, node, &vacuum->position, false);
		 i < node->nsorted && count < PREFETCH_LEAVES; i++)
	{
		NodeItem pivot = node_item(state, node, &node->slots[i]);

		leaves[count++] = pivot_child(&pivot);
	}
	UnlockReleaseBuffer(parent);

	for (int i = 0; i < count; i++)
	{
		if (leaves[i] < vacuum->nblocks)
			PrefetchBuffer(state->index, MAIN_FORKNUM, leaves[i]);
	}
	return count;
}

/* Removes the entries of dead rows from a leaf, on which the caller holds a cleanup lock. */
static void
clean_leaf(Vacuum *vacuum, Buffer leaf, IndexBulkDeleteCallback is_dead, void *arg)
{
	NodeContents contents = node_contents(vacuum->state, buffer_node(leaf));
	int kept = 0;

	/*
	 * An entry that a scan has marked dead stays unless VACUUM is removing its row.  Only
	 * then have the heap's own records resolved the conflicts on standbys.
	 */
	for (int i = 0; i < contents.nitems; i++)
	{
		if (!is_dead(&contents.items[i].tuple->t_tid, arg))
			contents.items[kept++] = contents.items[i];
	}

	vacuum->stats->num_index_tuples += kept;
	if (kept < contents.nitems)
	{
		vacuum->stats->tuples_removed += contents.nitems - kept;
		contents.nitems = kept;
		wal_rewrite(vacuum->state->index, &(PageChange){leaf, &contents, false}, 1);
	}
}

/*
 * Does clean_leaf() for every leaf, from left to right.  Only VACUUM frees pages, so
 * a right link stays valid after we have unlocked its page.
 */
static void
clean_leaves(Vacuum *vacuum, IndexBulkDeleteCallback is_dead, void *arg)
{
	IndexState *state = vacuum->state;

	position_at_hash(&vacuum->position, 0, TIE_BEFORE);

	Buffer leaf = directory_descend(state, &vacuum->position, false, 0, BUFFER_LOCK_SHARE);
	BlockNumber block = BufferGetBlockNumber(leaf);

	UnlockReleaseBuffer(leaf);
	for (int prefetched = 0; block != InvalidBlockNumber; prefetched--)
	{
		compat_vacuum_delay_point();
		MemoryContextReset(vacuum->page_context);
		if (prefetched == 0 && vacuum->usable)
			prefetched = prefetch_leaves(vacuum);

		leaf = directory_lock_block(state, block, BUFFER_LOCK_SHARE, vacuum->info->strategy);
		LockBuffer(leaf, BUFFER_LOCK_UNLOCK);
		LockBufferForCleanup(leaf);

		NodePage *node = buffer_node(leaf);

		if (node->kind != KIND_NODE || node->level != 0 ||
			(vacuum->usable && !node_owns(state, node, &vacuum->position, false)))
			page_damaged(state->index, block, "a link leads to the wrong page");

		clean_leaf(vacuum, leaf, is_dead, arg);
		note_fill(vacuum, leaf);
		move_to(vacuum, node, &node->high);
		block = node->right;
		UnlockReleaseBuffer(leaf);
	}
}

/* Should two neighbours be merged?  The arguments are values of Vacuum.fill. */
static bool
worth_merging(int left_fill, int right_fill)
{
	if (left_fill == FILL_UNSEEN || right_fill == FILL_UNSEEN)
		return false;
	return left_fill == FILL_EMPTY || right_fill == FILL_EMPTY ||
		   left_fill + right_fill - 2 * FILL_EMPTY <= MERGED_PERCENT;
}

static int
child_fill(const Vacuum *vacuum, const NodePage *parent, int slot)
{
	NodeItem pivot = node_item(vacuum->state, parent, &parent->slots[slot]);

	return pivot_child(&pivot) < vacuum->nblocks ? vacuum->fill[pivot_child(&pivot)] : FILL_UNSEEN;
}

/*
 * Merges the child after "slot" into the one at it, and frees its page.  The parent
 * must be locked exclusively.  Returns false if that page is pinned, or if the two no
 * longer fit on one.
 */
static bool
merge_children(Vacuum *vacuum, Buffer parent, int slot)
{
	IndexState *state = vacuum->state;
	Buffer left = directory_lock_child(state, parent, slot, BUFFER_LOCK_EXCLUSIVE);
	Buffer right = directory_lock_right(state, left, BUFFER_LOCK_EXCLUSIVE);
	NodeContents merged = node_contents(state, buffer_node(left));
	NodeContents taken = node_contents(state, buffer_node(right));

	merged.items = repalloc(merged.items, sizeof(NodeItem) * (merged.nitems + taken.nitems + 1));
	memcpy(merged.items + merged.nitems, taken.items, sizeof(NodeItem) * taken.nitems);
	merged.nitems += taken.nitems;
	merged.high = taken.high;
	merged.right = taken.right;

	bool possible = IsBufferCleanupOK(right) && page_space_needed(&merged) <= NODE_CAPACITY;

	if (possible)
	{
		NodeContents above = node_contents(state, buffer_node(parent));
		PageChange changes[] = {
			{parent, &above, false}, {left, &merged, false}, {right, NULL, false}};

		memmove(&above.items[slot + 1], &above.items[slot + 2],
				sizeof(NodeItem) * (--above.nitems - slot - 1));
		if (merged.level == 0)
			PredicateLockPageCombine(state->index, BufferGetBlockNumber(right),
									 BufferGetBlockNumber(left));
		wal_rewrite(state->index, changes, lengthof(changes));

		note_fill(vacuum, left);
		vacuum->fill[BufferGetBlockNumber(right)] = FILL_UNSEEN;
		vacuum->stats->pages_newly_deleted++;
	}
	UnlockReleaseBuffer(right);
	UnlockReleaseBuffer(left);
	return possible;
}

/*
 * Merges thin neighbours among the children of each page of a level.  Returns false
 * if that was the root's level.
 */
static bool
merge_below(Vacuum *vacuum, int level)
{
	IndexState *state = vacuum->state;
	bool more = true;
	bool is_root = false;

	position_at_hash(&vacuum->position, 0, TIE_BEFORE);
	while (more)
	{
		compat_vacuum_delay_point();
		MemoryContextReset(vacuum->page_context);

		/* One merge for each time that we lock the parent, so that splits can get in between. */
		Buffer parent =
			directory_descend(state, &vacuum->position, false, level, BUFFER_LOCK_EXCLUSIVE);
		NodePage *node = buffer_node(parent);
		int slot = directory_child_slot(state, node, &vacuum->position, false);

		while (slot + 1 < node->nsorted &&
			   !worth_merging(child_fill(vacuum, node, slot), child_fill(vacuum, node, slot + 1)))
			slot++;

		if (slot + 1 < node->nsorted)
		{
			/* Without progress, we would return for ever to a pair that cannot merge. */
			if (position_compare(state, &vacuum->position, node, &node->slots[slot + 1]) >= 0)
				page_damaged(state->index, BufferGetBlockNumber(parent),
							 "its directory is out of order");
			move_to(vacuum, node,
					&node->slots[merge_children(vacuum, parent, slot) ? slot : slot + 1]);
		}
		else
		{
			note_fill(vacuum, parent);
			more = node_has_high(node);
			move_to(vacuum, node, &node->high);
		}
		is_root = BufferGetBlockNumber(parent) == ROOT_BLOCK;
		UnlockReleaseBuffer(parent);
	}
	return !is_root;
}

/*
 * Enters the unused pages in the free space map.  Only blocks that we did not meet in
 * the tree, or have freed, are read.  Any of them may have come into use since.
 */
static void
record_free_pages(Vacuum *vacuum)
{
	Relation index = vacuum->state->index;

	for (BlockNumber block = ROOT_BLOCK + 1; block < vacuum->nblocks; block++)
	{
		if (vacuum->fill[block] != FILL_UNSEEN)
			continue;
		compat_vacuum_delay_point();

		Buffer buffer =
			ReadBufferExtended(index, MAIN_FORKNUM, block, RBM_NORMAL, vacuum->info->strategy);

		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		bool reusable = page_is_reusable(buffer);
		UnlockReleaseBuffer(buffer);

		if (reusable)
		{
			RecordFreeIndexPage(index, block);
			vacuum->stats->pages_deleted++;
			vacuum->stats->pages_free++;
		}
	}
	IndexFreeSpaceMapVacuum(index);
}

/* ambulkdelete: removes the dead entries, merges thin pages, and records the free ones. */
IndexBulkDeleteResult *
vacuum_bulk_delete(IndexVacuumInfo *info, IndexBulkDeleteResult *stats,
				   IndexBulkDeleteCallback is_dead, void *arg)
{
	Vacuum *vacuum = palloc(sizeof(Vacuum));

	vacuum->state = state_get(info->index);
	vacuum->usable = usable_now(vacuum->state);
	vacuum->info = info;
	vacuum->stats = stats = stats != NULL ? stats : palloc0(sizeof(IndexBulkDeleteResult));
	vacuum->nblocks = RelationGetNumberOfBlocks(info->index);
	vacuum->fill = palloc_extended(vacuum->nblocks, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	vacuum->page_context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow vacuum", ALLOCSET_DEFAULT_SIZES);

	/* These describe the index as it is, and not the sum of the passes. */
	stats->num_index_tuples = 0;
	stats->pages_deleted = stats->pages_free = 0;

	MemoryContext caller = MemoryContextSwitchTo(vacuum->page_context);

	clean_leaves(vacuum, is_dead, arg);
	for (int level = 1; vacuum->usable && merge_below(vacuum, level); level++)
		;
	record_free_pages(vacuum);
	stats->num_pages = RelationGetNumberOfBlocks(info->index);

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(vacuum->page_context);
	pfree(vacuum->fill);
	pfree(vacuum);
	return stats;
}

/*
 * amvacuumcleanup.  vacuum_bulk_delete() has done all the work.  If it was not
 * called, no entry was removed and there is nothing to merge, and returning NULL
 * leaves the statistics as they are.
 */
IndexBulkDeleteResult *
vacuum_cleanup(IndexVacuumInfo *info, IndexBulkDeleteResult *stats)
{
	return stats;
}
