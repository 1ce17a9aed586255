/*
 * index.h
 *	  An index of a table with tablets, in words that every server takes.
 */
#ifndef FURROW_CLI_ALTER_INDEX_H
#define FURROW_CLI_ALTER_INDEX_H

#include "alter/change.h"
#include "shared/definition.h"
#include "shared/table.h"

extern Table *index_find_table(Db *db, const char *name);
extern IndexDefinition *index_describe(Db *db, const Change *change, const Table *table);
extern char *index_statement(const IndexDefinition *index, const Table *table);
extern void index_build_on_tablet(const IndexDefinition *index, const Tablet *tablet);

#endif /* FURROW_CLI_ALTER_INDEX_H */
