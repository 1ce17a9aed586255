/*
 * zones.h
 *	  Comparisons between local times and timestamptz, which break a B-tree family's rules.
 */
#ifndef FURROW_INDEX_ZONES_H
#define FURROW_INDEX_ZONES_H

#include "catalog/pg_type.h"
#include "datatype/timestamp.h"

/* Two local times can be one instant.  Changes of offset within a day could add to that. */
#define MAX_LOCAL_TIMES 4

extern int zones_local_times(TimestampTz instant, Timestamp times[MAX_LOCAL_TIMES]);
extern bool zones_local_bounds(TimestampTz instant, Timestamp *earliest, Timestamp *latest);
extern int zones_compare_as_instants(Datum a, Datum b);

/* Does a comparison of these two types convert the first by the session's time zone? */
static inline bool
zones_converts(Oid type, Oid compared_with)
{
	return compared_with == TIMESTAMPTZOID && (type == TIMESTAMPOID || type == DATEOID);
}

#endif /* FURROW_INDEX_ZONES_H */
