/*
 * sample.c
 *	  Chooses the tables and the blocks whose reads are timed.
 *
 * The tables are the largest that we can read without waiting or running
 * anyone's code, in the tablespace of the very largest: a figure that mixed two
 * devices would be true of neither.
 */
#include "postgres_fe.h"

#include <time.h>
#include <unistd.h>

#include "check/indexes.h"
#include "check/sample.h"
#include "common/pg_prng.h"
#include "shared/options.h"
#include "shared/table.h"

/* We take one block in this many at most, and so leave most of the tables as cold as they were. */
#define LEAST_STRIDE 4

/*
 * $1 is the table that the user named, or 0, and $2 has the tables to avoid.  The
 * catalog's sizes may be stale, so they only limit how many files we look at.
 * A table is as good as locked if one of its indexes is, since the planner opens those.
 */
static const char *const tables_query =
	"WITH RECURSIVE named (oid) AS ("
	"    SELECT $1::oid"
	"    UNION SELECT inhrelid FROM pg_inherits JOIN named ON inhparent = named.oid),"
	"locked AS " LOCKED_RELATIONS ","
	"candidate AS MATERIALIZED ("
	"    SELECT c.oid, reltablespace, relpages,"
	"        has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')"
	"        AND NOT row_security_active(c.oid) AND c.oid <> ALL ($2::oid[])"
	"        AND c.oid NOT IN (TABLE locked UNION ALL"
	"            SELECT indrelid FROM pg_index JOIN locked ON relation = indexrelid) AS can_read"
	"    FROM pg_class c JOIN pg_am am ON am.oid = relam"
	"    WHERE relkind IN ('r', 'm') AND relispopulated AND amname = 'heap'"
	"        AND (relpersistence = 'p' OR (relpersistence = 'u' AND NOT pg_is_in_recovery()))"
	"        AND CASE $1::oid WHEN 0 THEN c.oid >= 16384 ELSE c.oid IN (TABLE named) END),"
	"sized AS MATERIALIZED ("
	"    SELECT oid, reltablespace, pg_relation_size(oid) AS bytes"
	"    FROM (SELECT * FROM candidate WHERE can_read"
	"          ORDER BY relpages DESC, pg_stat_get_live_tuples(oid) DESC LIMIT 1000) likely) "
	"SELECT passed_over, name, bytes, bytes / current_setting('block_size')::int AS blocks,"
	"    (SELECT quote_ident(spcname) FROM pg_tablespace t, pg_database"
	"     WHERE datname = current_database()"
	"         AND t.oid = coalesce(nullif(reltablespace, 0), dattablespace)) AS tablespace "
	"FROM (SELECT count(*) AS passed_over FROM candidate WHERE NOT can_read) total LEFT JOIN ("
	"    SELECT oid::regclass::text AS name, bytes, reltablespace FROM sized"
	"    WHERE bytes > 0 AND reltablespace = ("
	"        SELECT reltablespace FROM sized WHERE bytes > 0 ORDER BY bytes DESC, oid LIMIT 1)"
	") chosen ON true "
	"ORDER BY bytes DESC, name LIMIT " CppAsString2(MAX_SAMPLE_TABLES);

static void
choose_tables(Db *db, const char *avoided_tables, Sample *sample)
{
	const char *named = options.table != NULL ? table_find(db, options.table)->oid : "0";
	PGresult *found = db_rows(db, tables_query, PARAMS(named, avoided_tables));

	sample->passed_over = (int) cell_number(found, 0, "passed_over");
	sample->tablespace = cell_text(found, 0, "tablespace");
	for (int i = 0; i < PQntuples(found) && cell_number(found, i, "blocks") > 0; i++)
	{
		sample->tables[sample->ntables++] =
			(SampleTable){cell_text(found, i, "name"), cell_number(found, i, "blocks")};
		sample->bytes += cell_number(found, i, "bytes");
	}
	PQclear(found);
}

/*
 * Cuts the tables into equal stretches, and takes a random block from each, but
 * never its first.  So no block comes twice, and none follows another, which
 * would start the kernel's own read-ahead.
 */
static void
choose_blocks(Sample *sample, int most_blocks)
{
	pg_prng_state random;
	int64 total = 0;

	for (int t = 0; t < sample->ntables; t++)
		total += sample->tables[t].blocks;

	int64 stride = Max(LEAST_STRIDE, (total + most_blocks - 1) / most_blocks);

	/* The blocks of an earlier run are cached now, so each run needs its own. */
	pg_prng_seed(&random, (uint64) time(NULL) << 32 | (uint64) getpid());
	sample->blocks = pg_malloc0(sizeof(SampleBlock) * most_blocks);
	for (int t = 0; t < sample->ntables; t++)
	{
		for (int64 first = 0; first + stride <= sample->tables[t].blocks; first += stride)
		{
			uint32 number = (uint32) (first + pg_prng_uint64_range(&random, 1, stride - 1));
			uint64 place = pg_prng_uint64_range(&random, 0, sample->nblocks);

			/* This shuffles the list as it grows. */
			Assert(sample->nblocks < most_blocks);
			sample->blocks[sample->nblocks++] = sample->blocks[place];
			sample->blocks[place] = (SampleBlock){t, number};
		}
	}
}

/* "avoided_tables" is an SQL array of OIDs. */
Sample
sample_choose(Db *db, const char *avoided_tables, int most_blocks)
{
	Sample sample = {0};

	choose_tables(db, avoided_tables, &sample);
	choose_blocks(&sample, most_blocks);
	return sample;
}
