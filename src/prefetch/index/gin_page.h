/*
 * gin_page.h
 *	  Reads GIN pages that the scan itself may never come to.
 */
#ifndef FURROW_PREFETCH_GIN_PAGE_H
#define FURROW_PREFETCH_GIN_PAGE_H

#include "access/gin_private.h"
#include "prefetch/index/index_file.h"

/* No tree in a GIN index is this deep.  A longer descent is going in circles. */
#define GIN_MAX_DESCENT 32

/* A key as the entry tree orders it. */
typedef struct GinKey
{
	OffsetNumber column;
	GinNullCategory category;
	Datum value;
} GinKey;

extern Buffer gin_lock_page(IndexFile *file, BlockNumber block, uint16 kind);
extern IndexTuple gin_read_entry(GinState *state, Page page, int offset, GinKey *key);
extern int gin_first_entry_at(GinState *state, Page page, const GinKey *key);
extern int gin_posting_children(Page page);
extern int gin_posting_child_for(Page page, const ItemPointerData *tid);
extern int64 gin_pending_length(Relation index, BlockNumber *head);

#endif /* FURROW_PREFETCH_GIN_PAGE_H */
