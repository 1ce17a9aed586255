/*
 * convert.c
 *	  Finds the values of a column's type that equal a value of another type.
 *
 * Equal values of different types have different hashes, so a key must be given
 * the column's type before it can be looked up.  This covers every pair of types
 * that our own operator families compare.  Unlike a cast it never rounds or
 * fails: a value that the column cannot hold just has no equal.
 */
#include "postgres.h"

#include "common/compat.h"
#include "hash/hash.h"
#include "index/convert.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/timestamp.h"

static bool
is_string(Oid type)
{
	return type == TEXTOID || type == NAMEOID;
}

/* Can convert_to_equals() handle this pair of types? */
bool
convert_is_possible(Oid from, Oid to)
{
	return hash_can_convert(from, to) || (convert_is_datetime(from) && convert_is_datetime(to)) ||
		   (is_string(from) && is_string(to));
}

/*
 * Finds the date that equals a timestamp.  There is none unless that is a midnight or
 * infinite.
 */
static bool
timestamp_to_date(Timestamp timestamp, Datum *result)
{
	DateADT date = (DateADT) (timestamp / USECS_PER_DAY);

	if (TIMESTAMP_IS_NOBEGIN(timestamp))
		DATE_NOBEGIN(date);
	else if (TIMESTAMP_IS_NOEND(timestamp))
		DATE_NOEND(date);
	else if (timestamp % USECS_PER_DAY != 0)
		return false;
	*result = DateADTGetDatum(date);
	return true;
}

/* Finds the timestamps or dates that equal a timestamptz, and returns how many there are. */
static int
instant_to_equals(TimestampTz instant, Oid to, Datum *equals)
{
	Timestamp times[MAX_LOCAL_TIMES];
	int ntimes = zones_local_times(instant, times);
	int count = 0;

	for (int i = 0; i < ntimes; i++)
	{
		if (to == TIMESTAMPOID)
			equals[count++] = TimestampGetDatum(times[i]);
		else if (timestamp_to_date(times[i], &equals[count]))
			count++;
	}
	return count;
}

/* convert_to_equals() for two different types among date, timestamp and timestamptz. */
static int
datetime_to_equals(Oid from, Oid to, Datum value, Datum *equals)
{
	Timestamp result;

	if (from == TIMESTAMPTZOID)
		return instant_to_equals(DatumGetTimestampTz(value), to, equals);
	if (to == DATEOID)
		return timestamp_to_date(DatumGetTimestamp(value), equals) ? 1 : 0;

	if (from == TIMESTAMPOID)
		result = compat_convert_time(timestamp2timestamptz, DatumGetTimestamp(value));
	else if (to == TIMESTAMPOID)
		result = compat_convert_time(date2timestamp, DatumGetDateADT(value));
	else
		result = compat_convert_time(date2timestamptz, DatumGetDateADT(value));
	equals[0] = TimestampGetDatum(result);

	/* A value that overflows becomes infinite, and yet is not equal to infinity. */
	bool was_infinite = from == TIMESTAMPOID ? TIMESTAMP_NOT_FINITE(DatumGetTimestamp(value))
											 : DATE_NOT_FINITE(DatumGetDateADT(value));

	return was_infinite || !TIMESTAMP_NOT_FINITE(result) ? 1 : 0;
}

/*
 * Converts a text to the name with the same bytes, and returns 0 if it is too long
 * for one.  Under a nondeterministic collation other names could be equal too, but
 * such a column cannot be hashed, and should_convert() in keys.c leaves sorted ones
 * alone.
 */
static int
text_to_equals(Datum value, Datum *equals)
{
	char *string = TextDatumGetCString(value);

	if (strlen(string) >= NAMEDATALEN)
		return 0;
	equals[0] = DirectFunctionCall1(namein, CStringGetDatum(string));
	return 1;
}

/*
 * Stores in "equals" the values of type "to" that equal "value", and returns how many
 * there are, which may be 0.  They may be allocated in the current memory context.
 */
int
convert_to_equals(Oid from, Oid to, Datum value, Datum equals[MAX_EQUALS])
{
	Assert(convert_is_possible(from, to));

	if (hash_can_convert(from, to))
	{
		equals[0] = value;
		return hash_convert(from, to, &equals[0]) ? 1 : 0;
	}
	if (convert_is_datetime(to))
		return datetime_to_equals(from, to, value, equals);
	if (to == NAMEOID)
		return text_to_equals(value, equals);
	equals[0] = CStringGetTextDatum(NameStr(*DatumGetName(value)));
	return 1;
}
