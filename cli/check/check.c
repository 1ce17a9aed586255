/*
 * check.c
 *	  pg_furrow check: is pg_furrow working on this server, and what would it gain?
 *
 * All its transactions are read-only, and none needs more than an ordinary role.
 */
#include "postgres_fe.h"

#include "check/findings.h"
#include "commands.h"
#include "shared/options.h"
#include "shared/report.h"

/* The first version whose catalogs have all that we ask for. */
#define OLDEST_SERVER 14

static void
examine(void *argument)
{
	Findings *findings = argument;
	Db *db = db_open(&coordinator, READ_ONLY);

	if (cluster.is_yugabyte || PQserverVersion(db->conn) < OLDEST_SERVER * 10000)
		fail(EXIT_REFUSED, "check needs PostgreSQL %d or later, and not YugabyteDB", OLDEST_SERVER);

	/* Compiling our queries on the catalogs would take far longer than running them. */
	db_do(db, "SET LOCAL jit = off");
	db_limit_lock_waits(db, LOCK_WAIT_MS / 1000.0);
	findings->library = library_examine(db);
	findings->settings = settings_examine(db, findings->library.preload);
	findings->indexes = indexes_examine(db, &findings->library);

	PGresult *server = db_rows(
		db,
		"SELECT split_part(current_setting('server_version'), ' ', 1) AS version,"
		"    quote_ident(current_database()) AS database, pg_is_in_recovery() AS is_standby",
		NULL);

	findings->server_version = cell_text(server, 0, "version");
	findings->database = cell_text(server, 0, "database");
	findings->is_standby = cell_is_true(server, 0, "is_standby");
	PQclear(server);
	db_commit(db);
}

static void
examine_nodes(void *argument)
{
	Findings *findings = argument;

	findings->nodes = nodes_examine();
}

/* Planning a query on the table of a suspect index may read all of that index, and write to it. */
static void
measure(void *argument)
{
	Findings *findings = argument;

	findings->gain = gain_measure(findings->indexes.tables);
}

static int
count_broken(const Findings *findings)
{
	int count = 0;

	for (int i = 0; i < findings->library.nadvice; i++)
		count += findings->library.advice[i].is_broken;
	for (int i = 0; i < findings->indexes.count; i++)
		count += findings->indexes.items[i].is_broken;
	for (int i = 0; i < findings->nodes.count; i++)
		count += findings->nodes.items[i].is_broken;
	return count;
}

void
check_command(void)
{
	Findings findings = {0};

	/* library_examine() needs a session that has planned no query yet. */
	db_close_all();
	db_retry("the examination", RETRY_AT_START, examine, &findings);
	if (cluster.has_extension && findings.library.load_error == NULL && !options.no_direct)
		db_retry("the examination of the nodes", RETRY_AT_START, examine_nodes, &findings);
	findings.broken = count_broken(&findings);

	/* Without the library, no query on a table with a furrow index can be planned. */
	if (options.duration > 0 && findings.library.load_error == NULL)
		db_retry("the measurement", RETRY_AT_START, measure, &findings);

	if (options.json)
		findings_print_json(&findings);
	else
		findings_print_text(&findings);

	if (findings.broken > 0)
	{
		finish_stdout();
		db_close_all();
		fail(EXIT_BROKEN, "%d %s broken", findings.broken,
			 findings.broken == 1 ? "thing is" : "things are");
	}
}
