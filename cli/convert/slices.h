/*
 * slices.h
 *	  Copies the rows, a range of blocks at a time.
 */
#ifndef FURROW_CLI_SLICES_H
#define FURROW_CLI_SLICES_H

#include "convert/conversion.h"
#include "shared/capture.h"

extern void slices_plan(Db *db, const Conversion *conversion);
extern bool slices_copy(const Conversion *conversion, const Capture *capture);

#endif /* FURROW_CLI_SLICES_H */
