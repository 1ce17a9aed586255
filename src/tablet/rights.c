/*
 * rights.c
 *	  Who may see and change tablets, and as whom the changes are made.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "tablet/tablet.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#define ROW_RIGHTS (ACL_SELECT | ACL_INSERT | ACL_UPDATE | ACL_DELETE)

Oid
tablet_owner(Oid relation)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation with OID %u does not exist", relation)));

	Oid owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;

	ReleaseSysCache(tuple);
	return owner;
}

/*
 * May the user list a table's tablets?  Listing locks the table, so it is allowed
 * only to those who own it, have some privilege on its rows, or monitor the server.
 */
bool
tablet_may_list(Oid parent)
{
	Oid role = GetUserId();
	bool missing = false;

	if (pg_class_aclcheck_ext(parent, role, ROW_RIGHTS, &missing) == ACLCHECK_OK)
		return true;
	return !missing &&
		   (pg_attribute_aclcheck_all(parent, role, ROW_RIGHTS, ACLMASK_ANY) == ACLCHECK_OK ||
			has_privs_of_role(role, ROLE_PG_READ_ALL_STATS) || compat_owns_relation(parent));
}

/*
 * Raises an error unless the user has the privileges of the relation's owner.  Call
 * it before taking a lock, so that a stranger cannot make the table's users queue.
 * Call it again afterwards, since the owner may have changed during the wait.
 */
void
tablet_check_owner(Oid relation)
{
	if (!has_privs_of_role(GetUserId(), tablet_owner(relation)))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(relation));
}

/*
 * Switches to the relation's owner until tablet_become_caller(), or until an error.
 *
 * DDL evaluates parts of a table's constraints and index expressions, even if it has
 * no rows.  That is the owner's code, and must not get the caller's rights or leave
 * anything in the caller's session.
 */
TabletCaller
tablet_become_owner(Oid relation)
{
	TabletCaller caller = {.guc_level = NewGUCNestLevel()};
	Oid owner = tablet_owner(relation);

	GetUserIdAndSecContext(&caller.role, &caller.security_context);
	if (owner != caller.role)
		SetUserIdAndSecContext(owner, caller.security_context | SECURITY_RESTRICTED_OPERATION);
	return caller;
}

void
tablet_become_caller(TabletCaller caller)
{
	AtEOXact_GUC(false, caller.guc_level);
	SetUserIdAndSecContext(caller.role, caller.security_context);
}
