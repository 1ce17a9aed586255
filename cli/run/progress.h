/*
 * progress.h
 *	  Which slices of a named run are done.
 */
#ifndef FURROW_CLI_PROGRESS_H
#define FURROW_CLI_PROGRESS_H

#include "shared/workers.h"
#include "shared/options.h"
#include "shared/slice_key.h"

typedef struct Progress
{
	/* From the caller. */
	const char *schema;	   /* quoted */
	const char *statement; /* in canonical form */
	const Table *table;	   /* that it changes, or NULL */
	const SliceKey *key;   /* whose ranges are the slices, or NULL for hash codes */

	/* From progress_read(). */
	int slices;				  /* 0 for a run that has not begun */
	char *first_xid;		  /* the transaction that began it or last added a server, or NULL */
	bool is_done[HASH_CODES]; /* by hash code, or with a key by slice */

	/* With a key: from progress_read() if the run has begun, and otherwise from the caller. */
	SliceBounds bounds;
	char *bounds_id;
} Progress;

extern void progress_read(Progress *progress, Db *db);
extern void progress_open(Progress *progress, const Pieces *pieces, int slices);
extern bool progress_claim(const Progress *progress, Db *db, const Piece *piece);
extern void progress_forget(const Progress *progress);

#endif /* FURROW_CLI_PROGRESS_H */
