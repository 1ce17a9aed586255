/*
 * gain.c
 *	  Measures what prefetch would gain on the database's disk.
 *
 * A stock scan of scattered rows makes one read at a time, and a prefetching one
 * as many as the device takes.  So the gain is the device's rate with several
 * reads in flight, times the latency of a read that has it to itself.  Several
 * connections stand in for prefetch, which need not be installed.
 *
 * Only reads that waited count in either figure.  Otherwise cached blocks would
 * show the number of processors as a gain.  The latency is a median, which the
 * reads that lost their processor do not move.
 */
#include "postgres_fe.h"

#include <math.h>

#include "check/gain.h"
#include "shared/options.h"

/* Bounds what we push out of the caches: 256 MB, with the usual block size. */
#define MOST_BLOCKS 32768

/* Fewer than this leave too few for a median, or for the connections to overlap. */
#define LEAST_BLOCKS 256
#define LEAST_BLOCKS_EACH 16

/* Reading one at a time gets this share of the blocks, and half of the time. */
#define SINGLE_SHARE 0.125

/* On cached data a few reads are slow too, for page faults and other processes. */
#define LEAST_WAITS 16
#define LEAST_WAIT_SHARE 0.1

/* A device that has reached its limit gives less than this much gain for each connection. */
#define KEEPS_UP 0.6

/*
 * How many more connections the server, the database and the role would allow us.
 * We leave the reserved ones alone, and respect the limits as a superuser too.
 */
static const char *const free_connections_query =
	"SELECT least("
	"    current_setting('max_connections')::int"
	"        - current_setting('superuser_reserved_connections')::int"
	"        - coalesce(current_setting('reserved_connections', true)::int, 0) - count(*),"
	"    (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())"
	"        - count(*) FILTER (WHERE datname = current_database()),"
	"    (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user)"
	"        - count(*) FILTER (WHERE usename = session_user)) "
	"FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL";

/*
 * Adds connections to dbs[0], and returns how many there are then.  It takes at
 * most half of those that are free, since the application may need the rest.
 */
static int
add_connections(Db **dbs, int wanted)
{
	db_send_transaction(dbs[0], READ_ONLY, free_connections_query);

	PGresult *unused = db_await_transaction(dbs[0]);
	int64 most = Min(wanted, 1 + cell_number(unused, 0, "least") / 2);
	int count = 1;

	PQclear(unused);
	while (count < most && (dbs[count] = db_take_spare(&coordinator)) != NULL)
		count++;
	return count;
}

/* Returns GAIN_MEASURED if enough of the reads came from the device. */
static Outcome
outcome_of(const Timing *timing)
{
	if (timing->waits >= Max(LEAST_WAITS, LEAST_WAIT_SHARE * timing->reads))
		return GAIN_MEASURED;
	return timing->reads < 2 * LEAST_WAITS ? GAIN_TOO_FEW_READS : GAIN_CACHED;
}

/* Takes both timings, with the idle connection dbs[0] and any that it adds. */
static Outcome
time_reads(Gain *gain, Db **dbs)
{
	const Sample *sample = &gain->sample;
	int alone = (int) (sample->nblocks * SINGLE_SHARE);
	int together = sample->nblocks - alone;

	if (sample->nblocks < LEAST_BLOCKS)
		return GAIN_TOO_SMALL;

	gain->single = timing_run(dbs, 1, sample, 0, alone, options.duration / 2);
	if (outcome_of(&gain->single) != GAIN_MEASURED)
		return outcome_of(&gain->single);

	int ndbs = add_connections(dbs, Min(options.connections, together / LEAST_BLOCKS_EACH));

	if (ndbs == 1)
		return GAIN_NO_CONNECTIONS;
	gain->several = timing_run(dbs, ndbs, sample, alone, together, options.duration / 2);
	return gain->several.connections == 1 ? GAIN_NO_CONNECTIONS : outcome_of(&gain->several);
}

/* Call it inside db_retry().  It closes all connections, so as to free their slots at once. */
Gain
gain_measure(const char *avoided_tables)
{
	Db **dbs = pg_malloc(sizeof(Db *) * options.connections);
	Gain gain = {0};

	dbs[0] = db_open(&coordinator, READ_ONLY);
	db_limit_lock_waits(dbs[0], LOCK_WAIT_MS / 1000.0);
	gain.sample = sample_choose(dbs[0], avoided_tables, MOST_BLOCKS);
	db_do(dbs[0], "COMMIT");

	gain.outcome = time_reads(&gain, dbs);
	db_close_all();
	free(dbs);

	if (gain.outcome == GAIN_MEASURED)
	{
		gain.rate = gain.several.waits / gain.several.seconds;
		gain.factor = fmin(fmax(gain.rate * gain.single.latency, 1), gain.several.connections);
		gain.is_lower_bound = gain.factor >= KEEPS_UP * gain.several.connections;
	}
	return gain;
}
