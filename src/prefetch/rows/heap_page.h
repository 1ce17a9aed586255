/*
 * heap_page.h
 *	  Copies rows off a table page that the scan itself may never come to.
 */
#ifndef FURROW_PREFETCH_HEAP_PAGE_H
#define FURROW_PREFETCH_HEAP_PAGE_H

#include "access/htup.h"
#include "nodes/pg_list.h"
#include "storage/bufmgr.h"
#include "utils/snapshot.h"

extern HeapTuple heap_page_row(Relation table, Snapshot snapshot, const ItemPointerData *tid);
extern List *heap_page_rows(Relation table, Buffer buffer, Snapshot snapshot,
							const ItemPointerData *tids, int ntids);

#endif /* FURROW_PREFETCH_HEAP_PAGE_H */
