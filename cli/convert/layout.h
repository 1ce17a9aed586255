/*
 * layout.h
 *	  What the table shall become.
 */
#ifndef FURROW_CLI_LAYOUT_H
#define FURROW_CLI_LAYOUT_H

#include "shared/table.h"

typedef struct Layout
{
	int tablets;		/* 0 for a plain table */
	char *partition_by; /* as the server prints it, or empty */
	char *key;			/* the text of an array of the names of its columns */

	/* Tablets that are partitioned by an expression can have unique keys only each for itself. */
	bool has_unique_keys;
} Layout;

extern Layout layout_choose(Db *db, const Table *table);
extern bool layout_is_that_of(Db *db, const Layout *layout, const Table *table);
extern char *layout_describe(int tablets, const char *partition_by);

#endif /* FURROW_CLI_LAYOUT_H */
