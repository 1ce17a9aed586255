/*
 * alter_log.c
 *	  Each server's record of the last change that "alter" has made to a placed table.
 *
 * On a node, the row commits together with the change, and says that it is done
 * there.  On the coordinator it commits before any server's change does, and is
 * marked as the coordinator's own does, and again once all have.
 */
#include "postgres_fe.h"

#include "shared/alter_log.h"
#include "shared/own_table.h"
#include "shared/report.h"

#define LOG "furrow_alterations"
#define FORMAT "1"

/* Any DDL on the table writes new versions of some of these rows. */
#define CATALOG_VERSIONS                                                                           \
	"(SELECT md5(string_agg(version, ' ' ORDER BY version)) FROM ("                                \
	"    SELECT concat(attnum, 'a', xmin) FROM pg_attribute WHERE attrelid = parent UNION ALL"     \
	"    SELECT concat(oid, 'c', xmin) FROM pg_constraint WHERE conrelid = parent UNION ALL"       \
	"    SELECT relname::text FROM pg_class WHERE oid = parent UNION ALL"                          \
	"    SELECT indexrelid::text FROM pg_index WHERE indrelid = parent) v (version))"

/* The schemas with a log that we may read, and that no stranger to the table has made. */
static PGresult *
list_logs(Db *db, const Table *table)
{
	return db_rows(
		db,
		"SELECT relnamespace::regnamespace FROM pg_class c"
		"    JOIN pg_namespace n ON n.oid = relnamespace "
		"WHERE relname = '" LOG "' AND relkind = 'r' AND relpersistence = 'p'"
		"    AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')"
		"    AND (pg_has_role(relowner, $1::regrole, 'USAGE')"
		"        OR relowner = nspowner AND n.oid IN (to_regnamespace($2), to_regnamespace($3))"
		"        OR pg_has_role(relowner, 'USAGE') AND NOT current_setting('is_superuser')::bool)",
		PARAMS(table->owner, table->schema, own_table_schema(db, table->schema)));
}

/* What the coordinator has on a table, in whichever --progress-schema, or NULL. */
Alteration *
alter_log_find(Db *db, const Table *table)
{
	PGresult *logs = list_logs(db, table);
	Alteration *found = NULL;

	for (int i = 0; i < PQntuples(logs) && (found == NULL || found->is_finished); i++)
	{
		char *schema = pg_strdup(PQgetvalue(logs, i, 0));
		PGresult *row =
			db_rows(db,
					psprintf("SELECT *, catalog_versions IS NOT NULL AS is_on_coordinator,"
							 "    catalog_versions = " CATALOG_VERSIONS " AS is_latest "
							 "FROM %s." LOG " WHERE parent = $1::oid",
							 schema),
					PARAMS(table->oid));

		if (PQntuples(row) > 0 && !cell_equals(row, 0, "format", FORMAT))
			fail(EXIT_REFUSED,
				 "%s." LOG " has a row that is not in format " FORMAT HINT
				 "Use the version of pg_furrow that wrote it.",
				 schema);
		if (PQntuples(row) > 0 &&
			(found == NULL || !found->is_latest || !cell_is_true(row, 0, "is_finished")))
		{
			found = pg_malloc(sizeof(Alteration));
			*found = (Alteration){
				.schema = schema,
				.id = cell_text(row, 0, "id"),
				.statement = cell_text(row, 0, "statement"),
				.identity = cell_text(row, 0, "identity"),
				.is_recorded = true,
				.is_on_coordinator = cell_is_true(row, 0, "is_on_coordinator"),
				.is_finished = cell_is_true(row, 0, "is_finished"),
				.is_latest = cell_is_true(row, 0, "is_latest"),
			};
		}
		PQclear(row);
	}
	PQclear(logs);
	return found;
}

/* For commands that need the table to have the same columns on every server. */
void
alter_log_refuse_unfinished(Db *db, const Table *table)
{
	Alteration *last = alter_log_find(db, table);

	if (last != NULL && !last->is_finished)
		fail(EXIT_REFUSED,
			 "this change to %s has not reached every server: %s" HINT
			 "Run pg_furrow alter with that statement again, or give it up with --forget.",
			 table->name, last->statement);
}

void
alter_log_create(Db *db, const char *schema, const Table *table)
{
	own_table_create(db, (OwnTable){schema, LOG, table->owner},
					 "id uuid PRIMARY KEY, format integer NOT NULL, parent regclass,"
					 "statement text NOT NULL, identity text NOT NULL, catalog_versions text,"
					 "is_finished boolean NOT NULL, begun_at timestamptz NOT NULL DEFAULT now()");
}

/*
 * Puts a change in place of the table's last one.  Returns false if it is there
 * already.  This waits for a killed predecessor that may still be committing.
 */
bool
alter_log_add(Db *db, const Alteration *alteration, const Table *table)
{
	PQclear(db_rows(db,
					psprintf("DELETE FROM %s." LOG " WHERE parent = to_regclass($1) AND id <> $2",
							 alteration->schema),
					PARAMS(table->name, alteration->id)));
	return db_has_row(db,
					  psprintf("INSERT INTO %s." LOG
							   " (id, format, parent, statement, identity, is_finished) "
							   "VALUES ($1, " FORMAT ", to_regclass($2), $3, $4, $5) "
							   "ON CONFLICT DO NOTHING RETURNING id",
							   alteration->schema),
					  PARAMS(alteration->id, table->name, alteration->statement,
							 alteration->identity, db->node != &coordinator ? "true" : "false"));
}

static void
change_row(Db *db, const Alteration *alteration, const char *verb, const char *settings)
{
	PQclear(db_rows(db,
					psprintf("%s %s." LOG " %s WHERE id = $1", verb, alteration->schema, settings),
					PARAMS(alteration->id)));
}

/* Call this in the transaction of the coordinator's change, after it. */
void
alter_log_mark_coordinator(Db *db, const Alteration *alteration)
{
	change_row(db, alteration, "UPDATE", "SET catalog_versions = " CATALOG_VERSIONS);
}

void
alter_log_mark_finished(Db *db, const Alteration *alteration)
{
	change_row(db, alteration, "UPDATE", "SET is_finished = true");
}

void
alter_log_forget(Db *db, const Alteration *alteration)
{
	change_row(db, alteration, "DELETE FROM", "");
}
