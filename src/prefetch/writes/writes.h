/*
 * writes.h
 *	  Tells which blocks the change of one row will read.  See README.md.
 *
 * A pass is one attempt at that.  It never waits for the disk: it reads only pages
 * that are in the buffer pool, and "names" each block that is not, by calling
 * WriteForecast.name, so that the caller can request it.  A block is "awaited" if
 * its contents would lead to further blocks, as an inner page of an index does.
 * The caller makes another pass when the awaited blocks have arrived.
 *
 * All that a pass makes is in the current memory context, and must not be used
 * in the next.
 */
#ifndef FURROW_PREFETCH_WRITES_H
#define FURROW_PREFETCH_WRITES_H

#include "prefetch/core/brief_locks.h"
#include "prefetch/index/index_file.h"
#include "prefetch/writes/partial_rows.h"

/* The state that a source keeps across its passes. */
typedef struct WriteForecast
{
	BlockNamer name;		   /* is called for each block that is not in the buffer pool */
	void *arg;				   /* its first argument */
	BriefLocks *locks;		   /* the relations that are open for this step */
	struct PageClaims *claims; /* see page_room.c; made when first needed */
	int searches;			   /* of indexes, in this pass */
} WriteForecast;

/* The result of a search for stored rows.  The caller zeroes it, and sets "fetch". */
typedef struct FoundRows
{
	bool fetch;	  /* set by the caller, if it needs the rows and not only their blocks */
	bool pending; /* a block is awaited, so that there may be more */
	List *rows;	  /* PartialRows */
} FoundRows;

/* tables.c */
extern void write_pass_begin(WriteForecast *forecast);
extern WriteTable *write_table_open(WriteForecast *forecast, Oid relid);

/* changes.c */
extern void foresee_insert(WriteForecast *forecast, PartialRow *row);
extern PartialRow *foresee_update(WriteForecast *forecast, WriteTable *root, PartialRow *old,
								  PartialRow *changes);
extern void foresee_delete(WriteForecast *forecast, PartialRow *old);
extern bool delete_needs_row(const WriteTable *table);

/* finding.c */
extern void find_by_tid(WriteForecast *forecast, WriteTable *table, const ItemPointerData *tid,
						FoundRows *found);
extern PartialRow *find_own_version(WriteForecast *forecast, Oid relid, const ItemPointerData *tid);
extern void find_by_key(WriteForecast *forecast, PartialRow *key, FoundRows *found);
extern void find_conflict(WriteForecast *forecast, PartialRow *row, const List *arbiters,
						  FoundRows *found);

#endif /* FURROW_PREFETCH_WRITES_H */
