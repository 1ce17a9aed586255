/*
 * timing.c
 *	  Has the server read blocks, and time each read.
 *
 * A TID scan for an item number that no page has reads the block, and then finds
 * nothing to look at.  So it sets no hint bit, prunes nothing, and dirties no
 * page, as TABLESAMPLE or a range of ctids would.  Neither PostgreSQL nor
 * pg_furrow reads ahead for it.
 *
 * Each connection gets all its blocks in one query, which looks at the server's
 * clock before and after every read.  Round trips and planning are therefore in
 * no figure, and the query itself stops at the deadline.
 */
#include "postgres_fe.h"

#include <math.h>

#include "check/timing.h"
#include "lib/stringinfo.h"

/* Beyond MaxOffsetNumber for every block size. */
#define NO_SUCH_ITEM 65535

/*
 * A copy from the kernel's cache takes 5 to 20 microseconds, and a read from local flash
 * over 50.
 */
#define LEAST_WAIT "50 microseconds"

/* The time that several connections get to plan their queries, so that they start together. */
#define LEAD_SECONDS 0.25

/* By the server's clock.  An empty one has begun at infinity and ended at 0. */
typedef struct Span
{
	double began;
	double ended;
} Span;

static void
append_blocks(StringInfo sql, const SampleBlock *blocks, int count)
{
	appendStringInfoString(sql, "unnest('{");
	for (int i = 0; i < count; i++)
		appendStringInfo(sql, "%s%d", i > 0 ? "," : "", blocks[i].table);
	appendStringInfoString(sql, "}'::int[], '{");
	for (int i = 0; i < count; i++)
		appendStringInfo(sql, "%s\"(%u,%d)\"", i > 0 ? "," : "", blocks[i].number, NO_SUCH_ITEM);
	appendStringInfoString(sql, "}'::tid[]) wanted (source, item)");
}

/*
 * "start" and "end" are by the server's clock.  With row_security off, a policy
 * that has appeared since we chose the tables is an error, and does not run.
 */
static void
send_reads(Db *db, const Sample *sample, int first, int count, double start, double end)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(
		&sql,
		"SET LOCAL lock_timeout = %d; SET LOCAL row_security = off; SET LOCAL jit = off;"
		"SET LOCAL enable_tidscan = on; SET LOCAL enable_seqscan = off;"
		"SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off;"
		"SET LOCAL max_parallel_workers_per_gather = 0;"
		"WITH done AS MATERIALIZED (SELECT clock_timestamp() AS began, CASE source",
		LOCK_WAIT_MS);
	for (int t = 0; t < sample->ntables; t++)
		appendStringInfo(&sql, " WHEN %d THEN (SELECT 1 FROM ONLY %s t WHERE t.ctid = wanted.item)",
						 t, sample->tables[t].name);
	appendStringInfoString(&sql, " END AS nothing, clock_timestamp() AS ended FROM ");
	append_blocks(&sql, sample->blocks + first, count);
	appendStringInfo(&sql,
					 " WHERE (SELECT true FROM pg_sleep_until(to_timestamp(%.6f)))"
					 "     AND clock_timestamp() < to_timestamp(%.6f)) "
					 "SELECT count(*) AS reads, count(wait) AS waits,"
					 "    extract(epoch FROM percentile_disc(0.5) WITHIN GROUP (ORDER BY wait))"
					 "        AS latency,"
					 "    extract(epoch FROM min(began)) AS began,"
					 "    extract(epoch FROM max(ended)) AS ended "
					 "FROM (SELECT began, ended,"
					 "    CASE WHEN ended - began >= '" LEAST_WAIT
					 "' THEN ended - began END AS wait"
					 "    FROM done) timed",
					 start, end);
	db_send_transaction(db, READ_ONLY, sql.data);
	free(sql.data);
}

/* A null counts as 0. */
static double
cell_seconds(const PGresult *result, const char *column)
{
	return strtod(PQgetvalue(result, 0, PQfnumber(result, column)), NULL);
}

static double
server_clock(Db *db)
{
	db_send_transaction(db, READ_ONLY, "SELECT extract(epoch FROM clock_timestamp()) AS now");

	PGresult *result = db_await_transaction(db);
	double now = cell_seconds(result, "now");

	PQclear(result);
	return now;
}

/* Waits for one connection, adds its reads to the totals, and returns when it was reading. */
static Span
await_reads(Db *db, Timing *timing)
{
	PGresult *result = db_await_transaction(db);
	Span span = {INFINITY, 0};

	if (cell_number(result, 0, "reads") > 0)
		span = (Span){cell_seconds(result, "began"), cell_seconds(result, "ended")};
	timing->reads += (int) cell_number(result, 0, "reads");
	timing->waits += (int) cell_number(result, 0, "waits");
	timing->latency = cell_seconds(result, "latency");
	PQclear(result);
	return span;
}

/* The most connections that were reading at one moment.  A pooler may make them take turns. */
static int
greatest_overlap(const Span *spans, int count)
{
	int greatest = 0;

	for (int i = 0; i < count; i++)
	{
		int overlap = 0;

		for (int j = 0; j < count; j++)
			overlap += spans[j].began <= spans[i].began && spans[i].began <= spans[j].ended;
		greatest = Max(greatest, overlap);
	}
	return greatest;
}

/*
 * Shares "count" of the sample's blocks, from "first" on, among the connections,
 * which must not be in a transaction.  They all stop after "seconds".
 */
Timing
timing_run(Db **dbs, int ndbs, const Sample *sample, int first, int count, double seconds)
{
	double start = server_clock(dbs[0]) + (ndbs > 1 ? LEAD_SECONDS : 0);
	int share = count / ndbs;
	Span *spans = pg_malloc(sizeof(Span) * ndbs);
	Span whole = {INFINITY, 0};
	Timing timing = {0};

	Assert(first + count <= sample->nblocks);
	for (int i = 0; i < ndbs; i++)
		send_reads(dbs[i], sample, first + i * share, share, start, start + seconds);
	for (int i = 0; i < ndbs; i++)
	{
		spans[i] = await_reads(dbs[i], &timing);
		whole = (Span){fmin(whole.began, spans[i].began), fmax(whole.ended, spans[i].ended)};
	}
	timing.connections = greatest_overlap(spans, ndbs);
	timing.seconds = fmax(whole.ended - whole.began, 0);
	free(spans);
	return timing;
}
