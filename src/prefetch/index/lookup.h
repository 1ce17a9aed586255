/*
 * lookup.h
 *	  Tells which pages and rows a search of an index for given keys will read.
 *
 * A lookup reads only pages that are in the pool, and names those that stop it.
 * It keeps nothing from one search to the next, so the caller simply searches
 * again when they have arrived.
 */
#ifndef FURROW_PREFETCH_LOOKUP_H
#define FURROW_PREFETCH_LOOKUP_H

#include "access/genam.h"
#include "access/itup.h"
#include "access/relscan.h"
#include "prefetch/index/index_file.h"

/* A search that finds more rows than this soon starts to prefetch for itself. */
#define LOOKUP_MAX_ROWS 64

/* So does one that passes more leaves. */
#define LOOKUP_MAX_LEAVES 4

typedef struct LookupRow
{
	ItemPointerData tid;
	IndexTuple entry; /* a copy, if the scan wants entries and the index has them */
} LookupRow;

/* A search adds to what is here already. */
typedef struct LookupResult
{
	int nrows;
	int nmissing;
	bool cut_short; /* there may be more rows, even with no page missing */
	LookupRow rows[LOOKUP_MAX_ROWS];
	BlockNumber missing[LOOKUP_MAX_ROWS];
} LookupResult;

typedef struct IndexLookup IndexLookup;

struct IndexLookup
{
	void (*search)(IndexLookup *lookup, LookupResult *result);
	IndexScanDesc scan;
	IndexFile file;
};

/*
 * "scan" is only a description: its relations, its keys and orderings, and whether it wants
 * entries.  The keys are plain comparisons with values that are not null, and
 * the caller may change those between searches.  These return NULL unless the
 * keys lead to one place in the index.
 */
extern IndexLookup *lookup_begin(IndexScanDesc scan, ScanDirection direction);
extern IndexLookup *lookup_begin_btree(IndexScanDesc scan, ScanDirection direction);
extern IndexLookup *lookup_begin_gin(IndexScanDesc scan);
extern IndexLookup *lookup_begin_gist(IndexScanDesc scan);
extern IndexLookup *lookup_begin_hash(IndexScanDesc scan);
extern IndexLookup *lookup_begin_furrow(IndexScanDesc scan);

/* For the index methods */
extern int lookup_find_key(IndexScanDesc scan, int column, StrategyNumber strategy);
extern bool lookup_may_read(IndexLookup *lookup, BlockNumber block, LookupResult *result);
extern bool lookup_add_row(LookupResult *result, const ItemPointerData *tid, IndexTuple entry);

#endif /* FURROW_PREFETCH_LOOKUP_H */
