/*
 * tables.h
 *	  What a backend keeps about the tables whose changes it foresees.
 *
 * Private to src/prefetch/writes.
 */
#ifndef FURROW_PREFETCH_TABLES_H
#define FURROW_PREFETCH_TABLES_H

#include "access/nbtree.h"
#include "prefetch/index/lookup.h"
#include "prefetch/rows/early_expr.h"
#include "prefetch/writes/writes.h"

/* A column of a table, or an expression over its columns. */
typedef struct TableExpr
{
	AttrNumber column; /* 0 for an expression */
	Bitmapset *inputs;
	EarlyExpr *expr; /* NULL if it cannot be computed early */
	bool is_varlena;
} TableExpr;

/* A B-tree, furrow or hash index. */
typedef struct WriteIndex
{
	Oid relid;
	List *lineage;	/* its OID, and those of the partitioned indexes above it */
	IndexFile file; /* may be used only after write_index_open() in the same pass */
	bool is_unique;
	bool is_valid;
	int nkeys;
	TableExpr *keys[INDEX_MAX_KEYS];
	TableExpr *predicate; /* NULL unless the index is partial */

	/* Made by entries.c when first needed */
	BTScanInsert descent;
	IndexLookup *lookups[INDEX_MAX_KEYS]; /* by the first column, the first two, and so on */
	Bitmapset *lookups_tried;
} WriteIndex;

/* A heap or a partitioned table. */
struct WriteTable
{
	Relation rel; /* may be used only after write_table_open() in the same pass */
	TupleDesc desc;
	List *indexes;
	Bitmapset *indexed_columns; /* those whose change rules out HOT */
	TableExpr **partition_keys; /* NULL unless it is partitioned, by keys that we can follow */
	TableExpr **generated;		/* by column; see write_table_generated() */
};

/* tables.c */
extern bool write_index_open(WriteForecast *forecast, const WriteIndex *index);
extern const TableExpr *write_table_generated(WriteTable *table, AttrNumber column);
extern bool write_block_is_present(WriteForecast *forecast, Relation rel, BlockNumber block,
								   bool awaited);

/* partial_rows.c */
extern bool row_compute(PartialRow *row, const TableExpr *expr, NullableDatum *value);
extern bool row_column_differs(PartialRow *row, AttrNumber column);

/* entries.c */
extern int index_leading_keys(const WriteIndex *index, PartialRow *row, NullableDatum *keys);
extern bool index_takes_row(const WriteIndex *index, PartialRow *row);
extern bool index_search(WriteForecast *forecast, WriteIndex *index, const NullableDatum *keys,
						 int nkeys, bool awaited, LookupResult *result);
extern void foresee_entries(WriteForecast *forecast, PartialRow *row);

/* page_room.c */
extern bool page_has_room_for_update(WriteForecast *forecast, const PartialRow *old);

/* routing.c */
extern bool route_once(PartialRow *row, Oid *partition);
extern PartialRow *route_to_leaf(WriteForecast *forecast, PartialRow *row);
extern PartitionDesc partitions_of(const WriteTable *table);

static inline bool
write_table_is_partitioned(const WriteTable *table)
{
	return table->rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
}

#endif /* FURROW_PREFETCH_TABLES_H */
