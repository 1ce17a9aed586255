/*
 * opened_columns.h
 *	  Learns which of a node's columns a statement opens, and so which large values it will fetch.
 */
#ifndef FURROW_PREFETCH_OPENED_COLUMNS_H
#define FURROW_PREFETCH_OPENED_COLUMNS_H

#include "access/detoast.h"
#include "common/compat.h"
#include "lib/ilist.h"
#include "prefetch/index/toast_index.h"

/* We read ahead for this many columns of a row. */
#define MAX_OPENED_COLUMNS 16

typedef struct OpenedColumn
{
	AttrNumber number;
	int32 first_chunk; /* a function such as substr() fetches only some */
	int32 last_chunk;
	int64 opened_at; /* in OpenedColumns.nvalues */
	int nconditions; /* a row must pass this many of the node's before the column is opened */
} OpenedColumn;

typedef struct OpenedColumns
{
	PlanState *node; /* NULL for a COPY, or for values whose rows we cannot see */
	int64 nvalues;	 /* that have been fetched; the owner counts them */
	int ncolumns;
	OpenedColumn columns[MAX_OPENED_COLUMNS]; /* in the order in which they are opened */

	/* Private to opened_columns.c */
	List *conditions; /* an EarlyExpr for each of the node's, or NULL in its place */
	bool compiled;
	dlist_node link;
	MemoryContextCallback unlink;
} OpenedColumns;

typedef struct ExpectedValue
{
	Oid toast_table;
	ChunkRange chunks;
} ExpectedValue;

extern OpenedColumns *opened_columns_begin(PlanState *node);
extern OpenedColumns *opened_columns_find(const PlanState *node);
extern int opened_columns_learn(OpenedColumns *opened, AttrNumber number, const ChunkRange *chunks);
extern int opened_columns_expect(OpenedColumns *opened, TupleTableSlot *row, int first_column,
								 bool present_run, ExpectedValue values[MAX_OPENED_COLUMNS]);
extern bool row_has_large_value(TupleTableSlot *row, int column, varatt_external *pointer);

#endif /* FURROW_PREFETCH_OPENED_COLUMNS_H */
