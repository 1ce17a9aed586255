/*
 * capture.c
 *	  The trigger that follows the writes to a table while it is being copied.
 *
 * Once the copy is filled, this holds under every snapshot:
 *
 *	  The table and the copy differ only in rows whose keys are in the log.
 *
 * The trigger keeps it true in one of two ways.  At first it logs the key of each
 * changed row, and catch_up.c empties the log.  Towards the end it mirrors: it
 * changes the copy itself, in the writer's transaction, and logs only if that
 * fails.  While the log then stays empty, every snapshot sees the same rows in both.
 *
 * It must not fail a client, even if the tool is long dead and the table has been
 * altered.  So all that names a column runs in a block that catches errors, and
 * a change whose key cannot be read leaves an entry that says so.  Only a block
 * that writes needs a transaction ID of its own, which is why we mirror so late.
 *
 * It is written in PL/pgSQL, so that it works with any version of the extension.
 */
#include "postgres_fe.h"

#include "shared/capture.h"
#include "shared/definition.h"

#define LOG_SUFFIX "_log"
#define FUNCTION_SUFFIX "_capture"

/* In SQL.  quote_ident() does not know the words that only PL/pgSQL reserves, such as "begin". */
#define QUOTED_ATTNAME "'\"' || replace(attname, '\"', '\"\"') || '\"'"

/*
 * Under REPEATABLE READ, a writer who has queued behind the start of the mirroring cannot
 * mirror a row that was in the log then.  With a very busy row that happens every time,
 * so after this many tries such a writer gets a serialization error.
 */
#define LENIENT_TRIES 3

/* Returns the columns of the narrowest unique B-tree without nulls, if there is one. */
static PGresult *
find_unique_key(Db *db, const char *source)
{
	return db_rows(
		db,
		"SELECT attname, format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) AS equals "
		"FROM (SELECT * FROM pg_index"
		"      WHERE indrelid = " FIRST_HEAP " AND indisunique AND indisvalid AND indpred IS NULL"
		"          AND (SELECT amname FROM pg_class c, pg_am a"
		"               WHERE c.oid = indexrelid AND a.oid = relam) = 'btree'"
		"          AND (indkey::int2[])[0:indnkeyatts - 1] <@ ARRAY("
		"              SELECT attnum FROM pg_attribute WHERE attrelid = indrelid AND attnotnull)"
		"      ORDER BY indisprimary DESC, indnkeyatts, indexrelid LIMIT 1) i"
		"    CROSS JOIN generate_series(0, indnkeyatts - 1) n"
		"    JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n]"
		"    JOIN pg_opclass c ON c.oid = indclass[n]"
		"    JOIN pg_amop ON amopfamily = opcfamily AND amopstrategy = 3"
		"        AND amoplefttype = opcintype AND amoprighttype = opcintype"
		"    JOIN pg_operator o ON o.oid = amopopr "
		"ORDER BY n",
		PARAMS(source));
}

static KeyColumn
describe_column(Db *db, const char *source, const PGresult *key, int row)
{
	PGresult *found = db_rows(
		db,
		"WITH RECURSIVE types (type, attname, attnotnull) AS ("
		"    SELECT atttypid, attname, attnotnull FROM pg_attribute"
		"    WHERE attrelid = $1::regclass AND attname = $2"
		"    UNION ALL SELECT typbasetype, attname, attnotnull FROM types JOIN pg_type ON oid = type) "
		"SELECT " QUOTED_ATTNAME " AS name, attnotnull,"
		"    format('%s.%I', typnamespace::regnamespace, typname) AS type "
		"FROM types JOIN pg_type ON oid = type WHERE typtype <> 'd'",
		PARAMS(source, PQgetvalue(key, row, 0)));
	KeyColumn column = {
		.name = cell_text(found, 0, "name"),
		.type = cell_text(found, 0, "type"),
		.equals = cell_text(key, row, "equals"),
		.is_nullable = !cell_is_true(found, 0, "attnotnull"),
	};

	PQclear(found);
	return column;
}

/* Lists the columns that are not generated, each after "qualifier". */
static char *
list_columns(Db *db, const char *source, const char *qualifier)
{
	return db_value(db,
					"SELECT string_agg($2 || " QUOTED_ATTNAME ", ', ' ORDER BY attnum) "
					"FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0"
					"    AND NOT attisdropped AND attgenerated = ''",
					PARAMS(source, qualifier));
}

/*
 * Chooses the key and the names of a capture, and changes nothing.  "prefix" begins
 * a qualified name.  If the source has no unique key, "tablet_key" serves, which is
 * as from definition_partition_key().
 */
Capture
capture_describe(Db *db, const char *source, const char *prefix, const char *tablet_key)
{
	PGresult *key = find_unique_key(db, source);
	Capture capture = {
		.source = source,
		.columns = list_columns(db, source, ""),
		.log = psprintf("%s" LOG_SUFFIX, prefix),
		.function = psprintf("%s" FUNCTION_SUFFIX, prefix),
		.is_indexed = PQntuples(key) > 0,
	};

	if (!capture.is_indexed)
	{
		PQclear(key);

		/* The key of tablets is always of built-in types. */
		key = db_rows(db, "SELECT unnest($1::name[]), 'OPERATOR(pg_catalog.=)' AS equals",
					  PARAMS(tablet_key));
	}
	capture.nkeys = PQntuples(key);
	Assert(capture.nkeys > 0);
	capture.key = pg_malloc(sizeof(KeyColumn) * capture.nkeys);
	for (int i = 0; i < capture.nkeys; i++)
		capture.key[i] = describe_column(db, source, key, i);
	PQclear(key);
	return capture;
}

/* The condition that row "r" of the copy has the key of OLD. */
static char *
has_old_key(const Capture *capture)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (const KeyColumn *key = capture->key; key < capture->key + capture->nkeys; key++)
	{
		appendStringInfo(&sql, "%s(r.%s::%s %s OLD.%s::%s", sql.len > 0 ? " AND " : "", key->name,
						 key->type, key->equals, key->name, key->type);
		if (key->is_nullable)
			appendStringInfo(&sql, " OR r.%s IS NULL AND OLD.%s IS NULL", key->name, key->name);
		appendStringInfoChar(&sql, ')');
	}
	return sql.data;
}

/*
 * What to do if a write could not be mirrored, before it is logged.  The usual cause is a
 * snapshot from before this transaction, under which the copy is out of date.
 */
static char *
on_failure(Db *db, bool insist)
{
	const char *report = "RAISE LOG 'pg_furrow could not repeat a write in the copy of %: %', "
						 "TG_TABLE_NAME, SQLERRM;";

	if (!insist)
		return pg_strdup(report);
	return psprintf("IF NOT pg_visible_in_snapshot(xid8 '%s', pg_current_snapshot()) THEN\n"
					"      RAISE serialization_failure USING MESSAGE =\n"
					"        'could not serialize access due to a concurrent copy of the table';\n"
					"    END IF;\n"
					"    %s",
					db_value(db, "SELECT pg_current_xact_id()", NULL), report);
}

/*
 * A key of the copy may fail where the table's does not, since the copy may still have a row
 * whose deletion was only logged.  Deferred, that would fail the client's commit.  This
 * returns the statement that has such keys checked while we can catch the error.
 */
static char *
undefer_keys(Db *db, const char *copy)
{
	return db_value(db,
					"SELECT coalesce('SET CONSTRAINTS ' || string_agg(format('%s.%I',"
					"    connamespace::regnamespace, conname), ', ') || ' IMMEDIATE;', '') "
					"FROM pg_constraint WHERE conrelid = ANY " FAMILY
					"    AND condeferrable AND conparentid = 0",
					PARAMS(copy));
}

/*
 * It deletes one row that is just like OLD, so the key need not be unique, and a
 * writer whose snapshot is too old for the copy finds none.  Once something is in
 * the log, there is no point in going on.
 */
static char *
mirroring(Db *db, const Capture *capture, const char *copy, bool insist)
{
	char *matches = has_old_key(capture);

	return psprintf(
		"  IF NOT EXISTS (SELECT FROM %s) THEN BEGIN\n"
		"    IF TG_OP <> 'INSERT' THEN\n"
		"      DELETE FROM %s r WHERE %s AND (r.tableoid, r.ctid) = (\n"
		"        SELECT r.tableoid, r.ctid FROM %s r\n"
		"        WHERE %s AND pg_catalog.record_image_eq(ROW(%s), ROW(%s)) LIMIT 1);\n"
		"      IF NOT FOUND THEN RAISE no_data_found; END IF;\n"
		"    END IF;\n"
		"    IF TG_OP <> 'DELETE' THEN\n"
		"      %s\n"
		"      INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES (%s);\n"
		"    END IF;\n"
		"    RETURN NULL;\n"
		"  EXCEPTION WHEN OTHERS THEN\n"
		"    %s\n"
		"  END; END IF;\n",
		capture->log, copy, matches, copy, matches, list_columns(db, capture->source, "r."),
		list_columns(db, capture->source, "OLD."), undefer_keys(db, copy), copy, capture->columns,
		list_columns(db, capture->source, "NEW."), on_failure(db, insist));
}

static void
add_logging(StringInfo body, const Capture *capture)
{
	appendStringInfoString(body, "  BEGIN\n");
	for (int i = 0; i < capture->nkeys; i++)
		appendStringInfo(body, "    was.key%d := OLD.%s; is_now.key%d := NEW.%s;\n", i,
						 capture->key[i].name, i, capture->key[i].name);
	appendStringInfo(
		body,
		"  EXCEPTION WHEN OTHERS THEN\n"
		"    INSERT INTO %s (is_lost) VALUES (true);\n"
		"    RETURN NULL;\n"
		"  END;\n"
		"  IF TG_OP <> 'INSERT' THEN INSERT INTO %s VALUES (was.*); END IF;\n"
		"  IF TG_OP = 'INSERT' OR TG_OP = 'UPDATE' AND NOT pg_catalog.record_image_eq(was, is_now) THEN\n"
		"    INSERT INTO %s VALUES (is_now.*);\n"
		"  END IF;\n"
		"  RETURN NULL;\n",
		capture->log, capture->log, capture->log);
}

/* The function runs as the table's owner, so writers need no rights on our tables. */
static void
define_function(Db *db, const Capture *capture, const char *first, const char *path)
{
	StringInfoData body;

	initStringInfo(&body);
	appendStringInfo(&body, "DECLARE was %s; is_now %s;\nBEGIN\n%s", capture->log, capture->log,
					 first);
	add_logging(&body, capture);
	appendStringInfoString(&body, "END");
	db_do(db,
		  "CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
		  "SET search_path = pg_catalog, %s pg_temp AS %s",
		  capture->function, path, db_literal(db, body.data));
	free(body.data);
}

/* Has the trigger only log.  The caller has locked out writers. */
void
capture_stop_mirroring(Db *db, const Capture *capture)
{
	define_function(db, capture, "", "");
}

/*
 * Has the trigger mirror to a copy, which is up to date.  The caller has locked out
 * writers.  "failures" is how often that has ended in a write that had to be logged.
 */
void
capture_mirror_to(Db *db, const Capture *capture, const char *copy, int failures)
{
	/* The copy's constraints and indexes may need the user's search_path, after ours. */
	PGresult *schemas = db_users_rows(db, "SELECT pg_catalog.current_schemas(false)", NULL);
	char *path = db_value(db,
						  "SELECT coalesce(string_agg(quote_ident(s) || ',', ' '), '') "
						  "FROM unnest($1::text[]) s",
						  PARAMS(PQgetvalue(schemas, 0, 0)));

	define_function(db, capture, mirroring(db, capture, copy, failures >= LENIENT_TRIES), path);

	/* Each write will read it, so it had better have no dead rows either. */
	db_do(db, "TRUNCATE %s", capture->log);
	PQclear(schemas);
}

/* Creates the log and the trigger, which begins by logging.  The caller has locked out writers. */
void
capture_start(Db *db, const Capture *capture, const char *owner)
{
	StringInfoData columns;

	initStringInfo(&columns);
	for (int i = 0; i < capture->nkeys; i++)
		appendStringInfo(&columns, "key%d %s, ", i, capture->key[i].type);
	db_do(db, "CREATE TABLE %s (%sis_lost bool) USING heap; ALTER TABLE %s OWNER TO %s",
		  capture->log, columns.data, capture->log, owner);
	definition_revoke_all(db, capture->log);
	define_function(db, capture, "", "");
	db_do(db, "REVOKE ALL ON FUNCTION %s FROM PUBLIC; ALTER FUNCTION %s OWNER TO %s",
		  capture->function, capture->function, owner);

	/* The condition makes it depend on the log, so that nobody drops that from under it. */
	db_do(db,
		  "CREATE TRIGGER \"" CAPTURE_TRIGGER "\" AFTER INSERT OR UPDATE OR DELETE ON %s "
		  "FOR EACH ROW WHEN (%s::regclass IS NOT NULL) EXECUTE FUNCTION %s();"
		  "ALTER TABLE %s ENABLE ALWAYS TRIGGER \"" CAPTURE_TRIGGER "\"",
		  capture->source, db_literal(db, capture->log), capture->function, capture->source);
	free(columns.data);
}

/* For a key that no index of the source covers.  The caller drops the index at the swap. */
void
capture_index_copy(Db *db, const Capture *capture, const char *copy, const char *name)
{
	StringInfoData columns;

	Assert(!capture->is_indexed);
	initStringInfo(&columns);
	for (int i = 0; i < capture->nkeys; i++)
		appendStringInfo(&columns, "%s%s", i > 0 ? ", " : "", capture->key[i].name);
	db_do(db, "CREATE INDEX IF NOT EXISTS %s ON %s (%s)", name, copy, columns.data);
	free(columns.data);
}

bool
capture_log_exceeds(Db *db, const Capture *capture, int64 entries)
{
	char *query = psprintf("SELECT FROM %s OFFSET " INT64_FORMAT " LIMIT 1", capture->log, entries);
	bool exceeds = db_has_row(db, query, NULL);

	free(query);
	return exceeds;
}

/* Lists the "relation" and the "prefix" of each capture whose name begins so. */
PGresult *
capture_list(Db *db, const char *beginning)
{
	return db_rows(
		db,
		"SELECT tgrelid::regclass AS relation, format('%s.%I', pronamespace::regnamespace,"
		"    left(proname, -length('" FUNCTION_SUFFIX "'))) AS prefix "
		"FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid "
		"WHERE tgname = '" CAPTURE_TRIGGER "' AND starts_with(proname, $1)",
		PARAMS(beginning));
}

/*
 * What to lock before capture_drop(): the table with the trigger, if any, and the log.
 * Not a tablet's parent, which clients on a node lock after the tablet.
 */
char *
capture_tables(Db *db, const char *prefix)
{
	return db_value(db,
					"SELECT ARRAY(SELECT tgrelid::regclass FROM pg_trigger"
					"    WHERE tgfoid = to_regproc($1 || '" FUNCTION_SUFFIX "') AND tgparentid = 0)"
					"    || array_remove(ARRAY[to_regclass($1 || '" LOG_SUFFIX "')], NULL)",
					PARAMS(prefix));
}

/* Drops the trigger and the log, as far as they exist. */
void
capture_drop(Db *db, const char *prefix)
{
	db_do(db,
		  "DROP FUNCTION IF EXISTS %s" FUNCTION_SUFFIX
		  " CASCADE; DROP TABLE IF EXISTS %s" LOG_SUFFIX,
		  prefix, prefix);
}
