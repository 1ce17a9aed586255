/*
 * stage.h
 *	  Loads files by way of temporary tables.
 */
#ifndef FURROW_CLI_STAGE_H
#define FURROW_CLI_STAGE_H

#include "import/batch.h"

/* The column that numbers the rows.  No table is likely to have one of this name. */
#define STAGE_NUMBER "\"pg_furrow: row\""

/* A batch's rows, numbered from 1 across all its files. */
typedef struct Stage
{
	const Batch *batch;
	int64 *ends; /* the number of each load's last row */
	int nfilled; /* loads; fewer than all if the next one has failed */
} Stage;

extern PGresult *stage_fill(Db *db, Stage *stage, const Batch *batch);
extern PGresult *stage_insert(Db *db, const Stage *stage, int64 after, int64 last);
extern char *stage_table_of(const Stage *stage, int load);
extern char *stage_rows_of(const Stage *stage, int load);

#endif /* FURROW_CLI_STAGE_H */
