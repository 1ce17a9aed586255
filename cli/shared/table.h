/*
 * table.h
 *	  A table, its tablets, and the nodes that hold them.
 */
#ifndef FURROW_CLI_TABLE_H
#define FURROW_CLI_TABLE_H

#include "shared/db.h"

/* Names of relations are quoted for SQL, and come with their schema unless "bare". */
typedef struct Tablet
{
	char *name;
	int start;
	int end;
	char *leader;
	int64 size;
	bool is_readable; /* under its own name */

	/* For a tablet on another server. */
	char *server;
	char *remote_name;

	Node *node; /* its leader, or NULL if we cannot tell how to reach that */
} Tablet;

typedef struct Table
{
	char *oid;
	char *name;
	char *bare_name;
	char *schema;
	char *owner;
	bool has_row_security;
	bool is_partitioned;

	/* Set by table_load_tablets(). */
	char *code; /* the hash code of the key, in SQL, or NULL */
	Tablet *tablets;
	int ntablets;
	bool covers_all_codes; /* every hash code has a tablet */
	bool is_placed;		   /* some tablet is a foreign table */
} Table;

extern Table *table_find(Db *db, const char *name);
extern void table_load_tablets(Db *db, Table *table);
extern void table_require_tablets(const Table *table);
extern char *table_column_list(Db *db, const Table *table, char **names);
extern char *table_comment(Db *db, const char *relation);
extern Node *table_node_of_server(Db *db, const char *server);

#endif /* FURROW_CLI_TABLE_H */
