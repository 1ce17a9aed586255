/*
 * split.h
 *	  Cuts an export into pieces that together hold each row once.
 */
#ifndef FURROW_CLI_SPLIT_H
#define FURROW_CLI_SPLIT_H

#include "shared/workers.h"
#include "shared/db.h"
#include "shared/statement.h"

typedef struct Split
{
	const char *method;
	Pieces pieces;
	const Statement *statement; /* for the pieces that have no query of their own */
	const char *whole;			/* a query for all rows, on the coordinator */
	int64 expected_rows;		/* or 0 */

	const char *table; /* these two are NULL for a query */
	const char *columns;
	int inheriting_tables;	  /* direct children whose rows are included; partitions don't count */
	const char *placed_table; /* those whose tablets are read on their leaders, or NULL */
	bool through_fdw;		  /* some rows come through foreign tables */
	const char *why_not_direct;
	const char *hash_key;	  /* the SQL whose hash codes bound the pieces of a table, or NULL */
	const char *column_types; /* as a JSON array, for a folder's manifest */

	/* If not NULL, this split only joins those of several tables, and has their pieces in order. */
	struct Split **tables;
	int ntables;
} Split;

extern Split *split_table(Db *db, const char *name, bool only);
extern Split *split_join(Split **tables, int count);
extern int split_table_of_piece(const Split *split, int piece);
extern Split *split_statement(Db *db, const Statement *statement);
extern char *split_query_of(const Split *split, const Piece *piece);
extern bool split_is_by_tablet(const Split *split);
extern char **split_statements_for_locks(const Split *split, const Node *node);

#endif /* FURROW_CLI_SPLIT_H */
