/*
 * progress.h
 *	  Which slices of a named run are done.
 */
#ifndef FURROW_CLI_PROGRESS_H
#define FURROW_CLI_PROGRESS_H

#include "shared/workers.h"
#include "shared/options.h"
#include "shared/table.h"

typedef struct Progress
{
	/* From the caller. */
	const char *schema;	   /* quoted */
	const char *statement; /* in canonical form */
	const Table *table;	   /* that it changes, or NULL */

	/* From progress_read(). */
	int slices;		 /* 0 for a run that has not begun */
	char *first_xid; /* the transaction that began it or last added a server, or NULL */
	bool is_done[HASH_CODES];
} Progress;

extern void progress_read(Progress *progress, Db *db);
extern void progress_open(const Progress *progress, const Pieces *pieces, int slices);
extern bool progress_claim(const Progress *progress, Db *db, const Piece *piece);
extern void progress_forget(const Progress *progress);

#endif /* FURROW_CLI_PROGRESS_H */
