/*
 * slicing.h
 *	  What :slice stands for in the user's statement.
 */
#ifndef FURROW_CLI_SLICING_H
#define FURROW_CLI_SLICING_H

#include "shared/slice_key.h"
#include "shared/statement.h"

typedef struct Slicing
{
	/* If there is no key, this has :lo and :hi, and the slices are ranges of hash codes. */
	const Statement *statement;
	const SliceKey *key;
	SliceBounds bounds; /* for the caller to fill in, if there is a key */
} Slicing;

extern Slicing slicing_choose(Db *db, const Statement *statement);
extern char *slicing_whole_sql(const Statement *statement);
extern char *slicing_sql(const Slicing *slicing, int slice);
extern void slicing_warn_of_full_scans(Db *db, const Slicing *slicing);

#endif /* FURROW_CLI_SLICING_H */
