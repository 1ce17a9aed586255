/*
 * btree_page.h
 *	  Reads B-tree pages that the scan itself may never come to.
 */
#ifndef FURROW_PREFETCH_BTREE_PAGE_H
#define FURROW_PREFETCH_BTREE_PAGE_H

#include "access/nbtree.h"

typedef struct BtreeFile
{
	Relation index;
	BlockNumber nblocks; /* it has at least this many */
} BtreeFile;

extern bool btree_has_block(BtreeFile *file, BlockNumber block);
extern Buffer btree_lock_page(BtreeFile *file, BlockNumber block);
extern bool btree_entry_is_sound(Relation index, IndexTuple entry);
extern IndexTuple btree_sound_item(Relation index, Page page, int offset);
extern int btree_compare(Relation index, BTScanInsert key, Page page, int offset);

/* The tuple at an offset, or NULL if it does not lie within the page. */
static inline IndexTuple
btree_item(Page page, int offset)
{
	if (unlikely(offset > (int) PageGetMaxOffsetNumber(page)))
		return NULL;

	Size start = ItemIdGetOffset(PageGetItemId(page, offset));
	IndexTuple tuple = (IndexTuple) ((char *) page + start);

	if (unlikely(start > BLCKSZ - sizeof(IndexTupleData) || start != MAXALIGN(start) ||
				 IndexTupleSize(tuple) > BLCKSZ - start))
		return NULL;
	return tuple;
}

#endif /* FURROW_PREFETCH_BTREE_PAGE_H */
