/*
 * slice_sample.h
 *	  Chooses the bounds of slices from a sample of a table's blocks.
 */
#ifndef FURROW_CLI_SLICE_SAMPLE_H
#define FURROW_CLI_SLICE_SAMPLE_H

#include "shared/slice_key.h"

extern int slice_sample_default_slices(Db *db, const Table *table);
extern SliceBounds slice_sample_bounds(Db *db, const SliceKey *key, int slices);

#endif /* FURROW_CLI_SLICE_SAMPLE_H */
