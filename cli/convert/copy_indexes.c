/*
 * copy_indexes.c
 *	  Gives the copy the indexes of the table.
 *
 * An index that each old tablet has for itself becomes one of the whole table.  A
 * unique one goes the other way if the new layout cannot have it.
 */
#include "postgres_fe.h"

#include "convert/copy_indexes.h"
#include "shared/definition.h"
#include "shared/report.h"

/* Until the swap an index is named by the prefix, this, and the OID of the old index. */
#define INDEX_INFIX "_index_"

#define KEY_INDEX_SUFFIX "_key_index"

typedef struct OldIndexes
{
	Indexes of_table;
	Indexes of_tablet; /* of the first, if there are any */
} OldIndexes;

static OldIndexes
list_old_indexes(Db *db, const Table *table)
{
	OldIndexes old = {.of_table = definition_indexes(db, table->oid)};

	if (table->ntablets > 0)
		old.of_tablet =
			definition_indexes(db, db_value(db, "SELECT " FIRST_HEAP, PARAMS(table->oid)));
	return old;
}

static PGresult *
list_copy_and_tablets(Db *db, const Conversion *conversion)
{
	return db_rows(db,
				   "SELECT oid::regclass AS name, relkind = 'r' AS is_heap FROM pg_class "
				   "WHERE oid = ANY " FAMILY,
				   PARAMS(conversion->copy));
}

static void
create_index(Db *db, const Conversion *conversion, const IndexDefinition *index, bool keeps_name)
{
	if (!index->is_unique || conversion->layout.has_unique_keys)
	{
		definition_create_index(
			db, index, conversion->copy,
			keeps_name ? psprintf("%s" INDEX_INFIX "%s", conversion->bare_prefix, index->oid)
					   : NULL);
		return;
	}

	PGresult *tables = list_copy_and_tablets(db, conversion);

	for (int i = 0; i < PQntuples(tables); i++)
	{
		if (cell_is_true(tables, i, "is_heap"))
			definition_create_index(db, index, PQgetvalue(tables, i, 0), NULL);
	}
	PQclear(tables);
}

/*
 * Builds them all on the empty copy and takes that back, so that any error comes before
 * the start.
 */
void
copy_indexes_rehearse(Db *db, const Conversion *conversion)
{
	OldIndexes old = list_old_indexes(db, conversion->table);

	db_do(db, "SAVEPOINT furrow_rehearsal");
	for (int i = 0; i < old.of_table.count; i++)
		create_index(db, conversion, &old.of_table.items[i], true);
	for (int i = 0; i < old.of_tablet.count; i++)
	{
		if (!old.of_tablet.items[i].is_inherited)
			create_index(db, conversion, &old.of_tablet.items[i], false);
	}
	db_do(db, "ROLLBACK TO furrow_rehearsal");
}

/* One transaction, which leaves the table alone, so DDL on that does not have to wait. */
static void
build_once(const Conversion *conversion, const IndexDefinition *index, bool keeps_name)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	conversion_check_runner(db, conversion);
	if (db_has_row(db,
				   psprintf("UPDATE %s SET built_indexes = built_indexes || $1::oid "
							"WHERE $1 <> ALL (built_indexes) RETURNING true",
							conversion->state),
				   PARAMS(index->oid)))
	{
		say("building index %s", index->name);
		create_index(db, conversion, index, keeps_name);
	}
	db_commit(db);
}

/* Neither mark passes from a partitioned table to its partitions. */
static void
copy_marks(Db *db, const Conversion *conversion, const IndexDefinition *old)
{
	if (!old->is_replica_identity && !old->is_clustered)
		return;

	PGresult *tables = list_copy_and_tablets(db, conversion);

	for (int i = 0; i < PQntuples(tables); i++)
		definition_mark_index(db, PQgetvalue(tables, i, 0), old);
	PQclear(tables);
}

/* Builds the missing ones, and analyzes the copy.  Returns false if the table has been altered. */
bool
copy_indexes_build(const Conversion *conversion, const Capture *capture)
{
	Db *db = conversion_open_to_read(conversion, READ_WRITE);

	if (db == NULL)
		return false;

	OldIndexes old = list_old_indexes(db, conversion->table);
	Indexes marked = conversion->table->ntablets > 0 ? old.of_tablet : old.of_table;

	db_commit(db);
	for (int i = 0; i < old.of_table.count; i++)
		build_once(conversion, &old.of_table.items[i], true);
	for (int i = 0; i < old.of_tablet.count; i++)
	{
		if (!old.of_tablet.items[i].is_inherited)
			build_once(conversion, &old.of_tablet.items[i], false);
	}

	db = db_open(&coordinator, READ_WRITE);
	conversion_check_runner(db, conversion);
	if (!capture->is_indexed)
		capture_index_copy(db, capture, conversion->copy,
						   psprintf("%s" KEY_INDEX_SUFFIX, conversion->bare_prefix));
	for (int i = 0; i < marked.count; i++)
		copy_marks(db, conversion, &marked.items[i]);
	(void) db_users_statement(db, psprintf("ANALYZE %s", conversion->copy));
	db_commit(db);
	return true;
}

/*
 * The statements that give the indexes their old names, once the old table is gone,
 * and drop the one that only the trigger needed.  A constraint is renamed with its index.
 */
PGresult *
copy_indexes_renames(Db *db, const Conversion *conversion)
{
	return db_rows(
		db,
		"SELECT format('ALTER INDEX IF EXISTS %s" INDEX_INFIX
		"%s RENAME TO %I', $2::text, oid, relname) "
		"FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $1 AND indisvalid "
		"UNION ALL SELECT format('DROP INDEX IF EXISTS %s" KEY_INDEX_SUFFIX "', $2)",
		PARAMS(conversion->table->oid, conversion->prefix));
}
