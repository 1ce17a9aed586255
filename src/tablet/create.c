/*
 * create.c
 *	  furrow.create_tablets().
 */
#include "postgres.h"

#include "access/twophase.h"
#include "catalog/pg_inherits.h"
#include "common/compat.h"
#include "funcapi.h"
#include "hash/partition.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "tablet/tablet.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/tuplestore.h"

/* The server rereads all bounds for each new partition, so this many take some seconds. */
#define MAX_NEW_TABLETS 1024

PG_FUNCTION_INFO_V1(furrow_create_tablets);

static char *
primary_key_clause(List *columns)
{
	StringInfoData clause;
	ListCell *cell;

	initStringInfo(&clause);
	foreach(cell, columns)
		appendStringInfo(&clause, "%s%s", clause.len == 0 ? "PRIMARY KEY (" : ", ",
						 quote_identifier(lfirst(cell)));
	appendStringInfoChar(&clause, ')');
	return clause.data;
}

/* Has the table a primary key on just this column? */
static bool
has_primary_key_on(Oid table, const char *column)
{
	return tablet_select(psprintf("SELECT conname FROM pg_constraint "
								  "WHERE conrelid = %u AND contype = 'p' AND conkey = '{%d}'",
								  table, get_attnum(table, column))) != NIL;
}

/*
 * Makes the key unique, and returns the constraint clause that each new tablet needs
 * for that, which may be empty.  A parent that is partitioned by hash gets the
 * primary key itself.  One that is partitioned by an expression cannot have any, so
 * each tablet gets its own.  That is enough, since equal keys go to the same tablet.
 */
static const char *
make_key_unique(Oid parent, List *columns)
{
	if (tablet_kind(parent) == RANGE_TABLETS)
		return psprintf("(%s)", primary_key_clause(columns));
	if (!has_primary_key_on(parent, linitial(columns)))
		tablet_execute(psprintf("ALTER TABLE %s ADD %s", tablet_sql_name(parent),
								primary_key_clause(columns)));
	return "";
}

static void
check_count(Oid parent, int count)
{
	if (tablet_kind(parent) == HASH_TABLETS && !hash_partition_is_range(count))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the number of tablets must be a power of two, since \"%s\" is partitioned "
						"by hash",
						get_rel_name(parent)),
				 errhint("Use %u or %u, or create the table with PARTITION BY RANGE "
						 "(furrow.hash_code(column)).",
						 pg_prevpower2_32(count), pg_nextpower2_32(count))));
}

static Oid
create_tablet(Oid parent, TabletRange range, const char *constraints)
{
	Oid schema = get_rel_namespace(parent);
	char *name = tablet_choose_name(parent, schema, range);

	tablet_execute(psprintf("CREATE TABLE %s PARTITION OF %s %s %s",
							quote_qualified_identifier(get_namespace_name(schema), name),
							tablet_sql_name(parent), constraints, tablet_sql_bound(parent, range)));
	return get_relname_relid(name, schema);
}

/* How many objects this backend has locked. */
static int64
count_our_locks(void)
{
	return pg_strtoint64(linitial(
		tablet_select("SELECT count(DISTINCT (locktype, relation, classid, objid)) FROM pg_locks "
					  "WHERE pid = pg_backend_pid()")));
}

/*
 * Raises an error if "count" tablets, with "each" locks for each, would overflow the
 * lock table.  Otherwise we would fail only near the end, and so would every session
 * that wants a lock then.  "held" is how many locks we need besides.
 */
static void
check_room_for_locks(int count, int64 each, int64 held)
{
	int64 processes = MaxBackends + max_prepared_xacts;
	int64 reserve = COMPAT_LOCK_TABLE_GROWS ? 0 : held;
	int64 room = Max(max_locks_per_xact * processes - reserve, 0);

	if (count * each > room)
		ereport(
			ERROR,
			(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			 errmsg("%d tablets need %lld locks, but the server has room for %lld", count,
					(long long) (count * each), (long long) room),
			 errhint(
				 "Create at most %lld tablets, or raise max_locks_per_transaction to at least %lld.",
				 (long long) (room / each),
				 (long long) ((count * each + reserve + processes - 1) / processes))));
}

/*
 * Locks a table exclusively, and returns the names of its key's columns.  Raises an
 * error unless the user owns it, its partition key suits tablets, and it has no
 * partitions yet.
 */
static List *
lock_empty_parent(Oid parent)
{
	/* Check before locking, so that a wrong table name does not block that table's users. */
	tablet_check_owner(parent);
	(void) tablet_key_columns(parent);

	LockRelationOid(parent, AccessExclusiveLock);
	tablet_check_owner(parent);
	if (find_inheritance_children(parent, NoLock) != NIL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("\"%s\" already has partitions", get_rel_name(parent)),
						errhint("Use furrow.split_tablet() to get more tablets.")));
	return tablet_key_columns(parent);
}

Datum
furrow_create_tablets(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(2))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("the arguments of create_tablets must not be null")));

	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Oid parent = PG_GETARG_OID(0);
	int count = PG_GETARG_INT32(1);

	if (count < 1 || count > MAX_NEW_TABLETS)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the number of tablets must be between 1 and %d", MAX_NEW_TABLETS)));
	PreventCommandIfReadOnly("furrow.create_tablets()");

	List *columns = lock_empty_parent(parent);

	check_count(parent, count);

	TabletCaller caller = tablet_become_owner(parent);
	const char *constraints = PG_GETARG_BOOL(2) ? make_key_unique(parent, columns) : "";
	int64 locks_after_first = 0;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	for (int i = 0; i < count; i++)
	{
		TabletRange range = {hash_slice_start(i, count), hash_slice_start(i + 1, count)};
		Datum tablet = ObjectIdGetDatum(create_tablet(parent, range, constraints));

		tuplestore_putvalues(result->setResult, result->setDesc, &tablet, &(bool){false});

		/* The first also locks what they all share, so the second shows what each one takes. */
		if (i == 0)
			locks_after_first = count_our_locks();
		else if (i == 1)
			check_room_for_locks(count, count_our_locks() - locks_after_first, locks_after_first);
	}
	tablet_become_caller(caller);
	return (Datum) 0;
}
