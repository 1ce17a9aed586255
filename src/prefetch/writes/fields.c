/*
 * fields.c
 *	  Converts a field of a coming COPY line or replication message into a column's value.
 *
 * A bad field is the server's to report when it gets there, so the error is dropped.
 */
#include "postgres.h"

#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "prefetch/rows/early_calls.h"
#include "prefetch/writes/tables.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

static Datum
convert(Oid type, StringInfo field, bool binary)
{
	Oid function;
	Oid parameter;

	if (binary)
	{
		getTypeBinaryInputInfo(type, &function, &parameter);
		return OidReceiveFunctionCall(function, field, parameter, -1);
	}
	getTypeInputInfo(type, &function, &parameter);
	return OidInputFunctionCall(function, field->data, parameter, -1);
}

/* enum_in() refuses a label that is not committed, with its catalog entry pinned. */
static ColumnState
find_label(Oid type, StringInfo label, NullableDatum *value)
{
	Oid found = label->len < NAMEDATALEN
					? GetSysCacheOid2(ENUMTYPOIDNAME, Anum_pg_enum_oid, ObjectIdGetDatum(type),
									  CStringGetDatum(label->data))
					: InvalidOid;

	*value = (NullableDatum){ObjectIdGetDatum(found), false};
	return OidIsValid(found) ? COLUMN_KNOWN : COLUMN_UNKNOWN;
}

/* A domain's constraints and a length limit do not move a key, so they are left out. */
ColumnState
column_from_field(const PartialRow *row, AttrNumber column, const char *field, int length,
				  bool binary, NullableDatum *value)
{
	Oid type = getBaseType(TupleDescAttr(row_desc(row), column - 1)->atttypid);
	MemoryContext caller = CurrentMemoryContext;
	volatile ColumnState state = COLUMN_KNOWN;
	StringInfoData copy;

	initStringInfo(&copy);
	appendBinaryStringInfo(&copy, field, length);
	if (type_is_enum(type))
		return find_label(type, &copy, value);

	/* The others' receive functions have errors that are not data exceptions. */
	if (!(binary ? early_type_is_scalar(type) && type != JSONBOID : early_type_is_plain(type)) ||
		!early_error_can_be_dropped())
		return COLUMN_UNKNOWN;

	PG_TRY();
	{
		*value = (NullableDatum){convert(type, &copy, binary), false};
	}
	PG_CATCH();
	{
		early_error_drop(caller);
		state = COLUMN_UNKNOWN;
	}
	PG_END_TRY();
	return state;
}
