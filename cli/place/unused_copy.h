/*
 * unused_copy.h
 *	  Tables on the nodes that are not, or no longer, tablets.
 */
#ifndef FURROW_CLI_UNUSED_COPY_H
#define FURROW_CLI_UNUSED_COPY_H

#include "shared/table.h"

/* The comments that show a node's tables to be ours.  A tablet's ends with its token. */
#define PLACEMENT_FORMAT "1"
#define PARENT_COMMENT "pg_furrow parent, format " PLACEMENT_FORMAT
#define TABLET_COMMENT "pg_furrow tablet, format " PLACEMENT_FORMAT ", "
#define LOCAL_COPY_COMMENT "pg_furrow copy, format " PLACEMENT_FORMAT ", for "

/* With the token, this begins the name of all that a move makes for its own use. */
#define MOVE_PREFIX "furrow_move_"

extern char *unused_copy_declare(Db *db, const Table *table, const Node *node,
								 const char *remote_name, const char *token);
extern void unused_copy_drop_all(const Table *table);
extern void unused_copy_lock_node(Db *db, const Table *table);

#endif /* FURROW_CLI_UNUSED_COPY_H */
