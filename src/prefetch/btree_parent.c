/*
 * btree_parent.c
 *	  Names the leaves that a B-tree scan will read, from the level above them.
 *
 * The separators in a parent are the edges of its children, so the keys can
 * choose the route here just as they do among the leaves.  The blocks named
 * are only ever read ahead, never interpreted, so a stale copy does no harm.
 */
#include "postgres.h"

#include "compat.h"
#include "miscadmin.h"
#include "prefetch/btree_parent.h"

static inline IndexTuple
item_at(Page page, OffsetNumber offset)
{
	return (IndexTuple) PageGetItem(page, PageGetItemId(page, offset));
}

static inline bool
is_right_of(Relation index, BTScanInsert key, Page page, OffsetNumber offset)
{
	return _bt_compare(index, key, page, offset) >= (key->nextkey ? 0 : 1);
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

/* Copies and releases a locked page.  Returns false if it is not a live parent of leaves. */
static bool
adopt(BtreeParent *parent, Buffer buffer)
{
	Page page = BufferGetPage(buffer);
	BTPageOpaque opaque = BTPageGetOpaque(page);
	bool usable = !P_IGNORE(opaque) && opaque->btpo_level == 1 &&
				  P_FIRSTDATAKEY(opaque) <= PageGetMaxOffsetNumber(page);

	if (usable)
		memcpy(parent->page.data, page, BLCKSZ);
	_bt_relbuf(parent->index, buffer);
	return usable;
}

/* Unlike _bt_search(), this stops short of the leaf, which we must not wait for. */
static bool
descend(BtreeParent *parent, BTScanInsert key)
{
	Relation index = parent->index;
	Buffer buffer = compat_btree_root(index);

	while (BufferIsValid(buffer))
	{
		Page page = BufferGetPage(buffer);
		BTPageOpaque opaque = BTPageGetOpaque(page);
		BlockNumber next;

		if (P_IGNORE(opaque) || P_ISLEAF(opaque))
			return adopt(parent, buffer);
		if (is_right_of_page(index, key, page))
			next = opaque->btpo_next;
		else if (opaque->btpo_level > 1)
			next = BTreeTupleGetDownLink(item_at(page, child_for(index, key, page)));
		else
			return adopt(parent, buffer);

		_bt_relbuf(index, buffer);
		CHECK_FOR_INTERRUPTS();
		buffer = _bt_getbuf(index, next, BT_READ);
	}
	return false;
}

/* Names a key's leaf.  Returns InvalidBlockNumber if the index has no other page. */
BlockNumber
btree_parent_leaf_for(BtreeParent *parent, BTScanInsert key)
{
	Page page = parent->page.data;

	if (!descend(parent, key))
		return InvalidBlockNumber;
	return BTreeTupleGetDownLink(item_at(page, child_for(parent->index, key, page)));
}

/* Starts after "leaf", whose edge is given.  At the end of a parent this can fail. */
void
btree_parent_find(BtreeParent *parent, BlockNumber leaf, IndexTuple edge)
{
	Page page = parent->page.data;

	parent->child = InvalidOffsetNumber;
	if (!descend(parent, _bt_mkscankey(parent->index, edge)))
		return;

	for (int i = P_FIRSTDATAKEY(BTPageGetOpaque(page)); i <= (int) PageGetMaxOffsetNumber(page);
		 i++)
	{
		if (BTreeTupleGetDownLink(item_at(page, i)) == leaf)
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
	if (neighbour == P_NONE || !adopt(parent, _bt_getbuf(parent->index, neighbour, BT_READ)))
		return InvalidOffsetNumber;
	return parent->forward ? P_FIRSTDATAKEY(BTPageGetOpaque(page)) : PageGetMaxOffsetNumber(page);
}

/* The separator between the current child and the next, if this page has it. */
static IndexTuple
child_edge(BtreeParent *parent)
{
	Page page = parent->page.data;
	BTPageOpaque opaque = BTPageGetOpaque(page);

	if (!parent->forward)
		return parent->child > P_FIRSTDATAKEY(opaque) ? item_at(page, parent->child) : NULL;
	if (parent->child < PageGetMaxOffsetNumber(page))
		return item_at(page, parent->child + 1);
	return P_RIGHTMOST(opaque) ? NULL : item_at(page, P_HIKEY);
}

static OffsetNumber
next_child(BtreeParent *parent, const BtreeKeys *keys)
{
	Page page = parent->page.data;
	IndexTuple edge = child_edge(parent);
	BlockNumber leaf = BTreeTupleGetDownLink(item_at(page, parent->child));
	BTScanInsert target;

	/* The target points into the edge, and descending overwrites the page. */
	BtreeRoute route =
		edge != NULL ? btree_keys_route(keys, CopyIndexTuple(edge), &target) : ROUTE_SIBLING;

	if (route == ROUTE_END || (route == ROUTE_DESCEND && !descend(parent, target)))
		return InvalidOffsetNumber;
	if (route == ROUTE_DESCEND)
	{
		parent->child = child_for(parent->index, target, page);
		if (BTreeTupleGetDownLink(item_at(page, parent->child)) != leaf)
			return parent->child;
	}
	return sibling_child(parent);
}

/* Returns InvalidBlockNumber at the end of the scan, or of what we can tell. */
BlockNumber
btree_parent_next(BtreeParent *parent, const BtreeKeys *keys)
{
	if (parent->child != InvalidOffsetNumber)
		parent->child = next_child(parent, keys);
	if (parent->child == InvalidOffsetNumber)
		return InvalidBlockNumber;
	return BTreeTupleGetDownLink(item_at(parent->page.data, parent->child));
}
