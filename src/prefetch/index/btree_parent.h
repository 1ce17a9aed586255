/*
 * btree_parent.h
 *	  Names the leaves that a B-tree scan will read, from the level above them.
 */
#ifndef FURROW_PREFETCH_BTREE_PARENT_H
#define FURROW_PREFETCH_BTREE_PARENT_H

#include "prefetch/index/btree_keys.h"
#include "prefetch/index/btree_page.h"

/* A descent that has had to wait this often is losing its pages as fast as it reads them. */
#define BTREE_MAX_STAGES 8

typedef struct BtreeParent
{
	IndexFile file;
	bool forward;
	OffsetNumber child;	 /* the downlink named last; invalid when there are no more */
	PGAlignedBlock page; /* a private copy */
} BtreeParent;

extern OffsetNumber btree_first_at(Relation index, BTScanInsert key, Page leaf);
extern BlockNumber btree_leaf_for(IndexFile *file, BTScanInsert key);
extern BlockNumber btree_next_page(IndexFile *file, BTScanInsert key, BlockNumber arrived,
								   bool *is_leaf);
extern void btree_parent_find(BtreeParent *parent, BlockNumber leaf, IndexTuple edge);
extern BlockNumber btree_parent_next(BtreeParent *parent, const BtreeKeys *keys);

#endif /* FURROW_PREFETCH_BTREE_PARENT_H */
