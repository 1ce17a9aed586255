/*
 * partial_rows.h
 *	  Rows of which only some columns can be known, and only those are computed that are needed.
 */
#ifndef FURROW_PREFETCH_PARTIAL_ROWS_H
#define FURROW_PREFETCH_PARTIAL_ROWS_H

#include "executor/tuptable.h"

typedef struct WriteTable WriteTable;
typedef struct PartialRow PartialRow;

typedef enum ColumnState
{
	COLUMN_UNASKED,
	COLUMN_KNOWN,
	COLUMN_UNKNOWN,
	COLUMN_UNCHANGED /* only in a row that has the changes of an update */
} ColumnState;

/*
 * Supplies one column of a row, and returns its state.  *value is null on entry, and must
 * stay valid for the pass.  It is called at most once for each column.
 */
typedef ColumnState (*ColumnFetch)(const PartialRow *row, AttrNumber column, NullableDatum *value);

struct PartialRow
{
	WriteTable *table;
	ColumnFetch fetch;
	void *source; /* for that function */
	bool is_new;  /* its generated columns have yet to be computed */

	ItemPointerData tid; /* invalid unless it is stored, or its page is known */
	HeapTuple tuple;	 /* NULL unless it has been read from its page */
	PartialRow *old;	 /* the version that it replaces, or NULL */

	/* Private to partial_rows.c */
	TupleTableSlot *slot;
	ColumnState *states;
};

extern PartialRow *row_begin(WriteTable *table, ColumnFetch fetch, void *source, bool is_new);
extern PartialRow *row_from_tuple(WriteTable *table, HeapTuple tuple);
extern PartialRow *row_from_slot(WriteTable *table, TupleTableSlot *slot, bool is_new);
extern PartialRow *row_convert(PartialRow *row, WriteTable *table);
extern PartialRow *row_with_changes(PartialRow *old, PartialRow *changes);
extern ColumnState row_get(PartialRow *row, AttrNumber column, NullableDatum *value);
extern TupleDesc row_desc(const PartialRow *row);

/* fields.c */
extern ColumnState column_from_field(const PartialRow *row, AttrNumber column, const char *field,
									 int length, bool binary, NullableDatum *value);

#endif /* FURROW_PREFETCH_PARTIAL_ROWS_H */
