/*
 * indexes.h
 *	  The furrow indexes that must be rebuilt, or may have to be.
 */
#ifndef FURROW_CLI_INDEXES_H
#define FURROW_CLI_INDEXES_H

#include "check/library.h"

typedef struct SuspectIndex
{
	const char *name;	/* quoted, with its schema */
	const char *action; /* "replace", "reindex" or "check" */
	const char *advice;
	bool is_broken;
} SuspectIndex;

typedef struct SuspectIndexes
{
	SuspectIndex *items;
	int count;
	const char *tables; /* their tables' OIDs, as an SQL array */
} SuspectIndexes;

/* The relations of this database on which a query would have to wait for a lock. */
#define LOCKED_RELATIONS                                                                           \
	"(SELECT relation FROM pg_locks JOIN pg_database d ON d.oid = database"                        \
	" WHERE datname = current_database() AND locktype = 'relation'"                                \
	"     AND mode = 'AccessExclusiveLock')"

extern SuspectIndexes indexes_examine(Db *db, const Library *library);

#endif /* FURROW_CLI_INDEXES_H */
