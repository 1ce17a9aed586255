/*
 * coverage.h
 *	  Refuses a statement whose slices would miss rows.
 */
#ifndef FURROW_CLI_COVERAGE_H
#define FURROW_CLI_COVERAGE_H

#include "shared/workers.h"
#include "shared/db.h"
#include "shared/statement.h"

/* How a run that has begun differs from a new one. */
typedef struct Resumption
{
	/* The transaction that began the run, or NULL if the rows' xmin cannot be compared with it. */
	const char *first_xid;
} Resumption;

extern void coverage_check(Db *db, const Statement *statement, const Pieces *slices,
						   const Resumption *resumption);

#endif /* FURROW_CLI_COVERAGE_H */
