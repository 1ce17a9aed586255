/*
 * index_file.h
 *	  Follows links between index pages without trusting them.
 */
#ifndef FURROW_PREFETCH_INDEX_FILE_H
#define FURROW_PREFETCH_INDEX_FILE_H

#include "access/itup.h"
#include "storage/bufmgr.h"

/* Block 0 of an index is its metapage, or in GiST its root. */
typedef struct IndexFile
{
	Relation index;
	BlockNumber nblocks; /* it has at least this many */
} IndexFile;

/* Hears of a block that is not in the pool.  If it is "awaited", it would lead to more. */
typedef void (*BlockNamer)(void *arg, Relation rel, BlockNumber block, bool awaited);

extern bool index_file_has_block(IndexFile *file, BlockNumber block);
extern Buffer index_file_lock_page(IndexFile *file, BlockNumber block, Size special_size);
extern Buffer index_file_lock_first_page(Relation index, Size special_size);

/* The tuple at an offset, or NULL if it does not lie within the page. */
static inline IndexTuple
index_file_item(Page page, int offset)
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

#endif /* FURROW_PREFETCH_INDEX_FILE_H */
