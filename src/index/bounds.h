/*
 * bounds.h
 *	  What a scan's keys allow of the sorted columns, within any one hash.
 */
#ifndef FURROW_INDEX_BOUNDS_H
#define FURROW_INDEX_BOUNDS_H

#include "index/entry.h"
#include "index/keys.h"

/* A value to compare a column with. */
typedef struct Bound
{
	Datum value;
	bool isnull; /* which comes after every other value */
	bool inclusive;
	Oid type;
	FmgrInfo *compare; /* takes the column's value first; NULL if there is no such bound */
} Bound;

typedef struct ColumnBounds
{
	Bound lower;
	Bound upper;
	Oid collation;

	/* If a list allows only some values between them: those, in order, and how to compare one. */
	const Datum *points;
	int npoints;
	Bound point;
} ColumnBounds;

/* A comparison of consecutive sorted columns with a row of values. */
typedef struct RowBound
{
	int first;
	int count;
	Bound *members;
	bool is_upper;
	bool inclusive;
	bool is_tightest; /* it lies within its first column's own bound on that side */
} RowBound;

/* Sorted columns count from 0 here. */
typedef struct Bounds
{
	int ncolumns;		   /* up to the last that has a condition */
	ColumnBounds *columns; /* allocated once for a scan, when first needed */
	RowBound *rows;
	int nrows;
} Bounds;

/* bounds.c */
extern bool bounds_prepare(Bounds *bounds, Keys *keys);

/* seek.c */
extern void seek_first(const Bounds *bounds, Position *position, int column, bool forward);
extern bool seek_within_hash(const Bounds *bounds, Position *position, bool forward);
extern bool seek_rows_admit(const Bounds *bounds, const Position *position);

#endif /* FURROW_INDEX_BOUNDS_H */
