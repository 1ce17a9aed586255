/*
 * unique_keys.c
 *	  Hands a table's unique keys to its tablets, and back.
 *
 * PostgreSQL allows no foreign table below a unique index.  To drop the parent's would
 * drop each tablet's part with it, so the tablets are detached meanwhile.  A CHECK of
 * its bounds, validated beforehand, lets each be attached again without a scan.
 *
 * Each part says in its comment which key it belonged to, and takes that along when
 * it moves.  Once every tablet is back, the parent adopts the parts again.
 */
#include "postgres_fe.h"

#include "place/checks.h"
#include "place/new_tablet.h"
#include "place/unique_keys.h"
#include "place/unused_copy.h"
#include "shared/definition.h"
#include "shared/locks.h"
#include "shared/report.h"

/* An array follows: the name of the key, the comment on its index, and that on its constraint. */
#define PART_COMMENT "pg_furrow key, format " PLACEMENT_FORMAT ", of "

/* The names of the parent's unique indexes with commas between them, or NULL. */
char *
unique_keys_list(Db *db, const Table *table)
{
	return db_value(
		db,
		"SELECT string_agg(indexrelid::regclass::text, ', ' ORDER BY indexrelid) FROM pg_index "
		"WHERE indrelid = $1 AND (indisunique OR indisexclusion)",
		PARAMS(table->oid));
}

static Db *
lock_table(const Table *table)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	locks_take(db, psprintf("{%s}", table->oid), LOCK_OUT_EVERYONE);
	return db;
}

static void
prove_bounds(Table *table)
{
	Db *db = lock_table(table);

	table_load_tablets(db, table);
	for (const Tablet *tablet = table->tablets; tablet < table->tablets + table->ntablets; tablet++)
		db_do(db, "ALTER TABLE %s DROP CONSTRAINT IF EXISTS " BOUND_CHECK ", ADD %s NOT VALID",
			  tablet->name, new_tablet_bound_check(db, table, tablet));
	db_commit(db);
	for (int i = 0; i < table->ntablets; i++)
	{
		db = db_open(&coordinator, READ_WRITE);
		db_do(db, "ALTER TABLE %s VALIDATE CONSTRAINT " BOUND_CHECK, table->tablets[i].name);
		db_commit(db);
	}
}

static void
drop_bound_checks(Db *db, const Table *table)
{
	db_do_each(
		db,
		db_rows(db,
				"SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) "
				"FROM pg_constraint WHERE conrelid = ANY " FAMILY " AND conname = '" BOUND_CHECK
				"'",
				PARAMS(table->oid)));
}

/* Leaves the parent without unique keys, and each tablet with all of them. */
void
unique_keys_hand_down(Table *table)
{
	prove_bounds(table);

	Db *db = lock_table(table);

	db_do_each(
		db,
		db_rows(
			db,
			"WITH keys AS (SELECT c.oid, conname, ARRAY[relname::text, obj_description(c.oid, 'pg_class'),"
			"        obj_description(k.oid, 'pg_constraint')]::text AS description"
			"    FROM pg_index JOIN pg_class c ON c.oid = indexrelid"
			"    LEFT JOIN pg_constraint k ON conindid = indexrelid AND conrelid = indrelid AND contype <> 'f'"
			"    WHERE indrelid = $1::regclass AND (indisunique OR indisexclusion)),"
			"tablets AS (SELECT oid::regclass AS name, pg_get_expr(relpartbound, oid) AS bounds"
			"    FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = $1) "
			"SELECT statement FROM ("
			"    SELECT 1, format('COMMENT ON INDEX %s IS %L', inhrelid::regclass, '" PART_COMMENT
			"' || description)"
			"    FROM keys JOIN pg_inherits ON inhparent = oid"
			"    UNION ALL SELECT 2, format('ALTER TABLE %s DETACH PARTITION %s', $1, name) FROM tablets"
			"    UNION ALL SELECT 3, CASE WHEN conname IS NULL THEN format('DROP INDEX %s', oid::regclass)"
			"        ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', $1, conname) END FROM keys"
			"    UNION ALL SELECT 4, format('ALTER TABLE %s ATTACH PARTITION %s %s', $1, name, bounds) FROM tablets"
			") AS steps (step, statement) ORDER BY step",
			PARAMS(table->oid)));
	drop_bound_checks(db, table);
	db_commit(db);
}

/* The comments that some index of every tablet has, with those indexes and one of the tablets. */
static PGresult *
list_parts(Db *db, const Table *table)
{
	return db_rows(
		db,
		"SELECT description AS comment, min(indrelid) AS tablet, array_agg(indexrelid) AS indexes,"
		"    substr(description, length('" PART_COMMENT "') + 1) AS key "
		"FROM pg_index JOIN pg_description ON classoid = 'pg_class'::regclass AND objoid = indexrelid "
		"WHERE indrelid = ANY " FAMILY " AND starts_with(description, '" PART_COMMENT "') "
		"GROUP BY 1 HAVING count(DISTINCT indrelid) = cardinality" FAMILY " - 1 "
		"ORDER BY bool_or(indisprimary) DESC",
		PARAMS(table->oid));
}

static void
restore_key(Db *db, const Table *table, const PGresult *parts, int row)
{
	char *comment = cell_text(parts, row, "comment");
	char *key = cell_text(parts, row, "key");
	char *name = db_value(db, "SELECT quote_ident(($1::text[])[1])", PARAMS(key));
	Indexes indexes = definition_indexes(db, cell_text(parts, row, "tablet"));

	for (int i = 0; i < indexes.count; i++)
	{
		if (indexes.items[i].comment == NULL || strcmp(indexes.items[i].comment, comment) != 0)
			continue;
		definition_create_index(db, &indexes.items[i], table->name, name);
		definition_mark_index(db, table->name, &indexes.items[i]);
	}
	db_do_each(db,
			   db_rows(db, "SELECT format('COMMENT ON INDEX %s IS NULL', unnest($1::regclass[]))",
					   PARAMS(cell_text(parts, row, "indexes"))));
	db_do_each(
		db,
		db_rows(
			db,
			"SELECT format('COMMENT ON %s IS %L', object, comment) FROM unnest("
			"    ARRAY[format('INDEX %s.%s', $1::text, $3::text), format('CONSTRAINT %s ON %s', $3, $2::text)],"
			"    ($4::text[])[2:3]) AS comments (object, comment) WHERE comment IS NOT NULL",
			PARAMS(table->schema, table->name, name, key)));
	say("%s has its key %s again", table->name, name);
}

/*
 * Gives the parent each key that all its tablets have here.  It also drops the checks
 * of an interrupted unique_keys_hand_down().
 */
void
unique_keys_restore(const Table *table)
{
	Db *db = db_open(&coordinator, READ_ONLY);
	bool has_work = PQntuples(list_parts(db, table)) > 0 ||
					db_has_row(db,
							   "SELECT FROM pg_constraint WHERE conrelid = ANY " FAMILY
							   " AND conname = '" BOUND_CHECK "'",
							   PARAMS(table->oid));

	db_commit(db);
	if (!has_work)
		return;
	db = lock_table(table);
	db_use_portable_formats(db);
	drop_bound_checks(db, table);

	PGresult *parts = list_parts(db, table);

	for (int i = 0; i < PQntuples(parts); i++)
		restore_key(db, table, parts, i);
	db_commit(db);
}
