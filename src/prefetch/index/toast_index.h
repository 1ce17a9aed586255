/*
 * toast_index.h
 *	  Tells which blocks of a TOAST table hold the chunks of a value.
 */
#ifndef FURROW_PREFETCH_TOAST_INDEX_H
#define FURROW_PREFETCH_TOAST_INDEX_H

#include "access/nbtree.h"
#include "prefetch/core/brief_locks.h"
#include "prefetch/index/index_file.h"

/* The chunks of one value that are still to be looked up. */
typedef struct ChunkRange
{
	Oid value;
	int32 next;
	int32 last; /* it may lie beyond the value's end */
} ChunkRange;

extern void toast_fit_to_size(ChunkRange *chunks, int32 size);
extern BlockNumber toast_index_next_page(Relation index, const ChunkRange *chunks,
										 BlockNumber arrived, bool *is_leaf);
extern int toast_index_blocks(Relation index, BlockNumber leaf, ChunkRange *chunks,
							  BlockNumber blocks[MaxIndexTuplesPerPage]);
extern int toast_name_chunks(Relation table, Relation index, ChunkRange chunks, BlockNamer name,
							 void *arg);
extern Relation toast_open(BriefLocks *locks, Oid relid);
extern Oid toast_sole_index(Relation table);

#endif /* FURROW_PREFETCH_TOAST_INDEX_H */
