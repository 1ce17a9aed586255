/*
 * btree_keys.h
 *	  The conditions of a running B-tree scan, in a form that a scout can apply.
 */
#ifndef FURROW_PREFETCH_BTREE_KEYS_H
#define FURROW_PREFETCH_BTREE_KEYS_H

#include "access/nbtree.h"

typedef struct BtreeKeys BtreeKeys;

/* Where the entries that can match lie, seen from the edge of a leaf. */
typedef enum BtreeRoute
{
	ROUTE_SIBLING,
	ROUTE_DESCEND,
	ROUTE_END
} BtreeRoute;

extern BtreeKeys *btree_keys_load(IndexScanDesc scan, ScanDirection direction);
extern bool btree_keys_match(const BtreeKeys *keys, IndexTuple entry);
extern BtreeRoute btree_keys_route(const BtreeKeys *keys, IndexTuple edge, BTScanInsert *target);

#endif /* FURROW_PREFETCH_BTREE_KEYS_H */
