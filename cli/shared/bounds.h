/*
 * bounds.h
 *	  Finds the conditions in which a statement uses :lo and :hi.
 */
#ifndef FURROW_CLI_BOUNDS_H
#define FURROW_CLI_BOUNDS_H

#include "shared/statement.h"

/* A statement or a subquery whose conditions compare something with both bounds. */
typedef struct BoundedQuery
{
	/* False if other parts of the statement may account for the rows that this one leaves out. */
	bool is_decisive;

	/* If it is all in the manual's form, as in f(key) >= :lo AND f(key) < :hi, the name of f. */
	char *function;

	/* The comparisons, as they were written, for messages. */
	char *comparisons;

	/* What precedes a column of the table that is compared: "alias." or "". */
	char *qualifier;

	/* A query for the rows that no slice takes has these parts, with further conditions between. */
	char *query_start;
	char *query_end;

	struct BoundedQuery *next;
} BoundedQuery;

extern BoundedQuery *bounds_find_queries(const Statement *searched, const char *slices);

#endif /* FURROW_CLI_BOUNDS_H */
