/*
 * apply.h
 *	  Makes a change on one server, in a transaction that the caller commits.
 */
#ifndef FURROW_CLI_APPLY_H
#define FURROW_CLI_APPLY_H

#include "alter/index.h"

extern void apply_on_coordinator(Db *db, const Change *change, const Table *table);
extern char *apply_statement_for_nodes(const Change *change, const Table *table,
									   const TableIndex *index);
extern void apply_start_on_node(Db *db, const Change *change, const Table *table,
								const TableIndex *index);
extern void apply_constraint_names(Db *home, Db *db, const Table *table);

#endif /* FURROW_CLI_APPLY_H */
