/*
 * btree_page.h
 *	  Reads B-tree pages that the scan itself may never come to.
 */
#ifndef FURROW_PREFETCH_BTREE_PAGE_H
#define FURROW_PREFETCH_BTREE_PAGE_H

#include "access/nbtree.h"
#include "common/compat.h"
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

static inline int
btree_count_rows(IndexTuple entry)
{
	return BTreeTupleIsPosting(entry) ? BTreeTupleGetNPosting(entry) : 1;
}

/* One of a leaf entry's rows, counted in the order in which a scan returns them. */
static inline ItemPointer
btree_nth_row(IndexTuple entry, int n, bool forward)
{
	if (!BTreeTupleIsPosting(entry))
		return &entry->t_tid;
	if (!forward && HAVE_BTREE_BACKWARD_POSTINGS)
		n = BTreeTupleGetNPosting(entry) - 1 - n;
	return BTreeTupleGetPostingN(entry, n);
}

#endif /* FURROW_PREFETCH_BTREE_PAGE_H */
