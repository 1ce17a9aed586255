/*
 * tablet_keys.h
 *	  Finds the tablets of a placed table that lack a unique key of the others.
 */
#ifndef FURROW_CLI_CHECK_TABLET_KEYS_H
#define FURROW_CLI_CHECK_TABLET_KEYS_H

#include "shared/table.h"

extern void tablet_keys_collect(Db *db, const Tablet *tablet, StringInfo keys);
extern PGresult *tablet_keys_missing(Db *db, StringInfo keys);

#endif /* FURROW_CLI_CHECK_TABLET_KEYS_H */
