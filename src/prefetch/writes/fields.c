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

/* Calls the type's input or receive function, without a typmod.  It may raise an error. */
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

/*
 * Looks an enum's label up in the syscache, and returns COLUMN_UNKNOWN if there is
 * none.  We cannot use enum_in(): it raises its error for an uncommitted label while
 * it has the catalog entry pinned, so that error could not be dropped.
 */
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

/*
 * Converts a field in text or binary format to a value of the row's column.  Returns
 * COLUMN_UNKNOWN if the field is invalid, or if its type's function may not be called
 * early.
 *
 * A domain's constraints and a length limit are not applied.  They may reject the
 * value, but do not change its place in an index.
 */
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

	/*
	 * Binary input is limited to scalar types other than jsonb.  The receive functions of
	 * the rest can raise errors that are not data exceptions, which we may not drop.
	 */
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
