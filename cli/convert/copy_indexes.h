/*
 * copy_indexes.h
 *	  Gives the copy the indexes of the table.
 */
#ifndef FURROW_CLI_COPY_INDEXES_H
#define FURROW_CLI_COPY_INDEXES_H

#include "convert/conversion.h"
#include "shared/capture.h"

extern void copy_indexes_rehearse(Db *db, const Conversion *conversion);
extern bool copy_indexes_build(const Conversion *conversion, const Capture *capture);
extern PGresult *copy_indexes_renames(Db *db, const Conversion *conversion);

#endif /* FURROW_CLI_COPY_INDEXES_H */
