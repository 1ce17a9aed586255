/*
 * replace.h
 *	  Puts the copy in the place of the table, with all that hangs on that.
 */
#ifndef FURROW_CLI_REPLACE_H
#define FURROW_CLI_REPLACE_H

#include "convert/conversion.h"

extern char *replace_relations_to_lock(Db *db, const Conversion *conversion);
extern void replace_table(Db *db, const Conversion *conversion);

#endif /* FURROW_CLI_REPLACE_H */
