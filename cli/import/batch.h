/*
 * batch.h
 *	  The files that one transaction loads.
 */
#ifndef FURROW_CLI_BATCH_H
#define FURROW_CLI_BATCH_H

#include "import/ledger.h"
#include "shared/workers.h"

/* A file's rows within some ranges of hash codes. */
typedef struct Load
{
	const Target *target;
	const Part *part;
	Ranges ranges;
	char *filter; /* the condition that picks those rows, or NULL if they are all of the file's */
} Load;

/* One load, or those of a cycle, in which each target's are next to each other. */
typedef struct Batch
{
	Load *loads;
	int count;
} Batch;

/* The batches that may run at the same time.  Each is the work of the piece with its number. */
typedef struct Level
{
	Pieces pieces;
	Batch *batches;
} Level;

extern int batch_add_target(Level *level, const Target *target, const Ranges *done);

#endif /* FURROW_CLI_BATCH_H */
