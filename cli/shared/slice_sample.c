/*
 * slice_sample.c
 *	  Chooses the bounds of slices from a sample of a table's blocks.
 *
 * The server sorts the sample's keys, and returns those at equal distances.  So
 * gaps and skew make no difference, and no statistics are needed.  A poor sample
 * makes slices uneven and never wrong, since any ascending bounds cover all keys.
 *
 * The blocks are evenly spaced, not random.  Where rows lie in the order of their
 * keys, a block tells no more than one of its rows does, and with as few random
 * blocks some slices would be three times the size of the average.
 */
#include "postgres_fe.h"

#include <math.h>

#include "shared/options.h"
#include "shared/plan.h"
#include "shared/slice_sample.h"

/* A simple update of this many rows takes some 50 ms, beside which a transaction costs little. */
#define ROWS_PER_SLICE 10000

/* This limits a slice if the rows are wide, or if the statistics know of too few. */
#define BLOCKS_PER_SLICE 1000

/* For each slice we read between these many blocks, and in between a share of the table. */
#define FEWEST_SAMPLED_PER_SLICE 2
#define MOST_SAMPLED_PER_SLICE 8
#define SAMPLED_SHARE 0.05

/* So few blocks cost nothing, and make a handful of slices much more even. */
#define FEWEST_SAMPLED 64

/* Of a table together with its partitions, or the tables that inherit from it. */
typedef struct Storage
{
	int64 blocks;
	int64 longest; /* the blocks of the largest of them */
	bool can_read_by_ctid;
} Storage;

static Storage
measure_storage(Db *db, const Table *table)
{
	PGresult *found = db_rows(
		db,
		"WITH RECURSIVE family (relid) AS (SELECT $1::oid"
		"    UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = relid) "
		"SELECT sum(blocks) AS blocks, max(blocks) AS longest,"
		"    bool_and(relkind = 'p' OR relam = (SELECT oid FROM pg_am WHERE amname = 'heap'))"
		"        AND has_table_privilege($1::oid, 'SELECT')"
		"        AND current_setting('server_version_num')::int >= 140000 AS can_read_by_ctid "
		"FROM family JOIN pg_class ON oid = relid,"
		"    div(pg_relation_size(relid), current_setting('block_size')::int) blocks",
		PARAMS(table->oid));
	Storage storage = {cell_number(found, 0, "blocks"), cell_number(found, 0, "longest"),
					   cell_is_true(found, 0, "can_read_by_ctid")};

	PQclear(found);
	return storage;
}

/* How many slices keep each transaction short. */
int
slice_sample_default_slices(Db *db, const Table *table)
{
	int64 blocks = measure_storage(db, table).blocks;
	char *sql = psprintf("SELECT FROM %s", table->name);
	Plan *plan = plan_explain(db, sql);
	int64 slices = Max(plan_rows(plan) / ROWS_PER_SLICE, blocks / BLOCKS_PER_SLICE);

	PQclear(plan);
	free(sql);
	return (int) Min(Max(slices, 1), HASH_CODES);
}

/* One block in this many is read. */
static double
choose_stride(int64 blocks, int slices)
{
	double sampled = Min((double) blocks * SAMPLED_SHARE, MOST_SAMPLED_PER_SLICE * slices);

	sampled = Max(sampled, Max(FEWEST_SAMPLED_PER_SLICE * slices, FEWEST_SAMPLED));
	return Max((double) blocks / sampled, 1);
}

/* Appends a query for the sample's keys, whose columns it names k0, k1 and so on. */
static void
append_sample(StringInfo sql, const SliceKey *key, Storage storage, double stride)
{
	if (storage.can_read_by_ctid)
		appendStringInfo(sql,
						 "SELECT keys.* FROM pg_catalog.generate_series(0, %.0f) step,"
						 " pg_catalog.int8(step" OURS("*") "%f) b (block), LATERAL (",
						 floor((double) Max(storage.longest - 1, 0) / stride), stride);
	for (int i = 0; i < key->ncolumns; i++)
		appendStringInfo(sql, "%st.%s%s AS k%d", i > 0 ? ", " : "SELECT ", key->columns[i].name,
						 key->columns[i].cast, i);
	appendStringInfo(sql, " FROM %s t ", key->table->name);

	/* OFFSET keeps the subquery apart, since a join could not use a TID range scan. */
	if (storage.can_read_by_ctid)
		appendStringInfo(sql,
						 "WHERE t.ctid %s pg_catalog.format('(%%s,0)', b.block)::pg_catalog.tid"
						 " AND t.ctid %s pg_catalog.format('(%%s,65535)', b.block)::pg_catalog.tid"
						 " OFFSET 0) keys",
						 OURS(">"), OURS("<"));
	else
		appendStringInfo(sql, "TABLESAMPLE pg_catalog.system (%f)", 100 / stride);
}

/*
 * Returns a query for the sample's first key in each slice.  After each value comes
 * whether it equals the one above it.
 */
static char *
query_for_bounds(const SliceKey *key, Storage storage, int slices)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < key->ncolumns; i++)
		appendStringInfo(&sql, "%sk%d, k%d%s %s pg_catalog.lag(k%d) OVER (ORDER BY n)",
						 i > 0 ? ", " : "SELECT ", i, i, key->columns[i].collate,
						 key->columns[i].equal, i);
	appendStringInfoString(&sql, " FROM (SELECT *, pg_catalog.count(*) OVER () AS total,"
								 " pg_catalog.row_number() OVER (");
	for (int i = 0; i < key->ncolumns; i++)
		appendStringInfo(&sql, "%sk%d%s USING %s", i > 0 ? ", " : "ORDER BY ", i,
						 key->columns[i].collate, key->columns[i].less);
	appendStringInfoString(&sql, ")" OURS("-") "1 AS n FROM (");
	append_sample(&sql, key, storage, choose_stride(storage.blocks, slices));
	appendStringInfo(&sql, ") sample) sorted WHERE pg_catalog.mod(n %s %d, total) %s %d ORDER BY n",
					 OURS("*"), slices, OURS("<"), slices);
	return sql.data;
}

/*
 * Equal values can differ in their text, as 1.0 and 1.00 do, so a bound takes over
 * the text of those leading columns in which it equals the bound before it.
 */
static SliceBounds
read_bounds(const PGresult *keys, int ncolumns)
{
	SliceBounds bounds = {pg_malloc(sizeof(char *) * ncolumns * PQntuples(keys)), 0};
	char **next = bounds.values;

	/* The first slice has no lower bound. */
	for (int row = 1; row < PQntuples(keys); row++)
	{
		int same = 0;

		while (bounds.count > 0 && same < ncolumns && PQgetvalue(keys, row, 2 * same + 1)[0] == 't')
			same++;

		/* A key is not unique across tables that inherit. */
		if (same == ncolumns)
			continue;
		for (int i = 0; i < ncolumns; i++)
			next[i] = i < same ? next[i - ncolumns] : pg_strdup(PQgetvalue(keys, row, 2 * i));
		next += ncolumns;
		bounds.count++;
	}
	return bounds;
}

/*
 * Returns the bounds of that many slices, or of fewer if the sample has too few
 * rows.  Their text means the same whatever the settings of the session that
 * reads it.  The transaction's settings are left as they were.
 */
SliceBounds
slice_sample_bounds(Db *db, const SliceKey *key, int slices)
{
	if (slices == 1)
		return (SliceBounds){0};

	char *sql = query_for_bounds(key, measure_storage(db, key->table), slices);

	db_do(db, "SAVEPOINT furrow_sample; SET LOCAL enable_tidscan = on;"
			  "SET LOCAL enable_seqscan = off; SET LOCAL jit = off");
	db_use_portable_formats(db);

	/* Row security may call the user's functions. */
	PGresult *keys = db_users_rows(db, sql, NULL);
	SliceBounds bounds = read_bounds(keys, key->ncolumns);

	db_do(db, "ROLLBACK TO furrow_sample; RELEASE furrow_sample");
	PQclear(keys);
	free(sql);
	return bounds;
}
