/*
 * lookup.h
 *	  Tells which pages and rows a search of a B-tree or furrow index for given keys will read.
 */
#ifndef FURROW_PREFETCH_LOOKUP_H
#define FURROW_PREFETCH_LOOKUP_H

#include "access/genam.h"
#include "access/relscan.h"

typedef struct IndexLookup IndexLookup;

extern IndexLookup *lookup_begin(IndexScanDesc scan, ScanKey keys, int nkeys);
extern bool lookup_is_led_by(const IndexLookup *lookup, int key_number);
extern BlockNumber lookup_next_page(IndexLookup *lookup, BlockNumber arrived, bool *is_leaf);
extern int lookup_rows(IndexLookup *lookup, BlockNumber leaf, ItemPointer rows, int max_rows);

#endif /* FURROW_PREFETCH_LOOKUP_H */
