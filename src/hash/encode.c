/*
 * encode.c
 *	  The bytes that a value contributes to a hash code.
 *
 * The one rule above all: values that PostgreSQL calls equal give the same
 * bytes, for as long as they are stored.  docs/hash-code.md has the table, and
 * the two cases in which the server's own hash functions break that rule.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "common/compat.h"
#include "hash/hash.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/typcache.h"
#include "utils/uuid.h"

static KeyEncoding
encoding_of(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case CHAROID:
			return ENCODE_1_BYTE;
		case INT2OID:
			return ENCODE_2_BYTES;
		case INT4OID:
		case DATEOID:
		case OIDOID:
		case XIDOID:
		case REGCLASSOID:
		case REGCOLLATIONOID:
		case REGCONFIGOID:
		case REGDICTIONARYOID:
		case REGNAMESPACEOID:
		case REGOPEROID:
		case REGOPERATOROID:
		case REGPROCOID:
		case REGPROCEDUREOID:
		case REGROLEOID:
		case REGTYPEOID:
			return ENCODE_4_BYTES;
		case INT8OID:
		case MONEYOID:
		case PG_LSNOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return ENCODE_8_BYTES;
		case FLOAT4OID:
			return ENCODE_FLOAT4;
		case FLOAT8OID:
			return ENCODE_FLOAT8;
		case NUMERICOID:
			return ENCODE_NUMERIC;
		case BYTEAOID:
		case TEXTOID:
		case VARCHAROID:
			return ENCODE_BYTES;
		case BPCHAROID:
			return ENCODE_BPCHAR;
		case CSTRINGOID:
		case NAMEOID:
		case UNKNOWNOID:
			return ENCODE_CSTRING;
		case UUIDOID:
			return ENCODE_UUID;
		default:
			/* A label's OID, since its sort order can be renumbered. */
			return type_is_enum(type) ? ENCODE_4_BYTES : ENCODE_OWN_HASH;
	}
}

static bool
is_loose(Oid collation)
{
	return OidIsValid(collation) && !get_collation_isdeterministic(collation);
}

/* The server's hash of a name ignores the collation, which its equality does not. */
static bool
has_loose_name(Oid type, Oid collation)
{
	type = getBaseType(type);
	if (type == NAMEOID)
		return is_loose(collation);
	if (OidIsValid(get_element_type(type)))
		return has_loose_name(get_element_type(type), collation);
	if (type_is_multirange(type))
		return has_loose_name(get_multirange_range(type), InvalidOid);
	if (type_is_range(type))
		return has_loose_name(get_range_subtype(type), get_range_collation(type));
	if (get_typtype(type) != TYPTYPE_COMPOSITE)
		return false;

	TupleDesc fields = lookup_rowtype_tupdesc(type, -1);
	bool found = false;

	for (int i = 0; !found && i < fields->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(fields, i);

		found = !field->attisdropped && has_loose_name(field->atttypid, field->attcollation);
	}
	ReleaseTupleDesc(fields);
	return found;
}

/* Returns false for a type that cannot be hashed. */
bool
hash_find_encoder(Oid type, Oid collation, KeyEncoder *encoder)
{
	type = getBaseType(type);

	KeyEncoding encoding = encoding_of(type);

	/* Only some collations make different bytes equal, and all others hash alike. */
	if (!type_is_collatable(type))
		collation = InvalidOid;
	else if (!is_loose(collation))
		collation = DEFAULT_COLLATION_OID;
	else
		encoding = ENCODE_OWN_HASH;

	if (encoding != ENCODE_OWN_HASH)
	{
		*encoder = (KeyEncoder){.encoding = encoding};
		return true;
	}

	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC_FINFO);

	*encoder = (KeyEncoder){ENCODE_OWN_HASH, collation, &entry->hash_extended_proc_finfo};
	return OidIsValid(entry->hash_extended_proc) && !has_loose_name(type, collation);
}

/* Raises an error for a type that cannot be hashed. */
KeyEncoder
hash_encoder(Oid type, Oid collation)
{
	KeyEncoder encoder;

	if (!hash_find_encoder(type, collation, &encoder))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("values of type %s cannot be hashed", format_type_be(getBaseType(type))),
				 errhint("Cast them to a type that can, such as text.")));
	return encoder;
}

bool
hash_encoders_agree(const KeyEncoder *a, const KeyEncoder *b)
{
	return a->encoding == b->encoding && a->collation == b->collation &&
		   (a->encoding != ENCODE_OWN_HASH || a->own_hash->fn_oid == b->own_hash->fn_oid);
}

/* Adds the lowest "size" bytes of a number, the most significant first. */
static inline void
add_big_endian(Hasher *hasher, uint64 number, int size)
{
	uint64 bytes = pg_hton64(number << (64 - 8 * size));

	hasher_add(hasher, &bytes, size);
}

/* All NaNs are equal, and so are the two zeros. */
static void
add_float4(Hasher *hasher, float4 value)
{
	uint32 bits = isnan(value) ? 0x7FC00000 : 0;

	if (!isnan(value) && value != 0)
		memcpy(&bits, &value, sizeof(bits));
	add_big_endian(hasher, bits, 4);
}

static void
add_float8(Hasher *hasher, float8 value)
{
	uint64 bits = isnan(value) ? UINT64CONST(0x7FF8000000000000) : 0;

	if (!isnan(value) && value != 0)
		memcpy(&bits, &value, sizeof(bits));
	add_big_endian(hasher, bits, 8);
}

/* The exponent of a number that is 0.ddd times ten to that power, in one to three bytes. */
static void
add_exponent(Hasher *hasher, int exponent, uint64 flip)
{
	int magnitude = abs(exponent);
	int size = 1;

	while (magnitude >= 1 << (7 * size - 3))
		size++;

	uint64 quarter = UINT64CONST(1) << (8 * size - 2);
	uint64 code = (((UINT64CONST(1) << size) - 1) << (7 * size - 2)) + magnitude;

	if (exponent < 0)
		code = quarter - 1 - code;
	add_big_endian(hasher, (code + 3 * quarter) ^ flip, size);
}

/* Takes a plain decimal string that is not zero, and overwrites it. */
static void
add_decimal(Hasher *hasher, char *text)
{
	uint64 flip = text[0] == '-' ? PG_UINT64_MAX : 0;
	char *digits = text + (flip != 0);
	int exponent = (int) strcspn(digits, ".");

	if (digits[exponent] == '.')
		memmove(digits + exponent, digits + exponent + 1, strlen(digits + exponent));
	for (; *digits == '0'; digits++)
		exponent--;

	int ndigits = (int) strlen(digits);

	while (digits[ndigits - 1] == '0')
		ndigits--;

	add_exponent(hasher, exponent, flip);
	for (int i = 0; i < ndigits; i += 2)
	{
		int pair = (digits[i] - '0') * 10 + (i + 1 < ndigits ? digits[i + 1] - '0' : 0);

		add_big_endian(hasher, (2 * pair + (i + 2 < ndigits)) ^ flip, 1);
	}
}

static void
add_numeric(Hasher *hasher, Datum value)
{
	static const struct
	{
		const char *text;
		uint8 byte;
	} specials[] = {{"0", 0x80}, {"NaN", 0x50}, {"Infinity", 0x4E}, {"-Infinity", 0x41}};

	Numeric number = DatumGetNumeric(value);
	char *text = numeric_normalize(number);
	size_t special = 0;

	while (special < lengthof(specials) && strcmp(text, specials[special].text) != 0)
		special++;
	if (special < lengthof(specials))
		add_big_endian(hasher, specials[special].byte, 1);
	else
		add_decimal(hasher, text);

	pfree(text);
	if ((Pointer) number != DatumGetPointer(value))
		pfree(number);
}

static void
add_varlena(Hasher *hasher, Datum value, bool trim)
{
	struct varlena *flat = PG_DETOAST_DATUM_PACKED(value);
	const char *bytes = VARDATA_ANY(flat);
	size_t length = VARSIZE_ANY_EXHDR(flat);

	/* Not isspace(), which depends on the locale. */
	while (trim && length > 0 &&
		   (bytes[length - 1] == ' ' || (bytes[length - 1] >= '\t' && bytes[length - 1] <= '\r')))
		length--;
	hasher_add(hasher, bytes, length);

	if ((Pointer) flat != DatumGetPointer(value))
		pfree(flat);
}

/* A null adds nothing, so callers just leave it out. */
void
hash_value(Hasher *hasher, const KeyEncoder *encoder, Datum value)
{
	switch (encoder->encoding)
	{
		case ENCODE_1_BYTE:
			add_big_endian(hasher, DatumGetChar(value), 1);
			break;
		case ENCODE_2_BYTES:
			add_big_endian(hasher, DatumGetInt16(value), 2);
			break;
		case ENCODE_4_BYTES:
			add_big_endian(hasher, DatumGetInt32(value), 4);
			break;
		case ENCODE_8_BYTES:
			add_big_endian(hasher, DatumGetInt64(value), 8);
			break;
		case ENCODE_FLOAT4:
			add_float4(hasher, DatumGetFloat4(value));
			break;
		case ENCODE_FLOAT8:
			add_float8(hasher, DatumGetFloat8(value));
			break;
		case ENCODE_NUMERIC:
			add_numeric(hasher, value);
			break;
		case ENCODE_BYTES:
		case ENCODE_BPCHAR:
			add_varlena(hasher, value, encoder->encoding == ENCODE_BPCHAR);
			break;
		case ENCODE_CSTRING:
			hasher_add(hasher, DatumGetCString(value), strlen(DatumGetCString(value)));
			break;
		case ENCODE_UUID:
			hasher_add(hasher, DatumGetUUIDP(value)->data, UUID_LEN);
			break;
		case ENCODE_OWN_HASH:
			value =
				FunctionCall2Coll(encoder->own_hash, encoder->collation, value, Int64GetDatum(0));
			add_big_endian(hasher, DatumGetUInt64(value), 8);
			break;
	}
}

static bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

static bool
is_float(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID;
}

/* Equal values of different types hash differently.  Can hash_convert() bridge these two? */
bool
hash_can_convert(Oid from, Oid to)
{
	return from == to || (is_integer(from) && is_integer(to)) || (is_float(from) && is_float(to));
}

/* Replaces a value by its equal of another type.  Returns false if there is none. */
bool
hash_convert(Oid from, Oid to, Datum *value)
{
	Assert(hash_can_convert(from, to));

	if (from == to)
		return true;

	if (to == FLOAT8OID)
	{
		*value = Float8GetDatum(DatumGetFloat4(*value));
		return true;
	}
	if (to == FLOAT4OID)
	{
		float8 wide = DatumGetFloat8(*value);

		*value = Float4GetDatum((float4) wide);
		return isnan(wide) || (float4) wide == wide;
	}

	int64 number = from == INT8OID	 ? DatumGetInt64(*value)
				   : from == INT4OID ? DatumGetInt32(*value)
									 : DatumGetInt16(*value);

	if (to == INT8OID)
	{
		*value = Int64GetDatum(number);
		return true;
	}
	*value = Int32GetDatum((int32) number);
	return number == (to == INT4OID ? (int32) number : (int16) number);
}
