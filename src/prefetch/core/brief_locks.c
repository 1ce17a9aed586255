/*
 * brief_locks.c
 *	  Opens relations that the consumer may have no lock on, for one step.
 *
 * The executor locks a TOAST table only during a fetch, and a partition or a
 * foreign key's other table only when a row leads there.  Looking ahead must not
 * change who waits for whom.  So we never wait for such a lock, and give it back
 * before the consumer goes on.
 */
#include "postgres.h"

#include "access/relation.h"
#include "prefetch/core/brief_locks.h"
#include "storage/lmgr.h"

/*
 * Opens a relation with AccessShareLock.  Returns NULL instead of waiting for
 * the lock, or if there is no such relation that this session can read.
 */
static Relation
try_open(Oid relid)
{
	if (!OidIsValid(relid) || !ConditionalLockRelationOid(relid, AccessShareLock))
		return NULL;

	Relation rel = try_relation_open(relid, NoLock);

	if (rel != NULL && !RELATION_IS_OTHER_TEMP(rel))
		return rel;
	if (rel != NULL)
		relation_close(rel, NoLock);
	UnlockRelationOid(relid, AccessShareLock);
	return NULL;
}

/*
 * Opens a relation if it can be locked without waiting, and otherwise returns NULL.  It
 * stays open until brief_close_all(), and further calls until then return the same one.
 */
Relation
brief_open(BriefLocks *locks, Oid relid)
{
	ListCell *cell;

	foreach(cell, locks->relations)
	{
		if (RelationGetRelid((Relation) lfirst(cell)) == relid)
			return lfirst(cell);
	}

	Relation rel = try_open(relid);
	MemoryContext caller = MemoryContextSwitchTo(locks->context);

	if (rel != NULL)
		locks->relations = lappend(locks->relations, rel);
	MemoryContextSwitchTo(caller);
	return rel;
}

void
brief_close_all(BriefLocks *locks)
{
	ListCell *cell;

	foreach(cell, locks->relations)
		relation_close(lfirst(cell), AccessShareLock);
	list_free(locks->relations);
	locks->relations = NIL;
}
