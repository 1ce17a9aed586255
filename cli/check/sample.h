/*
 * sample.h
 *	  Chooses the tables and the blocks whose reads are timed.
 */
#ifndef FURROW_CLI_SAMPLE_H
#define FURROW_CLI_SAMPLE_H

#include "shared/db.h"

/* Every connection locks all of them and their indexes, so they are few. */
#define MAX_SAMPLE_TABLES 8

typedef struct SampleTable
{
	const char *name; /* quoted, with its schema */
	int64 blocks;
} SampleTable;

typedef struct SampleBlock
{
	int table; /* its place in Sample.tables */
	uint32 number;
} SampleBlock;

typedef struct Sample
{
	SampleTable tables[MAX_SAMPLE_TABLES]; /* the largest first */
	int ntables;
	const char *tablespace; /* of them all, quoted */
	int64 bytes;			/* of them all */
	int passed_over;		/* tables that we may not or cannot read */
	SampleBlock *blocks;	/* all different, in random order */
	int nblocks;
} Sample;

extern Sample sample_choose(Db *db, const char *avoided_tables, int most_blocks);

#endif /* FURROW_CLI_SAMPLE_H */
