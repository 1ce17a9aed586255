/*
 * identity.c
 *	  Hands an identity column's sequence to the table that replaces the column's own.
 *
 * No command of PostgreSQL's does that.  With a new sequence of the same name, sessions
 * would lose currval() and lastval(), and a nextval() that waits for the replacement
 * would fail.
 *
 * All that ties a sequence to its identity column is an internal dependency.  We
 * exchange those of two sequences, so each column has exactly one at every moment, and
 * the unwanted sequence is dropped with the old table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tablet/tablet.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

PG_FUNCTION_INFO_V1(furrow_exchange_identities);

/* Returns the identity column of a sequence.  The caller must own the column's table. */
static ObjectAddress
find_column(Oid sequence)
{
	ObjectAddress column = {.classId = RelationRelationId};

	if (get_rel_relkind(sequence) != RELKIND_SEQUENCE ||
		!sequenceIsOwned(sequence, DEPENDENCY_INTERNAL, &column.objectId, &column.objectSubId))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("relation with OID %u is not the sequence of an identity column",
							   sequence)));
	tablet_check_owner(column.objectId);
	return column;
}

/* Likewise, and locks the table with its partitions, whose cached plans name the sequence. */
static ObjectAddress
lock_column(Oid sequence)
{
	ObjectAddress column = find_column(sequence);
	ListCell *cell;

	LockRelationOid(column.objectId, AccessExclusiveLock);
	if (find_column(sequence).objectId != column.objectId)
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("sequence \"%s\" has gone to another table meanwhile",
							   get_rel_name(sequence))));
	foreach(cell, find_all_inheritors(column.objectId, AccessExclusiveLock, NULL))
		CacheInvalidateRelcacheByRelid(lfirst_oid(cell));
	return find_column(sequence);
}

/* PostgreSQL keeps a sequence's type, owner, schema and persistence in step with its column. */
static bool
are_alike(ObjectAddress a, ObjectAddress b)
{
	return get_atttype(a.objectId, (AttrNumber) a.objectSubId) ==
			   get_atttype(b.objectId, (AttrNumber) b.objectSubId) &&
		   tablet_owner(a.objectId) == tablet_owner(b.objectId) &&
		   get_rel_namespace(a.objectId) == get_rel_namespace(b.objectId) &&
		   get_rel_persistence(a.objectId) == get_rel_persistence(b.objectId);
}

static void
give_to_column(Oid sequence, ObjectAddress column)
{
	ObjectAddress address = {.classId = RelationRelationId, .objectId = sequence};

	deleteDependencyRecordsForClass(RelationRelationId, sequence, RelationRelationId,
									DEPENDENCY_INTERNAL);
	recordDependencyOn(&address, &column, DEPENDENCY_INTERNAL);
	CommandCounterIncrement();
}

/* furrow.exchange_identities(regclass, regclass) */
Datum
furrow_exchange_identities(PG_FUNCTION_ARGS)
{
	Oid first = PG_GETARG_OID(0);
	Oid second = PG_GETARG_OID(1);

	PreventCommandIfReadOnly("exchange_identities()");

	ObjectAddress first_column = lock_column(first);
	ObjectAddress second_column = lock_column(second);

	if (!are_alike(first_column, second_column))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("cannot exchange sequences \"%s\" and \"%s\"", get_rel_name(first),
						get_rel_name(second)),
				 errdetail("Their columns differ in type, or their tables in owner, schema or "
						   "persistence.")));
	give_to_column(first, second_column);
	give_to_column(second, first_column);
	PG_RETURN_VOID();
}
