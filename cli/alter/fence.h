/*
 * fence.h
 *	  Keeps clients from a column that a node has converted and the coordinator has not.
 */
#ifndef FURROW_CLI_FENCE_H
#define FURROW_CLI_FENCE_H

#include "alter/change.h"
#include "shared/table.h"

extern void fence_raise(Db *db, const Change *change, const Table *table);
extern void fence_lift(Db *db, const Change *change, const Table *table);

#endif /* FURROW_CLI_FENCE_H */
