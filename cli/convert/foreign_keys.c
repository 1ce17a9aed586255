/*
 * foreign_keys.c
 *	  Carries over the foreign keys from and to the table.
 *
 * The swap adds them as NOT VALID, which reads no row and checks every later write.
 * They are validated afterwards, under a lock that holds up no client.
 *
 * Before PostgreSQL 18 a partitioned table cannot have such a key.  Then each of its
 * partitions gets one, and the table's own adopts those when they are valid.
 */
#include "postgres_fe.h"

#include "convert/foreign_keys.h"
#include "shared/locks.h"
#include "shared/report.h"

/* In SQL: the table $1 and all partitions below it. */
#define TREE "(SELECT $1::regclass UNION SELECT relid FROM pg_partition_tree($1))"

/* Part of the swap, while the old table has its name.  Returns what foreign_keys_add() needs. */
PGresult *
foreign_keys_drop(Db *db, const Conversion *conversion)
{
	PGresult *keys =
		db_rows(db,
				"SELECT conrelid::regclass AS relation, quote_ident(conname) AS name,"
				"    pg_get_constraintdef(oid) AS definition, convalidated,"
				"    obj_description(oid, 'pg_constraint') AS comment "
				"FROM pg_constraint "
				"WHERE contype = 'f' AND conparentid = 0 AND $1 IN (conrelid, confrelid) "
				"ORDER BY oid",
				PARAMS(conversion->table->oid));

	for (int i = 0; i < PQntuples(keys); i++)
		db_do(db, "ALTER TABLE %s DROP CONSTRAINT %s", cell_text(keys, i, "relation"),
			  cell_text(keys, i, "name"));
	return keys;
}

static void
add_unvalidated(Db *db, const char *relation, const char *name, const char *definition)
{
	db_do_each(
		db, db_rows(db,
					"SELECT format('ALTER TABLE %s ADD CONSTRAINT %s %s NOT VALID', oid::regclass,"
					"    $2::text, $3::text) "
					"FROM pg_class WHERE oid IN " TREE " AND CASE"
					"    WHEN current_setting('server_version_num')::int >= 180000 THEN oid = $1"
					"    ELSE relkind = 'r' END",
					PARAMS(relation, name, definition)));
}

static void
set_comment(Db *db, const char *relation, const char *name, const char *comment)
{
	if (comment != NULL)
		db_do(db, "COMMENT ON CONSTRAINT %s ON %s IS %s", name, relation, db_literal(db, comment));
}

/* Part of the swap, once the new table has the name.  A key that was not valid stays so. */
void
foreign_keys_add(Db *db, const Conversion *conversion, const PGresult *keys)
{
	for (int i = 0; i < PQntuples(keys); i++)
	{
		char *relation = cell_text(keys, i, "relation");
		char *name = cell_text(keys, i, "name");
		char *definition = cell_text(keys, i, "definition");
		char *comment = cell_text(keys, i, "comment");

		if (cell_is_true(keys, i, "convalidated"))
		{
			add_unvalidated(db, relation, name, definition);
			PQclear(db_rows(db,
							psprintf("INSERT INTO %s VALUES ($1, $2, nullif($3, ''))",
									 conversion->foreign_keys),
							PARAMS(relation, name, comment != NULL ? comment : "")));
		}
		else
		{
			db_do(db, "ALTER TABLE %s ADD CONSTRAINT %s %s", relation, name, definition);
			set_comment(db, relation, name, comment);
		}
	}
}

/* The key of the table itself, or else those of its partitions.  None, if it has been dropped. */
static PGresult *
find_key(Db *db, const char *relation, const char *name)
{
	return db_rows(
		db,
		"SELECT conrelid::regclass AS relation, conrelid = $1::regclass AS is_whole, convalidated,"
		"    pg_get_constraintdef(oid) AS definition,"
		"    ARRAY[$1::regclass::oid, confrelid] AS both_tables "
		"FROM pg_constraint WHERE conrelid IN " TREE " AND quote_ident(conname) = $2"
		"    AND contype = 'f' AND conparentid = 0",
		PARAMS(relation, name));
}

static void
validate(const Conversion *conversion, const char *relation, const char *name)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	conversion_check_runner(db, conversion);

	char *error =
		db_users_error(db, psprintf("ALTER TABLE %s VALIDATE CONSTRAINT %s", relation, name));

	if (error != NULL)
		fail(EXIT_SERVER,
			 "%s is converted, but a foreign key cannot be validated: %s" HINT
			 "Mend the rows or drop the key, and run the same command again.",
			 conversion->table->name, error);
	db_commit(db);
}

static void
finish_key(const Conversion *conversion, const char *relation, const char *name,
		   const char *comment)
{
	Db *db = db_open(&coordinator, READ_ONLY);
	PGresult *parts = find_key(db, relation, name);

	db_commit(db);
	if (PQntuples(parts) == 0)
		return;
	say("validating foreign key %s of %s", name, relation);
	for (int i = 0; i < PQntuples(parts); i++)
	{
		if (!cell_is_true(parts, i, "convalidated"))
			validate(conversion, cell_text(parts, i, "relation"), name);
	}

	db = db_open(&coordinator, READ_WRITE);
	if (!cell_is_true(parts, 0, "is_whole"))
	{
		locks_take(db, cell_text(parts, 0, "both_tables"), LOCK_OUT_EVERYONE);
		conversion_check_runner(db, conversion);
		db_do(db, "ALTER TABLE %s ADD CONSTRAINT %s %s", relation, name,
			  cell_text(find_key(db, relation, name), 0, "definition"));
	}
	set_comment(db, relation, name, comment);
	db_commit(db);
}

/* After the swap.  What is valid already is passed over. */
void
foreign_keys_validate(const Conversion *conversion)
{
	Db *db = db_open(&coordinator, READ_ONLY);
	PGresult *keys = db_rows(
		db,
		psprintf("SELECT k.* FROM %s k JOIN pg_class ON oid = relation", conversion->foreign_keys),
		NULL);

	db_commit(db);
	for (int i = 0; i < PQntuples(keys); i++)
		finish_key(conversion, cell_text(keys, i, "relation"), cell_text(keys, i, "name"),
				   cell_text(keys, i, "comment"));
	PQclear(keys);
}
