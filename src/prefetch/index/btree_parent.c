/*
 * btree_parent.c
 *	  Names the leaves that a B-tree scan will read, from the level above them.
 *
 * The separators in a parent are the edges of its children, so the keys can
 * choose the route here just as they do among the leaves.  The blocks named
 * are only a forecast, so a stale copy does no harm.
 */
#include "postgres.h"

#include "common/compat.h"
#include "prefetch/index/btree_parent.h"
#include "readahead/residence.h"

/* No B-tree is this deep, with all its splits under way.  A longer descent is going in circles. */
#define MAX_DESCENT 64

static inline bool
is_right_of(Relation index, BTScanInsert key, Page page, OffsetNumber offset)
{
	return btree_compare(index, key, page, offset) >= (key->nextkey ? 0 : 1);
}

static inline bool
is_right_of_page(Relation index, BTScanInsert key, Page page)
{
	return !P_RIGHTMOST(BTPageGetOpaque(page)) && is_right_of(index, key, page, P_HIKEY);
}

/* The first item from "low" on that the key is not to the right of.  It may be past the last. */
static OffsetNumber
first_not_left(Relation index, BTScanInsert key, Page page, int low)
{
	for (int high = PageGetMaxOffsetNumber(page) + 1; low < high;)
	{
		int middle = low + (high - low) / 2;

		if (is_right_of(index, key, page, middle))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The downlink to follow for a key.  The first one has no lower bound. */
static OffsetNumber
child_for(Relation index, BTScanInsert key, Page page)
{
	return first_not_left(index, key, page, P_FIRSTDATAKEY(BTPageGetOpaque(page)) + 1) - 1;
}

/* Where a key's entries begin on a leaf. */
OffsetNumber
btree_first_at(Relation index, BTScanInsert key, Page leaf)
{
	return first_not_left(index, key, leaf, P_FIRSTDATAKEY(BTPageGetOpaque(leaf)));
}

/* The child that an inner page's item points to, or InvalidBlockNumber if it is damaged. */
static BlockNumber
downlink(IndexFile *file, Page page, int offset)
{
	IndexTuple pivot = index_file_item(page, offset);

	if (pivot == NULL || !index_file_has_block(file, BTreeTupleGetDownLink(pivot)))
		return InvalidBlockNumber;
	return BTreeTupleGetDownLink(pivot);
}

/*
 * Copies and releases a locked page, if any.  Returns false if it is not a live
 * parent of leaves.
 */
static bool
adopt(BtreeParent *parent, Buffer buffer)
{
	if (!BufferIsValid(buffer))
		return false;

	Page page = BufferGetPage(buffer);
	BTPageOpaque opaque = BTPageGetOpaque(page);
	bool usable = !P_IGNORE(opaque) && opaque->btpo_level == 1 &&
				  P_FIRSTDATAKEY(opaque) <= PageGetMaxOffsetNumber(page);

	if (usable)
		memcpy(parent->page.data, page, BLCKSZ);
	_bt_relbuf(parent->file.index, buffer);
	return usable;
}

/*
 * Unlike _bt_search(), this stops short of the leaf, which we must not wait
 * for.  Returns its parent locked, or a root that is a leaf, or InvalidBuffer.
 *
 * With "missing", it also stops at a page that is not in the pool, and puts
 * that page's number there.  The page whose number is there already is read.
 */
static Buffer
descend_to_parent(IndexFile *file, BTScanInsert key, BlockNumber *missing)
{
	BlockNumber awaited = missing != NULL ? *missing : InvalidBlockNumber;

	Relation index = file->index;
	Buffer buffer = compat_btree_root(index);

	for (int steps = 0; BufferIsValid(buffer); steps++)
	{
		Page page = BufferGetPage(buffer);
		BTPageOpaque opaque = BTPageGetOpaque(page);
		BlockNumber next;

		if (P_IGNORE(opaque) || steps == MAX_DESCENT)
			next = InvalidBlockNumber;
		else if (is_right_of_page(index, key, page))
			next = opaque->btpo_next;
		else if (opaque->btpo_level > 1)
			next = downlink(file, page, child_for(index, key, page));
		else
			break;

		_bt_relbuf(index, buffer);
		if (missing != NULL && next != awaited && index_file_has_block(file, next) &&
			residence_of(index, next) != BLOCK_PRESENT)
		{
			*missing = next;
			return InvalidBuffer;
		}
		buffer = btree_lock_page(file, next);
	}
	return buffer;
}

static Buffer
descend(IndexFile *file, BTScanInsert key)
{
	return descend_to_parent(file, key, NULL);
}

/* Releases what descend_to_parent() has returned, and names the key's leaf from it. */
static BlockNumber
leaf_below(IndexFile *file, BTScanInsert key, Buffer buffer)
{
	if (!BufferIsValid(buffer))
		return InvalidBlockNumber;

	Page page = BufferGetPage(buffer);
	BlockNumber leaf = P_ISLEAF(BTPageGetOpaque(page))
						   ? BufferGetBlockNumber(buffer)
						   : downlink(file, page, child_for(file->index, key, page));

	_bt_relbuf(file->index, buffer);
	return leaf;
}

/* Names a key's leaf, or InvalidBlockNumber.  It may have split since its parent last heard. */
BlockNumber
btree_leaf_for(IndexFile *file, BTScanInsert key)
{
	return leaf_below(file, key, descend(file, key));
}

/*
 * Like btree_leaf_for(), but waits for no page except the root and "arrived",
 * which may be invalid.  If it meets another that is not in the pool, it names
 * that one instead of the leaf, and sets "is_leaf" to false.
 */
BlockNumber
btree_next_page(IndexFile *file, BTScanInsert key, BlockNumber arrived, bool *is_leaf)
{
	BlockNumber missing = arrived;
	Buffer buffer = descend_to_parent(file, key, &missing);

	*is_leaf = missing == arrived;
	return *is_leaf ? leaf_below(file, key, buffer) : missing;
}

/*
 * Finds the parent of "leaf" by descending to its edge key, so that btree_parent_next()
 * names the leaves after it.  For a leaf at the end of its parent this can fail, and
 * then none is named.
 */
void
btree_parent_find(BtreeParent *parent, BlockNumber leaf, IndexTuple edge)
{
	Page page = parent->page.data;

	parent->child = InvalidOffsetNumber;
	if (!adopt(parent, descend(&parent->file, _bt_mkscankey(parent->file.index, edge))))
		return;

	for (int i = P_FIRSTDATAKEY(BTPageGetOpaque(page)); i <= (int) PageGetMaxOffsetNumber(page);
		 i++)
	{
		if (downlink(&parent->file, page, i) == leaf)
			parent->child = i;
	}
}

static OffsetNumber
sibling_child(BtreeParent *parent)
{
	Page page = parent->page.data;
	BTPageOpaque opaque = BTPageGetOpaque(page);
	int child = parent->child + (parent->forward ? 1 : -1);
	BlockNumber neighbour = parent->forward ? opaque->btpo_next : opaque->btpo_prev;

	if (child >= P_FIRSTDATAKEY(opaque) && child <= (int) PageGetMaxOffsetNumber(page))
		return child;
	if (neighbour == P_NONE || !adopt(parent, btree_lock_page(&parent->file, neighbour)))
		return InvalidOffsetNumber;
	return parent->forward ? P_FIRSTDATAKEY(BTPageGetOpaque(page)) : PageGetMaxOffsetNumber(page);
}

/* The separator between the current child and the next, if this page has it. */
static IndexTuple
child_edge(BtreeParent *parent)
{
	Page page = parent->page.data;
	BTPageOpaque opaque = BTPageGetOpaque(page);
	Relation index = parent->file.index;

	if (!parent->forward)
		return parent->child > P_FIRSTDATAKEY(opaque) ? btree_sound_item(index, page, parent->child)
													  : NULL;
	if (parent->child < PageGetMaxOffsetNumber(page))
		return btree_sound_item(index, page, parent->child + 1);
	return P_RIGHTMOST(opaque) ? NULL : btree_sound_item(index, page, P_HIKEY);
}

static OffsetNumber
next_child(BtreeParent *parent, const BtreeKeys *keys)
{
	Page page = parent->page.data;
	IndexTuple edge = child_edge(parent);
	BlockNumber leaf = downlink(&parent->file, page, parent->child);
	BTScanInsert target;

	/* The target points into the edge, and descending overwrites the page. */
	BtreeRoute route =
		edge != NULL ? btree_keys_route(keys, CopyIndexTuple(edge), &target) : ROUTE_SIBLING;

	if (route == ROUTE_END ||
		(route == ROUTE_DESCEND && !adopt(parent, descend(&parent->file, target))))
		return InvalidOffsetNumber;
	if (route == ROUTE_DESCEND)
	{
		parent->child = child_for(parent->file.index, target, page);
		if (downlink(&parent->file, page, parent->child) != leaf)
			return parent->child;
	}
	return sibling_child(parent);
}

/*
 * Names the next leaf that can hold a match.  Returns InvalidBlockNumber at the end of
 * the scan, or if we cannot tell.
 */
BlockNumber
btree_parent_next(BtreeParent *parent, const BtreeKeys *keys)
{
	if (parent->child != InvalidOffsetNumber)
		parent->child = next_child(parent, keys);
	if (parent->child == InvalidOffsetNumber)
		return InvalidBlockNumber;
	return downlink(&parent->file, parent->page.data, parent->child);
}
