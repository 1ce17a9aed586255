/*
 * ledger.c
 *	  Which files have been loaded into a table.
 *
 * furrow_imported has a row for each file that is loaded, or for a placed table
 * one for each file and tablet.  That row commits with the file's rows, on the
 * same server, so either both are there or neither is.  Its primary key makes a
 * second attempt wait for the first, and then find the work done.
 *
 * furrow_imports, on the coordinator, gives each table an ID and lists the servers
 * that have had a part in it.  A rerun asks them all, and so stays exact after
 * tablets have been split or moved.  The table is kept as a regclass, so that a
 * renamed or restored table keeps its progress, and a new one of the same name has none.
 */
#include "postgres_fe.h"

#include "import/ledger.h"
#include "shared/own_table.h"
#include "shared/report.h"

#define LEDGER_FORMAT "1"
#define TABLES "furrow_imports"
#define FILES "furrow_imported"
#define FORGET_HINT HINT "To load the folder afresh, first run this command with --forget."

void
ranges_add(Ranges *ranges, Range range)
{
	ranges->items = pg_realloc(ranges->items, sizeof(Range) * (ranges->count + 1));
	ranges->items[ranges->count++] = range;
}

static OwnTable
own(const Target *target, const char *name)
{
	return (OwnTable){target->ledger_schema, name, target->table->owner};
}

static void
check_format(const Target *target, const PGresult *rows, int row)
{
	if (!cell_equals(rows, row, "format", LEDGER_FORMAT))
		fail(EXIT_REFUSED,
			 "the progress of %s in schema %s is not in format " LEDGER_FORMAT HINT
			 "Use the version of pg_furrow that began it.",
			 target->table->name, target->ledger_schema);
}

/* Sets the target's schema and ID, and returns the nodes that may have progress, and then NULL. */
static const Node **
find_entry(Db *db, Target *target)
{
	target->ledger_schema =
		options.progress_schema == NULL
			? target->table->schema
			: db_identifier(db, split_names(options.progress_schema, "--progress-schema")[0]);

	PGresult *servers =
		!own_table_exists(db, own(target, TABLES))
			? NULL
			: db_rows(db,
					  psprintf("SELECT format, id, server FROM %s." TABLES
							   ", unnest(NULL::text || servers) server WHERE relation = $1::oid",
							   target->ledger_schema),
					  PARAMS(target->table->oid));
	const Node **nodes = pg_malloc0(sizeof(Node *) * (PQntuples(servers) + 1));
	int count = 0;

	for (int i = 0; i < PQntuples(servers); i++)
	{
		char *server = cell_text(servers, i, "server");

		check_format(target, servers, i);
		target->ledger_id = cell_text(servers, i, "id");
		if ((nodes[count] = server == NULL ? &coordinator : table_node_of_server(db, server)) !=
			NULL)
			count++;
		else if (!options.forget)
			fail(
				EXIT_REFUSED,
				"the import of %s has progress on server \"%s\", which no longer exists" FORGET_HINT,
				target->table->name, server);
	}
	PQclear(servers);
	return nodes;
}

/* Adds one node's progress to "done", and returns true if any rows have been loaded there. */
static bool
read_files(Db *db, const Target *target, Ranges *done)
{
	if (!own_table_exists(db, own(target, FILES)))
		return false;

	PGresult *files =
		db_rows(db, psprintf("SELECT * FROM %s." FILES " WHERE id = $1", target->ledger_schema),
				PARAMS(target->ledger_id));
	bool has_rows = false;

	for (int i = 0; i < PQntuples(files); i++)
	{
		check_format(target, files, i);

		const Part *part =
			manifest_find_part(target->export, PQgetvalue(files, i, PQfnumber(files, "file")));

		if (part == NULL)
			continue;
		if (!cell_equals(files, i, "sha256", part->sha256))
			fail(EXIT_REFUSED,
				 "\"%s\" has been loaded into %s already, and had other contents then" FORGET_HINT,
				 part->path, target->table->name);
		ranges_add(&done[part - target->export->parts],
				   (Range){(int) cell_number(files, i, "start_hash_code"),
						   (int) cell_number(files, i, "end_hash_code")});
		has_rows |= cell_number(files, i, "row_count") > 0;
	}
	PQclear(files);
	return has_rows;
}

/* After TRUNCATE, or a crash that emptied an unlogged table, going on would leave rows out. */
static void
refuse_emptied_table(Db *db, const Table *table)
{
	char *error;
	PGresult *row = db_users_try(db, psprintf("SELECT FROM %s LIMIT 1", table->name), &error);

	if (row != NULL && PQntuples(row) == 0)
		fail(EXIT_REFUSED,
			 "files of this folder have been loaded into %s, but it is empty now" FORGET_HINT,
			 table->name);
	PQclear(row);
}

/* Returns, for each of the target's files, the hash codes whose rows are loaded. */
Ranges *
ledger_read(Db *db, Target *target)
{
	Ranges *done = pg_malloc0(sizeof(Ranges) * target->export->nparts);
	bool has_rows = false;

	for (const Node **node = find_entry(db, target); *node != NULL; node++)
	{
		Db *there = *node == &coordinator ? db : db_open(*node, READ_ONLY);

		has_rows |= read_files(there, target, done);
		if (there != db)
			db_commit(there);
	}
	if (has_rows)
		refuse_emptied_table(db, target->table);
	return done;
}

static void
create_files_table(Db *db, const Target *target)
{
	own_table_create(
		db, own(target, FILES),
		"id uuid, format integer NOT NULL, file text, sha256 text NOT NULL, start_hash_code integer,"
		"end_hash_code integer NOT NULL, row_count bigint NOT NULL DEFAULT 0,"
		"done_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (id, file, start_hash_code)");
}

/*
 * A dump has the entry of a dropped table as a bare OID.  Where it is restored, that
 * OID can be another table's, which would then have two entries or the wrong progress.
 */
static void
delete_dropped_tables(Db *db, const Target *target)
{
	char *tables = psprintf("%s." TABLES, target->ledger_schema);
	char *files = psprintf("%s." FILES, target->ledger_schema);

	if (db_has_row(db,
				   "SELECT WHERE has_table_privilege($1, 'DELETE')"
				   "    AND has_table_privilege($2, 'DELETE')",
				   PARAMS(tables, files)))
		db_do(db,
			  "WITH dropped AS (DELETE FROM %s WHERE format = " LEDGER_FORMAT
			  "    AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relation) RETURNING id) "
			  "DELETE FROM %s WHERE id IN (TABLE dropped)",
			  tables, files);
	free(files);
	free(tables);
}

/*
 * Creates the tables, and records the target and its servers.  This commits before
 * any file does, so that a rerun knows every server that may have progress.
 */
void
ledger_open(Target *target)
{
	const Table *table = target->table;

	for (int i = 0; target->is_direct && i < table->ntablets; i++)
	{
		Db *there = db_open(table->tablets[i].node, READ_WRITE);

		create_files_table(there, target);
		db_commit(there);
	}

	Db *db = db_open(&coordinator, READ_WRITE);

	db_require_durable_commit(db);
	own_table_create(
		db, own(target, TABLES),
		"relation regclass PRIMARY KEY, format integer NOT NULL,"
		"id uuid NOT NULL DEFAULT gen_random_uuid(), servers text[] NOT NULL DEFAULT '{}'");
	create_files_table(db, target);
	delete_dropped_tables(db, target);
	PQclear(db_rows(db,
					psprintf("INSERT INTO %s." TABLES
							 " (relation, format) VALUES ($1::oid, " LEDGER_FORMAT
							 ") ON CONFLICT DO NOTHING",
							 target->ledger_schema),
					PARAMS(table->oid)));
	for (int i = 0; target->is_direct && i < table->ntablets; i++)
	{
		if (table->tablets[i].server != NULL)
			PQclear(db_rows(
				db,
				psprintf(
					"UPDATE %s." TABLES
					" SET servers = servers || $2::text WHERE relation = $1::oid AND $2 <> ALL (servers)",
					target->ledger_schema),
				PARAMS(table->oid, table->tablets[i].server)));
	}
	(void) find_entry(db, target);
	db_commit(db);
}

/*
 * Marks these ranges of a file as loaded, in the transaction that is about to load
 * them.  Returns false if they already are, after waiting for anyone who is at it:
 * another import, or our own last attempt, whose COMMIT we did not hear the end of.
 */
bool
ledger_claim(Db *db, const Target *target, const Part *part, Ranges ranges)
{
	int claimed = 0;

	for (int i = 0; i < ranges.count; i++)
	{
		char *sql = psprintf(
			"INSERT INTO %s." FILES " (id, format, file, sha256, start_hash_code, end_hash_code) "
			"VALUES ($1, " LEDGER_FORMAT ", $2, $3, %d, %d) ON CONFLICT DO NOTHING RETURNING true",
			target->ledger_schema, ranges.items[i].start, ranges.items[i].end);

		claimed += db_has_row(db, sql, PARAMS(target->ledger_id, part->name, part->sha256));
		free(sql);
	}
	if (claimed > 0 && claimed < ranges.count)
		fail(EXIT_SERVER,
			 "another import has loaded a part of \"%s\"" HINT
			 "Run the same command again to go on.",
			 part->path);
	return claimed > 0;
}

/* Notes how many rows a claim has brought, at the first of its ranges. */
void
ledger_count(Db *db, const Target *target, const Part *part, Ranges ranges, int64 rows)
{
	char *sql = psprintf("UPDATE %s." FILES " SET row_count = " INT64_FORMAT
						 " WHERE id = $1 AND file = $2 AND start_hash_code = %d",
						 target->ledger_schema, rows, ranges.items[0].start);

	PQclear(db_rows(db, sql, PARAMS(target->ledger_id, part->name)));
	free(sql);
}

/* Deletes the progress of this folder's files, and leaves that of other folders. */
void
ledger_forget(Target *target)
{
	Db *db = db_open(&coordinator, READ_ONLY);
	const Node **nodes = find_entry(db, target);
	char *sql =
		psprintf("DELETE FROM %s." FILES " WHERE id = $1 AND file = $2", target->ledger_schema);

	db_commit(db);
	for (; *nodes != NULL; nodes++)
	{
		db = db_open(*nodes, READ_WRITE);
		db_require_durable_commit(db);

		int count = own_table_exists(db, own(target, FILES)) ? target->export->nparts : 0;

		for (int i = 0; i < count; i++)
			PQclear(db_rows(db, sql, PARAMS(target->ledger_id, target->export->parts[i].name)));
		db_commit(db);
	}
}
