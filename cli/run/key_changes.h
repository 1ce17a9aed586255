/*
 * key_changes.h
 *	  Statements that would put rows into slices that are still to come.
 */
#ifndef FURROW_CLI_KEY_CHANGES_H
#define FURROW_CLI_KEY_CHANGES_H

#include "shared/plan.h"
#include "shared/slice_key.h"

extern void key_changes_check(Db *db, const Statement *statement, const Plan *plan,
							  const SliceKey *key);

#endif /* FURROW_CLI_KEY_CHANGES_H */
