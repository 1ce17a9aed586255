/*
 * references.c
 *	  Foreign keys to and from a table while one of its tablets is replaced.
 *
 * A foreign key to a partitioned table has a part for each partition, whose
 * triggers guard that partition's rows.  DROP and DETACH refuse to take the part
 * away from rows that are referred to.  In a split those rows stay in the table,
 * so we remove the part ourselves, and ATTACH gives each half its own.
 *
 * ATTACH also checks the half's own references.  Those of a table to itself may
 * lead into the other half, which is not attached yet.  Such a foreign key is
 * dropped, and added again at the end.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_constraint.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tablet/tablet.h"

typedef struct WantedLock
{
	Oid table;
	LOCKMODE mode;
} WantedLock;

/* A foreign key from a table to itself, which has been dropped. */
typedef struct DroppedKey
{
	Oid table;
	List *statements; /* that bring it back */
} DroppedKey;

static List *
select_oids(const char *query)
{
	List *strings = tablet_select(query);
	List *oids = NIL;
	ListCell *cell;

	foreach(cell, strings)
		oids = lappend_oid(oids, atooid(lfirst(cell)));
	return oids;
}

static List *
want_locks(List *locks, List *tables, LOCKMODE mode)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		WantedLock *lock = palloc(sizeof(WantedLock));

		*lock = (WantedLock){lfirst_oid(cell), mode};
		locks = lappend(locks, lock);
	}
	return locks;
}

/*
 * Waits for the lock "first", and takes the others if they are free.  Returns NULL if
 * it has them all.  Otherwise releases them, and returns the one that was not free.
 */
static WantedLock *
try_locks(List *locks, WantedLock *first)
{
	List *held = list_make1(first);
	WantedLock *busy = NULL;
	ListCell *cell;

	LockRelationOid(first->table, first->mode);
	foreach(cell, locks)
	{
		WantedLock *lock = lfirst(cell);

		if (!ConditionalLockRelationOid(lock->table, lock->mode))
		{
			busy = lock;
			break;
		}
		held = lappend(held, lock);
	}
	for (int i = 0; busy != NULL && i < list_length(held); i++)
	{
		WantedLock *lock = list_nth(held, i);

		UnlockRelationOid(lock->table, lock->mode);
	}
	list_free(held);
	return busy;
}

/*
 * Locks a tablet, its parent, and the tables at the other ends of their foreign
 * keys, as DROP and ATTACH will.  Clients come to those in either order: a write
 * to one end is followed by a check of the other.  So we never wait for one of
 * these locks while we hold another.
 */
void
tablet_lock_with_references(Oid parent, Oid tablet)
{
	List *locks = want_locks(NIL, list_make2_oid(parent, tablet), AccessExclusiveLock);

	locks = want_locks(
		locks,
		select_oids(psprintf("SELECT conrelid FROM pg_constraint WHERE confrelid = %u UNION "
							 "SELECT confrelid FROM pg_constraint "
							 "WHERE conrelid = %u AND contype = 'f' AND conparentid = 0",
							 tablet, tablet)),
		AccessExclusiveLock);
	locks = want_locks(
		locks,
		select_oids(psprintf(
			"SELECT confrelid FROM pg_constraint WHERE conrelid = %u AND contype = 'f'", parent)),
		ShareRowExclusiveLock);

	for (WantedLock *next = linitial(locks); next != NULL; next = try_locks(locks, next))
		CHECK_FOR_INTERRUPTS();
}

static void
execute_as_owner(Oid table, List *statements)
{
	TabletCaller caller = tablet_become_owner(table);

	tablet_execute_all(statements);
	tablet_become_caller(caller);
}

/* Evaluates SQL expressions on a row of pg_constraint, and returns their values as strings. */
static List *
statements_for(Oid constraint, const char *expressions)
{
	return tablet_select(psprintf("SELECT unnest(ARRAY[%s]) FROM pg_constraint WHERE oid = %u",
								  expressions, constraint));
}

/* Drops a foreign key as its table's owner, and returns the statements that will add it again. */
static DroppedKey *
drop_key(Oid constraint)
{
	DroppedKey *key = palloc(sizeof(DroppedKey));

	key->table = atooid(linitial(statements_for(constraint, "conrelid")));
	key->statements = statements_for(
		constraint, "format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname,"
					"    pg_get_constraintdef(oid)),"
					"format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, conrelid::regclass,"
					"    obj_description(oid, 'pg_constraint'))");
	tablet_check_owner(key->table);
	execute_as_owner(
		key->table,
		statements_for(constraint,
					   "format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)"));
	return key;
}

/* Deletes one partition's part of a foreign key, with its triggers, without checking any row. */
static void
remove_part(Oid constraint)
{
	ObjectAddress part;

	/* Otherwise the whole foreign key would have to go with it. */
	ConstraintSetParentConstraint(constraint, InvalidOid, InvalidOid);
	deleteDependencyRecordsForClass(ConstraintRelationId, constraint, ConstraintRelationId,
									DEPENDENCY_INTERNAL);
	CommandCounterIncrement();

	ObjectAddressSet(part, ConstraintRelationId, constraint);
	performDeletion(&part, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	CommandCounterIncrement();
}

/*
 * Frees a tablet of the foreign keys that refer to it as a part of its parent.
 * Before it commits, the caller must attach tables with the same rows in its
 * place, and then pass the result to tablet_restore_references().
 */
List *
tablet_release_references(Oid tablet)
{
	List *own = select_oids(
		psprintf("WITH above AS (SELECT relid FROM pg_partition_ancestors(%u) WHERE relid <> %u) "
				 "SELECT oid FROM pg_constraint WHERE conparentid = 0"
				 "    AND conrelid IN (TABLE above) AND confrelid IN (TABLE above) ORDER BY oid",
				 tablet, tablet));
	List *dropped = NIL;
	ListCell *cell;

	foreach(cell, own)
		dropped = lappend(dropped, drop_key(lfirst_oid(cell)));

	/* A key from the tablet alone to its parent stays, and furrow.tablet_obstacle() reports it. */
	List *parts = select_oids(psprintf(
		"SELECT oid FROM pg_constraint WHERE confrelid = %u AND conrelid <> %u AND conparentid <> 0",
		tablet, tablet));

	foreach(cell, parts)
		remove_part(lfirst_oid(cell));
	return dropped;
}

void
tablet_restore_references(List *dropped)
{
	ListCell *cell;

	foreach(cell, dropped)
	{
		DroppedKey *key = lfirst(cell);

		execute_as_owner(key->table, key->statements);
	}
}
