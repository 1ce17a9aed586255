/*
 * key.c
 *	  Recognizes the partition key of a table with tablets.
 *
 * There are two kinds: HASH (column class), with one of our operator classes,
 * and RANGE (hash_code(columns)).  This reads the present catalog, and needs no lock.
 */
#include "postgres.h"

#include "access/hash.h"
#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_partitioned_table.h"
#include "catalog/pg_type.h"
#include "hash/partition.h"
#include "nodes/makefuncs.h"
#include "tablet/tablet.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

PG_FUNCTION_INFO_V1(furrow_tablet_opclass);

/* What pg_partitioned_table says of a table. */
typedef struct StoredKey
{
	char strategy; /* 0 if the table is not partitioned */
	int nparts;

	/* Of the key's first part. */
	Node *part; /* a Var or an expression */
	Oid opclass;
	Oid collation;
} StoredKey;

static Oid
first_oid(HeapTuple tuple, AttrNumber column)
{
	bool isnull;
	Datum vector = SysCacheGetAttr(PARTRELID, tuple, column, &isnull);

	Assert(!isnull);
	return ((oidvector *) DatumGetPointer(vector))->values[0];
}

/* Returns a Var for a table's column, or NULL if the table has just been dropped. */
static Node *
column_of(Oid table, AttrNumber number)
{
	HeapTuple tuple = SearchSysCacheAttNum(table, number);

	if (!HeapTupleIsValid(tuple))
		return NULL;

	Form_pg_attribute form = (Form_pg_attribute) GETSTRUCT(tuple);
	Var *column = makeVar(1, number, form->atttypid, form->atttypmod, form->attcollation, 0);

	ReleaseSysCache(tuple);
	return (Node *) column;
}

static StoredKey
read_key(Oid parent)
{
	HeapTuple tuple = SearchSysCache1(PARTRELID, ObjectIdGetDatum(parent));

	if (!HeapTupleIsValid(tuple))
		return (StoredKey){0};

	Form_pg_partitioned_table form = (Form_pg_partitioned_table) GETSTRUCT(tuple);
	AttrNumber column = form->partattrs.values[0];
	StoredKey key = {
		.strategy = form->partstrat,
		.nparts = form->partnatts,
		.opclass = first_oid(tuple, Anum_pg_partitioned_table_partclass),
		.collation = first_oid(tuple, Anum_pg_partitioned_table_partcollation),
	};

	ReleaseSysCache(tuple);

	List *exprs =
		(List *) tablet_catalog_node(PARTRELID, parent, Anum_pg_partitioned_table_partexprs);

	if (column != InvalidAttrNumber)
		key.part = column_of(parent, column);
	else if (exprs != NIL)
		key.part = linitial(exprs);
	return key.part != NULL ? key : (StoredKey){0};
}

static bool
is_hash_of_column(const StoredKey *key)
{
	return key->strategy == PARTITION_STRATEGY_HASH && key->nparts == 1 && IsA(key->part, Var);
}

/*
 * Does a key that is HASH (column) have one of our operator classes, fit for its type
 * and collation?  We test the support function's name first only to avoid loading
 * other classes' libraries.
 */
static bool
has_fitting_opclass(const StoredKey *key)
{
	Var *column = castNode(Var, key->part);
	Oid family;
	Oid type;

	if (!get_opclass_opfamily_and_input_type(key->opclass, &family, &type))
		return false;

	Oid function = get_opfamily_proc(family, type, type, HASHEXTENDED_PROC);
	char *name = get_func_name(function);
	FmgrInfo support;

	if (name == NULL || strcmp(name, "tablet_hash") != 0)
		return false;
	fmgr_info(function, &support);
	return hash_partition_follows_code(&support, key->collation, column->vartype,
									   column->varcollid);
}

/* What the hash code is computed from, or NIL if the table is not partitioned by one. */
static List *
hashed_values(const StoredKey *key)
{
	if (is_hash_of_column(key))
		return has_fitting_opclass(key) ? list_make1(key->part) : NIL;
	if (key->strategy == PARTITION_STRATEGY_RANGE && key->nparts == 1 && IsA(key->part, FuncExpr) &&
		hash_is_code_function(((FuncExpr *) key->part)->funcid))
		return ((FuncExpr *) key->part)->args;
	return NIL;
}

/* Tells which kind of tablets a table's partition key is for, if any.  It needs no partitions. */
TabletKind
tablet_kind(Oid parent)
{
	StoredKey key = read_key(parent);

	if (hashed_values(&key) == NIL)
		return NO_TABLETS;
	return key.strategy == PARTITION_STRATEGY_HASH ? HASH_TABLETS : RANGE_TABLETS;
}

static bool
are_plain_columns(List *values)
{
	ListCell *cell;

	foreach(cell, values)
	{
		if (!IsA(lfirst(cell), Var) || lfirst_node(Var, cell)->varattno <= 0)
			return false;
	}
	return values != NIL;
}

/*
 * Is the table partitioned by the hash code of plain columns?  We must not open a
 * table with any other expression in its key as the caller: to build the partition
 * key, the server folds its constants, which can run the owner's functions.
 */
bool
tablet_has_plain_key(Oid parent)
{
	StoredKey key = read_key(parent);

	return are_plain_columns(hashed_values(&key));
}

/* Will a value hash the same after a dump and restore, and on another server? */
static bool
hashes_alike_everywhere(Oid type, Oid collation)
{
	KeyEncoder encoder;

	type = getBaseType(type);
	if (!hash_find_encoder(type, collation, &encoder))
		return false;

	/* The others of this width are enums and reg* types, which stand for OIDs. */
	if (encoder.encoding == ENCODE_4_BYTES)
		return type == INT4OID || type == DATEOID || type == OIDOID || type == XIDOID;
	return encoder.encoding != ENCODE_OWN_HASH;
}

/* Raises an error unless hashes_alike_everywhere() holds for a column of the key. */
static void
check_key_column(Oid parent, const Var *column)
{
	if (!hashes_alike_everywhere(column->vartype, column->varcollid))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("column \"%s\" cannot be part of a tablet's key",
							   get_attname(parent, column->varattno, false)),
						errdetail("With its type and collation, the hash code could change in a "
								  "restore or on another server."),
						errhint("Use a number, uuid, date, time, bytea, or text with a "
								"deterministic collation.")));
}

/* The name, within our schema, of the operator class for a key of this type.  May be NULL. */
static char *
opclass_name(Oid type)
{
	type = getBaseType(type);
	if (get_typtype(type) == TYPTYPE_PSEUDO || !hashes_alike_everywhere(type, InvalidOid))
		return NULL;
	if (type == VARCHAROID)
		type = TEXTOID;

	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);

	char *name = psprintf("%s_tablet_ops", NameStr(((Form_pg_type) GETSTRUCT(tuple))->typname));

	ReleaseSysCache(tuple);
	return name;
}

Datum
furrow_tablet_opclass(PG_FUNCTION_ARGS)
{
	Oid type = PG_GETARG_OID(0);
	char *name = SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(type)) ? opclass_name(type) : NULL;

	if (name == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(quote_qualified_identifier("furrow", name)));
}

/* Says how to partition a table by the hash code of a column that check_key_column() accepts. */
static int
errhint_for_column(Oid parent, const Var *column)
{
	char *opclass = opclass_name(column->vartype);
	const char *name = quote_identifier(get_attname(parent, column->varattno, false));
	bool is_installed =
		SearchSysCacheExists3(CLAAMNAMENSP, ObjectIdGetDatum(HASH_AM_OID), CStringGetDatum(opclass),
							  ObjectIdGetDatum(get_namespace_oid("furrow", true)));

	return errhint("%s it with PARTITION BY HASH (%s furrow.%s).",
				   is_installed ? "Create" : "Run ALTER EXTENSION pg_furrow UPDATE, and create",
				   name, opclass);
}

/* Raises the error for a table whose partition key does not suit tablets. */
static void
report_other_key(Oid parent, const StoredKey *key)
{
	bool by_column = is_hash_of_column(key);

	if (by_column)
		check_key_column(parent, (Var *) key->part);
	ereport(ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
			 errmsg("\"%s\" is not partitioned by hash code", get_rel_name(parent)),
			 by_column ? errdetail("Its operator class or collation hashes the key in another way.")
					   : 0,
			 by_column ? errhint_for_column(parent, (Var *) key->part)
					   : errhint("Create it with PARTITION BY HASH (column class), where "
								 "furrow.tablet_opclass(type) names the class, or with "
								 "PARTITION BY RANGE (furrow.hash_code(column, ...)).")));
}

/* The names of the key's columns.  Raises an error if the table cannot have tablets. */
List *
tablet_key_columns(Oid parent)
{
	StoredKey key = read_key(parent);
	List *values = hashed_values(&key);
	List *names = NIL;
	ListCell *cell;

	if (values == NIL)
		report_other_key(parent, &key);
	if (!are_plain_columns(values))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("the key of \"%s\" must consist of plain columns", get_rel_name(parent))));

	foreach(cell, values)
	{
		Var *column = lfirst_node(Var, cell);

		check_key_column(parent, column);
		names = lappend(names, get_attname(parent, column->varattno, false));
	}
	return names;
}
