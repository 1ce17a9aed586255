/*
 * obstacles.h
 *	  Finds all that a conversion could not carry over.
 */
#ifndef FURROW_CLI_OBSTACLES_H
#define FURROW_CLI_OBSTACLES_H

#include "convert/conversion.h"

extern void obstacles_refuse(Db *db, const Conversion *conversion);
extern void obstacles_warn_of_functions(Db *db, const Conversion *conversion);

#endif /* FURROW_CLI_OBSTACLES_H */
