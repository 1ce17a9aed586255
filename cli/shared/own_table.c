/*
 * own_table.c
 *	  The ordinary tables in which the tool keeps its progress.
 */
#include "postgres_fe.h"

#include "shared/options.h"
#include "shared/own_table.h"
#include "shared/report.h"

/* The --progress-schema, quoted, if one was given. */
const char *
own_table_schema(Db *db, const char *otherwise)
{
	if (options.progress_schema == NULL)
		return otherwise;
	return db_identifier(db, split_names(options.progress_schema, "--progress-schema")[0]);
}

/*
 * Does the table exist?  Refuses one whose owner we don't trust, since that role
 * could add a trigger, which would run with our privileges.
 */
bool
own_table_exists(Db *db, OwnTable table)
{
	PGresult *found = db_rows(
		db,
		"SELECT relowner::regrole AS owner,"
		"    pg_get_userbyid(relowner) = current_user OR relowner = nspowner"
		"    OR relowner::regrole::text = $3"
		"    OR (SELECT rolsuper FROM pg_roles WHERE oid = relowner)"
		"    OR (pg_has_role(relowner, 'USAGE') AND NOT current_setting('is_superuser')::bool)"
		"    AS is_trusted "
		"FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
		"WHERE n.oid = to_regnamespace($1) AND relname = $2",
		PARAMS(table.schema, table.name, table.trusted_owner));
	bool exists = PQntuples(found) > 0;

	if (exists && !cell_is_true(found, 0, "is_trusted"))
		fail(EXIT_REFUSED,
			 "%s.%s on %s belongs to %s" HINT "Run as that role, or choose a --progress-schema.",
			 table.schema, table.name, db->node->label, cell_text(found, 0, "owner"));
	PQclear(found);
	return exists;
}

/* A subscriber stops at the first row of a table that it lacks. */
static void
warn_if_published(Db *db, OwnTable table)
{
	char *publication =
		db_value(db,
				 "SELECT quote_ident(min(pubname)) FROM pg_publication_tables "
				 "WHERE to_regnamespace(quote_ident(schemaname)) = to_regnamespace($1)"
				 "    AND tablename = $2",
				 PARAMS(table.schema, table.name));

	if (publication != NULL)
		warn("the new table %s.%s on %s is part of publication %s" HINT
			 "Its subscribers stop until they have such a table too.",
			 table.schema, table.name, db->node->label, publication);
}

/* Creates the table, unless it exists. */
void
own_table_create(Db *db, OwnTable table, const char *columns)
{
	/* Two commands may start at once.  YugabyteDB long had no such locks. */
	if (!cluster.is_yugabyte)
		db_do(db, "SELECT pg_advisory_xact_lock(hashtext('furrow_progress'))");
	if (own_table_exists(db, table))
		return;
	if (!db_has_row(db, "SELECT WHERE has_schema_privilege(to_regnamespace($1)::oid, 'CREATE')",
					PARAMS(table.schema)))
		fail(EXIT_REFUSED,
			 "cannot create table %s in schema %s on %s" HINT
			 "Choose a --progress-schema that exists, and in which you may create tables.",
			 table.name, table.schema, db->node->label);
	db_do(db, "CREATE TABLE %s.%s (%s)", table.schema, table.name, columns);
	if (!cluster.is_yugabyte)
		warn_if_published(db, table);
}
