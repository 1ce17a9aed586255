/*
 * rows.h
 *	  Gets from the table what an entry does not say.
 */
#ifndef FURROW_INDEX_ROWS_H
#define FURROW_INDEX_ROWS_H

#include "access/tableam.h"
#include "index/entry.h"
#include "nodes/execnodes.h"

typedef struct RowReader
{
	Relation index;
	IndexFetchTableData *fetch;
	TupleTableSlot *slot;
	IndexInfo *info; /* these two are made for the first row's values */
	EState *estate;
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];
} RowReader;

extern RowReader *rows_begin(Relation table, Relation index);
extern void rows_prefetch(Relation table, ItemPointer tid);
extern bool rows_fetch(RowReader *reader, ItemPointerData tid, Snapshot snapshot, bool *all_dead);
extern void rows_compute_values(RowReader *reader);
extern void rows_end(RowReader *reader);

#endif /* FURROW_INDEX_ROWS_H */
