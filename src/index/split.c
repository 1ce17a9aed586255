/*
 * split.c
 *	  Grows the index by a page.
 *
 * A split changes the parent in the same WAL record.  If the parent has no
 * room, we let go of everything, split that, and try again.
 */
#include "postgres.h"

#include "index/directory.h"
#include "index/split.h"
#include "index/wal.h"
#include "storage/freespace.h"
#include "storage/indexfsm.h"
#include "storage/predicate.h"

/*
 * The most children of a directory page.  A new pivot shifts the slots after it, and
 * they all go into the WAL record, so we split such a page before it is full.
 */
#define MAX_CHILDREN 256

/*
 * Returns a pinned, unlocked page for a split, from the free space map or by
 * extending the file.  Another backend may take it too, so it needs claim_spare().
 * This does I/O, so call it before taking any lock.
 */
static Buffer
find_spare(IndexState *state)
{
	BlockNumber block = GetFreeIndexPage(state->index);

	/* After a crash the map can name a block that was never written. */
	if (block != InvalidBlockNumber && block < RelationGetNumberOfBlocks(state->index))
		return ReadBuffer(state->index, block);
	return compat_extend_file(state->index);
}

/*
 * Locks the spare page exclusively, without waiting, and returns true if it is still
 * unused.  Otherwise releases it, sets *spare to InvalidBuffer and returns false.
 */
static bool
claim_spare(Buffer *spare)
{
	if (ConditionalLockBuffer(*spare))
	{
		if (page_is_reusable(*spare))
			return true;
		LockBuffer(*spare, BUFFER_LOCK_UNLOCK);
	}
	ReleaseBuffer(*spare);
	*spare = InvalidBuffer;
	return false;
}

/*
 * Makes and logs the changes, of which the claimed spare page must be the last.  Then
 * releases that page, and sets *spare to InvalidBuffer.
 */
static void
write_with_spare(Relation index, const PageChange *changes, int nchanges, Buffer *spare)
{
	wal_rewrite(index, changes, nchanges);
	UnlockReleaseBuffer(*spare);
	*spare = InvalidBuffer;
}

static bool
has_room(const NodePage *node, Size needed)
{
	return node_free_space(node) >= needed && (node->level == 0 || node->nsorted < MAX_CHILDREN);
}

/*
 * Returns the number of the item that should become the first of the right page.
 * "arrival" is where the item that did not fit would go, and "hash" is its hash.
 */
static int
choose_split(const NodeContents *all, int arrival, uint32 hash)
{
	const NodeItem *items = all->items;
	int count = all->nitems;
	Size total = 0;
	int middle = 0;

	/*
	 * When a key that fills most of the page grows at its end, as with a
	 * status and a time, the left page will get nothing more.
	 */
	if (arrival > count / 2 && items[arrival - 1 - count / 2].hash == hash &&
		(arrival == count || items[arrival].hash != hash))
		return arrival < count ? arrival : count - Max(count / 10, 1);

	for (int i = 0; i < count; i++)
		total += item_space(&items[i]);
	for (Size left = 0; left < total / 2 && middle < count - 1; middle++)
		left += item_space(&items[middle]);

	/* Prefer a place between two hashes: the pivot is short, and each key stays on one leaf. */
	for (int away = 0; all->level == 0 && away < count * 3 / 10; away++)
	{
		for (int at = middle - away; at <= middle + away; at += Max(2 * away, 1))
		{
			if (at > 0 && at < count && items[at - 1].hash != items[at].hash)
				return at;
		}
	}
	return middle;
}

/*
 * Divides a full page's contents into two halves that each fit on a page.  "position"
 * is that of the item that did not fit.  The bound between them is right->low.
 */
static void
divide(const IndexState *state, const NodePage *node, const Position *position, NodeContents *left,
	   NodeContents *right)
{
	NodeContents all = node_contents(state, node);
	int arrival = 0;

	if (all.nitems < 2)
		page_damaged(state->index, InvalidBlockNumber, "a full page has too few tuples");

	for (int high = all.nitems; arrival < high;)
	{
		int middle = (arrival + high) / 2;

		if (position_compare_item(state, position, &all.items[middle], all.level > 0) >= 0)
			arrival = middle + 1;
		else
			high = middle;
	}

	/* A long bound can overfill a half.  One item on the right always fits, as do all but one. */
	int at = choose_split(&all, arrival, position->hash);

	for (int tries = 0; tries < all.nitems; tries++, at = at % (all.nitems - 1) + 1)
	{
		const NodeItem *first = &all.items[at];

		*left = *right = all;
		left->nitems = at;
		right->items += at;
		right->nitems -= at;
		left->high = right->low =
			all.level > 0 ? pivot_make(first->hash, pivot_key(first), InvalidBlockNumber)
						  : pivot_between(state, first - 1, first);
		if (page_space_needed(left) <= NODE_CAPACITY && page_space_needed(right) <= NODE_CAPACITY)
			return;
	}
	elog(ERROR, "could not split a page of index \"%s\"", RelationGetRelationName(state->index));
}

/* Adds a level: moves the locked root's contents into the claimed spare page, its only child. */
static void
deepen(IndexState *state, Buffer root, Buffer *spare)
{
	NodeContents child = node_contents(state, buffer_node(root));
	NodeItem link = pivot_make(0, NULL, BufferGetBlockNumber(*spare));
	NodeContents above = child;

	above.level++;
	above.items = &link;
	above.nitems = 1;

	PageChange changes[] = {{root, &above, false}, {*spare, &child, true}};

	write_with_spare(state->index, changes, lengthof(changes), spare);
}

/*
 * Splits the child in a slot of "parent".  Both must be locked exclusively.  If the
 * parent has no room for the new pivot, returns the space that it needs.  Otherwise
 * returns 0, also if the spare page was lost to another backend and nothing was done.
 */
static Size
split_child(IndexState *state, Buffer parent, int slot, Buffer child, const Position *position,
			Buffer *spare)
{
	NodeContents left;
	NodeContents right;

	divide(state, buffer_node(child), position, &left, &right);
	left.right = BufferGetBlockNumber(*spare);

	NodeItem pivot = pivot_make(right.low.hash, pivot_key(&right.low), left.right);

	if (!has_room(buffer_node(parent), item_space(&pivot)))
		return item_space(&pivot);

	NodeContents above = node_contents(state, buffer_node(parent));

	memmove(&above.items[slot + 2], &above.items[slot + 1],
			sizeof(NodeItem) * (above.nitems++ - slot - 1));
	above.items[slot + 1] = pivot;

	if (claim_spare(spare))
	{
		PageChange changes[] = {
			{parent, &above, false}, {child, &left, false}, {*spare, &right, true}};

		if (left.level == 0)
			PredicateLockPageSplit(state->index, BufferGetBlockNumber(child), left.right);
		write_with_spare(state->index, changes, lengthof(changes), spare);
	}
	return 0;
}

/*
 * Makes one attempt to give the page of this level that owns the position "needed"
 * bytes of room.  It splits that page, or a full page above it, or adds a level.
 * Returns false if the page has the room already.  The caller must hold no buffer
 * lock.
 */
static bool
make_room(IndexState *state, const Position *position, int level, Size needed, Buffer *spare)
{
	Buffer parent = directory_descend(state, position, false, level + 1, BUFFER_LOCK_EXCLUSIVE);
	NodePage *above = buffer_node(parent);
	Size parent_needs = 0;
	bool full;

	if (above->level == level)
	{
		full = !has_room(above, needed);
		if (full && claim_spare(spare))
			deepen(state, parent, spare);
	}
	else
	{
		int slot = directory_child_slot(state, above, position, false);
		Buffer child = directory_lock_child(state, parent, slot, BUFFER_LOCK_EXCLUSIVE);

		if (!node_owns(state, buffer_node(child), position, false))
			page_damaged(state->index, BufferGetBlockNumber(parent),
						 "its directory is out of order");
		full = !has_room(buffer_node(child), needed);
		if (full)
			parent_needs = split_child(state, parent, slot, child, position, spare);
		UnlockReleaseBuffer(child);
	}
	UnlockReleaseBuffer(parent);

	if (parent_needs > 0)
		make_room(state, position, level + 1, parent_needs, spare);
	return full;
}

/*
 * Splits the leaf that owns a position, unless it has "needed" bytes free, and then
 * returns false.  If its parent is full, this splits that instead.  So the caller,
 * who must hold no buffer lock, has to find the leaf again and may have to call
 * again.
 */
bool
split_leaf(IndexState *state, const Position *position, Size needed)
{
	Buffer spare = find_spare(state);
	bool full = make_room(state, position, 0, needed, &spare);

	/* We did not need the spare page, as when another backend made the split, so hand it back. */
	if (BufferIsValid(spare))
	{
		BlockNumber block = BufferGetBlockNumber(spare);

		ReleaseBuffer(spare);
		RecordFreeIndexPage(state->index, block);
		FreeSpaceMapVacuumRange(state->index, block, block + 1);
	}
	return full;
}
