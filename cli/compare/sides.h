/*
 * sides.h
 *	  The two tables, and how their columns match.
 */
#ifndef FURROW_CLI_SIDES_H
#define FURROW_CLI_SIDES_H

#include "shared/table.h"

/* The first side is --table, and the second is its copy behind --with. */
#define SIDES 2

/* How a column's values are hashed.  A domain counts as its base type. */
typedef enum ValueKind
{
	VALUE_INTEGER,
	VALUE_UUID,
	VALUE_BYTEA,
	VALUE_JSONB,
	VALUE_BUILT_IN, /* by its cast to text */
	VALUE_OTHER		/* by its output function, since a cast may differ from that */
} ValueKind;

typedef struct Column
{
	char *name; /* quoted */
	ValueKind kind;
} Column;

/* A table, or a share: the part of one that a single server reads. */
typedef struct Side
{
	int number; /* 0 or 1 */
	const Node *node;
	Table *table; /* for a leader's share, just a name, which is a subquery */
	char *encoding;
	int64 expected_rows; /* by the statistics, or 0 */
} Side;

typedef struct Comparison
{
	Side sides[SIDES];
	Side *shares; /* that make up both sides, each on a node of its own */
	int nshares;
	Column *columns; /* the key's come first */
	int ncolumns;
	int nkeys;
	bool encodings_differ;
	int processes; /* that each server may use */
} Comparison;

extern void sides_describe(Comparison *comparison, const Node *other);
extern Db *sides_begin_reading(const Comparison *comparison, const Side *share);
extern void sides_send_query(Db *db, const char *query);
extern PGresult *sides_next_row(Db *db);

#endif /* FURROW_CLI_SIDES_H */
