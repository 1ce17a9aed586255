/*
 * types.c
 *	  What the types of an index's key columns allow it to promise.
 *
 * A B-tree needs only its operator class.  We also hash, by a function that
 * belongs to the type and not to the class, so the two must agree on what is
 * equal.  And we must notice when ALTER TYPE changes either.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/transam.h"
#include "catalog/pg_range.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "index/state.h"
#include "index/types.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

static Oid
column_type(Relation index, int column)
{
	return getBaseType(TupleDescAttr(RelationGetDescr(index), column)->atttypid);
}

/*
 * Returns the type as which a column's values are hashed.  The operator class defines
 * what is equal, so that is the class's input type, unless it is polymorphic or
 * record.
 */
static Oid
hashed_type(Relation index, int column)
{
	Oid type = index->rd_opcintype[column];

	return IsPolymorphicType(type) || type == RECORDOID ? column_type(index, column)
														: getBaseType(type);
}

static Oid
column_equality(Relation index, int column)
{
	Oid type = index->rd_opcintype[column];

	return get_opfamily_member(index->rd_opfamily[column], type, type, BTEqualStrategyNumber);
}

static Oid
default_equality(Oid type)
{
	return lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;
}

/* Fills in how a column's values are hashed.  Returns false if they cannot be. */
bool
types_find_encoder(Relation index, int column, KeyEncoder *encoder)
{
	return hash_find_encoder(hashed_type(index, column), index->rd_indcollation[column], encoder);
}

/*
 * Returns the column's type if that has an equality of its own, but the column
 * has the operator class of another type.  Otherwise returns InvalidOid.
 *
 * The server picks such a class unasked when the type has none for furrow and
 * is binary-coercible, as citext is to text.  A built-in type is exempt: it has
 * a class, so that any other was asked for by name, as it can be in a B-tree.
 */
Oid
types_overridden_equality(Relation index, int column)
{
	Oid type = column_type(index, column);

	if (type < FirstNormalObjectId || type == index->rd_opcintype[column])
		return InvalidOid;

	Oid own = default_equality(type);

	return OidIsValid(own) && own != column_equality(index, column) ? type : InvalidOid;
}

/* Lists a type and all that its values can contain, with base types in place of domains. */
static List *
add_contained_types(List *types, Oid type)
{
	check_stack_depth();
	type = getBaseType(type);
	if (list_member_oid(types, type))
		return types;
	types = lappend_oid(types, type);

	if (type_is_array(type))
		return add_contained_types(types, get_element_type(type));
	if (type_is_multirange(type))
		return add_contained_types(types, get_multirange_range(type));
	if (type_is_range(type))
		return add_contained_types(types, get_range_subtype(type));
	if (get_typtype(type) != TYPTYPE_COMPOSITE)
		return types;

	TupleDesc fields = lookup_rowtype_tupdesc(type, -1);

	for (int i = 0; i < fields->natts; i++)
	{
		if (!TupleDescAttr(fields, i)->attisdropped)
			types = add_contained_types(types, TupleDescAttr(fields, i)->atttypid);
	}
	ReleaseTupleDesc(fields);
	return types;
}

/*
 * A range compares its bounds by the operator class that it was created with,
 * but hashes them as their type does by default.  Do the two agree?
 */
static bool
range_hash_fits(Oid range)
{
	HeapTuple tuple = SearchSysCache1(RANGETYPE, ObjectIdGetDatum(range));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for range type %u", range);

	Oid family = get_opclass_family(((Form_pg_range) GETSTRUCT(tuple))->rngsubopc);

	ReleaseSysCache(tuple);

	/* Asked for both at once, the cache gives no hash function that belongs to another equality. */
	TypeCacheEntry *bound = lookup_type_cache(getBaseType(get_range_subtype(range)),
											  TYPECACHE_EQ_OPR | TYPECACHE_HASH_EXTENDED_PROC);

	return OidIsValid(bound->hash_extended_proc) &&
		   get_op_opfamily_strategy(bound->eq_opr, family) == BTEqualStrategyNumber;
}

/* Tells why a column cannot be a hashed one.  The message is NULL if it can. */
static Objection
objection_to_hashing(Relation index, int column)
{
	Oid type = hashed_type(index, column);
	KeyEncoder encoder;
	ListCell *cell;

	/* An enum is hashed by its label's OID, whatever default class a user has given it. */
	if (column_equality(index, column) != default_equality(type) ||
		(type_is_enum(type) && get_opcode(default_equality(type)) != F_ENUM_EQ))
		return (Objection){
			ERRCODE_INVALID_OBJECT_DEFINITION,
			psprintf("a hashed column needs the default equality of type %s", format_type_be(type)),
			"Use another operator class, or index an expression."};

	if (!types_find_encoder(index, column, &encoder))
		return (Objection){ERRCODE_FEATURE_NOT_SUPPORTED,
						   psprintf("values of type %s cannot be hashed", format_type_be(type)),
						   "Cast them to a type that can, such as text."};

	foreach(cell, add_contained_types(NIL, type))
	{
		if (type_is_range(lfirst_oid(cell)) && !range_hash_fits(lfirst_oid(cell)))
			return (Objection){ERRCODE_FEATURE_NOT_SUPPORTED,
							   psprintf("equal values of type %s can have different hashes",
										format_type_be(lfirst_oid(cell))),
							   "Make the column a sorted one, or use a B-tree."};
	}
	return (Objection){0};
}

/*
 * Does the column have a pattern operator class and a nondeterministic collation?
 * Such a class orders by bytes but tests equality by the collation, so equal values
 * need not be neighbours.
 */
static bool
orders_against_equality(Relation index, int column)
{
	Oid type = index->rd_opcintype[column];
	Oid compare = get_opfamily_proc(index->rd_opfamily[column], type, type, COMPARE_PROC);
	Oid collation = index->rd_indcollation[column];

	return (compare == F_BTTEXT_PATTERN_CMP || compare == F_BTBPCHAR_PATTERN_CMP) &&
		   OidIsValid(collation) && !get_collation_isdeterministic(collation);
}

/*
 * Tells why an index with "nhashed" hashed columns would give wrong results.  The
 * message is NULL if it would not.  "unique" says whether it is to keep out
 * duplicates.  This reads only the catalogs, so it works for a partitioned index too.
 */
Objection
types_objection(Relation index, int nhashed, bool unique)
{
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		Objection objection = i < nhashed ? objection_to_hashing(index, i) : (Objection){0};
		Oid type = unique ? types_overridden_equality(index, i) : InvalidOid;

		if (objection.message != NULL)
			return objection;
		if (orders_against_equality(index, i))
			return (Objection){
				ERRCODE_FEATURE_NOT_SUPPORTED,
				"nondeterministic collations are not supported for pattern operator classes",
				"Use the type's default operator class, or another collation."};
		if (OidIsValid(type))
			return (Objection){
				ERRCODE_INVALID_OBJECT_DEFINITION,
				psprintf("a unique furrow index would compare values of type %s as %s",
						 format_type_be(type), format_type_be(index->rd_opcintype[i])),
				"Use a B-tree, index an expression, or create a furrow operator class for the "
				"type."};
	}
	return (Objection){0};
}

/*
 * Adds to the fingerprint what matters of one composite type: every attribute in a
 * hashed column, and the dropped ones in a sorted column.
 *
 * A dropped attribute changes both the hash and the order of stored values.  An added
 * one is null in all of them, which changes only the hash.  Attribute numbers are
 * never reused, so no later change restores an earlier fingerprint. pg_upgrade
 * preserves all that goes into it.
 */
static void
note_composite(Composites *composites, Oid type, bool hashed)
{
	TupleDesc fields = lookup_rowtype_tupdesc(type, -1);

	for (int i = 0; i < fields->natts; i++)
	{
		bool dropped = TupleDescAttr(fields, i)->attisdropped;

		if (hashed || dropped)
			composites->fingerprint = murmurhash32(
				composites->fingerprint ^ murmurhash32(murmurhash32(type) + 2 * i + dropped));
		composites->sorted_has_dropped |= dropped && !hashed;
	}
	composites->hashed |= hashed;
	ReleaseTupleDesc(fields);
}

/*
 * Describes the composite types in the index's key as the catalog has them now.  The
 * fingerprint is stored in the metapage, so the way that it is computed can never
 * change.
 */
Composites
types_composites(Relation index, int nhashed)
{
	Composites composites = {0};
	bool any = false;
	ListCell *cell;

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		foreach(cell, add_contained_types(NIL, column_type(index, i)))
		{
			if (get_typtype(lfirst_oid(cell)) != TYPTYPE_COMPOSITE)
				continue;
			note_composite(&composites, lfirst_oid(cell), i < nhashed);
			any = true;
		}
	}
	if (any)
		composites.fingerprint = Max(composites.fingerprint, FINGERPRINT_SPOILED + 1);
	return composites;
}
