/*
 * index.h
 *	  What the rest of pg_furrow may know about the index.  See README.md.
 */
#ifndef FURROW_INDEX_H
#define FURROW_INDEX_H

#include "access/amapi.h"
#include "access/itup.h"
#include "access/stratnum.h"
#include "hash/hash.h"
#include "nodes/parsenodes.h"

/*
 * Strategies 1 to 5 are B-tree's.  Strategies 6 to 10, which are those plus
 * SLICE_STRATEGIES, make the same comparisons with the hash code of all the hashed
 * columns.  Their scan keys are attached to the first column.
 */
#define SLICE_STRATEGIES BTMaxStrategyNumber

/*
 * Strategies 11 to 15 compare consecutive columns with the fields of a record, as a
 * row comparison does.  Their scan keys are attached to the first of those columns.
 */
#define ROW_STRATEGIES (2 * BTMaxStrategyNumber)

/*
 * The default of furrow.index_cache_size, which holds the directories of about 8 GB
 * of indexes.
 */
#define INDEX_DEFAULT_CACHE_KB 16384

extern int index_cache_kb;

extern void index_am_init(amcostestimate_function estimate_cost);
extern int index_hash_columns(Relation index);
extern const KeyEncoder *index_encoder(Relation index, int column);
extern bool index_is_usable(Relation index);
extern bool index_is_furrow(Relation index);
extern void index_check_statement(Node *statement);

/* definition.c */
extern void index_check_created(Oid relation);
extern void index_check_altered(const AlterTableStmt *statement);

/* columns.c */
extern Size index_tuple_columns_end(TupleDesc desc, IndexTuple tuple, int ncolumns);
extern Size index_columns_end(Relation index, IndexTuple tuple, int ncolumns);

/* forecast.c */
typedef struct IndexForecast IndexForecast;

extern IndexForecast *index_forecast_begin(IndexScanDesc scan);
extern void index_forecast_follow(IndexForecast *forecast, IndexScanDesc scan, bool forward);
extern bool index_forecast_aim(IndexForecast *forecast, ScanKey keys, int nkeys);
extern BlockNumber index_forecast_step(IndexForecast *forecast);
extern ItemPointer index_forecast_rows(IndexForecast *forecast, int *count);
extern BlockNumber index_forecast_leaf(IndexForecast *forecast, bool afresh);
extern BlockNumber index_scan_leaf(IndexScanDesc scan);

/* scan.c */
extern int index_add_leaf_to_bitmap(IndexScanDesc scan, TIDBitmap *bitmap);

static inline bool
index_strategy_is_slice(int strategy)
{
	return strategy > SLICE_STRATEGIES && strategy <= ROW_STRATEGIES;
}

static inline bool
index_strategy_is_row(int strategy)
{
	return strategy > ROW_STRATEGIES;
}

/*
 * Could a row have this TID?  A damaged entry must not lead to InvalidBlockNumber,
 * which ReadBuffer() takes as P_NEW and would extend the table for.
 */
static inline bool
index_tid_is_possible(const ItemPointerData *tid)
{
	return tid->ip_posid != InvalidOffsetNumber &&
		   (tid->ip_blkid.bi_hi & tid->ip_blkid.bi_lo) != PG_UINT16_MAX;
}

#endif /* FURROW_INDEX_H */
