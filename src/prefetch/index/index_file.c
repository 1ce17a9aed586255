/*
 * index_file.c
 *	  Follows links between index pages without trusting them.
 *
 * We read pages that the scan itself may never come to, so a link that leads
 * nowhere must cost no more than a forecast.
 */
#include "postgres.h"

#include "prefetch/index/index_file.h"
#include "utils/memdebug.h"
#include "utils/rel.h"

/* Is "block" within the file, and not its metapage? */
bool
index_file_has_block(IndexFile *file, BlockNumber block)
{
	if (block >= file->nblocks && block != InvalidBlockNumber)
		file->nblocks = RelationGetNumberOfBlocks(file->index);
	return block != 0 && block < file->nblocks;
}

static Buffer
lock_page(Relation index, BlockNumber block, Size special_size)
{
	Buffer buffer = ReadBuffer(index, block);
	Page page = BufferGetPage(buffer);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);

	/* nbtree tells Valgrind that its pages are inaccessible whenever they are not locked. */
	VALGRIND_MAKE_MEM_DEFINED(page, BLCKSZ);
	if (!PageIsNew(page) && ((PageHeader) page)->pd_special == BLCKSZ - MAXALIGN(special_size))
		return buffer;
	UnlockReleaseBuffer(buffer);
	return InvalidBuffer;
}

/* Returns a page share-locked, or InvalidBuffer unless it has special space of the given size. */
Buffer
index_file_lock_page(IndexFile *file, BlockNumber block, Size special_size)
{
	return index_file_has_block(file, block) ? lock_page(file->index, block, special_size)
											 : InvalidBuffer;
}

/* The same for block 0, to which no link leads. */
Buffer
index_file_lock_first_page(Relation index, Size special_size)
{
	return lock_page(index, 0, special_size);
}
