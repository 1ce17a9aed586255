/*
 * empty_copy.h
 *	  Makes the table that will take the place of the old one.
 */
#ifndef FURROW_CLI_EMPTY_COPY_H
#define FURROW_CLI_EMPTY_COPY_H

#include "convert/conversion.h"

extern void empty_copy_create(Db *db, const Conversion *conversion);
extern void empty_copy_name_parts(Db *db, const Conversion *conversion, const char *parent);

#endif /* FURROW_CLI_EMPTY_COPY_H */
