/*
 * layout.c
 *	  What the table shall become.
 */
#include "postgres_fe.h"

#include "convert/layout.h"
#include "shared/definition.h"
#include "shared/options.h"
#include "shared/report.h"
#include "shared/workers.h"

/* --key, or else the present key of its tablets, or else the primary key's first column. */
static PGresult *
choose_key(Db *db, const Table *table)
{
	if (options.key != NULL)
	{
		char **names = split_names(options.key, "--key");
		char *columns = table_column_list(db, table, names);
		StringInfoData array;

		initStringInfo(&array);
		for (; *names != NULL; names++)
			db_array_add(&array, *names);
		return db_rows(db,
					   "SELECT $1::name[] AS key, format('furrow.hash_code(%s)', $2::text) AS code",
					   PARAMS(db_array_finish(&array), columns));
	}
	if (table->ntablets > 0)
		return db_rows(db, "SELECT $1::text AS key, $2::text AS code",
					   PARAMS(definition_partition_key(db, table->oid), table->code));
	return db_rows(db,
				   "SELECT ARRAY[attname] AS key, format('furrow.hash_code(%I)', attname) AS code "
				   "FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] "
				   "WHERE indrelid = $1 AND indisprimary",
				   PARAMS(table->oid));
}

static char *
partition_by_hash(Db *db, const Table *table, const char *key)
{
	if (!db_has_row(
			db, "SELECT WHERE to_regprocedure('furrow.tablet_opclass(regtype)') IS NOT NULL", NULL))
		fail(EXIT_REFUSED, "the extension in this database is too old for such tablets" HINT
						   "Run ALTER EXTENSION pg_furrow UPDATE.");

	PGresult *column =
		db_rows(db,
				"SELECT quote_ident(attname) AS name, atttypid::regtype AS type,"
				"    furrow.tablet_opclass(atttypid) AS class "
				"FROM pg_attribute WHERE attrelid = $1 AND attname = ($2::name[])[1]",
				PARAMS(table->oid, key));

	if (cell_text(column, 0, "class") == NULL)
		fail(EXIT_REFUSED, "column %s is of type %s, which cannot be the key of tablets",
			 cell_text(column, 0, "name"), cell_text(column, 0, "type"));
	return psprintf("HASH (%s %s)", cell_text(column, 0, "name"), cell_text(column, 0, "class"));
}

/* Reads the command line.  The table's tablets must have been loaded. */
Layout
layout_choose(Db *db, const Table *table)
{
	Layout layout = {options.tablets, "", "{}", true};

	if (layout.tablets == 0)
		return layout;
	if (!cluster.has_extension)
		fail(EXIT_REFUSED, "this database does not have the extension pg_furrow" HINT
						   "Run CREATE EXTENSION pg_furrow.");

	PGresult *key = choose_key(db, table);

	if (PQntuples(key) == 0)
		fail(EXIT_REFUSED, "%s has no primary key" HINT "Name the key of its tablets with --key.",
			 table->name);
	layout.key = cell_text(key, 0, "key");
	layout.has_unique_keys =
		(layout.tablets & (layout.tablets - 1)) == 0 &&
		db_has_row(db, "SELECT WHERE cardinality($1::name[]) = 1", PARAMS(layout.key));
	layout.partition_by = layout.has_unique_keys
							  ? partition_by_hash(db, table, layout.key)
							  : psprintf("RANGE (%s)", cell_text(key, 0, "code"));
	PQclear(key);
	return layout;
}

/* Is there nothing to do? */
bool
layout_is_that_of(Db *db, const Layout *layout, const Table *table)
{
	if (table->ntablets != layout->tablets)
		return false;
	for (int i = 0; i < table->ntablets; i++)
	{
		if (table->tablets[i].start != slice_bound(i, table->ntablets))
			return false;
	}
	return db_has_row(db,
					  "SELECT FROM pg_class WHERE oid = $1 AND relkind IN ('r', 'p')"
					  "    AND coalesce(pg_get_partkeydef(oid), '') = $2",
					  PARAMS(table->oid, layout->partition_by));
}

char *
layout_describe(int tablets, const char *partition_by)
{
	if (tablets == 0)
		return pg_strdup("a plain table");
	return psprintf("%d %s by %s", tablets, tablets == 1 ? "tablet" : "tablets", partition_by);
}
