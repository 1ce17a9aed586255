/*
 * digest.h
 *	  The queries that hash a table's rows.
 */
#ifndef FURROW_CLI_DIGEST_H
#define FURROW_CLI_DIGEST_H

#include "compare/sides.h"

/* No query names or returns more slices than this, which bounds our memory. */
#define MAX_SLICES 65536

/* With this modulus, a slice is the hash of one key. */
#define SLICE_PER_KEY PG_INT64_MAX

/* The rows whose key's hash, divided by the modulus, leaves one of these remainders. */
typedef struct Selection
{
	int64 modulus;
	int64 *slices;
	int count;
} Selection;

extern void digest_start(const Comparison *comparison);
extern char *digest_sums_query(const Side *side, const Selection *within, int64 modulus);
extern char *digest_rows_query(const Comparison *comparison, const Side *side,
							   const Selection *within);

#endif /* FURROW_CLI_DIGEST_H */
