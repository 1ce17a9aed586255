/*
 * arguments.c
 *	  What callers pass to the queue functions, checked.
 *
 * None of the functions is strict: a send that answered a NULL by doing nothing
 * would lose a job.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "queue/arguments.h"
#include "queue/options.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

/* A receipt is the job's id, a colon, and the token in this many hexadecimal digits. */
#define TOKEN_DIGITS 16

/* Returns argument "n", and raises an error that calls it "what" if it is null. */
Datum
queue_arg(FunctionCallInfo fcinfo, int n, const char *what)
{
	if (PG_ARGISNULL(n))
		ereport(ERROR,
				(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("%s must not be null", what)));
	return PG_GETARG_DATUM(n);
}

/*
 * Returns the first argument, a queue's name.  One that is too long is refused: the
 * catalogs would truncate it, and it could then name another queue.
 */
char *
queue_arg_name(FunctionCallInfo fcinfo)
{
	char *name = TextDatumGetCString(queue_arg(fcinfo, 0, "queue name"));

	if (name[0] == '\0' || strlen(name) >= NAMEDATALEN)
		ereport(ERROR, (errcode(ERRCODE_INVALID_NAME),
						errmsg("queue name must be between 1 and %d bytes long", NAMEDATALEN - 1)));
	return name;
}

/*
 * If the long form of a function was called, raises an error unless the user also has
 * EXECUTE on the short form of release 0.1.0, which takes "nargs" arguments.
 * Otherwise the long form would get around a REVOKE that was made before it existed.
 */
void
queue_check_old_declaration(FunctionCallInfo fcinfo, int nargs)
{
	Oid called = fcinfo->flinfo->fn_oid;
	Oid *types;
	int ntypes;

	if (PG_NARGS() <= nargs)
		return;
	get_func_signature(called, &types, &ntypes);
	types[0] = TEXTOID;

	Oid old =
		GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(get_func_name(called)),
						PointerGetDatum(buildoidvector(types, nargs)),
						ObjectIdGetDatum(get_func_namespace(called)));

	if (!compat_may_execute(old))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied for function %s", get_func_name(called)),
				 errhint("This call also needs EXECUTE on %s.", format_procedure_qualified(old))));
}

int
queue_arg_int(FunctionCallInfo fcinfo, int n, const char *what, int min, int max)
{
	int value = DatumGetInt32(queue_arg(fcinfo, n, what));

	if (value < min || value > max)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("%s must be between %d and %d", what, min, max)));
	return value;
}

/*
 * Returns the elements of an array argument, and their *count.  Raises an error if it
 * has a null, or more than QUEUE_MAX_BATCH.
 */
Datum *
queue_arg_array(FunctionCallInfo fcinfo, int n, const char *what, int *count)
{
	Datum datum = queue_arg(fcinfo, n, what);
	ArrayType *array = DatumGetArrayTypeP(datum);
	Datum *elements;
	int16 length;
	bool by_value;
	char alignment;

	if (ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) > QUEUE_MAX_BATCH)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("one call takes at most %d %s", QUEUE_MAX_BATCH, what)));
	if (array_contains_nulls(array))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("%s must not contain nulls", what)));

	get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &alignment);
	deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, alignment, &elements, NULL,
					  count);
	return elements;
}

static TimestampTz
time_after(TimestampTz now, Datum interval, const char *what)
{
	TimestampTz then = DatumGetTimestampTz(
		DirectFunctionCall2(timestamptz_pl_interval, TimestampTzGetDatum(now), interval));

	if (TIMESTAMP_NOT_FINITE(then))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s must be finite", what)));
	return then;
}

/* Returns "now" plus the interval in argument "n", which must not be negative. */
TimestampTz
queue_arg_delay(FunctionCallInfo fcinfo, int n, TimestampTz now)
{
	TimestampTz end = time_after(now, queue_arg(fcinfo, n, "delay"), "delay");

	if (end < now)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("delay must not be negative")));
	return end;
}

/* Returns "now" plus the interval in argument "n", which must be positive. */
TimestampTz
queue_arg_lease(FunctionCallInfo fcinfo, int n, TimestampTz now)
{
	TimestampTz end = time_after(now, queue_arg(fcinfo, n, "lease"), "lease");

	if (end <= now)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("lease must be positive")));
	return end;
}

/* An interval in microseconds, with days and months as long as extract(epoch ...) takes them. */
int64
queue_arg_duration(FunctionCallInfo fcinfo, int n, const char *what)
{
	Datum seconds = DirectFunctionCall2(interval_part, CStringGetTextDatum("epoch"),
										queue_arg(fcinfo, n, what));
	double duration = rint(DatumGetFloat8(seconds) * USECS_PER_SEC);

	if (duration < 0 || duration > (double) QUEUE_MAX_DURATION)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("%s must be between 0 and %d years", what, QUEUE_MAX_YEARS)));
	return (int64) duration;
}

Datum
queue_print_receipt(Receipt receipt)
{
	char string[MAXINT8LEN + 1 + TOKEN_DIGITS + 1];

	snprintf(string, sizeof(string), "%lld:%0*llx", (long long) receipt.id, TOKEN_DIGITS,
			 (unsigned long long) receipt.token);
	return CStringGetTextDatum(string);
}

Receipt
queue_parse_receipt(Datum datum)
{
	char *string = TextDatumGetCString(datum);
	char *colon;

	errno = 0;

	int64 id = strtoi64(string, &colon, 10);

	if (errno != 0 || colon == string || *colon != ':' || strlen(colon + 1) != TOKEN_DIGITS ||
		strspn(colon + 1, "0123456789abcdef") != TOKEN_DIGITS)
		ereport(ERROR, (errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
						errmsg("\"%s\" is not a receipt", string),
						errhint("Pass what furrow.claim returned in its column \"receipt\".")));
	return (Receipt){id, strtou64(colon + 1, NULL, 16)};
}
