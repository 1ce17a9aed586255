/*
 * sums.h
 *	  Finds the slices whose sums differ.
 */
#ifndef FURROW_CLI_SUMS_H
#define FURROW_CLI_SUMS_H

#include "compare/digest.h"

typedef struct Sums
{
	int64 rows;			  /* in the first table */
	Selection differing;  /* its slices are malloc'd */
	int64 differing_rows; /* in those slices, on both sides together */
} Sums;

extern Sums sums_compare(const Comparison *comparison);

#endif /* FURROW_CLI_SUMS_H */
