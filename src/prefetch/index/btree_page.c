/*
 * btree_page.c
 *	  Reads B-tree pages that the scan itself may never come to.
 *
 * A range scan follows the links between leaves and never sees their parents,
 * and a LIMIT can stop it anywhere.  Damage that it would not have met must not
 * stop it, let alone crash it.  So these report nothing, and their callers give
 * up on what they refuse.
 */
#include "postgres.h"

#include "index/index.h"
#include "prefetch/index/btree_page.h"
#include "utils/rel.h"

/* Takes a tuple that lies within its page.  Do its columns and its rows lie within it? */
bool
btree_entry_is_sound(Relation index, IndexTuple entry)
{
	int ncolumns = BTreeTupleGetNAtts(entry, index);

	/* A pivot has a row only after all the key columns. */
	if (ncolumns > IndexRelationGetNumberOfAttributes(index) ||
		(ncolumns < IndexRelationGetNumberOfKeyAttributes(index) &&
		 BTreeTupleGetHeapTID(entry) != NULL))
		return false;

	Size end = index_columns_end(index, entry, ncolumns);

	if (!BTreeTupleIsPosting(entry))
		return end > 0;
	return end > 0 && BTreeTupleGetPostingOffset(entry) == end &&
		   BTreeTupleGetNPosting(entry) > 0 &&
		   end + BTreeTupleGetNPosting(entry) * sizeof(ItemPointerData) <= IndexTupleSize(entry);
}

/* The tuple at an offset, or NULL unless its columns are safe to read. */
IndexTuple
btree_sound_item(Relation index, Page page, int offset)
{
	IndexTuple tuple = index_file_item(page, offset);

	return tuple != NULL && btree_entry_is_sound(index, tuple) ? tuple : NULL;
}

/* Like _bt_compare(), but every key comes before a damaged tuple. */
int
btree_compare(Relation index, BTScanInsert key, Page page, int offset)
{
	IndexTuple tuple = btree_sound_item(index, page, offset);

	if (tuple == NULL || !_bt_check_natts(index, key->heapkeyspace, page, offset) ||
		(BTreeTupleIsPosting(tuple) && !key->allequalimage))
		return -1;
	return _bt_compare(index, key, page, offset);
}

/*
 * Returns a leaf share-locked, or InvalidBuffer.  The page may have been
 * deleted since its number was found, and then has no line pointers.
 */
Buffer
btree_lock_leaf(IndexFile *file, BlockNumber block)
{
	Buffer buffer = btree_lock_page(file, block);

	if (!BufferIsValid(buffer))
		return InvalidBuffer;

	BTPageOpaque opaque = BTPageGetOpaque(BufferGetPage(buffer));

	if (P_ISLEAF(opaque) && !P_IGNORE(opaque))
		return buffer;
	_bt_relbuf(file->index, buffer);
	return InvalidBuffer;
}
