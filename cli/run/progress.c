/*
 * progress.c
 *	  Which slices of a named run are done.
 *
 * furrow_progress has a row for each range of hash codes that is done.  The row
 * commits with the range's work, so it lives on the server where that was done.
 * furrow_runs, on the coordinator, says what a name stands for and which servers
 * have had a part in it.  A rerun asks them all, and so stays exact even if
 * tablets have been split or moved in between.
 *
 * That is format 1.  In format 2 the slices are ranges of a key, and furrow_bounds
 * has the key and the bounds between them.  They commit with the run's row and never
 * change, so slice n is the same range in every rerun, whatever has become of the
 * rows.  furrow_progress records it as the range from n to n + 1.  The two older
 * tables keep their columns, and release 0.1.0 can share them.
 *
 * They are ordinary tables of the user's, which need no extension, obey the
 * usual privileges, and are dumped with the data that they describe.
 */
#include "postgres_fe.h"

#include "run/progress.h"
#include "shared/own_table.h"
#include "shared/report.h"

#define FORMAT_OF_HASH_CODES "1"
#define FORMAT_OF_KEYS "2"
#define IS_KNOWN_FORMAT                                                                            \
	"format IN (" FORMAT_OF_HASH_CODES ", " FORMAT_OF_KEYS ") AS is_known_format"

#define START_OVER_HINT HINT "Choose a new --name, or use --forget to start this one over."

static const char *
format_of(const Progress *progress)
{
	return progress->key != NULL ? FORMAT_OF_KEYS : FORMAT_OF_HASH_CODES;
}

static OwnTable
own_table(const Progress *progress, const char *name)
{
	return (OwnTable){progress->schema, name,
					  progress->table != NULL ? progress->table->owner : ""};
}

static bool
table_exists(const Progress *progress, Db *db, const char *name)
{
	return own_table_exists(db, own_table(progress, name));
}

static void
check_row(const Progress *progress, const PGresult *rows, int row)
{
	if (!cell_is_true(rows, row, "is_known_format"))
		fail(EXIT_REFUSED,
			 "the progress of \"%s\" in schema %s is not in format " FORMAT_OF_HASH_CODES
			 " or " FORMAT_OF_KEYS HINT "Use the version of pg_furrow that began it.",
			 options.name, progress->schema);
	if (!cell_is_true(rows, row, "is_same_statement") && !options.forget)
		fail(EXIT_REFUSED, "\"%s\" was begun with another statement" START_OVER_HINT, options.name);
	if (!cell_equals(rows, row, "format", format_of(progress)) && !options.forget)
		fail(EXIT_REFUSED, "\"%s\" was begun with another kind of slices" START_OVER_HINT,
			 options.name);
}

/* Returns the run's row, or NULL. */
static PGresult *
find_run(const Progress *progress, Db *db)
{
	if (!table_exists(progress, db, "furrow_runs"))
		return NULL;

	PGresult *run = db_rows(db,
							psprintf("SELECT slices, servers, format, " IS_KNOWN_FORMAT
									 ", statement = $2 AS is_same_statement "
									 "FROM %s.furrow_runs WHERE name = $1",
									 progress->schema),
							PARAMS(options.name, progress->statement));

	if (PQntuples(run) == 0)
		return NULL;
	check_row(progress, run, 0);
	return run;
}

/* The nodes that may have progress of this run, with a NULL after the last. */
static const Node **
nodes_of_run(Db *db, const PGresult *run)
{
	PGresult *servers = db_rows(db, "SELECT unnest($1::text[])",
								PARAMS(run != NULL ? cell_text(run, 0, "servers") : "{}"));
	const Node **nodes = pg_malloc0(sizeof(Node *) * (PQntuples(servers) + 2));
	int count = 0;

	nodes[count++] = &coordinator;
	for (int i = 0; i < PQntuples(servers); i++)
	{
		const char *server = PQgetvalue(servers, i, 0);

		if ((nodes[count] = table_node_of_server(db, server)) != NULL)
			count++;
		else if (!options.forget)
			fail(EXIT_REFUSED, "\"%s\" has progress on server \"%s\", which no longer exists",
				 options.name, server);
	}
	PQclear(servers);
	return nodes;
}

static void
read_progress(Progress *progress, Db *db)
{
	if (!table_exists(progress, db, "furrow_progress"))
		return;

	PGresult *done =
		db_rows(db,
				psprintf("SELECT start_hash_code, end_hash_code, format, " IS_KNOWN_FORMAT
						 ", statement_hash = sha256(convert_to($2, 'UTF8'))"
						 " AS is_same_statement FROM %s.furrow_progress WHERE name = $1",
						 progress->schema),
				PARAMS(options.name, progress->statement));

	for (int i = 0; i < PQntuples(done); i++)
	{
		int64 end = Min(cell_number(done, i, "end_hash_code"), HASH_CODES);

		check_row(progress, done, i);
		for (int64 code = Max(cell_number(done, i, "start_hash_code"), 0); code < end; code++)
			progress->is_done[code] = true;
	}
	PQclear(done);
}

/* Reads the bounds of a run that has begun, and refuses them unless they are of our key. */
static void
read_bounds(Progress *progress, Db *db)
{
	PGresult *head = NULL;

	if (table_exists(progress, db, "furrow_bounds"))
		head = db_rows(db,
					   psprintf("SELECT id, key FROM %s.furrow_bounds WHERE name = $1"
								"    AND format = " FORMAT_OF_KEYS,
								progress->schema),
					   PARAMS(options.name));
	if (PQntuples(head) == 0)
		fail(EXIT_REFUSED, "the bounds of \"%s\" are missing from %s.furrow_bounds" START_OVER_HINT,
			 options.name, progress->schema);
	if (!cell_equals(head, 0, "key", progress->key->definition))
		fail(EXIT_REFUSED,
			 "\"%s\" was begun with another key: %s" HINT
			 "Give the same --table and --index as then, or choose a new --name.",
			 options.name, cell_text(head, 0, "key"));
	progress->bounds_id = cell_text(head, 0, "id");

	PGresult *values = db_rows(
		db, psprintf("SELECT unnest(bounds) FROM %s.furrow_bounds WHERE id = $1", progress->schema),
		PARAMS(progress->bounds_id));
	int count = PQntuples(values);

	progress->bounds =
		(SliceBounds){pg_malloc(sizeof(char *) * count), count / progress->key->ncolumns};
	if (count % progress->key->ncolumns != 0 || progress->bounds.count >= HASH_CODES)
		fail(EXIT_REFUSED, "the bounds of \"%s\" in %s.furrow_bounds are damaged" START_OVER_HINT,
			 options.name, progress->schema);
	for (int i = 0; i < count; i++)
		progress->bounds.values[i] = pg_strdup(PQgetvalue(values, i, 0));
	PQclear(values);
	PQclear(head);
}

void
progress_read(Progress *progress, Db *db)
{
	PGresult *run = find_run(progress, db);

	if (run != NULL && progress->key != NULL)
		read_bounds(progress, db);
	progress->slices = run != NULL ? (int) cell_number(run, 0, "slices") : 0;
	if (run != NULL && !cluster.is_yugabyte)
		progress->first_xid = db_value(
			db, psprintf("SELECT xmin FROM %s.furrow_runs WHERE name = $1", progress->schema),
			PARAMS(options.name));
	for (const Node **node = nodes_of_run(db, run); *node != NULL; node++)
	{
		Db *there = *node == &coordinator ? db : db_open(*node, READ_ONLY);

		read_progress(progress, there);
		if (there != db)
			db_commit(there);
	}
	PQclear(run);
}

static void
create_table(const Progress *progress, Db *db, const char *name, const char *columns)
{
	own_table_create(db, own_table(progress, name),
					 psprintf("name text, format integer NOT NULL, %s", columns));
}

static void
create_progress_table(const Progress *progress, Db *db)
{
	create_table(
		progress, db, "furrow_progress",
		"statement_hash bytea NOT NULL, start_hash_code integer, end_hash_code integer NOT NULL,"
		"done_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (name, start_hash_code)");
}

static void
delete_rows(const Progress *progress, Db *db, const char *name)
{
	if (table_exists(progress, db, name))
		PQclear(db_rows(db, psprintf("DELETE FROM %s.%s WHERE name = $1", progress->schema, name),
						PARAMS(options.name)));
}

/* Takes the transaction that has just inserted the run's row. */
static void
write_bounds(const Progress *progress, Db *db)
{
	StringInfoData values;

	/* Their numbers would stand for ranges that nobody knows any more. */
	if (db_has_row(
			db,
			psprintf("SELECT FROM %s.furrow_progress WHERE name = $1 LIMIT 1", progress->schema),
			PARAMS(options.name)))
		fail(EXIT_REFUSED, "there are slices left of an earlier run named \"%s\"" START_OVER_HINT,
			 options.name);
	create_table(progress, db, "furrow_bounds",
				 "id uuid NOT NULL DEFAULT gen_random_uuid(), key text NOT NULL,"
				 "bounds text[] NOT NULL, PRIMARY KEY (name)");
	delete_rows(progress, db, "furrow_bounds");

	initStringInfo(&values);
	for (int i = 0; i < progress->bounds.count * progress->key->ncolumns; i++)
		db_array_add(&values, progress->bounds.values[i]);
	PQclear(db_rows(db,
					psprintf("INSERT INTO %s.furrow_bounds (name, format, key, bounds) "
							 "VALUES ($1, " FORMAT_OF_KEYS ", $2, $3)",
							 progress->schema),
					PARAMS(options.name, progress->key->definition, db_array_finish(&values))));
	free(values.data);
}

/*
 * Creates the tables, and records the run and its servers.  This commits before
 * any slice does, so that a rerun knows every server that may have progress.
 * If another process has just begun the run, its bounds replace the caller's.
 */
void
progress_open(Progress *progress, const Pieces *pieces, int slices)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	db_require_durable_commit(db);
	create_table(
		progress, db, "furrow_runs",
		"statement text NOT NULL, slices integer NOT NULL, servers text[] NOT NULL DEFAULT '{}',"
		"started_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (name)");
	create_progress_table(progress, db);

	bool is_first =
		db_has_row(db,
				   psprintf("INSERT INTO %s.furrow_runs (name, format, statement, slices) "
							"VALUES ($1, %s, $2, %d) ON CONFLICT DO NOTHING RETURNING true",
							progress->schema, format_of(progress), slices),
				   PARAMS(options.name, progress->statement));

	/* Slices of two sizes would overlap without meeting in the primary key. */
	PGresult *run = find_run(progress, db);

	if (cell_number(run, 0, "slices") != slices)
		fail(EXIT_REFUSED, "\"%s\" has just been begun with other --slices", options.name);
	PQclear(run);
	if (progress->key != NULL && is_first)
		write_bounds(progress, db);
	if (progress->key != NULL && (is_first || progress->bounds_id == NULL))
		read_bounds(progress, db);

	for (const Node *node = coordinator.next; node != NULL; node = node->next)
	{
		if (pieces_on(pieces, node) == 0)
			continue;

		Db *there = db_open(node, READ_WRITE);

		bool is_new = db_has_row(db,
								 psprintf("UPDATE %s.furrow_runs SET servers = servers || $2::text "
										  "WHERE name = $1 AND $2 <> ALL (servers) RETURNING true",
										  progress->schema),
								 PARAMS(options.name, node->server));

		/* Another coordinator's slices would pass for ours. */
		create_progress_table(progress, there);
		if (is_new &&
			db_has_row(there,
					   psprintf("SELECT true FROM %s.furrow_progress WHERE name = $1 LIMIT 1",
								progress->schema),
					   PARAMS(options.name)))
			fail(EXIT_REFUSED,
				 "%s has progress of another run named \"%s\"" HINT "Choose a new --name.",
				 node->label, options.name);
		db_commit(there);
	}
	db_commit(db);
}

/* After --forget, a new run of the same name would take our slices' numbers for its own. */
static void
check_bounds_remain(const Progress *progress, Db *db)
{
	char *sql =
		psprintf("SELECT FROM %s.furrow_bounds WHERE name = $1 AND id = $2", progress->schema);

	if (!db_has_row(db, sql, PARAMS(options.name, progress->bounds_id)))
		fail(EXIT_SERVER, "\"%s\" was forgotten while it ran", options.name);
	free(sql);
}

/*
 * Marks a piece as done, in the transaction that is about to do it.  Returns
 * false if it already is, after waiting for anyone who is at it: another run of
 * this name, or our own last attempt, whose COMMIT we did not hear the end of.
 */
bool
progress_claim(const Progress *progress, Db *db, const Piece *piece)
{
	char *sql = psprintf("INSERT INTO %s.furrow_progress"
						 "    (name, format, statement_hash, start_hash_code, end_hash_code) "
						 "VALUES ($1, %s, sha256(convert_to($2, 'UTF8')), %d, %d) "
						 "ON CONFLICT DO NOTHING RETURNING true",
						 progress->schema, format_of(progress), piece->start, piece->end);
	bool is_ours = db_has_row(db, sql, PARAMS(options.name, progress->statement));

	free(sql);
	if (progress->key != NULL)
		check_bounds_remain(progress, db);
	return is_ours;
}

/* The run's own row goes last, so this can be repeated if it is interrupted. */
void
progress_forget(const Progress *progress)
{
	Db *db = db_open(&coordinator, READ_WRITE);
	PGresult *run = find_run(progress, db);

	for (const Node **node = nodes_of_run(db, run); *node != NULL; node++)
	{
		Db *there = db_open(*node, READ_WRITE);

		db_require_durable_commit(there);
		delete_rows(progress, there, "furrow_progress");
		db_commit(there);
	}
	if (run != NULL && cell_equals(run, 0, "format", FORMAT_OF_KEYS))
		delete_rows(progress, db, "furrow_bounds");
	delete_rows(progress, db, "furrow_runs");
	db_commit(db);
	say(run != NULL ? "forgot \"%s\"" : "there was no run named \"%s\"", options.name);
	PQclear(run);
}
