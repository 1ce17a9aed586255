/*
 * writes.h
 *	  Tells which blocks the change of one row will read.  See README.md.
 *
 * As with probes, a pass reads only pages that are in the pool, and names those
 * that stop it.  The caller makes another when the awaited ones have arrived.
 * All that a pass makes is in the current memory context, and must not be used
 * in the next.
 */
#ifndef FURROW_PREFETCH_WRITES_H
#define FURROW_PREFETCH_WRITES_H

#include "prefetch/core/brief_locks.h"
#include "prefetch/index/index_file.h"
#include "prefetch/writes/partial_rows.h"

typedef struct WriteForecast
{
	BlockNamer name;
	void *arg;
	BriefLocks *locks;
	struct PageClaims *claims; /* see page_room.c; made when first needed */
	int searches;			   /* of indexes, in this pass */
} WriteForecast;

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
