/*
 * definition.c
 *	  Reads what a copy of a table has to repeat, and notices when that changes.
 */
#include "postgres_fe.h"

#include "shared/comparable.h"
#include "shared/definition.h"

/* The valid indexes of a relation, the primary key first. */
Indexes
definition_indexes(Db *db, const char *relation)
{
	/* The server prints a unique constraint without its index's options. */
	PGresult *found = db_rows(
		db,
		"SELECT c.oid, quote_ident(relname) AS name, " INDEX_METHOD_AND_COLUMNS " AS columns,"
		"    " COMPARABLE_INDEX " AS signature,"
		"    CASE WHEN contype = 'x' THEN text ELSE"
		"        left(text, length(text) - length(deferral))"
		"        || coalesce(' WITH (' || array_to_string(reloptions, ', ') || ')', '') || deferral"
		"    END AS constraint,"
		"    coalesce((SELECT spcname FROM pg_tablespace WHERE oid = reltablespace), '') AS tablespace,"
		"    " INDEX_EQUALITY_SCHEMAS " AS schemas,"
		"    obj_description(c.oid, 'pg_class') AS comment,"
		"    indisunique, indisprimary, relispartition, indisreplident, indisclustered "
		"FROM pg_index JOIN pg_class c ON c.oid = indexrelid"
		"    LEFT JOIN pg_constraint k"
		"        ON conindid = indexrelid AND conrelid = indrelid AND contype IN ('p', 'u', 'x'),"
		"    pg_get_constraintdef(k.oid) text,"
		"    coalesce(substring(text FROM ' DEFERRABLE(?: INITIALLY DEFERRED)?$'), '') deferral "
		"WHERE indrelid = $1::regclass AND indisvalid ORDER BY indisprimary DESC, c.oid",
		PARAMS(relation));
	Indexes indexes = {pg_malloc(sizeof(IndexDefinition) * PQntuples(found)), PQntuples(found)};

	for (int i = 0; i < indexes.count; i++)
		indexes.items[i] = (IndexDefinition){
			.oid = cell_text(found, i, "oid"),
			.name = cell_text(found, i, "name"),
			.columns = cell_text(found, i, "columns"),
			.signature = cell_text(found, i, "signature"),
			.constraint = cell_text(found, i, "constraint"),
			.tablespace = cell_text(found, i, "tablespace"),
			.schemas = cell_text(found, i, "schemas"),
			.comment = cell_text(found, i, "comment"),
			.is_unique = cell_is_true(found, i, "indisunique"),
			.is_primary = cell_is_true(found, i, "indisprimary"),
			.is_inherited = cell_is_true(found, i, "relispartition"),
			.is_replica_identity = cell_is_true(found, i, "indisreplident"),
			.is_clustered = cell_is_true(found, i, "indisclustered"),
		};
	PQclear(found);
	return indexes;
}

/* Returns the index that is defined like one of another table, or NULL. */
const IndexDefinition *
definition_find_index(Indexes indexes, const IndexDefinition *like)
{
	for (const IndexDefinition *index = indexes.items; index < indexes.items + indexes.count;
		 index++)
	{
		if (index->is_unique == like->is_unique && index->is_primary == like->is_primary &&
			strcmp(index->signature, like->signature) == 0)
			return index;
	}
	return NULL;
}

/*
 * Gives a table an index like another, with its constraint.  If "name" is NULL, the
 * server chooses one.  The tablespace is kept if this server has it.
 */
void
definition_create_index(Db *db, const IndexDefinition *index, const char *table, const char *name)
{
	char *statement;

	if (index->constraint == NULL)
		statement = psprintf("CREATE %sINDEX %s ON %s %s", index->is_unique ? "UNIQUE " : "",
							 name != NULL ? name : "", table, index->columns);
	else if (name != NULL)
		statement = psprintf("ALTER TABLE %s ADD CONSTRAINT %s %s", table, name, index->constraint);
	else
		statement = psprintf("ALTER TABLE %s ADD %s", table, index->constraint);

	PQclear(db_rows(db,
					"SELECT set_config('default_tablespace', coalesce(min(spcname), ''), true) "
					"FROM pg_tablespace WHERE spcname = $1",
					PARAMS(index->tablespace)));

	db_send_seeing(db, index->schemas, statement);
	(void) db_finish(db);
	free(statement);
}

/* Gives a table's index that is like another the other's marks, as far as it can have them. */
void
definition_mark_index(Db *db, const char *table, const IndexDefinition *like)
{
	if (!like->is_replica_identity && !like->is_clustered)
		return;

	const IndexDefinition *index = definition_find_index(definition_indexes(db, table), like);

	if (index != NULL && like->is_replica_identity)
		db_do(db, "ALTER TABLE %s REPLICA IDENTITY USING INDEX %s", table, index->name);
	if (index != NULL && like->is_clustered &&
		db_has_row(db, "SELECT FROM pg_class WHERE oid = $1::regclass AND relkind = 'r'",
				   PARAMS(table)))
		db_do(db, "ALTER TABLE %s CLUSTER ON %s", table, index->name);
}

/* The columns of a table's partition key, in no order, as the text of an array of names. */
char *
definition_partition_key(Db *db, const char *table)
{
	return db_value(db,
					"SELECT array_agg(attname ORDER BY attname) "
					"FROM pg_depend JOIN pg_attribute ON attrelid = objid AND attnum = objsubid "
					"WHERE classid = 'pg_class'::regclass AND objid = $1::regclass"
					"    AND refclassid = classid AND refobjid = objid AND deptype = 'i'",
					PARAMS(table));
}

/* The TABLESPACE clause of a table, or nothing. */
char *
definition_tablespace(Db *db, const char *table)
{
	return db_value(
		db,
		"SELECT coalesce(min(' TABLESPACE ' || quote_ident(spcname)), '') FROM pg_class c"
		"    JOIN pg_tablespace s ON s.oid = reltablespace WHERE c.oid = $1::regclass",
		PARAMS(table));
}

/*
 * The schemas of the "=" operators that a table's dependents use, for db_do_seeing().
 *
 * The server cannot print the operator of JOIN USING, IS DISTINCT FROM, NULLIF or a simple
 * CASE.  Read back without its schema, such a definition fails, or compares citext as text.
 */
char *
definition_equality_schemas(Db *db, const char *table)
{
	return db_value(db,
					"SELECT " EQUALITY_SCHEMAS_AMONG
					" AND (classid, objid) IN (SELECT classid, objid FROM pg_depend"
					"    WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::regclass)",
					PARAMS(table));
}

/* Takes away what default privileges have given to others on a new table and its partitions. */
void
definition_revoke_all(Db *db, const char *table)
{
	db_do_each(db, db_rows(db,
						   "SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', oid::regclass,"
						   "    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) "
						   "FROM pg_class, aclexplode(relacl) "
						   "WHERE oid = ANY " FAMILY " AND grantee <> relowner",
						   PARAMS(table)));
}

/*
 * Sums up the definition and the files of a table and its partitions, and the state
 * of our trigger.  It changes with any DDL that makes a copy or its log unfit, and
 * with TRUNCATE or a rewrite, which fire no row trigger and move every row.
 *
 * The xmin of a catalog's row also shows a change that was taken back, such as a
 * trigger that was disabled for a while.
 */
char *
definition_fingerprint(Db *db, const char *table)
{
	return db_value(
		db,
		"WITH family AS (SELECT unnest" FAMILY " AS relation) "
		"SELECT encode(sha256(convert_to(string_agg(part, ' ' ORDER BY part COLLATE \"C\"), 'UTF8')), 'hex') "
		"FROM (SELECT (oid, relname, relnamespace, relowner, relfilenode, reltablespace, reloptions,"
		"        relreplident)::text FROM family JOIN pg_class ON oid = relation"
		"    UNION ALL SELECT (attrelid, attnum, a.xmin)::text"
		"    FROM family JOIN pg_attribute a ON attrelid = relation WHERE attnum > 0"
		"    UNION ALL SELECT oid::text FROM family JOIN pg_attrdef ON adrelid = relation"
		"    UNION ALL SELECT (oid, k.xmin)::text FROM family JOIN pg_constraint k ON conrelid = relation"
		"    WHERE contype NOT IN ('f', 't')"
		"    UNION ALL SELECT (oid, relname, reloptions, reltablespace, indisvalid, indisreplident,"
		"        indisclustered)::text"
		"    FROM family JOIN pg_index ON indrelid = relation JOIN pg_class ON oid = indexrelid"
		"    UNION ALL SELECT (oid, t.xmin)::text FROM family JOIN pg_trigger t ON tgrelid = relation"
		"    WHERE tgname = '" CAPTURE_TRIGGER "') AS parts (part)",
		PARAMS(table));
}

/*
 * Returns a publication that would take in any table that we make in a schema, or
 * NULL.  Its subscribers have no such table, and would stop at the first row.
 */
char *
definition_publication_of_new_tables(Db *db, const char *schema)
{
	return db_value(
		db,
		"SELECT quote_ident(pubname) FROM pg_publication WHERE puballtables OR oid IN ("
		"    SELECT pnpubid FROM pg_publication_namespace WHERE pnnspid = $1::regnamespace)",
		PARAMS(schema));
}
