/*
 * empty_copy.c
 *	  Makes the table that will take the place of the old one.
 *
 * It gets what has to be there before the rows.  It has no triggers, foreign keys,
 * policies or grants until the swap, so nothing but our own statements touches it.
 */
#include "postgres_fe.h"

#include "convert/empty_copy.h"
#include "shared/definition.h"
#include "shared/report.h"

/* The server knows best which keys are possible. */
static void
do_or_refuse(Db *db, const Conversion *conversion, const char *statement)
{
	char *error = db_users_error(db, statement);

	if (error != NULL)
		fail(EXIT_REFUSED, "cannot convert %s: %s", conversion->table->name, error);
}

static void
create_tables(Db *db, const Conversion *conversion)
{
	const Layout *layout = &conversion->layout;
	char *tablespace = definition_tablespace(
		db, db_value(db, "SELECT " FIRST_HEAP, PARAMS(conversion->table->oid)));

	db_do(db, "SET LOCAL default_tablespace = ''; SET LOCAL default_table_access_method = heap");
	do_or_refuse(db, conversion,
				 psprintf("CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING GENERATED "
						  "INCLUDING STORAGE INCLUDING COMPRESSION) %s%s%s",
						  conversion->copy, conversion->table->name,
						  layout->tablets > 0 ? "PARTITION BY " : "", layout->partition_by,
						  tablespace));
	db_do(db, "ALTER TABLE %s OWNER TO %s", conversion->copy, conversion->table->owner);
	if (layout->tablets > 0)
		do_or_refuse(db, conversion,
					 psprintf("SELECT furrow.create_tablets(%s, %d)",
							  db_literal(db, conversion->copy), layout->tablets));
}

/* LIKE would validate a constraint that is NOT VALID.  Those wait for the swap. */
static void
add_checks(Db *db, const Conversion *conversion)
{
	db_do_each_seeing(
		db, definition_equality_schemas(db, conversion->table->oid),
		db_rows(db,
				"SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', $2::text, conname,"
				"    pg_get_constraintdef(oid)) "
				"FROM pg_constraint WHERE conrelid = $1 AND contype = 'c' AND convalidated",
				PARAMS(conversion->table->oid, conversion->copy)));
}

/* Where the table has tablets, the first stands for all. */
static void
copy_settings(Db *db, const Conversion *conversion)
{
	db_do_each(
		db,
		db_rows(
			db,
			"SELECT format('ALTER TABLE ONLY %s %s', copy.oid::regclass, string_agg(change, ', ')) "
			"FROM pg_class copy, LATERAL ("
			"    SELECT unnest(ARRAY["
			"        CASE copy.relkind WHEN 'r' THEN 'SET ' || substr(furrow.tablet_options(oid), 7) END,"
			"        " REPLICA_IDENTITY_ACTION "])"
			"    FROM pg_class WHERE oid = " FIRST_HEAP " UNION ALL " COLUMN_SETTING_ACTIONS
			") AS changes (change) "
			"WHERE change <> 'SET ' AND copy.oid = ANY ($2::regclass::oid"
			"    || ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = $2::regclass)) "
			"GROUP BY copy.oid",
			PARAMS(conversion->table->oid, conversion->copy)));
}

/*
 * The server names tablets and indexes after the copy.  This names them after the
 * table instead, wherever that name is free.  "parent" is what the copy is called now.
 */
void
empty_copy_name_parts(Db *db, const Conversion *conversion, const char *parent)
{
	db_do_each(
		db,
		db_rows(
			db,
			"SELECT DISTINCT ON (name) format('ALTER TABLE %s RENAME TO %I', c.oid::regclass, name) "
			"FROM pg_class c, substr(relname, length($2) + 1) suffix, LATERAL ("
			"    SELECT name FROM generate_series(63, 1, -1) n, concat(left((parse_ident($3))[1], n), suffix) name"
			"    WHERE octet_length(name) <= 63 LIMIT 1) longest "
			"WHERE c.oid = ANY (" FAMILY
			" || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY " FAMILY "))"
			"    AND starts_with(relname, $2 || '_')"
			"    AND to_regclass(format('%s.%I', relnamespace::regnamespace, name)) IS NULL",
			PARAMS(parent, psprintf("%s_copy", conversion->bare_prefix),
				   conversion->table->bare_name)));
}

void
empty_copy_create(Db *db, const Conversion *conversion)
{
	create_tables(db, conversion);
	definition_revoke_all(db, conversion->copy);
	add_checks(db, conversion);
	copy_settings(db, conversion);
	empty_copy_name_parts(db, conversion, conversion->copy);
}
