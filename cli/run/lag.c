/*
 * lag.c
 *	  Holds slices back while a standby lags by more than --max-lag.
 *
 * replay_lag in pg_stat_replication changes only when the standby reports.  It
 * stays high for a while after the standby has caught up, so we ignore it for one
 * that has replayed everything.  And it stays low for a standby that hangs, so we
 * also note a position in the WAL, and when we saw it.  A standby that has not
 * replayed that far lags by at least its age.
 */
#include "postgres_fe.h"

#include "run/lag.h"
#include "shared/db.h"
#include "shared/options.h"
#include "shared/report.h"

#define POLL_MICROSECONDS 200000

/* What we know of one node's standbys.  Times are seconds on that node's clock. */
typedef struct Watch
{
	int64 position; /* in the WAL: all standbys are yet to be seen past it */
	double seen_at;
	bool is_paused;
} Watch;

static Watch *watches; /* by the nodes' ids */
static pthread_mutex_t watches_lock = PTHREAD_MUTEX_INITIALIZER;

/*
 * A row for each standby that has WAL left to replay, or one of nulls.  Clients
 * such as pg_basebackup and pg_receivewal have no replay_lsn.
 */
static const char *const standbys_behind =
	"SELECT flushed - '0/0' AS flushed, extract(epoch FROM clock_timestamp()) AS now,"
	"    quote_ident(application_name) AS name, replay_lsn - '0/0' AS replayed,"
	"    extract(epoch FROM replay_lag) AS lag "
	"FROM pg_current_wal_flush_lsn() flushed"
	"    LEFT JOIN pg_stat_replication ON replay_lsn < flushed";

static double
cell_seconds(const PGresult *result, int row, const char *column)
{
	return strtod(PQgetvalue(result, row, PQfnumber(result, column)), NULL);
}

/* Returns the row of a standby that lags too far, or -1.  The caller holds the lock. */
static int
find_laggard(Watch *watch, const PGresult *standbys)
{
	double now = cell_seconds(standbys, 0, "now");
	bool all_have_passed = true;
	int laggard = -1;

	for (int i = 0; i < PQntuples(standbys) && !cell_equals(standbys, i, "replayed", ""); i++)
	{
		bool has_passed = cell_number(standbys, i, "replayed") >= watch->position;

		all_have_passed &= has_passed;
		if (Max(cell_seconds(standbys, i, "lag"), has_passed ? 0 : now - watch->seen_at) >
			options.max_lag)
			laggard = i;
	}
	if (all_have_passed)
	{
		watch->position = cell_number(standbys, 0, "flushed");
		watch->seen_at = now;
	}
	return laggard;
}

/* Asks the node, and tells the user if the answer has changed. */
static bool
must_pause(const Node *node)
{
	Db *db = db_take(node);

	db_send_transaction(db, READ_ONLY, standbys_behind);

	PGresult *standbys = db_await_transaction(db);
	Watch *watch = &watches[node->id];

	db_release(db);
	pthread_mutex_lock(&watches_lock);

	int laggard = find_laggard(watch, standbys);

	if (laggard >= 0 && !watch->is_paused)
		say("pausing, because standby %s of %s lags by more than %g s",
			PQgetvalue(standbys, laggard, PQfnumber(standbys, "name")), node->label,
			options.max_lag);
	else if (laggard < 0 && watch->is_paused)
		say("going on, since no standby of %s lags by more than %g s", node->label,
			options.max_lag);
	watch->is_paused = laggard >= 0;
	pthread_mutex_unlock(&watches_lock);
	PQclear(standbys);
	return laggard >= 0;
}

/* Without the privilege, every standby would seem to have no replay_lsn. */
static void
check_node(const Node *node)
{
	Db *db = db_open(node, READ_ONLY);

	if (!db_has_row(db, "SELECT WHERE pg_has_role('pg_read_all_stats', 'USAGE')", NULL))
		fail(EXIT_REFUSED,
			 "--max-lag needs the privileges of pg_read_all_stats on %s" HINT
			 "Grant that role, or pg_monitor.",
			 node->label);
	if (!db_has_row(db, "SELECT FROM pg_stat_replication WHERE replay_lsn IS NOT NULL", NULL))
		warn("no standby is connected to %s, and --max-lag waits only for those that are",
			 node->label);
	db_commit(db);
}

/* Makes sure that we can see the standbys of each node that has pieces.  It can be repeated. */
void
lag_start(const Pieces *pieces)
{
	if (options.max_lag == 0)
		return;
	if (cluster.is_yugabyte)
		fail(EXIT_REFUSED, "--max-lag does not work with YugabyteDB");
	for (const Node *node = &coordinator; node != NULL; node = node->next)
	{
		if (pieces_on(pieces, node) > 0)
			check_node(node);
	}
	free(watches);
	watches = pg_malloc0(sizeof(Watch) * node_count);
}

/* Returns once the node may take another slice.  It holds no transaction while it waits. */
void
lag_wait(const Node *node)
{
	while (options.max_lag > 0 && must_pause(node))
		pg_usleep(POLL_MICROSECONDS);
}
