/*
 * hierarchy.h
 *	  Finds out whether partitions or inheriting tables have changed under an export.
 */
#ifndef FURROW_CLI_HIERARCHY_H
#define FURROW_CLI_HIERARCHY_H

#include "shared/db.h"

/* All are text that only the server reads. */
typedef struct HierarchyHistory
{
	const char *before;		   /* hierarchy_read() at the start */
	const char *after;		   /* and at the end */
	const char *keepers_locks; /* hierarchy_locked_relations() of the keeper */
} HierarchyHistory;

extern char *hierarchy_read(Db *db);
extern char *hierarchy_locked_relations(Db *db);
extern void hierarchy_check(Db *reader, const HierarchyHistory *history);

#endif /* FURROW_CLI_HIERARCHY_H */
