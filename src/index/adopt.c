/*
 * adopt.c
 *	  Finds out whether an index without a fingerprint fits its composite types.
 *
 * 0.1.0 kept no record of those types, so we test each entry against them as
 * they are now.  The keys may be out of order, so we go by right links alone.
 * Nobody changes the tree before the metapage has a fingerprint, and after that
 * our answer is not used.  Should the tree change all the same, as it can on the
 * standby of a primary with 0.1.0, the worst is a needless "no".
 */
#include "postgres.h"

#include "access/table.h"
#include "index/adopt.h"
#include "index/directory.h"
#include "index/rows.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/*
 * Does the entry's key still have the hash that is stored with it?  A key that the
 * entry lacks is read from the table.  If no snapshot can see that row any more, the
 * answer is yes.
 */
static bool
hash_holds(const IndexState *state, const NodeItem *entry, RowReader *reader, Snapshot not_dead)
{
	if (entry_has_key(entry->tuple))
		return entry_has_its_hash(state, entry);
	if (!rows_fetch(reader, entry->tuple->t_tid, not_dead, NULL))
		return true;
	rows_compute_values(reader);
	return entry_hash(state, reader->values, reader->isnull) == entry->hash;
}

/* Are a leaf's entries still in order, and within its bounds, under the present types? */
static bool
order_holds(const IndexState *state, const NodePage *leaf)
{
	NodeContents contents = node_contents(state, leaf);
	Position position;

	for (int i = 0; i < contents.nitems; i++)
	{
		const NodeItem *entry = &contents.items[i];

		position_at(state, &position, entry->hash, entry->tuple);
		if (!node_owns(state, leaf, &position, false) ||
			(i > 0 && position_compare_item(state, &position, entry - 1, false) <= 0))
			return false;
	}
	return node_has_range(state, leaf);
}

/*
 * Copies a block into *leaf.  Returns false unless it is a leaf whose low bound is
 * "low", and whose high bound has no smaller hash.
 */
static bool
copy_leaf(IndexState *state, BlockNumber block, const NodeItem *low, NodePage *leaf)
{
	Buffer buffer = directory_lock_block(state, block, BUFFER_LOCK_SHARE, NULL);

	memcpy(leaf, BufferGetPage(buffer), BLCKSZ);
	UnlockReleaseBuffer(buffer);
	if (leaf->kind != KIND_NODE || leaf->level != 0)
		return false;

	NodeItem its_low = node_item(state, leaf, &leaf->low);

	return pivots_equal(low, &its_low) && slot_hash(&leaf->high) >= low->hash;
}

/*
 * Tests the hashes and the order on every leaf, from left to right.  Returns false at
 * the first failure.
 */
static bool
leaves_fit(IndexState *state, const Composites *composites, RowReader *reader, Snapshot not_dead)
{
	NodePage *leaf = palloc(BLCKSZ);
	NodeItem low = pivot_make(0, NULL, InvalidBlockNumber);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow adopt", ALLOCSET_DEFAULT_SIZES);
	Position start;

	position_at_hash(&start, 0, TIE_BEFORE);

	Buffer first = directory_descend(state, &start, false, 0, BUFFER_LOCK_SHARE);
	BlockNumber block = BufferGetBlockNumber(first);

	UnlockReleaseBuffer(first);
	while (block != InvalidBlockNumber)
	{
		CHECK_FOR_INTERRUPTS();

		MemoryContext caller = MemoryContextSwitchTo(scratch);
		bool fits = copy_leaf(state, block, &low, leaf) &&
					(!composites->sorted_has_dropped || order_holds(state, leaf));

		for (int i = 0; fits && composites->hashed && i < node_nslots(leaf); i++)
		{
			NodeItem entry = node_item(state, leaf, &leaf->slots[i]);

			fits = hash_holds(state, &entry, reader, not_dead);
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		if (!fits)
			return false;

		NodeItem high = node_item(state, leaf, &leaf->high);

		pfree(low.tuple);
		low = pivot_make(high.hash, pivot_key(&high), InvalidBlockNumber);
		block = leaf->right;
	}
	return true;
}

/*
 * Returns true if every entry is where the present definitions of the key's composite
 * types would put it.  This may read the whole index.  The state's encoders must be
 * valid, and the caller must hold no buffer lock.  It leaks into the current memory
 * context.
 */
bool
adopt_index_fits(IndexState *state, const Composites *composites)
{
	if (!composites->hashed && !composites->sorted_has_dropped)
		return true;

	Relation table = table_open(state->index->rd_index->indrelid, AccessShareLock);
	RowReader *reader = rows_begin(table, state->index);
	SnapshotData not_dead;

	InitNonVacuumableSnapshot(not_dead, GlobalVisTestFor(table));

	bool fits = leaves_fit(state, composites, reader, &not_dead);

	rows_end(reader);
	table_close(table, AccessShareLock);
	return fits;
}
