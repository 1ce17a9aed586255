/*
 * early_calls.c
 *	  Decides which functions may be called early, and on which types.
 *
 * Their errors are caught without a subtransaction.  That is safe only if an error
 * leaves nothing behind but memory.  So we take only the server's own operators and
 * casts, and some functions, on plain types.  These neither read a table nor keep a
 * catalog entry pinned while they look at their arguments, and they fail with a data
 * exception.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "hash/hash.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/rows/early_calls.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

/* Its values are converted to and from text without any catalog entry being pinned. */
bool
early_type_is_scalar(Oid type)
{
	static const Oid types[] = {
		BOOLOID,   CHAROID,	  NAMEOID,	  INT2OID,		INT4OID,		INT8OID,	 OIDOID,
		FLOAT4OID, FLOAT8OID, NUMERICOID, TEXTOID,		VARCHAROID,		BPCHAROID,	 BYTEAOID,
		DATEOID,   TIMEOID,	  TIMETZOID,  TIMESTAMPOID, TIMESTAMPTZOID, INTERVALOID, UUIDOID,
		INETOID,   CIDROID,	  JSONOID,	  JSONBOID,		POINTOID,		BOXOID,		 CIRCLEOID,
	};

	for (size_t i = 0; i < lengthof(types); i++)
	{
		if (type == types[i])
			return true;
	}
	return false;
}

/*
 * Is the type's default sort order the server's own?  A user can add one to a built-in
 * type that has none, such as json or point.
 */
bool
early_order_is_plain(Oid type)
{
	Oid family = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;

	return OidIsValid(family) && family < FirstGenbkiObjectId;
}

/* May the server's functions be applied to its values early? */
bool
early_type_is_plain(Oid type)
{
	if (early_type_is_scalar(type))
		return true;
	type = getBaseType(type);

	/* Arrays of what has no order cannot be compared, and that is no data exception. */
	if (early_type_is_scalar(get_element_type(type)))
		return early_order_is_plain(get_element_type(type));
	return early_type_is_scalar(type) || type_is_enum(type) ||
		   (type < FirstGenbkiObjectId && type_is_range(type));
}

/* Functions that are called by name, whose time and memory follow from their arguments' size */
static const char *const plain_functions =
	" abs age array_append array_cat array_length array_lower array_position array_prepend"
	" array_remove array_upper ascii bit_length box btrim cardinality ceil ceiling char_length"
	" character_length circle concat concat_ws date date_bin date_part date_trunc daterange"
	" decode div encode extract floor hashint8 hashtext initcap int4 int4range int8 int8range"
	" isempty isfinite json_extract_path json_extract_path_text jsonb_array_length"
	" jsonb_build_array jsonb_build_object jsonb_exists jsonb_extract_path"
	" jsonb_extract_path_text jsonb_typeof left length lower ltrim make_date make_interval"
	" make_time make_timestamp make_timestamptz md5 mod now numrange octet_length overlay"
	" point position regexp_count regexp_like regexp_match regexp_split_to_array regexp_substr"
	" reverse right round rtrim sha224 sha256 sha384 sha512 sign split_part starts_with"
	" string_to_array strpos substr substring timezone to_char to_date to_hex to_jsonb"
	" to_number to_timestamp translate trunc tsrange tstzrange upper width_bucket ";

/* These can multiply their first argument's size by another's, which must be a constant. */
static const char *const growing_functions = " array_to_string lpad regexp_replace replace rpad ";

static bool
is_among(const char *names, const char *name)
{
	return strstr(names, psprintf(" %s ", name)) != NULL;
}

/* Returns NULL unless the expression is a constant of type text. */
static const char *
constant_text(const Node *expr)
{
	const Const *constant = (const Const *) expr;

	if (!IsA(expr, Const) || constant->consttype != TEXTOID || constant->constisnull)
		return NULL;
	return TextDatumGetCString(constant->constvalue);
}

static bool
is_plain_function(const char *name, const List *arguments)
{
	ListCell *cell;

	/* An enum can have a user's cast to JSON. */
	foreach(cell, strstr(name, "json") != NULL ? arguments : NIL)
	{
		if (type_is_enum(getBaseType(exprType(lfirst(cell)))))
			return false;
	}

	/* With a star, an argument gives the width of a field. */
	if (strcmp(name, "format") == 0)
	{
		const char *layout = constant_text(linitial(arguments));

		return layout != NULL && strchr(layout, '*') == NULL;
	}
	if (!is_among(growing_functions, name))
		return is_among(plain_functions, name);
	for_each_from(cell, arguments, 1)
	{
		if (!IsA(lfirst(cell), Const))
			return false;
	}
	return true;
}

/*
 * Are all the arguments of plain types, with a collation if they need one?  Comparing
 * text without a collation raises an error that is not a data exception, and so could
 * not be dropped.
 */
bool
early_arguments_are_plain(const List *arguments, Oid collation)
{
	ListCell *cell;

	foreach(cell, arguments)
	{
		Oid type = exprType(lfirst(cell));

		/* A literal keeps this type as an argument of concat() and the like. */
		if (type == UNKNOWNOID && IsA(lfirst(cell), Const))
			continue;
		if (!early_type_is_plain(type) || (!OidIsValid(collation) && type_is_collatable(type)))
			return false;
	}
	return true;
}

/*
 * Is this a constant regular expression without back references?  One with them can
 * take any time, even on a short text.
 */
static bool
is_plain_pattern(const Node *pattern)
{
	const char *text = constant_text(pattern);

	if (text == NULL)
		return false;
	for (const char *c = text; *c != '\0'; c++)
	{
		if (c[0] == '\\' && c[1] >= '1' && c[1] <= '9')
			return false;
	}
	return true;
}

/*
 * Is this the constant name of a setting that exists and that any user may read?  Then
 * current_setting(), which policies of row security often call, cannot fail.
 */
static bool
is_readable_setting(const Node *name)
{
	const char *setting = constant_text(name);

	return setting != NULL && GetConfigOption(setting, true, false) != NULL &&
		   !(GetConfigOptionFlags(setting, true) & GUC_SUPERUSER_ONLY);
}

/*
 * May this function be called early, with these arguments?  "by_name" says that the
 * call is not that of a cast, or of one of the server's operators.
 */
bool
early_call_is_safe(Oid function, const List *arguments, Oid collation, bool by_name)
{
	/* text @@ text runs text search parsers and dictionaries, which may be anybody's. */
	if (function == F_TS_MATCH_TT || !early_arguments_are_plain(arguments, collation))
		return false;

	if (function == F_CURRENT_SETTING_TEXT || function == F_CURRENT_SETTING_TEXT_BOOL)
		return is_readable_setting(linitial(arguments));

	/* Tablets are pruned by this. */
	if (function >= FirstGenbkiObjectId)
		return hash_is_code_function(function);

	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);

	Form_pg_proc proc = (Form_pg_proc) GETSTRUCT(tuple);
	bool safe = proc->prolang == INTERNALlanguageId && proc->provolatile != PROVOLATILE_VOLATILE &&
				!proc->proretset &&
				(!by_name || is_plain_function(NameStr(proc->proname), arguments));
	bool has_pattern =
		function == F_SUBSTRING_TEXT_TEXT || strstr(NameStr(proc->proname), "regex") != NULL;

	ReleaseSysCache(tuple);
	return safe && (!has_pattern || is_plain_pattern(lsecond(arguments)));
}
