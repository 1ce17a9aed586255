/*
 * selection.c
 *	  The tables that --table and --schema stand for.
 *
 * However the names overlap, no row is exported twice.  A partition is left to
 * its parent if that is selected.  Where a table and one that inherits from it
 * are both selected, each member of the family is exported by itself.
 */
#include "postgres_fe.h"

#include "export/selection.h"
#include "lib/stringinfo.h"
#include "shared/options.h"
#include "shared/pattern.h"
#include "shared/report.h"
#include "shared/table.h"

/* What a pattern can match: the user's own data, not the server's, an extension's or the tool's. */
#define MATCHING_TABLES                                                                                \
	"SELECT string_agg(c.oid::text, ',') FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace " \
	"WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND c.oid >= 16384"                         \
	"    AND relname NOT IN ('furrow_runs', 'furrow_progress', 'furrow_bounds',"                       \
	"        'furrow_imports', 'furrow_imported', 'furrow_alterations')"                               \
	"    AND (SELECT relname !~ '^furrow_(convert|move)_' FROM pg_class"                               \
	"        WHERE oid = coalesce(pg_partition_root(c.oid), c.oid))"                                   \
	"    AND NOT EXISTS (SELECT FROM pg_depend"                                                        \
	"        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')"                \
	"    AND relname LIKE $1 AND "

/* The OIDs with commas between them, or NULL if nothing matches. */
static char *
match(Db *db, Pattern pattern)
{
	if (pattern.schema != NULL)
		return db_value(db, MATCHING_TABLES "nspname LIKE $2",
						PARAMS(pattern.name, pattern.schema));

	char *all = db_value(db, MATCHING_TABLES "true", PARAMS(pattern.name));
	PGresult *visible = db_users_rows(
		db,
		"SELECT pg_catalog.string_agg(id::pg_catalog.text, ',') "
		"FROM pg_catalog.unnest($1::pg_catalog.oid[]) id WHERE pg_catalog.pg_table_is_visible(id)",
		PARAMS(psprintf("{%s}", all != NULL ? all : "")));
	char *oids = cell_text(visible, 0, "string_agg");

	PQclear(visible);
	return oids;
}

static char *
oids_of_table(Db *db, const char *name)
{
	char *oids =
		pattern_has_wildcard(name) ? match(db, pattern_parse(name)) : table_find(db, name)->oid;

	if (oids == NULL)
		fail(EXIT_REFUSED, "no table matches %s", name);
	return oids;
}

static char *
oids_of_schema(Db *db, const char *name)
{
	Pattern pattern = pattern_parse(name);
	char *oids = pattern.schema == NULL ? match(db, (Pattern){pattern.name, "%"}) : NULL;

	if (oids == NULL)
		fail(EXIT_REFUSED,
			 "there is no schema %s that has tables" HINT
			 "A name with capitals needs double quotes, as in --schema '\"Sales\"'.",
			 name);
	return oids;
}

/* The tables to export, by "name", and whether each is read without its children, in "is_alone". */
static PGresult *
list_tables(Db *db)
{
	StringInfoData oids;

	initStringInfo(&oids);
	for (int i = 0; i < options.tables.count; i++)
		appendStringInfo(&oids, ",%s", oids_of_table(db, options.tables.items[i]));
	for (int i = 0; i < options.schemas.count; i++)
		appendStringInfo(&oids, ",%s", oids_of_schema(db, options.schemas.items[i]));

	return db_rows(
		db,
		"WITH RECURSIVE named (id) AS (SELECT DISTINCT unnest($1::oid[])),"
		"    family (root, id) AS (SELECT id, id FROM named"
		"        UNION SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = id),"
		"    shared (id) AS (SELECT id FROM family GROUP BY id HAVING count(*) > 1),"
		"    apart (id) AS (SELECT id FROM family JOIN pg_class c ON c.oid = root"
		"        WHERE relkind <> 'p' AND NOT $2::bool"
		"            AND root IN (SELECT root FROM family JOIN shared USING (id))) "
		"SELECT format('%s.%I', relnamespace::regnamespace, relname) AS name,"
		"    $2 OR oid IN (TABLE apart) AS is_alone, oid NOT IN (TABLE named) AS is_added "
		"FROM pg_class WHERE oid IN (TABLE named UNION TABLE apart)"
		"    AND relpersistence <> 't' AND NOT (relispartition AND oid IN (TABLE shared)) ORDER BY 1",
		PARAMS(psprintf("{%s}", oids.data + 1), options.only ? "true" : "false"));
}

/* Splits the export of the tables.  "db" is left holding a lock on every table that is read. */
Split *
selection_split(Db *db)
{
	if (!options.has_table_list)
		return split_table(db, options.table, options.only);

	PGresult *list = list_tables(db);
	int count = PQntuples(list);
	Split **tables = pg_malloc(sizeof(Split *) * count);

	if (count == 0)
		fail(EXIT_REFUSED, "the tables have just been dropped");
	for (int i = 0; i < count; i++)
	{
		tables[i] = split_table(db, cell_text(list, i, "name"), cell_is_true(list, i, "is_alone"));
		if (cell_is_true(list, i, "is_added"))
			say("including %s, which inherits from one of the tables (--only leaves it out)",
				tables[i]->table);
	}
	PQclear(list);
	return split_join(tables, count);
}
