/*
 * foreign_keys.h
 *	  Carries over the foreign keys from and to the table.
 */
#ifndef FURROW_CLI_FOREIGN_KEYS_H
#define FURROW_CLI_FOREIGN_KEYS_H

#include "convert/conversion.h"

extern PGresult *foreign_keys_drop(Db *db, const Conversion *conversion);
extern void foreign_keys_add(Db *db, const Conversion *conversion, const PGresult *keys);
extern void foreign_keys_validate(const Conversion *conversion);

#endif /* FURROW_CLI_FOREIGN_KEYS_H */
