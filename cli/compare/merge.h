/*
 * merge.h
 *	  Finds the keys that differ, by merging the servers' sorted lists.
 */
#ifndef FURROW_CLI_MERGE_H
#define FURROW_CLI_MERGE_H

#include "compare/digest.h"
#include "compare/key.h"

typedef enum Difference
{
	KEY_MISSING, /* from the second table */
	KEY_EXTRA,
	KEY_CHANGED
} Difference;

#define DIFFERENCES (KEY_CHANGED + 1)

/* "slice" is the key's own, by the modulus SLICE_PER_KEY. */
typedef void (*DifferenceFound)(void *argument, Difference difference, const Key *key, int64 slice);

extern void merge_rows(const Comparison *comparison, const Selection *within, DifferenceFound found,
					   void *argument);

#endif /* FURROW_CLI_MERGE_H */
