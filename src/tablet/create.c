/*
 * create.c
 *	  furrow.create_tablets().
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "funcapi.h"
#include "hash/hash.h"
#include "miscadmin.h"
#include "tablet/tablet.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

PG_FUNCTION_INFO_V1(furrow_create_tablets);

/* Equal keys have equal codes and so meet in one tablet, where this finds them. */
static char *
primary_key_clause(List *columns)
{
	StringInfoData clause;
	ListCell *cell;

	initStringInfo(&clause);
	foreach(cell, columns)
		appendStringInfo(&clause, "%s%s", clause.len == 0 ? "(PRIMARY KEY (" : ", ",
						 quote_identifier(lfirst(cell)));
	appendStringInfoString(&clause, "))");
	return clause.data;
}

static Oid
create_tablet(Oid parent_id, TabletRange range, const char *constraints)
{
	Relation parent = relation_open(parent_id, NoLock);
	Oid schema = RelationGetNamespace(parent);
	Oid owner = parent->rd_rel->relowner;
	char *name = tablet_choose_name(parent, schema, range);
	char *sql_name = quote_qualified_identifier(get_namespace_name(schema), name);

	/* A table that is open cannot be given a partition. */
	relation_close(parent, NoLock);

	tablet_execute(psprintf("CREATE TABLE %s PARTITION OF %s %s FOR VALUES FROM (%d) TO (%d)",
							sql_name, tablet_sql_name(parent_id), constraints, range.start,
							range.end));
	if (owner != GetUserId())
		tablet_execute(psprintf("ALTER TABLE %s OWNER TO %s", sql_name,
								quote_identifier(GetUserNameFromId(owner, false))));
	return get_relname_relid(name, schema);
}

Datum
furrow_create_tablets(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(2))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("the arguments of create_tablets must not be null")));

	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Oid parent_id = PG_GETARG_OID(0);
	int64 count = PG_GETARG_INT32(1);

	if (count < 1 || count > HASH_CODES)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the number of tablets must be between 1 and %d", HASH_CODES)));
	tablet_check_owner(parent_id);

	Relation parent = relation_open(parent_id, AccessExclusiveLock);
	List *columns = tablet_key_columns(parent);
	const char *constraints = PG_GETARG_BOOL(2) ? primary_key_clause(columns) : "";

	if (find_inheritance_children(parent_id, NoLock) != NIL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("\"%s\" already has partitions", RelationGetRelationName(parent)),
						errhint("Use furrow.split_tablet() to get more tablets.")));
	relation_close(parent, NoLock);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	for (int64 i = 0; i < count; i++)
	{
		TabletRange range = {(int) (i * HASH_CODES / count), (int) ((i + 1) * HASH_CODES / count)};
		Datum tablet = ObjectIdGetDatum(create_tablet(parent_id, range, constraints));

		tuplestore_putvalues(result->setResult, result->setDesc, &tablet, &(bool){false});
	}
	return (Datum) 0;
}
