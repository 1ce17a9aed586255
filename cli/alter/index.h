/*
 * index.h
 *	  An index of a table with tablets, in words that every server takes.
 */
#ifndef FURROW_CLI_ALTER_INDEX_H
#define FURROW_CLI_ALTER_INDEX_H

#include "alter/change.h"
#include "shared/table.h"

typedef struct TableIndex
{
	char *name;			 /* on the coordinator, quoted and without its schema */
	char *columns;		 /* from USING on */
	char *local_columns; /* the same with any TABLESPACE, which a node may lack */
	char *signature;	 /* COMPARABLE_INDEX */
	char *twins;		 /* an array of the quoted names of the table's other indexes with that */
	char *schemas;		 /* as from definition_equality_schemas() */
	bool is_unique;
} TableIndex;

extern Table *index_find_table(Db *db, const char *oid);
extern TableIndex *index_describe(Db *db, const Change *change, const Table *table);
extern char *index_statement(const TableIndex *index, const char *name, const Table *table);
extern void index_start_on_node(Db *db, const TableIndex *index, const Table *table);
extern void index_drop_on_node(Db *db, const TableIndex *index, const Table *table);
extern void index_check_equalities(const TableIndex *index, const Node *node);
extern void index_build_on_tablet(const TableIndex *index, const Tablet *tablet);
extern void index_drop_from_tablet(const TableIndex *index, const Tablet *tablet);

#endif /* FURROW_CLI_ALTER_INDEX_H */
