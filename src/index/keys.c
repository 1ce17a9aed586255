/*
 * keys.c
 *	  A scan's keys, with their arrays unpacked, and the test of a value against one.
 *
 * A key stands for a list of values if it has an array, or if it is an equality
 * whose argument can equal any number of values of the column's type.
 *
 * The list of a hashed column goes into a hash table, so that testing an entry
 * takes the same time however long the list is.  That of a sorted column is
 * sorted, since the scan goes from each value to the next.  Of an inequality's
 * list only the most lenient value matters.
 */
#include "postgres.h"

#include "access/transam.h"
#include "index/convert.h"
#include "index/keys.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

typedef struct KeyList
{
	Datum *values; /* without nulls or repeats */
	int count;
	Oid type;
	Oid collation;
	FmgrInfo *compare; /* the column with a value; while the list is made, two values */

	/* For a hashed column, if the values have its type. */
	const KeyEncoder *encoder;
	struct members_hash *members;
} KeyList;

typedef struct Member
{
	Datum value;
	uint32 hash;
	char status;
} Member;

static inline int
compare_values(const KeyList *list, Datum a, Datum b)
{
	return DatumGetInt32(FunctionCall2Coll(list->compare, list->collation, a, b));
}

static inline uint32
hash_member(const KeyList *list, Datum value)
{
	Hasher hasher;

	hasher_start(&hasher);
	hash_value(&hasher, list->encoder, value);
	return hasher_finish(&hasher);
}

#define SH_PREFIX members
#define SH_ELEMENT_TYPE Member
#define SH_KEY_TYPE Datum
#define SH_KEY value
#define SH_HASH_KEY(table, key) hash_member((table)->private_data, key)
#define SH_EQUAL(table, a, b) (compare_values((table)->private_data, a, b) == 0)
#define SH_STORE_HASH
#define SH_GET_HASH(table, member) ((member)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/*
 * Returns a memory context that is reset at the next keys_prepare().  It is made on
 * demand, since a plain lookup needs none.
 */
MemoryContext
keys_memory(Keys *keys)
{
	if (keys->context == NULL)
		keys->context = AllocSetContextCreate(GetMemoryChunkContext(keys->all),
											  "pg_furrow scan keys", ALLOCSET_SMALL_SIZES);
	return keys->context;
}

/* The function by which a column's operator family compares two types. */
FmgrInfo *
keys_comparison(Keys *keys, int column, Oid left, Oid right)
{
	Relation index = keys->state->index;

	if (left == keys_column_type(keys, column) && right == left)
		return keys->state->compare[column];

	Oid function = get_opfamily_proc(index->rd_opfamily[column], left, right, COMPARE_PROC);
	FmgrInfo *info = MemoryContextAlloc(keys_memory(keys), sizeof(FmgrInfo));

	if (!OidIsValid(function))
		elog(ERROR, "missing support function %d(%u,%u) for attribute %d of index \"%s\"",
			 COMPARE_PROC, left, right, column + 1, RelationGetRelationName(index));
	fmgr_info_cxt(function, info, keys->context);
	return info;
}

/*
 * Fills the list with the key's argument, or with the elements of its array that are
 * not null.  Returns the number of all elements, or 0 if the key has no array.
 */
static int
unpack_argument(KeyList *list, ScanKey key)
{
	if (!(key->sk_flags & SK_SEARCHARRAY))
	{
		list->values = palloc(sizeof(Datum));
		list->values[list->count++] = key->sk_argument;
		return 0;
	}

	ArrayType *array = DatumGetArrayTypeP(key->sk_argument);
	int16 length;
	bool by_value;
	char align;
	bool *nulls;
	int count;

	get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &align);
	deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, align, &list->values, &nulls,
					  &count);
	for (int i = 0; i < count; i++)
	{
		if (!nulls[i])
			list->values[list->count++] = list->values[i];
	}
	return count;
}

/* Replaces each value by its equals of another type. */
static void
convert_list(KeyList *list, Oid type)
{
	Size most = (Size) list->count * (zones_converts(type, list->type) ? MAX_EQUALS : 1);
	Datum *converted = palloc_extended(sizeof(Datum) * most, MCXT_ALLOC_HUGE);
	int count = 0;

	for (int i = 0; i < list->count; i++)
	{
		Datum equals[MAX_EQUALS];
		int nequals = convert_to_equals(list->type, type, list->values[i], equals);

		CHECK_FOR_INTERRUPTS();
		for (int n = 0; n < nequals; n++)
			converted[count++] = equals[n];
	}
	list->values = converted;
	list->count = count;
	list->type = type;
}

/* Builds the hash table of a list's values, and removes duplicates from the list. */
static void
hash_list(KeyList *list, const KeyEncoder *encoder)
{
	int kept = 0;

	list->encoder = encoder;

	/* Most lookups miss, and would search long in a table that is nearly full. */
	list->members = members_create(CurrentMemoryContext, list->count + list->count / 2, list);
	for (int i = 0; i < list->count; i++)
	{
		bool found;

		CHECK_FOR_INTERRUPTS();
		members_insert(list->members, list->values[i], &found);
		if (!found)
			list->values[kept++] = list->values[i];
	}
	list->count = kept;
}

static int
compare_elements(const void *a, const void *b, void *list)
{
	return compare_values(list, *(const Datum *) a, *(const Datum *) b);
}

/* Sorts a list's values, and removes duplicates. */
static void
sort_list(KeyList *list)
{
	qsort_interruptible(list->values, list->count, sizeof(Datum), compare_elements, list);
	list->count =
		(int) qunique_arg(list->values, list->count, sizeof(Datum), compare_elements, list);
}

/*
 * Reduces an inequality's list to the one value that matters.  For example, "x < ANY
 * (...)" holds exactly if x is less than the greatest element.
 */
static void
keep_most_lenient(KeyList *list, Oid column_type, bool greatest)
{
	bool as_instants = list->type == TIMESTAMPOID && zones_converts(list->type, column_type);

	for (int i = 1; i < list->count; i++)
	{
		int order = as_instants ? zones_compare_as_instants(list->values[i], list->values[0])
								: compare_values(list, list->values[i], list->values[0]);

		CHECK_FOR_INTERRUPTS();
		if (greatest ? order > 0 : order < 0)
			list->values[0] = list->values[i];
	}
	list->count = Min(list->count, 1);
}

/*
 * Should the values of this key be converted to the column's type?  That is only ever
 * done for an equality.
 *
 * A hashed column needs it to compute their hashes, and a date or time column to have
 * them in its own order.  For other sorted columns it merely lets us test one key's
 * values against another key.  We do without it if the comparison function is a
 * user's, whose equality may differ, or if the column is a name; see
 * text_to_equals().
 */
static inline bool
should_convert(const Keys *keys, ScanKey key)
{
	int column = key->sk_attno - 1;
	Oid from = keys_argument_type(keys, key);
	Oid to = keys_column_type(keys, column);

	if (from == to || key->sk_strategy != BTEqualStrategyNumber || (key->sk_flags & SK_ISNULL) ||
		!convert_is_possible(from, to))
		return false;
	return column < keys->state->nhashed || convert_is_datetime(to) ||
		   (to != NAMEOID && keys->state->compare[column]->fn_oid < FirstGenbkiObjectId);
}

/* Makes a key's KeyList, and sets SK_FURROW_LIST.  Returns false if no value in it can match. */
static bool
make_list(Keys *keys, ScanKey key)
{
	MemoryContext caller = MemoryContextSwitchTo(keys_memory(keys));
	int column = key->sk_attno - 1;
	Oid column_type = keys_column_type(keys, column);

	if (keys->lists == NULL)
		keys->lists = palloc0(sizeof(KeyList) * keys->count);

	KeyList *list = &keys->lists[key - keys->all];

	list->type = keys_argument_type(keys, key);
	list->collation = key->sk_collation;
	keys->nelements += unpack_argument(list, key);
	if (should_convert(keys, key))
		convert_list(list, column_type);

	list->compare = keys_comparison(keys, column, list->type, list->type);
	if (key->sk_strategy != BTEqualStrategyNumber)
		keep_most_lenient(list, column_type, key->sk_strategy < BTEqualStrategyNumber);
	else if (column < keys->state->nhashed && list->type == column_type)
		hash_list(list, &keys->state->encoders[column]);
	else
		sort_list(list);
	list->compare = keys_comparison(keys, column, column_type, list->type);

	key->sk_flags |= SK_FURROW_LIST;
	MemoryContextSwitchTo(caller);
	return list->count > 0;
}

/*
 * Does a key need a KeyList?  One with an array does, and so does one whose value
 * must be converted.  The exception is a number, such as an integer for a bigint
 * column, which keys_allowed_values() converts without allocating.
 */
static inline bool
needs_list(const Keys *keys, ScanKey key)
{
	return (key->sk_flags & SK_SEARCHARRAY) ||
		   (should_convert(keys, key) &&
			!hash_can_convert(key->sk_subtype, keys_column_type(keys, key->sk_attno - 1)));
}

/*
 * Sets up *keys for an array of scan keys, which must stay in place until the next
 * call.  Returns false if one of them can match nothing.  The caller must set
 * keys->context to NULL before the first call, and delete it after the last.
 */
bool
keys_prepare(Keys *keys, const IndexState *state, ScanKey all, int count)
{
	if (keys->context != NULL)
		MemoryContextReset(keys->context);
	keys->state = state;
	keys->all = all;
	keys->count = count;
	keys->lists = NULL;
	keys->nelements = 0;

	for (ScanKey key = all; key < all + count; key++)
	{
		key->sk_flags &= ~SK_FURROW_LIST;
		if ((key->sk_flags & (SK_ISNULL | SK_SEARCHNULL | SK_SEARCHNOTNULL)) == SK_ISNULL)
			return false;
		if (needs_list(keys, key) && !make_list(keys, key))
			return false;
	}
	return true;
}

static inline KeyList *
list_of(const Keys *keys, ScanKey key)
{
	return (key->sk_flags & SK_FURROW_LIST) ? &keys->lists[key - keys->all] : NULL;
}

/* The value that an inequality compares its column with. */
Datum
keys_limit(const Keys *keys, ScanKey key)
{
	const KeyList *list = list_of(keys, key);

	Assert(!key_is_equality(key));
	return list != NULL ? list->values[0] : key->sk_argument;
}

/* The part of keys_accept() for a key with a list, and a value that is not null. */
bool
keys_list_accepts(const Keys *keys, ScanKey key, Datum value)
{
	const KeyList *list = &keys->lists[key - keys->all];

	if (list->members != NULL)
		return members_lookup(list->members, value) != NULL;
	if (key->sk_strategy != BTEqualStrategyNumber)
		return DatumGetBool(
			FunctionCall2Coll(&key->sk_func, key->sk_collation, value, list->values[0]));

	for (int low = 0, high = list->count; low < high;)
	{
		int middle = low + (high - low) / 2;
		int order = compare_values(list, value, list->values[middle]);

		if (order == 0)
			return true;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return false;
}

static inline bool
key_tests_column(ScanKey key, int column)
{
	return key->sk_attno == column + 1 && key_tests_value(key);
}

/*
 * Returns how many values an equality allows its column, or -1 if the column is
 * hashed and the values have a type whose hashes we cannot use.
 */
static inline int
count_values(const Keys *keys, ScanKey key)
{
	int column = key->sk_attno - 1;
	const KeyList *list = list_of(keys, key);
	Oid from = list != NULL ? list->type : keys_argument_type(keys, key);
	Oid to = keys_column_type(keys, column);

	if (from != to && column < keys->state->nhashed && !(key->sk_flags & SK_ISNULL) &&
		!hash_can_convert(from, to))
		return -1;
	return list != NULL ? list->count : 1;
}

/* Leaves only those of a key's values that the other keys on its column accept too. */
static void
drop_rejected(Keys *keys, ScanKey source, AllowedValues *allowed)
{
	KeyList *list = list_of(keys, source);

	for (ScanKey key = keys->all; key < keys->all + keys->count; key++)
	{
		int kept = 0;

		if (key == source || !key_tests_column(key, source->sk_attno - 1))
			continue;
		for (int i = 0; i < allowed->count; i++)
		{
			CHECK_FOR_INTERRUPTS();
			if (keys_accept(keys, key, allowed->values[i], allowed->isnull))
				allowed->values[kept++] = allowed->values[i];
		}
		allowed->count = kept;
	}
	if (list != NULL)
		list->count = allowed->count;
}

/*
 * Fills in *allowed with the values that the equalities on a column allow, from the
 * one with the shortest list.  There may be none.  Returns false if the column has no
 * usable equality.  Columns count from 0.
 */
bool
keys_allowed_values(Keys *keys, int column, AllowedValues *allowed)
{
	Oid column_type = keys_column_type(keys, column);
	ScanKey shortest = NULL;
	int nkeys = 0;

	for (ScanKey key = keys->all; key < keys->all + keys->count; key++)
	{
		if (!key_tests_column(key, column))
			continue;
		nkeys++;

		int count = key_is_equality(key) ? count_values(keys, key) : -1;

		if (count >= 0 && (shortest == NULL || count < allowed->count))
		{
			shortest = key;
			allowed->count = count;
		}
	}
	if (shortest == NULL)
		return false;

	const KeyList *list = list_of(keys, shortest);

	allowed->only = shortest->sk_argument;
	allowed->values = list != NULL ? list->values : &allowed->only;
	allowed->isnull = shortest->sk_flags & SK_ISNULL;
	allowed->type = list != NULL	  ? list->type
					: allowed->isnull ? column_type
									  : keys_argument_type(keys, shortest);

	if (list == NULL && should_convert(keys, shortest))
	{
		allowed->count = hash_convert(allowed->type, column_type, &allowed->only) ? 1 : 0;
		allowed->type = column_type;
	}
	if (nkeys > 1 && allowed->type == column_type)
		drop_rejected(keys, shortest, allowed);
	return true;
}
