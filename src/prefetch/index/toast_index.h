/*
 * toast_index.h
 *	  Tells which blocks of a TOAST table hold the chunks of a value.
 */
#ifndef FURROW_PREFETCH_TOAST_INDEX_H
#define FURROW_PREFETCH_TOAST_INDEX_H

#include "access/nbtree.h"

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
extern Relation toast_try_open(Oid relid);
extern Relation toast_try_open_once(Oid relid, List **opened);
extern void toast_close_all(List **opened);
extern Oid toast_sole_index(Relation table);

#endif /* FURROW_PREFETCH_TOAST_INDEX_H */
