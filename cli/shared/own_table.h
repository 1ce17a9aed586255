/*
 * own_table.h
 *	  The ordinary tables in which the tool keeps its progress.
 */
#ifndef FURROW_CLI_OWN_TABLE_H
#define FURROW_CLI_OWN_TABLE_H

#include "shared/db.h"

typedef struct OwnTable
{
	const char *schema; /* quoted */
	const char *name;
	const char *trusted_owner; /* that of the table whose progress it holds, or "" */
} OwnTable;

extern const char *own_table_schema(Db *db, const char *otherwise);
extern bool own_table_exists(Db *db, OwnTable table);
extern void own_table_create(Db *db, OwnTable table, const char *columns);

#endif /* FURROW_CLI_OWN_TABLE_H */
