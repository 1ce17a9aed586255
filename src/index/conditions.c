/*
 * conditions.c
 *	  Turns a scan's keys into ranges to read and a test for their entries.
 *
 * The ranges only have to be wide enough, since every key on a column is also
 * applied to every entry.  So whatever cannot narrow them, such as "<" on a
 * hashed column, still gets the right answer.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "index/conditions.h"
#include "index/zones.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

/* With more combinations of array elements than this, we read the whole slice. */
#define MAX_HASHES (16 * 1024 * 1024)

typedef struct KeyExtra
{
	Datum *elements; /* of an array: without nulls, in the order that the column sees */
	int nelements;
	FmgrInfo *compare; /* the column with the key's type */
} KeyExtra;

typedef struct ElementOrder
{
	FmgrInfo *compare;
	Oid collation;
} ElementOrder;

static MemoryContext
working_memory(Conditions *c)
{
	if (c->context == NULL)
		c->context = AllocSetContextCreate(GetMemoryChunkContext(c->keys), "pg_furrow scan keys",
										   ALLOCSET_SMALL_SIZES);
	return c->context;
}

static inline Oid
column_type(const Conditions *c, ScanKey key)
{
	return c->state->index->rd_opcintype[key->sk_attno - 1];
}

static inline Oid
key_type(const Conditions *c, ScanKey key)
{
	return OidIsValid(key->sk_subtype) ? key->sk_subtype : column_type(c, key);
}

static FmgrInfo *
find_comparison(Conditions *c, ScanKey key, Oid left, Oid right)
{
	Relation index = c->state->index;

	if (left == column_type(c, key) && right == left)
		return c->state->compare[key->sk_attno - 1];

	Oid function =
		get_opfamily_proc(index->rd_opfamily[key->sk_attno - 1], left, right, COMPARE_PROC);
	FmgrInfo *info = MemoryContextAlloc(working_memory(c), sizeof(FmgrInfo));

	if (!OidIsValid(function))
		elog(ERROR, "missing support function %d(%u,%u) for attribute %d of index \"%s\"",
			 COMPARE_PROC, left, right, key->sk_attno, RelationGetRelationName(index));
	fmgr_info_cxt(function, info, c->context);
	return info;
}

static int
compare_elements(const void *a, const void *b, void *arg)
{
	const ElementOrder *order = arg;

	return DatumGetInt32(FunctionCall2Coll(order->compare, order->collation, *(const Datum *) a,
										   *(const Datum *) b));
}

/* Returns false if the array has no element that could match. */
static bool
load_array(Conditions *c, int number)
{
	ScanKey key = &c->keys[number];
	MemoryContext caller = MemoryContextSwitchTo(working_memory(c));

	if (c->extras == NULL)
		c->extras = palloc0(sizeof(KeyExtra) * c->nkeys);

	KeyExtra *extra = &c->extras[number];
	ArrayType *array = DatumGetArrayTypeP(key->sk_argument);
	ElementOrder order = {find_comparison(c, key, key_type(c, key), key_type(c, key)),
						  key->sk_collation};
	int16 length;
	bool by_value;
	char align;
	bool *nulls;
	int count;

	get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &align);
	deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, align, &extra->elements, &nulls,
					  &count);
	for (int i = 0; i < count; i++)
	{
		if (!nulls[i])
			extra->elements[extra->nelements++] = extra->elements[i];
	}
	if (key_type(c, key) == TIMESTAMPOID && zones_converts(TIMESTAMPOID, column_type(c, key)))
		qsort(extra->elements, extra->nelements, sizeof(Datum), zones_compare_as_instants);
	else
		qsort_arg(extra->elements, extra->nelements, sizeof(Datum), compare_elements, &order);
	extra->compare = find_comparison(c, key, column_type(c, key), key_type(c, key));

	MemoryContextSwitchTo(caller);
	return extra->nelements > 0;
}

static inline const KeyExtra *
array_of(const Conditions *c, ScanKey key)
{
	Assert(c->extras != NULL && c->extras[key - c->keys].elements != NULL);
	return &c->extras[key - c->keys];
}

static inline int
count_values(const Conditions *c, ScanKey key)
{
	return (key->sk_flags & SK_SEARCHARRAY) ? array_of(c, key)->nelements : 1;
}

/* A key's least value, or its greatest. */
static inline Datum
extreme_value(const Conditions *c, ScanKey key, bool greatest)
{
	if (!(key->sk_flags & SK_SEARCHARRAY))
		return key->sk_argument;

	const KeyExtra *extra = array_of(c, key);

	return extra->elements[greatest ? extra->nelements - 1 : 0];
}

static void
narrow_slice(ScanKey key, int64 *first, int64 *last)
{
	int strategy = key->sk_strategy - SLICE_STRATEGIES;
	int64 bound = key->sk_subtype == INT8OID ? DatumGetInt64(key->sk_argument)
											 : DatumGetInt32(key->sk_argument);

	bound = Max(Min(bound, HASH_CODES), -1);
	if (strategy <= BTEqualStrategyNumber)
		*last = Min(*last, bound - (strategy == BTLessStrategyNumber));
	if (strategy >= BTEqualStrategyNumber)
		*first = Max(*first, bound + (strategy == BTGreaterStrategyNumber));
}

/* Adds the hash of each combination of the keys' values, from "column" on, that is in the slice. */
static void
add_hashes(Conditions *c, ScanKey *equalities, int column, Hasher *so_far)
{
	if (column >= c->state->nhashed)
	{
		uint32 hash = hasher_finish(so_far);

		if (hash >= c->start.hash && hash <= c->stop.hash)
			c->hashes[c->nranges++] = hash;
		return;
	}

	ScanKey key = equalities[column];
	bool array = key->sk_flags & SK_SEARCHARRAY;
	int count = count_values(c, key);

	for (int i = 0; i < count; i++)
	{
		Datum value = array ? array_of(c, key)->elements[i] : key->sk_argument;
		Hasher hasher = *so_far;

		CHECK_FOR_INTERRUPTS();
		if (!(key->sk_flags & SK_SEARCHNULL))
		{
			if (!hash_convert(key_type(c, key), column_type(c, key), &value))
				continue;
			hash_value(&hasher, &c->state->encoders[column], value);
		}
		add_hashes(c, equalities, column + 1, &hasher);
	}
}

static int
compare_hashes(const void *a, const void *b)
{
	return (*(const uint32 *) a > *(const uint32 *) b) -
		   (*(const uint32 *) a < *(const uint32 *) b);
}

/* Returns false if the keys do not say which hashes to read. */
static bool
list_hashes(Conditions *c, ScanKey *equalities)
{
	int64 combinations = 1;
	Hasher hasher;

	for (int i = 0; i < c->state->nhashed; i++)
	{
		if (equalities[i] == NULL)
			return false;
		combinations *= count_values(c, equalities[i]);
		if (combinations > MAX_HASHES)
			return false;
	}

	c->hashes = combinations == 1
					? &c->one_hash
					: MemoryContextAlloc(working_memory(c), sizeof(uint32) * combinations);
	hasher_start(&hasher);
	add_hashes(c, equalities, 0, &hasher);
	if (c->nranges > 1)
	{
		qsort(c->hashes, c->nranges, sizeof(uint32), compare_hashes);
		c->nranges = (int) qunique(c->hashes, c->nranges, sizeof(uint32), compare_hashes);
	}
	return true;
}

/*
 * Extends one end of the range by a column.  A NULL key stands for a null.
 * Returns false if the end had to go further out than the key's value.  The
 * range must then include the end, and no further column can narrow it.
 */
static bool
extend_end(Conditions *c, Position *end, ScanKey key, bool greatest)
{
	int n = end->ncolumns++;

	end->columns[n].isnull = key == NULL || (key->sk_flags & SK_ISNULL);
	if (end->columns[n].isnull)
		return true;

	Datum value = extreme_value(c, key, greatest);
	Oid type = key_type(c, key);
	Timestamp earliest;
	Timestamp latest;
	bool widened = zones_converts(column_type(c, key), type) &&
				   zones_local_bounds(DatumGetTimestampTz(value), &earliest, &latest);

	if (widened)
	{
		MemoryContext caller = MemoryContextSwitchTo(working_memory(c));

		/* This allocates where eight bytes are not passed by value. */
		value = TimestampGetDatum(greatest ? latest : earliest);
		type = TIMESTAMPOID;
		MemoryContextSwitchTo(caller);
	}
	end->columns[n].value = value;
	end->columns[n].compare = find_comparison(c, key, column_type(c, key), type);
	return !widened;
}

/* Within a hash, equalities on leading sorted columns and a range on the next set the ends. */
static void
bound_sorted_columns(Conditions *c)
{
	for (int n = 0; n < c->state->nsorted; n++)
	{
		ScanKey lower = NULL;
		ScanKey upper = NULL;
		ScanKey equal = NULL;
		bool constrained = false;

		for (ScanKey key = c->keys; key < c->keys + c->nkeys; key++)
		{
			if (key->sk_attno != c->state->nhashed + n + 1)
				continue;
			constrained = true;
			if (key->sk_flags & SK_SEARCHNOTNULL)
				continue;
			if ((key->sk_flags & SK_SEARCHNULL) || key->sk_strategy == BTEqualStrategyNumber)
				equal = equal == NULL || count_values(c, key) == 1 ? key : equal;
			else if (key->sk_strategy < BTEqualStrategyNumber)
				upper = key;
			else
				lower = key;
		}
		if (!constrained)
			return;
		if (equal != NULL)
			lower = upper = equal;

		if (lower != NULL && extend_end(c, &c->start, lower, false) &&
			lower->sk_strategy == BTGreaterStrategyNumber)
			c->start.tie = TIE_AFTER;

		/* With no upper bound, the range ends where the nulls begin. */
		bool exact = extend_end(c, &c->stop, upper, true);

		if (exact && (upper == NULL || upper->sk_strategy == BTLessStrategyNumber))
			c->stop.tie = TIE_BEFORE;

		if (equal == NULL || count_values(c, equal) > 1 || !exact)
			return;
	}
}

/* The caller zeroes "context" before the first call.  The keys must last until the next. */
void
conditions_prepare(Conditions *c, const IndexState *state, IndexScanDesc scan)
{
	ScanKey equalities[INDEX_MAX_KEYS];
	int64 first = 0;
	int64 last = HASH_CODES - 1;

	if (c->context != NULL)
		MemoryContextReset(c->context);
	c->state = state;
	c->keys = scan->keyData;
	c->nkeys = scan->numberOfKeys;
	c->extras = NULL;
	c->hashes = NULL;
	c->nranges = 0;
	for (int i = 0; i < state->nhashed; i++)
		equalities[i] = NULL;

	for (int i = 0; i < c->nkeys; i++)
	{
		ScanKey key = &c->keys[i];
		int column = key->sk_attno - 1;

		if ((key->sk_flags & (SK_ISNULL | SK_SEARCHNULL | SK_SEARCHNOTNULL)) == SK_ISNULL)
			return;
		if ((key->sk_flags & SK_SEARCHARRAY) && !load_array(c, i))
			return;

		if (key->sk_strategy > SLICE_STRATEGIES)
			narrow_slice(key, &first, &last);
		else if (column < state->nhashed &&
				 ((key->sk_flags & SK_SEARCHNULL) ||
				  (key->sk_strategy == BTEqualStrategyNumber &&
				   hash_can_convert(key_type(c, key), column_type(c, key)))) &&
				 (equalities[column] == NULL ||
				  count_values(c, key) < count_values(c, equalities[column])))
			equalities[column] = key;
	}
	if (first > last)
		return;

	position_at_hash(&c->start, (uint32) first << 16, TIE_BEFORE);
	position_at_hash(&c->stop, (uint32) last << 16 | 0xFFFF, TIE_AFTER);
	if (list_hashes(c, equalities))
		bound_sorted_columns(c);
	else
		c->nranges = 1;
}

static bool
is_among(const KeyExtra *extra, Oid collation, Datum value)
{
	for (int low = 0, high = extra->nelements; low < high;)
	{
		int middle = low + (high - low) / 2;
		int32 result = DatumGetInt32(
			FunctionCall2Coll(extra->compare, collation, value, extra->elements[middle]));

		if (result == 0)
			return true;
		if (result < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return false;
}

static inline bool
key_accepts(const Conditions *c, ScanKey key, Datum value, bool isnull)
{
	if (isnull != ((key->sk_flags & SK_SEARCHNULL) != 0))
		return false;
	if (key->sk_flags & SK_ISNULL)
		return true;
	if ((key->sk_flags & SK_SEARCHARRAY) && key->sk_strategy == BTEqualStrategyNumber)
		return is_among(array_of(c, key), key->sk_collation, value);

	/* With an inequality, if any element passes then the most lenient does. */
	return DatumGetBool(
		FunctionCall2Coll(&key->sk_func, key->sk_collation, value,
						  extreme_value(c, key, key->sk_strategy < BTEqualStrategyNumber)));
}

/* Takes an entry from within a range.  Sets "recheck" if it lacks a column that a key tests. */
bool
conditions_match(const Conditions *c, IndexTuple entry, bool *recheck)
{
	TupleDesc desc = RelationGetDescr(c->state->index);

	for (ScanKey key = c->keys; key < c->keys + c->nkeys; key++)
	{
		if (key->sk_strategy > SLICE_STRATEGIES)
			continue;
		if (key->sk_attno <= c->state->nhashed && !entry_has_key(entry))
		{
			*recheck = true;
			continue;
		}

		bool isnull;
		Datum value = index_getattr(entry, key->sk_attno, desc, &isnull);

		if (!key_accepts(c, key, value, isnull))
			return false;
	}
	return true;
}

/* The recheck, given all the columns of a row whose entry matched. */
bool
conditions_match_row(const Conditions *c, const Datum *values, const bool *isnull)
{
	for (ScanKey key = c->keys; key < c->keys + c->nkeys; key++)
	{
		if (key->sk_strategy <= SLICE_STRATEGIES &&
			!key_accepts(c, key, values[key->sk_attno - 1], isnull[key->sk_attno - 1]))
			return false;
	}
	return true;
}
