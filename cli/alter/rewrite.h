/*
 * rewrite.h
 *	  Keeps old snapshots on the nodes from a table whose rows are rewritten.
 */
#ifndef FURROW_CLI_REWRITE_H
#define FURROW_CLI_REWRITE_H

#include "alter/change.h"
#include "shared/table.h"

extern char *rewrite_relations_to_lock(Db *db, const Change *change, const Table *table);
extern void rewrite_lock(Db *db, const char *relations);

#endif /* FURROW_CLI_REWRITE_H */
