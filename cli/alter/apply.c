/*
 * apply.c
 *	  Makes a change on one server, in a transaction that the caller commits.
 */
#include "postgres_fe.h"

#include "alter/apply.h"
#include "shared/comparable.h"
#include "shared/report.h"

static void
execute_users(Db *db, const char *sql)
{
	PQclear(db_users_rows(db, sql, NULL));
}

/*
 * The parent needs USING to accept the new type, and a foreign table refuses it.
 * So the foreign tablets leave the parent, change by themselves, and come back.
 * None of that reads a row, or shows to anyone else.
 */
static void
change_type_around_foreign_tablets(Db *db, const Change *change, const Table *table)
{
	PGresult *tablets = db_rows(
		db,
		"SELECT oid::regclass AS name, pg_get_expr(relpartbound, oid) AS bound "
		"FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = $1 AND relkind = 'f'",
		PARAMS(table->oid));

	for (int i = 0; i < PQntuples(tablets); i++)
		db_do(db, "ALTER TABLE %s DETACH PARTITION %s", table->name, cell_text(tablets, i, "name"));
	execute_users(db, change->sql);
	for (int i = 0; i < PQntuples(tablets); i++)
	{
		char *name = cell_text(tablets, i, "name");

		execute_users(db, psprintf("ALTER TABLE %s %s", name, change->column_actions));
		db_do(db, "ALTER TABLE %s ATTACH PARTITION %s %s", table->name, name,
			  cell_text(tablets, i, "bound"));
	}
	PQclear(tablets);
}

/* Each node would fill such a column from a sequence of its own, and repeat the others' numbers. */
static void
refuse_new_sequences(Db *db, const Table *table, const char *columns_before)
{
	char *column = db_value(
		db,
		"SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = $1 AND attnum > $2"
		"    AND (attidentity <> '' OR EXISTS (SELECT FROM pg_attrdef d"
		"        JOIN pg_depend ON classid = d.tableoid AND objid = d.oid"
		"        JOIN pg_sequence ON refclassid = 'pg_class'::regclass AND seqrelid = refobjid"
		"        WHERE adrelid = attrelid AND adnum = attnum))",
		PARAMS(table->oid, columns_before));

	if (column != NULL)
		fail(EXIT_REFUSED,
			 "the nodes cannot fill column %s from the coordinator's sequence" HINT
			 "Add it without a default, then SET DEFAULT, and fill it with an UPDATE.",
			 column);
}

void
apply_on_coordinator(Db *db, const Change *change, const Table *table)
{
	char *columns =
		db_value(db, "SELECT relnatts FROM pg_class WHERE oid = $1", PARAMS(table->oid));

	if (table->is_placed && change->has_using)
		change_type_around_foreign_tablets(db, change, table);
	else
		execute_users(db, change->sql);
	if (table->is_placed)
		refuse_new_sequences(db, table, columns);
}

/* That for ALTER TABLE needs the user's search_path.  A node may adapt the others. */
char *
apply_statement_for_nodes(const Change *change, const Table *table, const TableIndex *index)
{
	if (change->kind == ALTER_TABLE)
		return psprintf("ALTER TABLE %s %s", table->name, change->node_actions);
	if (change->kind == CREATE_INDEX)
		return index_statement(index, index->name, table);
	return psprintf("DROP INDEX %s.%s", table->schema, index->name);
}

/*
 * A node keeps the default of a column that we have added, for the rows that the
 * coordinator sends before it has the column.  Afterwards it is of no use,
 * and could stand in the way of a new type.
 */
static void
drop_defaults(Db *db, const Table *table)
{
	db_do_each(
		db,
		db_rows(
			db,
			"SELECT format('ALTER TABLE %s ALTER %I DROP DEFAULT', attrelid::regclass, attname) "
			"FROM pg_attribute WHERE attrelid = $1::regclass AND atthasdef AND attgenerated = ''",
			PARAMS(table->name)));
}

/*
 * A node's tablets may have a CHECK constraint that their parent lacks, as release
 * 0.1.0 has placed them.  Given to the parent, it merges with theirs without a scan.
 */
static void
adopt_constraints(Db *db, const Table *table, const char *names)
{
	db_do_each(
		db,
		db_rows(db,
				"SELECT DISTINCT ON (conname) format('ALTER TABLE %s ADD CONSTRAINT %I %s',"
				"    inhparent::regclass, conname, pg_get_constraintdef(oid)) "
				"FROM pg_inherits JOIN pg_constraint ON conrelid = inhrelid "
				"WHERE inhparent = $1::regclass AND contype = 'c' AND coninhcount = 0"
				"    AND conname IN (SELECT (parse_ident(n))[1]::name FROM unnest($2::text[]) n) "
				"ORDER BY conname, convalidated",
				PARAMS(table->name, names)));
}

/* Sends the statement, so that the nodes work at the same time.  db_finish() waits for it. */
void
apply_start_on_node(Db *db, const Change *change, const Table *table, const TableIndex *index)
{
	if (change->kind == DROP_INDEX)
		index_drop_on_node(db, index, table);
	else if (change->kind == CREATE_INDEX)
		index_start_on_node(db, index, table);
	else
	{
		if (change->changes_type)
			drop_defaults(db, table);
		adopt_constraints(db, table, change->constraints);
		db_users_send(db, apply_statement_for_nodes(change, table, index));
	}
}

/* In SQL about the table $1. */
#define CHECKS                                                                                     \
	"SELECT conname::text AS name, " COMPARABLE_CONSTRAINT " AS definition "                       \
	"FROM pg_constraint WHERE conrelid = $1::regclass AND contype = 'c'"

/*
 * Gives a node's CHECK constraints the names that they have on the coordinator.  For one
 * without a name each server chooses its own, which depends on what else is in the schema.
 * Two may have to trade names, so each goes by way of a third.
 */
void
apply_constraint_names(Db *home, Db *db, const Table *table)
{
	db_use_portable_formats(home);
	db_use_portable_formats(db);

	char *model = db_value(home, "SELECT coalesce(json_agg(c), '[]') FROM (" CHECKS ") c",
						   PARAMS(table->oid));

	db_do_each(
		db,
		db_rows(
			db,
			"WITH here AS (" CHECKS "),"
			"model AS (SELECT * FROM json_to_recordset($2) AS m (name text, definition text)),"
			"strays AS (SELECT *, row_number() OVER (PARTITION BY definition ORDER BY name) AS n"
			"    FROM (TABLE here EXCEPT TABLE model) rest),"
			"wanted AS (SELECT *, row_number() OVER (PARTITION BY definition ORDER BY name) AS n"
			"    FROM (TABLE model EXCEPT TABLE here) rest) "
			"SELECT format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', $1, before, after) "
			"FROM strays JOIN wanted USING (definition, n), concat('furrow_', md5(strays.name)) via,"
			"    LATERAL (VALUES (1, strays.name, via), (2, via, wanted.name)) steps (step, before, after) "
			"ORDER BY step",
			PARAMS(table->name, model)));
}
