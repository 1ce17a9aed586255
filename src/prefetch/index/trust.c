/*
 * trust.c
 *	  Decides whether a scout would run nothing but C.
 *
 * A scout applies the operator class to entries that the query may never
 * reach.  A function in SQL or a procedural language could notice, by raising
 * an error, taking a lock or counting its calls.  So could the comparison of
 * records, which fails only for some of them if their fields' types are amiss.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_amproc.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/index/scout.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

static bool type_is_trusted(Oid type);

/* For scout_has_doubts() */
static Oid last_distrusted;

static bool
function_is_trusted(Oid function)
{
	/* This takes in InvalidOid, and spares a cold catalog the usual case. */
	if (function < FirstGenbkiObjectId)
		return true;

	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		return false;

	Form_pg_proc proc = (Form_pg_proc) GETSTRUCT(tuple);
	bool trusted = proc->prolang == INTERNALlanguageId || proc->prolang == ClanguageId;

	ReleaseSysCache(tuple);
	if (!trusted)
		last_distrusted = function;
	return trusted;
}

static bool
family_is_trusted(Oid family)
{
	CatCList *members = SearchSysCacheList1(AMPROCNUM, ObjectIdGetDatum(family));
	bool trusted = true;

	for (int i = 0; trusted && i < members->n_members; i++)
		trusted =
			function_is_trusted(((Form_pg_amproc) GETSTRUCT(&members->members[i]->tuple))->amproc);
	ReleaseSysCacheList(members);
	return trusted;
}

/* An array or a record compares and hashes its parts by their default classes. */
static bool
part_is_trusted(Oid type)
{
	TypeCacheEntry *entry =
		lookup_type_cache(type, TYPECACHE_EQ_OPR | TYPECACHE_CMP_PROC | TYPECACHE_HASH_PROC);

	return function_is_trusted(entry->cmp_proc) && function_is_trusted(entry->hash_proc) &&
		   (!OidIsValid(entry->eq_opr) || function_is_trusted(get_opcode(entry->eq_opr))) &&
		   type_is_trusted(type);
}

static bool
has_order(Oid type)
{
	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_CMP_PROC);

	return OidIsValid(entry->cmp_proc);
}

/*
 * A field that has no order raises an error only if all before it agree.  So an
 * index can hold such records, and we must not compare an entry with itself.
 */
static bool
fields_are_trusted(Oid type)
{
	TupleDesc desc = lookup_rowtype_tupdesc(type, -1);
	bool trusted = true;

	for (int i = 0; trusted && i < desc->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(desc, i);

		trusted =
			field->attisdropped || (has_order(field->atttypid) && part_is_trusted(field->atttypid));
	}
	ReleaseTupleDesc(desc);
	return trusted;
}

/* Checks what the built-in classes for containers call on behalf of this type. */
static bool
type_is_trusted(Oid type)
{
	check_stack_depth();

	type = getBaseType(type);
	switch (get_typtype(type))
	{
		case TYPTYPE_COMPOSITE:
			return fields_are_trusted(type);
		case TYPTYPE_MULTIRANGE:
			return type_is_trusted(get_multirange_range(type));
		case TYPTYPE_RANGE:
		{
			TypeCacheEntry *range = lookup_type_cache(type, TYPECACHE_RANGE_INFO);

			return function_is_trusted(range->rng_cmp_proc_finfo.fn_oid) &&
				   function_is_trusted(range->rng_canonical_finfo.fn_oid) &&
				   part_is_trusted(range->rngelemtype->type_id);
		}
		default:
		{
			Oid element = get_element_type(type);

			return !OidIsValid(element) || part_is_trusted(element);
		}
	}
}

/* May a comparison or hash function be applied early to values of a type? */
bool
scout_can_call(Oid function, Oid type)
{
	/* An anonymous record's fields can change their types, and then cannot be compared. */
	return type != RECORDOID && type != RECORDARRAYOID && function_is_trusted(function) &&
		   type_is_trusted(type);
}

/* The type of a key column's values, which the index may store as another. */
static Oid
indexed_type(IndexScanDesc scan, int column)
{
	Relation index = scan->indexRelation;
	AttrNumber attno = index->rd_index->indkey.values[column];
	int expression = 0;

	if (attno != InvalidAttrNumber)
		return get_atttype(index->rd_index->indrelid, attno);

	for (int i = 0; i < column; i++)
		expression += index->rd_index->indkey.values[i] == InvalidAttrNumber;
	return exprType(list_nth(RelationGetIndexExpressions(index), expression));
}

/*
 * A key for a column of records may be a record of any type.  If it is of
 * another, the comparison fails only for entries that agree in their first fields.
 */
static bool
has_key_for_records(IndexScanDesc scan, int column)
{
	if (scan->indexRelation->rd_opcintype[column] != RECORDOID)
		return false;
	for (ScanKey key = scan->keyData; key < scan->keyData + scan->numberOfKeys; key++)
	{
		/* A furrow index takes a row comparison as a record, on the row's first column. */
		if ((key->sk_flags & SK_ROW_HEADER) || key->sk_subtype == RECORDOID ||
			(key->sk_attno == column + 1 && !(key->sk_flags & (SK_SEARCHNULL | SK_SEARCHNOTNULL))))
			return true;
	}
	return false;
}

bool
scout_can_trust(IndexScanDesc scan)
{
	Relation index = scan->indexRelation;

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		Oid accepts = index->rd_opcintype[i];

		if (!family_is_trusted(index->rd_opfamily[i]) || has_key_for_records(scan, i))
			return false;
		if ((IsPolymorphicType(accepts) || accepts == RECORDOID) &&
			!type_is_trusted(indexed_type(scan, i)))
			return false;
	}

	for (int i = 0; i < scan->numberOfKeys; i++)
	{
		if (!function_is_trusted(scan->keyData[i].sk_func.fn_oid))
			return false;
	}
	return true;
}

/* The opposite of scout_can_trust().  Also gives the function to blame, or InvalidOid. */
bool
scout_has_doubts(IndexScanDesc scan, Oid *function)
{
	last_distrusted = InvalidOid;

	bool trusted = scout_can_trust(scan);

	*function = last_distrusted;
	return !trusted;
}
