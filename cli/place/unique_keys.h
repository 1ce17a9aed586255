/*
 * unique_keys.h
 *	  Hands a table's unique keys to its tablets, and back.
 */
#ifndef FURROW_CLI_UNIQUE_KEYS_H
#define FURROW_CLI_UNIQUE_KEYS_H

#include "shared/table.h"

extern char *unique_keys_list(Db *db, const Table *table);
extern void unique_keys_hand_down(Table *table);
extern void unique_keys_restore(const Table *table);

#endif /* FURROW_CLI_UNIQUE_KEYS_H */
