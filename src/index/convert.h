/*
 * convert.h
 *	  Finds the values of a column's type that equal a value of another type.
 */
#ifndef FURROW_INDEX_CONVERT_H
#define FURROW_INDEX_CONVERT_H

#include "index/zones.h"

/* Only a timestamptz can have more than one equal. */
#define MAX_EQUALS MAX_LOCAL_TIMES

extern bool convert_is_possible(Oid from, Oid to);
extern int convert_to_equals(Oid from, Oid to, Datum value, Datum equals[MAX_EQUALS]);

static inline bool
convert_is_datetime(Oid type)
{
	return type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

#endif /* FURROW_INDEX_CONVERT_H */
