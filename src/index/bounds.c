/*
 * bounds.c
 *	  Works out what a scan's keys allow of the sorted columns.
 *
 * Each column gets the tightest of its lower bounds, the tightest of its upper
 * ones, and its shortest list.  Row comparisons are kept beside them.  All of these
 * may allow too much, since the keys themselves are applied to every entry, and
 * the executor applies a row comparison to every row.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "index/bounds.h"
#include "index/convert.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

PG_FUNCTION_INFO_V1(furrow_row_bound);

/*
 * The function behind the operators, such as furrow.#>, that carry a row comparison's
 * values to the scan.  It always returns true: it sees only one column, and the row
 * comparison itself stays in the plan as a filter.  See clauses.c.
 */
Datum
furrow_row_bound(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(true);
}

static inline bool
strategy_is_upper(int strategy)
{
	return strategy < BTEqualStrategyNumber;
}

static inline bool
strategy_is_inclusive(int strategy)
{
	return strategy != BTLessStrategyNumber && strategy != BTGreaterStrategyNumber;
}

/*
 * Converts a bound that compares a local time with a timestamptz, into one that
 * agrees with the column's own order; see zones.c.  Returns false if that has made
 * the bound wider.
 */
static bool
settle_time_zone(Keys *keys, Oid column_type, Bound *bound, bool is_upper)
{
	/* Datums are allocated where eight bytes are not passed by value. */
	MemoryContext caller = MemoryContextSwitchTo(keys_memory(keys));
	Datum equals[MAX_EQUALS];
	Timestamp earliest;
	Timestamp latest;
	bool exact = true;

	if (column_type == TIMESTAMPTZOID)
	{
		if (convert_to_equals(bound->type, column_type, bound->value, equals) == 1)
			*bound = (Bound){equals[0], .inclusive = bound->inclusive, .type = column_type};
	}
	else if (zones_local_bounds(DatumGetTimestampTz(bound->value), &earliest, &latest))
	{
		*bound = (Bound){TimestampGetDatum(is_upper ? latest : earliest), .inclusive = true,
						 .type = TIMESTAMPOID};
		exact = false;
	}
	MemoryContextSwitchTo(caller);
	return exact;
}

/*
 * Fills in the comparison function of a bound whose value, type and inclusiveness are
 * set.  Returns false if settle_time_zone() has made the bound wider.
 */
static bool
complete_bound(Keys *keys, int column, Bound *bound, bool is_upper)
{
	Oid column_type = keys_column_type(keys, column);
	bool exact = true;

	if (zones_converts(column_type, bound->type) || zones_converts(bound->type, column_type))
		exact = settle_time_zone(keys, column_type, bound, is_upper);
	bound->compare = keys_comparison(keys, column, column_type, bound->type);
	return exact;
}

/*
 * Compares the values of two bounds on one column, with null last, and sets *order to
 * -1, 0 or 1.  Returns false if the operator family, which may be a user's, cannot
 * compare the two types.
 */
static bool
compare_bounds(const Keys *keys, int column, const Bound *a, const Bound *b, int *order)
{
	Relation index = keys->state->index;
	Oid collation = index->rd_indcollation[column];
	int32 result = (int) a->isnull - (int) b->isnull;

	if (!a->isnull && !b->isnull && a->type == keys_column_type(keys, column))
		result = DatumGetInt32(FunctionCall2Coll(b->compare, collation, a->value, b->value));
	else if (!a->isnull && !b->isnull)
	{
		Oid function =
			get_opfamily_proc(index->rd_opfamily[column], a->type, b->type, COMPARE_PROC);

		if (!OidIsValid(function))
			return false;
		result = DatumGetInt32(OidFunctionCall2Coll(function, collation, a->value, b->value));
	}
	*order = (result > 0) - (result < 0);
	return true;
}

/* Replaces a column's lower or upper bound if the candidate allows less. */
static void
tighten(const Keys *keys, int column, ColumnBounds *bounds, Bound candidate, bool is_upper)
{
	Bound *bound = is_upper ? &bounds->upper : &bounds->lower;
	int order;

	if (bound->compare == NULL || (compare_bounds(keys, column, &candidate, bound, &order) &&
								   (order == 0 ? !candidate.inclusive : (order < 0) == is_upper)))
		*bound = candidate;
}

/*
 * Makes a column's bounds exclude null, as IS NOT NULL and every comparison do.  Null
 * sorts last, so that is an upper bound.
 */
static void
exclude_null(const Keys *keys, int column, ColumnBounds *bounds)
{
	tighten(keys, column, bounds, (Bound){.isnull = true, .compare = keys->state->compare[column]},
			true);
}

/*
 * Sets a column's bounds to the first and last of the values that its equalities
 * allow, and keeps the list if there are several.  There must be at least one.  Dates
 * and times must have been converted to the column's type.
 */
static void
add_equality(Keys *keys, int column, ColumnBounds *bounds, const AllowedValues *allowed)
{
	Bound point = {
		.isnull = allowed->isnull,
		.inclusive = true,
		.type = allowed->type,
		.compare = keys_comparison(keys, column, keys_column_type(keys, column), allowed->type),
	};

	bounds->lower = bounds->upper = bounds->point = point;
	bounds->lower.value = allowed->values[0];
	bounds->upper.value = allowed->values[allowed->count - 1];
	if (allowed->count > 1)
	{
		bounds->points = allowed->values;
		bounds->npoints = allowed->count;
	}
}

/* Narrows a column's bounds by a key with <, <=, >=, > or IS NOT NULL. */
static void
add_inequality(Keys *keys, int column, ColumnBounds *bounds, ScanKey key)
{
	exclude_null(keys, column, bounds);
	if (key->sk_flags & SK_SEARCHNOTNULL)
		return;

	bool is_upper = strategy_is_upper(key->sk_strategy);
	Bound bound = {
		.value = keys_limit(keys, key),
		.inclusive = strategy_is_inclusive(key->sk_strategy),
		.type = keys_argument_type(keys, key),
	};

	complete_bound(keys, column, &bound, is_upper);
	tighten(keys, column, bounds, bound, is_upper);
}

/*
 * Fills in *bounds from all keys on a column, which is numbered among all the index's
 * columns.  Returns false if the keys contradict each other.
 */
static bool
bound_column(Keys *keys, int column, ColumnBounds *bounds)
{
	AllowedValues allowed;
	bool any_inequality = false;
	int order;

	*bounds = (ColumnBounds){.collation = keys->state->index->rd_indcollation[column]};
	if (keys_allowed_values(keys, column, &allowed))
	{
		if (allowed.count == 0)
			return false;
		add_equality(keys, column, bounds, &allowed);
	}

	for (ScanKey key = keys->all; key < keys->all + keys->count; key++)
	{
		if (key->sk_attno == column + 1 && key_tests_value(key) && !key_is_equality(key))
		{
			add_inequality(keys, column, bounds, key);
			any_inequality = true;
		}
	}

	if (!any_inequality || bounds->lower.compare == NULL ||
		!compare_bounds(keys, column, &bounds->lower, &bounds->upper, &order))
		return true;
	return order < 0 || (order == 0 && bounds->lower.inclusive && bounds->upper.inclusive);
}

/*
 * Returns the type under which a member of a row comparison is compared with its
 * column.  That is its actual type if the family has a function for the pair, and
 * otherwise the operator class's input type, which may be polymorphic.
 */
static Oid
member_type(const Keys *keys, int column, Oid actual)
{
	Oid type = keys_column_type(keys, column);
	Oid family = keys->state->index->rd_opfamily[column];

	return actual != type && OidIsValid(get_opfamily_proc(family, type, actual, COMPARE_PROC))
			   ? actual
			   : type;
}

/*
 * Unpacks the record in a row comparison's scan key.  The result's "first" still
 * counts all the index's columns; see strip_hashed_members().  The members end before
 * a null, and after one whose bound had to be made wider.
 */
static RowBound
unpack_row(Keys *keys, ScanKey key)
{
	MemoryContext caller = MemoryContextSwitchTo(keys_memory(keys));
	HeapTupleHeader record = DatumGetHeapTupleHeader(key->sk_argument);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(record), .t_data = record};
	TupleDesc desc =
		lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(record), HeapTupleHeaderGetTypMod(record));
	RowBound row = {
		.first = key->sk_attno - 1,
		.members = palloc(sizeof(Bound) * desc->natts),
		.is_upper = strategy_is_upper(key->sk_strategy - ROW_STRATEGIES),
		.inclusive = strategy_is_inclusive(key->sk_strategy - ROW_STRATEGIES),
	};

	Assert(row.first + desc->natts <= keys->state->nhashed + keys->state->nsorted);
	for (bool exact = true; exact && row.count < desc->natts; row.count++)
	{
		int column = row.first + row.count;
		Bound *member = &row.members[row.count];

		*member = (Bound){.inclusive = true};
		member->value = heap_getattr(&tuple, row.count + 1, desc, &member->isnull);
		member->type = member_type(keys, column, TupleDescAttr(desc, row.count)->atttypid);

		/* The comparison is null unless the members before this one decide it. */
		if (member->isnull)
		{
			row.inclusive = false;
			break;
		}
		exact = complete_bound(keys, column, member, row.is_upper);
		row.inclusive |= !exact;
	}
	ReleaseTupleDesc(desc);
	MemoryContextSwitchTo(caller);
	return row;
}

typedef enum RowUse
{
	ROW_BOUNDS_SORTED_COLUMNS,
	ROW_IS_OF_NO_USE,
	ROW_MATCHES_NOTHING
} RowUse;

/*
 * Removes a row bound's leading members that are on hashed columns, so that the rest
 * bounds the sorted columns.  That is possible only if the keys allow each such
 * column one value, and it equals the member.  Otherwise the result tells whether the
 * comparison matches nothing, or just cannot narrow the scan.
 */
static RowUse
strip_hashed_members(Keys *keys, RowBound *row)
{
	const IndexState *state = keys->state;

	for (; row->first < state->nhashed && row->count > 0;
		 row->first++, row->count--, row->members++)
	{
		AllowedValues allowed;

		if (!keys_allowed_values(keys, row->first, &allowed) || allowed.count != 1)
			return ROW_IS_OF_NO_USE;
		if (allowed.isnull)
			return ROW_MATCHES_NOTHING;

		int32 order = DatumGetInt32(FunctionCall2Coll(row->members->compare,
													  state->index->rd_indcollation[row->first],
													  allowed.values[0], row->members->value));

		if (order != 0)
			return (order < 0) == row->is_upper ? ROW_IS_OF_NO_USE : ROW_MATCHES_NOTHING;
	}
	if (row->count == 0)
		return row->inclusive ? ROW_IS_OF_NO_USE : ROW_MATCHES_NOTHING;
	row->first -= state->nhashed;
	return ROW_BOUNDS_SORTED_COLUMNS;
}

/*
 * Adds the row comparisons that bound the sorted columns.  Returns false if one
 * matches nothing.
 */
static bool
add_rows(Bounds *bounds, Keys *keys)
{
	for (ScanKey key = keys->all; key < keys->all + keys->count; key++)
	{
		if (!index_strategy_is_row(key->sk_strategy))
			continue;

		RowBound row = unpack_row(keys, key);
		RowUse use = strip_hashed_members(keys, &row);

		if (use == ROW_MATCHES_NOTHING)
			return false;
		if (use == ROW_IS_OF_NO_USE)
			continue;

		if (bounds->nrows == 0)
			bounds->rows = MemoryContextAlloc(keys_memory(keys), sizeof(RowBound) * keys->count);
		bounds->rows[bounds->nrows++] = row;
		bounds->ncolumns = Max(bounds->ncolumns, row.first + row.count);
	}
	return true;
}

/* Is a row bound at least as narrow as its first column's own bound on that side? */
static bool
row_is_tightest(const Bounds *bounds, const Keys *keys, const RowBound *row)
{
	const ColumnBounds *column = &bounds->columns[row->first];
	const Bound *own = row->is_upper ? &column->upper : &column->lower;
	int order;

	if (own->compare == NULL)
		return true;
	return compare_bounds(keys, keys->state->nhashed + row->first, row->members, own, &order) &&
		   (order == 0 ? own->inclusive : (order < 0) == row->is_upper);
}

/*
 * Computes the bounds from a scan's keys, and returns false if no entry can match.
 * The caller must set bounds->columns to NULL before the first call, and free it
 * after the last.
 */
bool
bounds_prepare(Bounds *bounds, Keys *keys)
{
	const IndexState *state = keys->state;

	bounds->ncolumns = bounds->nrows = 0;
	if (state->nsorted == 0)
		return true;

	for (ScanKey key = keys->all; key < keys->all + keys->count; key++)
		bounds->ncolumns = Max(bounds->ncolumns, key->sk_attno - state->nhashed);
	if (!add_rows(bounds, keys))
		return false;

	if (bounds->ncolumns > 0 && bounds->columns == NULL)
		bounds->columns = MemoryContextAlloc(GetMemoryChunkContext(keys->all),
											 sizeof(ColumnBounds) * state->nsorted);
	for (int i = 0; i < bounds->ncolumns; i++)
	{
		if (!bound_column(keys, state->nhashed + i, &bounds->columns[i]))
			return false;
	}
	for (int i = 0; i < bounds->nrows; i++)
	{
		RowBound *row = &bounds->rows[i];

		exclude_null(keys, state->nhashed + row->first, &bounds->columns[row->first]);
		row->is_tightest = row_is_tightest(bounds, keys, row);
	}
	return true;
}
