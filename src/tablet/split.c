/*
 * split.c
 *	  furrow.split_tablet().  README.md argues why it is safe.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "commands/tablecmds.h"
#include "common/compat.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "tablet/tablet.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/tuplestore.h"

PG_FUNCTION_INFO_V1(furrow_split_tablet);

/* Returns a tablet's parent, and sets *range.  Raises an error if the relation is no tablet. */
static Oid
parent_of(Oid tablet, TabletRange *range)
{
	if (get_rel_name(tablet) == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("tablet with OID %u does not exist", tablet),
						errhint("Another session may have split it.")));

	bool is_partition = get_rel_relispartition(tablet);
	Oid parent = is_partition ? get_partition_parent(tablet, false) : InvalidOid;

	if (tablet_kind(parent) == NO_TABLETS || !tablet_range(tablet, range))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("\"%s\" is not a tablet", get_rel_name(tablet)),
						errhint("The view furrow.tablets lists them.")));
	return parent;
}

/* Takes all the locks for a split, and returns the parent.  The user must own both tables. */
static Oid
lock_with_parent(Oid tablet, TabletRange *range)
{
	Oid parent = parent_of(tablet, range);

	tablet_check_owner(parent);
	tablet_check_owner(tablet);
	tablet_lock_with_references(parent, tablet);
	if (parent_of(tablet, range) != parent)
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("\"%s\" was concurrently attached to another table",
							   get_rel_name(tablet))));
	tablet_check_owner(parent);
	tablet_check_owner(tablet);
	return parent;
}

/* Returns a phrase that says why the tablet cannot be split, or NULL if it can. */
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

/*
 * An empty table with the tablet's columns, storage, indexes and constraints.  The
 * tablet's rows need not be checked against those again.
 */
static Oid
create_half(Oid parent, Relation tablet, TabletRange range)
{
	Oid model = RelationGetRelid(tablet);
	Oid schema = RelationGetNamespace(tablet);
	char *name = tablet_choose_name(parent, schema, range);

	tablet_execute_all(tablet_select(
		psprintf("SELECT furrow.tablet_definition(%u, %s)", model, quote_literal_cstr(name))));

	Oid half = get_relname_relid(name, schema);

	tablet_execute_all(
		tablet_select(psprintf("SELECT furrow.tablet_properties(%u, %u)", model, half)));
	tablet_copy_checks(tablet, half);
	return half;
}

/* The rows have been written past the indexes. */
static void
build_indexes(Oid half)
{
	if (tablet_select(psprintf("SELECT indexrelid FROM pg_index WHERE indrelid = %u", half)) != NIL)
		tablet_execute(psprintf("REINDEX TABLE %s", tablet_sql_name(half)));
}

/*
 * Changes a half's owner without the checks of ALTER TABLE.  The caller has both
 * roles' privileges.
 */
static void
hand_over(Oid half, Oid owner)
{
	ATExecChangeOwner(half, owner, true, AccessExclusiveLock);
	CommandCounterIncrement();
}

/*
 * Attaches a half to the parent.  That needs one role that owns both tables, so the
 * parent's owner is made the half's owner for the duration.
 */
static void
attach_half(Oid parent, Oid half, TabletRange range)
{
	Oid owner = tablet_owner(half);

	hand_over(half, tablet_owner(parent));

	TabletCaller caller = tablet_become_owner(parent);

	tablet_execute(psprintf("ALTER TABLE %s ATTACH PARTITION %s %s", tablet_sql_name(parent),
							tablet_sql_name(half), tablet_sql_bound(parent, range)));
	tablet_become_caller(caller);
	hand_over(half, owner);
}

/*
 * Raises a serialization failure if anyone has a predicate lock on the tablet or its
 * indexes.  Such a lock can outlast its transaction, and would be lost when the
 * tablet is dropped.
 */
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

static void
check_not_in_use(Oid table_id)
{
	Relation table = relation_open(table_id, NoLock);

	CheckTableNotInUse(table, "split_tablet");
	relation_close(table, NoLock);
}

static void
check_can_split(Relation tablet, TabletRange range)
{
	const char *obstacle = find_obstacle(tablet, range);

	if (obstacle != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot split tablet \"%s\" because %s",
							   RelationGetRelationName(tablet), obstacle)));
	check_predicate_locks(tablet);
}

Datum
furrow_split_tablet(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("the tablet to split must not be null")));
	PreventCommandIfReadOnly("furrow.split_tablet()");

	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Oid tablet_id = PG_GETARG_OID(0);
	TabletRange whole;
	Oid parent = lock_with_parent(tablet_id, &whole);

	check_not_in_use(parent);
	check_not_in_use(tablet_id);

	List *references = tablet_release_references(tablet_id);
	Relation tablet = relation_open(tablet_id, NoLock);

	check_can_split(tablet, whole);

	List *key_columns = tablet_key_columns(parent);
	int middle = (whole.start + whole.end) / 2;
	TabletRange ranges[] = {{whole.start, middle}, {middle, whole.end}};
	Oid halves[2];
	List *grants = NIL;
	TabletCaller caller = tablet_become_owner(tablet_id);

	for (int i = 0; i < 2; i++)
		halves[i] = create_half(parent, tablet, ranges[i]);
	tablet_deal_rows(tablet, key_columns, middle, halves);
	relation_close(tablet, NoLock);
	for (int i = 0; i < 2; i++)
	{
		build_indexes(halves[i]);
		grants = list_concat(grants, tablet_select(psprintf("SELECT furrow.tablet_grants(%u, %u)",
															tablet_id, halves[i])));
	}
	tablet_execute(psprintf("DROP TABLE %s", tablet_sql_name(tablet_id)));
	tablet_become_caller(caller);

	for (int i = 0; i < 2; i++)
		attach_half(parent, halves[i], ranges[i]);
	tablet_restore_references(references);

	/* Only now, because a change of owner merges the two roles' privileges. */
	caller = tablet_become_owner(halves[0]);
	tablet_execute_all(grants);
	tablet_become_caller(caller);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	for (int i = 0; i < 2; i++)
	{
		Datum half = ObjectIdGetDatum(halves[i]);

		/* ANALYZE switches to the table's owner by itself. */
		tablet_execute(psprintf("ANALYZE %s", tablet_sql_name(halves[i])));
		tuplestore_putvalues(result->setResult, result->setDesc, &half, &(bool){false});
	}
	return (Datum) 0;
}
