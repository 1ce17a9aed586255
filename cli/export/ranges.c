/*
 * ranges.c
 *	  Where to cut a heap into ctid ranges of about equal work.
 */
#include "postgres_fe.h"

#include "shared/options.h"
#include "shared/plan.h"
#include "export/ranges.h"

/* Ranges differ in cost.  With this many each, the connections end close together. */
#define RANGES_PER_JOB 4
#define LARGEST_RANGE ((int64) 1024 * 1024 * 1024)

/* Up to this many pages, it is cheap to count rows in order to cut inside a page. */
#define SMALL_HEAP 4096

/*
 * The relation and, unless "only", all below it.  Column -1 is ctid, which a view
 * lacks.  A tablet that is newer than the snapshot is missing from pg_class, and a heap.
 */
static PGresult *
measure_heaps(Db *db, const char *relation, bool only)
{
	return db_rows(
		db,
		"WITH RECURSIVE tree (id) AS (SELECT $1::regclass::oid"
		"    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id AND NOT $2::bool) "
		"SELECT pg_relation_size(id) / current_setting('block_size')::int AS pages,"
		"    pg_relation_size(id) AS heap_size, pg_table_size(id) AS size,"
		"    has_column_privilege($1::regclass, '-1'::int2, 'SELECT') AND NOT EXISTS ("
		"        SELECT FROM pg_class LEFT JOIN pg_am ON pg_am.oid = relam WHERE pg_class.oid = id"
		"        AND relkind <> 'p' AND amname IS DISTINCT FROM 'heap') AS has_ranges "
		"FROM tree",
		PARAMS(relation, only ? "true" : "false"));
}

/*
 * An extension can keep the rows of a heap elsewhere, as TimescaleDB does with a
 * compressed chunk.  The catalog does not show that, but the planner does: it
 * refuses ctid, or scans the table with a node of the extension's.
 */
static bool
are_rows_in_heaps(Db *db, const char *from)
{
	char *error;
	PGresult *with_ctid = db_users_try(db, psprintf("EXPLAIN SELECT ctid FROM %s", from), &error);

	if (with_ctid == NULL)
		return false;
	PQclear(with_ctid);

	Plan *plan = plan_explain(db, psprintf("SELECT FROM %s", from));
	bool has_custom_scan = plan_has_custom_scan(plan);

	PQclear(plan);
	return !has_custom_scan;
}

/* How many pages lie below a block number.  A range covers those blocks of every partition. */
static int64
pages_below(const PGresult *heaps, int64 block)
{
	int64 sum = 0;

	for (int i = 0; i < PQntuples(heaps); i++)
		sum += Min(cell_number(heaps, i, "pages"), block);
	return sum;
}

/* Fills in cuts with equally many pages between them, and returns how many it made. */
static int
cut_by_pages(const PGresult *heaps, int wanted, char **cuts)
{
	int64 total = pages_below(heaps, PG_UINT32_MAX);
	int64 block = 0;
	int count = 0;

	for (int i = 1; i < wanted; i++)
	{
		int64 high = PG_UINT32_MAX;

		for (block++; block < high;)
		{
			int64 middle = (block + high) / 2;

			if (pages_below(heaps, middle) >= total * i / wanted)
				high = middle;
			else
				block = middle + 1;
		}
		if (pages_below(heaps, block) >= total)
			break;
		cuts[count++] = psprintf("(" INT64_FORMAT ",0)", block);
	}
	return count;
}

/* Likewise with equally many rows between them, for a heap that is mostly TOAST pointers. */
static int
cut_by_rows(Db *db, const char *from, int wanted, char **cuts)
{
	PGresult *found = db_users_rows(
		db,
		psprintf("SELECT DISTINCT ON (share) ctid FROM (SELECT ctid, pg_catalog.ntile(%d)"
				 "    OVER (ORDER BY ctid) AS share FROM %s) t "
				 "WHERE share" OURS(">") "1 ORDER BY share, ctid",
				 wanted, from),
		NULL);
	int count = PQntuples(found);

	for (int i = 0; i < count; i++)
		cuts[i] = cell_text(found, i, "ctid");
	PQclear(found);
	return count;
}

/*
 * Returns ctids in ascending order, and then NULL.  There are none if some rows
 * are not in a heap.  With "wanted" 0, their number goes by the size.  "only"
 * leaves out the tables that inherit from the relation.
 */
char **
ranges_choose_cuts(Db *db, const char *relation, bool only, int wanted)
{
	static char *none[] = {NULL};

	/* Before 14, each range would read the whole table. */
	if (wanted == 1 || PQserverVersion(db->conn) < 140000 || cluster.is_yugabyte)
		return none;

	PGresult *heaps = measure_heaps(db, relation, only);
	const char *from = psprintf("%s%s", only ? "ONLY " : "", relation);
	int64 size = 0;
	int64 heap_size = 0;

	for (int i = 0; i < PQntuples(heaps); i++)
	{
		if (!cell_is_true(heaps, i, "has_ranges"))
			return none;
		size += cell_number(heaps, i, "size");
		heap_size += cell_number(heaps, i, "heap_size");
	}
	if (!are_rows_in_heaps(db, from))
		return none;
	if (wanted == 0)
		wanted =
			(int) Max(options.jobs > 1 ? options.jobs * RANGES_PER_JOB : 1, size / LARGEST_RANGE);

	char **cuts = pg_malloc(sizeof(char *) * wanted);
	bool mostly_toast = size > 2 * heap_size + 1024 * 1024;
	int count = mostly_toast && pages_below(heaps, PG_UINT32_MAX) <= SMALL_HEAP
					? cut_by_rows(db, from, wanted, cuts)
					: cut_by_pages(heaps, wanted, cuts);

	cuts[count] = NULL;
	PQclear(heaps);
	return cuts;
}
