/*
 * zones.c
 *	  Comparisons between local times and timestamptz, which break a B-tree family's rules.
 *
 * The server converts the local time by the session's time zone.  If clocks go
 * forward from 02:00 to 03:00, it takes 02:30 for 03:30.  So two timestamps can
 * equal one timestamptz, and 02:30 can be after a value that 03:00 is before.
 * Where a zone has skipped a whole day, two dates can be equal too.
 *
 * No other comparison in our operator families depends on a setting, merges
 * values, or changes their order.
 */
#include "postgres.h"

#include <limits.h>

#include "common/compat.h"
#include "index/zones.h"
#include "pgtime.h"
#include "utils/timestamp.h"

/*
 * How far from an instant we look for changes of the zone's offset.  An offset is
 * under a week, so the "reach" in zones_local_bounds() is at most a day and four
 * weeks.
 */
#define FARTHEST_CHANGE (29 * SECS_PER_DAY)

/*
 * Returns false if the zone's offset is constant around an instant, so that
 * local times compare with it in their own order.  Otherwise every local time
 * before "earliest" is less than it, and every one after "latest" is greater.
 */
bool
zones_local_bounds(TimestampTz instant, Timestamp *earliest, Timestamp *latest)
{
	if (TIMESTAMP_NOT_FINITE(instant))
		return false;

	pg_time_t when = timestamptz_to_time_t(instant);
	pg_time_t from = when - FARTHEST_CHANGE;
	pg_time_t change;
	long before;
	long after;
	int is_dst;
	long least = LONG_MAX;
	long greatest = LONG_MIN;

	for (; pg_next_dst_boundary(&from, &before, &is_dst, &change, &after, &is_dst,
								session_timezone) == 1 &&
		   change <= when + FARTHEST_CHANGE;
		 from = change)
	{
		/* To convert a local time, the server takes it for UTC and looks back by a day. */
		long reach = SECS_PER_DAY + 2 * (labs(before) + labs(after));

		if (change >= when - reach && change <= when + reach)
		{
			least = Min(least, Min(before, after));
			greatest = Max(greatest, Max(before, after));
		}
	}
	if (least >= greatest)
		return false;

	/* At the ends of the type's range these may be invalid, but they are only compared. */
	*earliest = instant + least * USECS_PER_SEC;
	*latest = instant + greatest * USECS_PER_SEC;
	return true;
}

/* Adds the local time that an offset gives, if the server takes that for the instant. */
static int
add_local_time(TimestampTz instant, long offset, Timestamp *times, int count)
{
	Timestamp local = instant + offset * USECS_PER_SEC;

	for (int i = 0; i < count; i++)
	{
		if (times[i] == local)
			return count;
	}
	if (!IS_VALID_TIMESTAMP(local) || compat_convert_time(timestamp2timestamptz, local) != instant)
		return count;
	if (count == MAX_LOCAL_TIMES)
		elog(ERROR, "too many local times equal one instant");
	times[count] = local;
	return count + 1;
}

/* Finds the local times that equal an instant, and returns how many there are. */
int
zones_local_times(TimestampTz instant, Timestamp times[MAX_LOCAL_TIMES])
{
	times[0] = instant;
	if (TIMESTAMP_NOT_FINITE(instant))
		return 1;

	pg_time_t when = timestamptz_to_time_t(instant);

	/* Where the server cannot find a local time's offset, it takes zero. */
	int count = add_local_time(instant, 0, times, 0);

	for (pg_time_t from = when - FARTHEST_CHANGE; from <= when + FARTHEST_CHANGE;)
	{
		pg_time_t change;
		long before;
		long after;
		int is_dst;
		int found = pg_next_dst_boundary(&from, &before, &is_dst, &change, &after, &is_dst,
										 session_timezone);

		if (found >= 0)
			count = add_local_time(instant, before, times, count);
		if (found != 1)
			break;
		from = change;
	}
	return count;
}

/* Compares two timestamps in the order that they have beside a timestamptz. */
int
zones_compare_as_instants(Datum a, Datum b)
{
	Timestamp first = DatumGetTimestamp(a);
	Timestamp second = DatumGetTimestamp(b);
	int result = timestamp_cmp_internal(compat_convert_time(timestamp2timestamptz, first),
										compat_convert_time(timestamp2timestamptz, second));

	/* A value that overflows becomes infinite, and yet is not equal to infinity. */
	return result != 0 ? result : timestamp_cmp_internal(first, second);
}
