/*
 * btree_page.h
 *	  Reads B-tree pages that the scan itself may never come to.
 */
#ifndef FURROW_PREFETCH_BTREE_PAGE_H
#define FURROW_PREFETCH_BTREE_PAGE_H

#include "access/nbtree.h"
#include "prefetch/index/index_file.h"

extern Buffer btree_lock_leaf(IndexFile *file, BlockNumber block);
extern bool btree_entry_is_sound(Relation index, IndexTuple entry);
extern IndexTuple btree_sound_item(Relation index, Page page, int offset);
extern int btree_compare(Relation index, BTScanInsert key, Page page, int offset);

/* Returns a page share-locked, or InvalidBuffer if the link leads to none of a B-tree's. */
static inline Buffer
btree_lock_page(IndexFile *file, BlockNumber block)
{
	return index_file_lock_page(file, block, sizeof(BTPageOpaqueData));
}

#endif /* FURROW_PREFETCH_BTREE_PAGE_H */
