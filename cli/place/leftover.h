/*
 * leftover.h
 *	  Tables on the nodes that are not, or no longer, tablets.
 */
#ifndef FURROW_CLI_LEFTOVER_H
#define FURROW_CLI_LEFTOVER_H

#include "shared/table.h"

/* The comments that show a node's tables to be ours.  A tablet's ends with its token. */
#define PLACEMENT_FORMAT "1"
#define PARENT_MARK "pg_furrow parent, format " PLACEMENT_FORMAT
#define TABLET_MARK "pg_furrow tablet, format " PLACEMENT_FORMAT ", "

extern char *leftover_declare(Db *db, const Table *table, const Node *node, const char *remote_name,
							  const char *token);
extern void leftover_sweep(const Table *table);
extern void leftover_lock_node(Db *db, const Table *table);
extern char *leftover_comment_on(Db *db, const char *relation);

#endif /* FURROW_CLI_LEFTOVER_H */
