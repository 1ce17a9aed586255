/*
 * gin_page.c
 *	  Reads GIN pages that the scan itself may never come to.
 *
 * A GIN index has one tree of keys, the entry tree.  A key with many rows has
 * a tree of its own for them, a posting tree.  In both, a downlink comes with
 * the greatest value that its child may hold.  New rows wait in a pending list.
 *
 * As in btree_page.c, nothing here reports damage.
 */
#include "postgres.h"

#include "index/index.h"
#include "prefetch/index/gin_page.h"

/*
 * Returns a page share-locked, or InvalidBuffer unless it is of the given
 * kind: 0 for the entry tree, GIN_DATA for a posting tree, or GIN_LIST.
 */
Buffer
gin_lock_page(IndexFile *file, BlockNumber block, uint16 kind)
{
	Buffer buffer = index_file_lock_page(file, block, sizeof(GinPageOpaqueData));

	if (!BufferIsValid(buffer))
		return InvalidBuffer;

	uint16 flags = GinPageGetOpaque(BufferGetPage(buffer))->flags;

	if ((flags & (GIN_DATA | GIN_LIST | GIN_META | GIN_DELETED)) == kind)
		return buffer;
	UnlockReleaseBuffer(buffer);
	return InvalidBuffer;
}

/* Returns a tuple of the entry tree and fills in its key, or returns NULL if it is damaged. */
IndexTuple
gin_read_entry(GinState *state, Page page, int offset, GinKey *key)
{
	IndexTuple tuple = index_file_item(page, offset);
	bool isnull = false;

	if (tuple == NULL)
		return NULL;

	/* In an index of several columns, the first value says which one the second is from. */
	key->column = FirstOffsetNumber;
	if (!state->oneCol)
	{
		if (index_tuple_columns_end(state->tupdesc[0], tuple, 1) == 0)
			return NULL;
		key->column = DatumGetUInt16(index_getattr(tuple, 1, state->tupdesc[0], &isnull));
	}
	if (isnull || key->column < FirstOffsetNumber || key->column > state->origTupdesc->natts)
		return NULL;

	TupleDesc desc = state->tupdesc[key->column - 1];

	if (index_tuple_columns_end(desc, tuple, desc->natts) == 0 ||
		GinCategoryOffset(tuple, state) >= IndexTupleSize(tuple))
		return NULL;
	key->value = gintuple_get_key(state, tuple, &key->category);

	/* The operator class would be given the null as a value. */
	return IndexTupleHasNulls(tuple) && key->category == GIN_CAT_NORM_KEY ? NULL : tuple;
}

/* The offset of the first tuple whose key is not less than "key".  It may be past the last. */
int
gin_first_entry_at(GinState *state, Page page, const GinKey *key)
{
	int low = FirstOffsetNumber;
	int high = PageGetMaxOffsetNumber(page) + 1;

	/* The last downlink on a level has no upper bound. */
	if (!GinPageIsLeaf(page) && GinPageRightMost(page))
		high--;

	while (low < high)
	{
		int middle = low + (high - low) / 2;
		GinKey found;

		if (gin_read_entry(state, page, middle, &found) != NULL &&
			ginCompareAttEntries(state, key->column, key->value, key->category, found.column,
								 found.value, found.category) > 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The number of downlinks on a page of a posting tree.  0 for a leaf, or if they would not fit. */
int
gin_posting_children(Page page)
{
	int count = GinPageGetOpaque(page)->maxoff;

	return GinPageIsLeaf(page) || count * sizeof(PostingItem) > GinDataPageMaxDataSize ? 0 : count;
}

/* The downlink that leads to a row, on a page of a posting tree that has some. */
int
gin_posting_child_for(Page page, const ItemPointerData *tid)
{
	int low = FirstOffsetNumber;

	for (int high = gin_posting_children(page); low < high;)
	{
		int middle = low + (high - low) / 2;

		if (ginCompareItemPointers(unconstify(ItemPointerData *, tid),
								   &GinDataPageGetPostingItem(page, middle)->key) > 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/*
 * The number of pages in the pending list, whose first goes to "head".  The
 * search reads this too.
 */
int64
gin_pending_length(Relation index, BlockNumber *head)
{
	Buffer buffer = ReadBuffer(index, GIN_METAPAGE_BLKNO);

	LockBuffer(buffer, GIN_SHARE);

	GinMetaPageData *meta = GinPageGetMeta(BufferGetPage(buffer));
	int64 length = meta->nPendingPages;

	*head = meta->head;
	UnlockReleaseBuffer(buffer);
	return length;
}
