/*
 * keys.h
 *	  A scan's keys, with their arrays unpacked, and the test of a value against one.
 */
#ifndef FURROW_INDEX_KEYS_H
#define FURROW_INDEX_KEYS_H

#include "access/skey.h"
#include "index/state.h"

typedef struct Keys
{
	const IndexState *state;
	ScanKey all;
	int count;
	struct KeyList *lists; /* one for each key; NULL unless some key stands for a list of values */
	int64 nelements;	   /* in all the keys' arrays, as they were given */
	MemoryContext context; /* made when first needed, and reset for each new set of keys */
} Keys;

/* The values that the equalities on a column leave it.  For a sorted column they are in order. */
typedef struct AllowedValues
{
	Datum *values;
	int count;
	bool isnull; /* the one value is null */
	Oid type;	 /* for a hashed column, always the column's */
	Datum only;	 /* where "values" points if the key has no list */
} AllowedValues;

extern bool keys_prepare(Keys *keys, const IndexState *state, ScanKey all, int count);
extern MemoryContext keys_memory(Keys *keys);
extern FmgrInfo *keys_comparison(Keys *keys, int column, Oid left, Oid right);
extern bool keys_allowed_values(Keys *keys, int column, AllowedValues *allowed);
extern Datum keys_limit(const Keys *keys, ScanKey key);
extern bool keys_list_accepts(const Keys *keys, ScanKey key, Datum value);

/* In "sk_flags", among the bits that the server leaves to us: the key has an entry in "lists". */
#define SK_FURROW_LIST 0x10000

static inline Oid
keys_column_type(const Keys *keys, int column)
{
	return keys->state->index->rd_opcintype[column];
}

static inline Oid
keys_argument_type(const Keys *keys, ScanKey key)
{
	return OidIsValid(key->sk_subtype) ? key->sk_subtype
									   : keys_column_type(keys, key->sk_attno - 1);
}

/* Does the key test its column's value, and not the hash code or a row of columns? */
static inline bool
key_tests_value(ScanKey key)
{
	return key->sk_strategy <= BTMaxStrategyNumber;
}

static inline bool
key_is_equality(ScanKey key)
{
	return (key->sk_flags & SK_SEARCHNULL) || key->sk_strategy == BTEqualStrategyNumber;
}

/*
 * Does a value of the key's column satisfy the key?  key_tests_value() must be true
 * of the key.
 */
static inline bool
keys_accept(const Keys *keys, ScanKey key, Datum value, bool isnull)
{
	if (isnull != ((key->sk_flags & SK_SEARCHNULL) != 0))
		return false;
	if (key->sk_flags & SK_ISNULL)
		return true;
	if (key->sk_flags & SK_FURROW_LIST)
		return keys_list_accepts(keys, key, value);
	return DatumGetBool(
		FunctionCall2Coll(&key->sk_func, key->sk_collation, value, key->sk_argument));
}

#endif /* FURROW_INDEX_KEYS_H */
