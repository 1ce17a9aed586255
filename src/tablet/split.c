/*
 * split.c
 *	  furrow.split_tablet().  README.md argues why it is safe.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/tableam.h"
#include "catalog/partition.h"
#include "commands/tablecmds.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tablet/tablet.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

PG_FUNCTION_INFO_V1(furrow_split_tablet);

static Oid
parent_of(Oid tablet, TabletRange *range)
{
	if (get_rel_name(tablet) == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("tablet with OID %u does not exist", tablet),
						errhint("Another session may have split it.")));

	bool is_partition = get_rel_relispartition(tablet);
	Oid parent = is_partition ? get_partition_parent(tablet, false) : InvalidOid;

	if (tablet_key_call(parent) == NULL || !tablet_range(tablet, range))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("\"%s\" is not a tablet", get_rel_name(tablet)),
						errhint("The view furrow.tablets lists them.")));
	return parent;
}

/* Locks the parent and then the tablet, the order in which queries do. */
static Oid
lock_with_parent(Oid tablet, TabletRange *range)
{
	Oid parent = parent_of(tablet, range);

	tablet_check_owner(parent);
	tablet_check_owner(tablet);
	LockRelationOid(parent, AccessExclusiveLock);
	LockRelationOid(tablet, AccessExclusiveLock);
	if (parent_of(tablet, range) != parent)
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("\"%s\" was concurrently attached to another table",
							   get_rel_name(tablet))));
	return parent;
}

static const char *
find_obstacle(Relation tablet, TabletRange range)
{
	if (tablet->rd_rel->relkind == RELKIND_FOREIGN_TABLE)
		return "it is on another server";
	if (tablet->rd_tableam != GetHeapamTableAmRoutine() || RelationIsUsedAsCatalogTable(tablet) ||
		RELATION_IS_OTHER_TEMP(tablet))
		return "it is not an ordinary heap table";
	if (range.end - range.start < 2)
		return "it has fewer than two hash codes";

	List *found =
		tablet_select(psprintf("SELECT furrow.tablet_obstacle(%u)", RelationGetRelid(tablet)));

	return found != NIL ? linitial(found) : NULL;
}

static void
execute_generated(const char *query)
{
	List *statements = tablet_select(query);
	ListCell *cell;

	foreach(cell, statements)
		tablet_execute(lfirst(cell));
}

/* An empty table with the tablet's columns, storage and indexes. */
static Oid
create_half(Relation parent, Relation tablet, TabletRange range)
{
	Oid schema = RelationGetNamespace(tablet);
	char *name = tablet_choose_name(parent, schema, range);

	execute_generated(psprintf("SELECT furrow.tablet_definition(%u, %s)", RelationGetRelid(tablet),
							   quote_literal_cstr(name)));
	return get_relname_relid(name, schema);
}

/* The rows went in below the indexes, and a constraint that is NOT VALID has to stay so. */
static void
finish_half(Oid tablet, Oid half)
{
	tablet_execute(psprintf("REINDEX TABLE %s", tablet_sql_name(half)));
	execute_generated(psprintf("SELECT furrow.tablet_properties(%u, %u)", tablet, half));
	execute_generated(psprintf("SELECT furrow.tablet_grants(%u, %u)", tablet, half));
}

/* A serializable transaction's predicate locks outlast it, and would go with the tablet. */
static void
check_predicate_locks(Relation tablet)
{
	if (tablet_select(psprintf(
			"SELECT mode FROM pg_locks LEFT JOIN pg_index ON indexrelid = relation "
			"WHERE mode = 'SIReadLock' AND database = %u AND %u IN (relation, indrelid) LIMIT 1",
			MyDatabaseId, RelationGetRelid(tablet))) != NIL)
		ereport(ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg("cannot split tablet \"%s\" while serializable transactions depend on it",
						RelationGetRelationName(tablet)),
				 errhint("Try again when they have ended.")));
}

Datum
furrow_split_tablet(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("the tablet to split must not be null")));

	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Oid tablet_id = PG_GETARG_OID(0);
	TabletRange whole;
	Oid parent_id = lock_with_parent(tablet_id, &whole);
	Relation parent = relation_open(parent_id, NoLock);
	Relation tablet = relation_open(tablet_id, NoLock);
	const char *obstacle = find_obstacle(tablet, whole);

	if (obstacle != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot split tablet \"%s\" because %s",
							   RelationGetRelationName(tablet), obstacle)));
	CheckTableNotInUse(parent, "split_tablet");
	CheckTableNotInUse(tablet, "split_tablet");
	check_predicate_locks(tablet);

	List *key_columns = tablet_key_columns(parent);
	int middle = (whole.start + whole.end) / 2;
	TabletRange ranges[] = {{whole.start, middle}, {middle, whole.end}};
	Oid halves[2];
	Oid caller;
	int security_context;
	int guc_level = NewGUCNestLevel();

	/* Index expressions are the owner's code, and must not get the caller's rights. */
	GetUserIdAndSecContext(&caller, &security_context);
	if (tablet->rd_rel->relowner != caller)
		SetUserIdAndSecContext(tablet->rd_rel->relowner,
							   security_context | SECURITY_RESTRICTED_OPERATION);
	for (int i = 0; i < 2; i++)
		halves[i] = create_half(parent, tablet, ranges[i]);
	tablet_deal_rows(tablet, key_columns, middle, halves);
	relation_close(tablet, NoLock);
	relation_close(parent, NoLock);

	for (int i = 0; i < 2; i++)
		finish_half(tablet_id, halves[i]);
	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(caller, security_context);
	tablet_execute(psprintf("DROP TABLE %s", tablet_sql_name(tablet_id)));

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	for (int i = 0; i < 2; i++)
	{
		char *name = tablet_sql_name(halves[i]);
		Datum half = ObjectIdGetDatum(halves[i]);

		tablet_execute(psprintf("ALTER TABLE %s ATTACH PARTITION %s FOR VALUES FROM (%d) TO (%d)",
								tablet_sql_name(parent_id), name, ranges[i].start, ranges[i].end));
		tablet_execute(psprintf("ANALYZE %s", name));
		tuplestore_putvalues(result->setResult, result->setDesc, &half, &(bool){false});
	}
	return (Datum) 0;
}
