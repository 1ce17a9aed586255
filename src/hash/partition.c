/*
 * partition.c
 *	  Makes PostgreSQL's hash partitioning cut a table by hash code.
 *
 * PostgreSQL puts a row into the partition whose remainder is the key's hash
 * modulo the partition's modulus.  With a modulus of 2^k, that is the hash's
 * lowest k bits.  The support functions here return the hash code with its 16
 * bits in reverse order, so the remainder is decided by the code's highest k
 * bits, and stands for one range of codes:
 *
 *	  hash codes     0 ..... 16384 ..... 32768 ..... 49152 ..... 65536
 *	  modulus 2      |           0           |           1           |
 *	  modulus 4      |     2     |     0     |     3     |     1     |
 *
 * A null key never reaches a support function, and always has remainder 0.  So
 * the code is first XORed with that of a null, which changes the numbering of
 * the ranges and nothing else.  Then a null too is in the range of its code.
 *
 * The partitions' rows depend on all this, so it can never change.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "hash/partition.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

/* furrow.hash_code(NULL), which is the code of no bytes. */
#define CODE_OF_NULL 19780

/* Its own inverse. */
static inline uint16
reverse_bits(uint16 bits)
{
	bits = (bits & 0x5555) << 1 | (bits >> 1 & 0x5555);
	bits = (bits & 0x3333) << 2 | (bits >> 2 & 0x3333);
	bits = (bits & 0x0F0F) << 4 | (bits >> 4 & 0x0F0F);
	return bits << 8 | bits >> 8;
}

/* The remainder of the partition that holds a hash code. */
int
hash_partition_remainder(int code, int modulus)
{
	Assert(code >= 0 && code < HASH_CODES && hash_partition_is_range(modulus));
	return reverse_bits(code ^ CODE_OF_NULL) % modulus;
}

/* The least hash code in a partition. */
int
hash_partition_start(int remainder, int modulus)
{
	Assert(remainder >= 0 && remainder < modulus && hash_partition_is_range(modulus));

	int code = reverse_bits(remainder) ^ CODE_OF_NULL;

	return code - code % (HASH_CODES / modulus);
}

static int
code_of_value(KeyEncoding encoding, Datum value)
{
	Hasher hasher;

	Assert(encoding != ENCODE_OWN_HASH);
	hasher_start(&hasher);
	hash_value(&hasher, &(KeyEncoder){.encoding = encoding}, value);
	return hash_code_of(hasher_finish(&hasher));
}

static Datum
value_of_number(KeyEncoding encoding, int number)
{
	/* Long enough for a name and for a uuid. */
	char digits[NAMEDATALEN] = {0};

	pg_ltoa(number, digits);
	switch (encoding)
	{
		case ENCODE_1_BYTE:
			return CharGetDatum((char) number);
		case ENCODE_2_BYTES:
			return Int16GetDatum((int16) number);
		case ENCODE_4_BYTES:
			return Int32GetDatum(number);
		case ENCODE_8_BYTES:
			return Int64GetDatum(number);
		case ENCODE_FLOAT4:
			return Float4GetDatum((float4) number);
		case ENCODE_FLOAT8:
			return Float8GetDatum(number);
		case ENCODE_NUMERIC:
			return NumericGetDatum(int64_to_numeric(number));
		case ENCODE_BYTES:
		case ENCODE_BPCHAR:
			return CStringGetTextDatum(digits);
		case ENCODE_CSTRING:
		case ENCODE_UUID:
			return datumCopy(PointerGetDatum(digits), false, sizeof(digits));
		case ENCODE_OWN_HASH:
			break;
	}
	elog(ERROR, "unexpected key encoding %d", (int) encoding);
}

/*
 * The nth of a series of keys, and its hash code.  It is fit only to be passed to
 * a support function, as a way to name the partition that it belongs in.
 */
Datum
hash_partition_sample(KeyEncoding encoding, int number, int *code)
{
	Datum value = value_of_number(encoding, number);

	*code = code_of_value(encoding, value);
	return value;
}

/* What a support function returns.  The seed is not used, since a hash code has none. */
static Datum
partition_hash(KeyEncoding encoding, Datum value)
{
	uint64 wanted = hash_partition_remainder(code_of_value(encoding, value), HASH_CODES);

	/* PostgreSQL combines the result with 0, which adds a constant to it. */
	return UInt64GetDatum(wanted - hash_combine64(0, 0));
}

/* Under a nondeterministic collation, equal keys would be sent to different partitions. */
static inline void
check_collation(Oid collation)
{
	if (OidIsValid(collation) && collation != DEFAULT_COLLATION_OID &&
		!get_collation_isdeterministic(collation))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("the key of a table with tablets cannot have a nondeterministic "
							   "collation")));
}

/* The support function for values of the key's own type. */
#define SUPPORT_FUNCTION(name, encoding)                                                           \
	PG_FUNCTION_INFO_V1(name);                                                                     \
	Datum name(PG_FUNCTION_ARGS)                                                                   \
	{                                                                                              \
		check_collation(PG_GET_COLLATION());                                                       \
		return partition_hash(encoding, PG_GETARG_DATUM(0));                                       \
	}                                                                                              \
	extern int no_such_variable

/*
 * The one for values of another type, as in "bigint_key = 7".  A value that has
 * no equal in the key's type matches no row, so any partition will do for it.
 */
#define CROSS_TYPE_FUNCTION(name, from, to, encoding)                                              \
	PG_FUNCTION_INFO_V1(name);                                                                     \
	Datum name(PG_FUNCTION_ARGS)                                                                   \
	{                                                                                              \
		Datum value = PG_GETARG_DATUM(0);                                                          \
                                                                                                   \
		(void) hash_convert(from, to, &value);                                                     \
		return partition_hash(encoding, value);                                                    \
	}                                                                                              \
	extern int no_such_variable

SUPPORT_FUNCTION(furrow_tablet_hash_1_byte, ENCODE_1_BYTE);
SUPPORT_FUNCTION(furrow_tablet_hash_2_bytes, ENCODE_2_BYTES);
SUPPORT_FUNCTION(furrow_tablet_hash_4_bytes, ENCODE_4_BYTES);
SUPPORT_FUNCTION(furrow_tablet_hash_8_bytes, ENCODE_8_BYTES);
SUPPORT_FUNCTION(furrow_tablet_hash_float4, ENCODE_FLOAT4);
SUPPORT_FUNCTION(furrow_tablet_hash_float8, ENCODE_FLOAT8);
SUPPORT_FUNCTION(furrow_tablet_hash_numeric, ENCODE_NUMERIC);
SUPPORT_FUNCTION(furrow_tablet_hash_bytes, ENCODE_BYTES);
SUPPORT_FUNCTION(furrow_tablet_hash_bpchar, ENCODE_BPCHAR);
SUPPORT_FUNCTION(furrow_tablet_hash_name, ENCODE_CSTRING);
SUPPORT_FUNCTION(furrow_tablet_hash_uuid, ENCODE_UUID);

CROSS_TYPE_FUNCTION(furrow_tablet_hash_int4_as_int2, INT4OID, INT2OID, ENCODE_2_BYTES);
CROSS_TYPE_FUNCTION(furrow_tablet_hash_int8_as_int2, INT8OID, INT2OID, ENCODE_2_BYTES);
CROSS_TYPE_FUNCTION(furrow_tablet_hash_int2_as_int4, INT2OID, INT4OID, ENCODE_4_BYTES);
CROSS_TYPE_FUNCTION(furrow_tablet_hash_int8_as_int4, INT8OID, INT4OID, ENCODE_4_BYTES);
CROSS_TYPE_FUNCTION(furrow_tablet_hash_int2_as_int8, INT2OID, INT8OID, ENCODE_8_BYTES);
CROSS_TYPE_FUNCTION(furrow_tablet_hash_int4_as_int8, INT4OID, INT8OID, ENCODE_8_BYTES);
CROSS_TYPE_FUNCTION(furrow_tablet_hash_float8_as_float4, FLOAT8OID, FLOAT4OID, ENCODE_FLOAT4);
CROSS_TYPE_FUNCTION(furrow_tablet_hash_float4_as_float8, FLOAT4OID, FLOAT8OID, ENCODE_FLOAT8);

static const PGFunction support_functions[] = {
	[ENCODE_1_BYTE] = furrow_tablet_hash_1_byte,   [ENCODE_2_BYTES] = furrow_tablet_hash_2_bytes,
	[ENCODE_4_BYTES] = furrow_tablet_hash_4_bytes, [ENCODE_8_BYTES] = furrow_tablet_hash_8_bytes,
	[ENCODE_FLOAT4] = furrow_tablet_hash_float4,   [ENCODE_FLOAT8] = furrow_tablet_hash_float8,
	[ENCODE_NUMERIC] = furrow_tablet_hash_numeric, [ENCODE_BYTES] = furrow_tablet_hash_bytes,
	[ENCODE_BPCHAR] = furrow_tablet_hash_bpchar,   [ENCODE_CSTRING] = furrow_tablet_hash_name,
	[ENCODE_UUID] = furrow_tablet_hash_uuid,	   [ENCODE_OWN_HASH] = NULL,
};

/*
 * Does a partition key with this support function and collation cut by the hash
 * code of its column?  Our function alone does not tell: PostgreSQL also takes
 * the class of a binary-compatible type, such as that of char(n) for text.
 */
bool
hash_partition_follows_code(const FmgrInfo *support, Oid key_collation, Oid column_type,
							Oid column_collation)
{
	KeyEncoder encoder;

	return hash_find_encoder(column_type, column_collation, &encoder) &&
		   support->fn_addr == support_functions[encoder.encoding] &&
		   (key_collation == column_collation || get_collation_isdeterministic(key_collation));
}
