/*
 * catalog.c
 *	  Finds a table's key and tablets.
 *
 * Nothing marks a tablet: it is any partition of a table that is partitioned
 * by RANGE (hash_code(columns)).  So pg_dump, ATTACH and DROP need no help.
 *
 * All of this reads the present catalog, whatever the transaction's snapshot,
 * as the planner does.  A list from an older snapshot would name a tablet that
 * has since been split, and leave out the two that now hold its rows.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_partitioned_table.h"
#include "common/result.h"
#include "foreign/fdwapi.h"
#include "funcapi.h"
#include "hash/hash.h"
#include "nodes/nodeFuncs.h"
#include "partitioning/partdesc.h"
#include "tablet/tablet.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

PG_FUNCTION_INFO_V1(furrow_tablets_of);

/* Returns NULL if the row is gone or the column is null. */
static Node *
catalog_node(int cache, Oid key, AttrNumber column)
{
	HeapTuple tuple = SearchSysCache1(cache, ObjectIdGetDatum(key));

	if (!HeapTupleIsValid(tuple))
		return NULL;

	bool isnull;
	Datum stored = SysCacheGetAttr(cache, tuple, column, &isnull);
	Node *node = isnull ? NULL : stringToNode(TextDatumGetCString(stored));

	ReleaseSysCache(tuple);
	return node;
}

/* The call of hash_code() by whose ranges a table is partitioned, or NULL.  Needs no lock. */
FuncExpr *
tablet_key_call(Oid parent)
{
	HeapTuple tuple = SearchSysCache1(PARTRELID, ObjectIdGetDatum(parent));

	if (!HeapTupleIsValid(tuple))
		return NULL;

	Form_pg_partitioned_table form = (Form_pg_partitioned_table) GETSTRUCT(tuple);
	bool by_one_range = form->partstrat == PARTITION_STRATEGY_RANGE && form->partnatts == 1;

	ReleaseSysCache(tuple);

	List *exprs = (List *) catalog_node(PARTRELID, parent, Anum_pg_partitioned_table_partexprs);

	if (!by_one_range || exprs == NIL || !IsA(linitial(exprs), FuncExpr))
		return NULL;

	FuncExpr *call = linitial(exprs);

	return hash_is_code_function(call->funcid) ? call : NULL;
}

/* An expression would be the owner's code, which the server runs in part to describe the key. */
static bool
has_plain_columns(const FuncExpr *call)
{
	ListCell *cell;

	foreach(cell, call->args)
	{
		if (!IsA(lfirst(cell), Var) || lfirst_node(Var, cell)->varattno <= 0)
			return false;
	}
	return true;
}

/* Will a value hash the same after a dump and restore, and on another server? */
static bool
hashes_alike_everywhere(Oid type, Oid collation)
{
	KeyEncoding encoding = hash_encoder(type, collation).encoding;

	/* The others of this width are enums and reg* types, which stand for OIDs. */
	if (encoding == ENCODE_4_BYTES)
		return type == INT4OID || type == DATEOID || type == OIDOID || type == XIDOID;
	return encoding != ENCODE_OWN_HASH;
}

/* The names of the key's columns.  Raises an error if the table cannot have tablets. */
List *
tablet_key_columns(Oid parent)
{
	FuncExpr *call = tablet_key_call(parent);
	List *names = NIL;
	ListCell *cell;

	if (call == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_WRONG_OBJECT_TYPE),
				 errmsg("\"%s\" is not partitioned by hash code", get_rel_name(parent)),
				 errhint("Create it with PARTITION BY RANGE (furrow.hash_code(column, ...)).")));
	if (!has_plain_columns(call))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("the key of \"%s\" must consist of plain columns", get_rel_name(parent))));

	foreach(cell, call->args)
	{
		Var *column = lfirst_node(Var, cell);
		char *name = get_attname(parent, column->varattno, false);

		if (!hashes_alike_everywhere(getBaseType(column->vartype), column->varcollid))
			ereport(ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg("column \"%s\" cannot be part of a tablet's key", name),
					 errdetail("With its type and collation, the hash code could change in a "
							   "restore or on another server."),
					 errhint("Use a number, uuid, date, time, bytea, or text with a deterministic "
							 "collation.")));
		names = lappend(names, name);
	}
	return names;
}

static int
bound_code(List *datums)
{
	PartitionRangeDatum *bound = linitial_node(PartitionRangeDatum, datums);

	if (bound->kind != PARTITION_RANGE_DATUM_VALUE)
		return bound->kind == PARTITION_RANGE_DATUM_MINVALUE ? 0 : HASH_CODES;

	int code = DatumGetInt32(castNode(Const, bound->value)->constvalue);

	return Max(0, Min(code, HASH_CODES));
}

/* Takes a partition of a table with tablets.  Returns false for the default partition. */
bool
tablet_range(Oid partition, TabletRange *range)
{
	PartitionBoundSpec *bound =
		(PartitionBoundSpec *) catalog_node(RELOID, partition, Anum_pg_class_relpartbound);

	if (bound == NULL || bound->is_default)
		return false;
	*range = (TabletRange){bound_code(bound->lowerdatums), bound_code(bound->upperdatums)};
	return true;
}

/* Returns no rows for anything but a table with tablets that the caller may list. */
Datum
furrow_tablets_of(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Oid parent_id = PG_GETARG_OID(0);
	FuncExpr *call = tablet_key_call(parent_id);

	InitMaterializedSRF(fcinfo, 0);
	if (call == NULL || !has_plain_columns(call) || !tablet_may_list(parent_id))
		return (Datum) 0;

	Relation parent = try_relation_open(parent_id, AccessShareLock);

	if (parent == NULL)
		return (Datum) 0;

	/* The directory keeps the descriptor alive across the lookups below. */
	PartitionDirectory directory = CreatePartitionDirectory(CurrentMemoryContext, true);
	PartitionDesc partitions = PartitionDirectoryLookup(directory, parent);

	for (int i = 0; i < partitions->nparts; i++)
	{
		Oid tablet = partitions->oids[i];
		bool is_local = get_rel_relkind(tablet) != RELKIND_FOREIGN_TABLE;
		TabletRange range;

		if (!tablet_range(tablet, &range))
			continue;

		Datum values[] = {
			ObjectIdGetDatum(tablet), Int32GetDatum(range.start), Int32GetDatum(range.end),
			ObjectIdGetDatum(is_local ? InvalidOid : GetForeignServerIdByRelId(tablet))};
		bool nulls[] = {false, false, false, is_local};

		result_add_row(result, values, nulls, lengthof(values));
	}
	DestroyPartitionDirectory(directory);
	relation_close(parent, AccessShareLock);
	return (Datum) 0;
}
