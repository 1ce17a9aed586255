/*
 * checks.h
 *	  Gives a tablet's copy the CHECK constraints that it needs.
 */
#ifndef FURROW_CLI_CHECKS_H
#define FURROW_CLI_CHECKS_H

#include "shared/db.h"

/* The constraint that holds a tablet on a node to its hash codes. */
#define RANGE_CHECK "furrow_hash_range"

/* A CHECK that proves a table fit for its bounds, so that ATTACH PARTITION need not read it. */
#define BOUND_CHECK "furrow_partition_bound"

extern void checks_put_off_unvalidated(Db *db, const char *parent, const char *copy);
extern void checks_add_missing(Db *from, const char *model, Db *to, const char *table);

#endif /* FURROW_CLI_CHECKS_H */
