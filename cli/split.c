/*
 * split.c
 *	  Cuts an export into pieces that together hold each row once.
 *
 * A heap is not in hash order, so a hash slice of it touches nearly every page.
 * Hence we cut by tablet where there are tablets, by ctid where there are none,
 * and by hash slice only when the user asks.
 */
#include "postgres_fe.h"

#include <math.h>

#include "lib/stringinfo.h"
#include "options.h"
#include "plan.h"
#include "report.h"
#include "split.h"

/* Ranges differ in cost.  With this many each, the connections end close together. */
#define RANGES_PER_JOB 4
#define LARGEST_RANGE ((int64) 1024 * 1024 * 1024)

/* Tablets that should be equal are this much apart, which is no reason to cut one. */
#define TABLET_SLACK 0.25

/* Up to this many pages, it is cheap to count rows in order to cut inside a page. */
#define SMALL_HEAP 4096

/* What we add to the user's SQL runs on the user's search_path, where any operator may be shadowed.
 */
#define OURS(symbol) " OPERATOR(pg_catalog." symbol ") "

/* The table that is exported, and the parts of a query on it. */
typedef struct Source
{
	Split *split;
	Table *table;
	const char *where;
} Source;

/* Takes any further condition.  The alias lets --where name the table. */
static char *
select_from(const Source *source, const char *relation, const char *condition)
{
	return psprintf("SELECT %s FROM %s AS %s WHERE %s AND %s", source->split->columns, relation,
					source->table->bare_name, source->where,
					condition != NULL ? condition : "true");
}

/* YugabyteDB can raise an error for a bound that is not itself a hash code. */
static char *
code_within(const char *code, const char *start, const char *end)
{
	return psprintf("%s" OURS(">=") "%s AND %s" OURS("<=") "(%s" OURS("-") "1)", code, start, code,
					end);
}

/* Reads a tablet through its parent. */
static char *
select_by_code(const Source *source, const Tablet *tablet)
{
	return select_from(source, source->table->name,
					   code_within(source->table->code, psprintf("%d", tablet->start),
								   psprintf("%d", tablet->end)));
}

/*
 * The relation and all below it.  Column -1 is ctid, which a view lacks.  A
 * tablet that is newer than the snapshot is missing from pg_class, and a heap.
 */
static PGresult *
measure_heaps(Db *db, const char *relation)
{
	return db_rows(
		db,
		"WITH RECURSIVE tree (id) AS (SELECT $1::regclass::oid"
		"    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id) "
		"SELECT pg_relation_size(id) / current_setting('block_size')::int AS pages,"
		"    pg_relation_size(id) AS heap_size, pg_table_size(id) AS size,"
		"    has_column_privilege($1::regclass, '-1'::int2, 'SELECT') AND NOT EXISTS ("
		"        SELECT FROM pg_class LEFT JOIN pg_am ON pg_am.oid = relam WHERE pg_class.oid = id"
		"        AND relkind <> 'p' AND amname IS DISTINCT FROM 'heap') AS has_ranges "
		"FROM tree",
		PARAMS(relation));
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

/* The cuts are ctids in ascending order.  These return how many they made. */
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

static int
cut_by_rows(Db *db, const char *relation, int wanted, char **cuts)
{
	PGresult *found = db_users_rows(
		db,
		psprintf("SELECT DISTINCT ON (share) ctid FROM (SELECT ctid, pg_catalog.ntile(%d)"
				 "    OVER (ORDER BY ctid) AS share FROM %s) t "
				 "WHERE share" OURS(">") "1 ORDER BY share, ctid",
				 wanted, relation),
		NULL);
	int count = PQntuples(found);

	for (int i = 0; i < count; i++)
		cuts[i] = cell_text(found, i, "ctid");
	PQclear(found);
	return count;
}

/* With "wanted" 0, goes by the size.  Returns NULL after the last cut. */
static char **
choose_cuts(Db *db, const char *relation, int wanted)
{
	static char *none[] = {NULL};

	/* Before 14, each range would read the whole table. */
	if (wanted == 1 || PQserverVersion(db->conn) < 140000 || cluster.is_yugabyte)
		return none;

	PGresult *heaps = measure_heaps(db, relation);
	int64 size = 0;
	int64 heap_size = 0;

	for (int i = 0; i < PQntuples(heaps); i++)
	{
		if (!cell_is_true(heaps, i, "has_ranges"))
			return none;
		size += cell_number(heaps, i, "size");
		heap_size += cell_number(heaps, i, "heap_size");
	}
	if (wanted == 0)
		wanted =
			(int) Max(options.jobs > 1 ? options.jobs * RANGES_PER_JOB : 1, size / LARGEST_RANGE);

	char **cuts = pg_malloc(sizeof(char *) * wanted);
	bool mostly_toast = size > 2 * heap_size + 1024 * 1024;
	int count = mostly_toast && pages_below(heaps, PG_UINT32_MAX) <= SMALL_HEAP
					? cut_by_rows(db, relation, wanted, cuts)
					: cut_by_pages(heaps, wanted, cuts);

	cuts[count] = NULL;
	PQclear(heaps);
	return cuts;
}

/* The first and last ranges are open, so the sizes need not be exact. */
static void
add_ranges(const Source *source, Piece piece, const char *relation, char **cuts)
{
	for (const char *from = NULL;; from = *cuts++)
	{
		char *lower = from != NULL ? psprintf("ctid" OURS(">=") "'%s'", from) : "true";

		piece.query = select_from(
			source, relation,
			*cuts != NULL ? psprintf("%s AND ctid" OURS("<") "'%s'", lower, *cuts) : lower);
		pieces_add(&source->split->pieces, piece);
		if (*cuts == NULL)
			return;
	}
}

static const char *
why_not_from_leader(Db *db, const Source *source, const Tablet *tablet)
{
	if (options.no_direct)
		return "--no-direct was given";
	if (source->table->has_row_security)
		return "the leaders do not have the table's row security";
	if (tablet->node == NULL)
		return psprintf("%s is not a plain table of postgres_fdw", tablet->name);
	if (options.where == NULL)
		return NULL;

	Plan *plan = plan_explain(db, select_by_code(source, tablet));
	bool stays = plan_stays_within(plan, source->table, tablet);

	PQclear(plan);
	if (!stays)
		return "--where reads more than the row's own tablet";

	Db *leader = db_open(tablet->node, READ_ONLY);
	char *error = db_users_error(
		leader, psprintf("EXPLAIN %s", select_from(source, tablet->remote_name, NULL)));

	db_rollback(leader);
	return error != NULL ? psprintf("on %s, %s", tablet->node->label, error) : NULL;
}

/* A tablet that is more than one connection's share is cut further. */
static int
ranges_for_tablet(const Table *table, const Tablet *tablet)
{
	double total = 0;

	for (int i = 0; i < table->ntablets; i++)
		total += (double) table->tablets[i].size + 1;

	double shares = ((double) tablet->size + 1) / total * Max(options.slices, options.jobs);

	return Max((int) ceil(shares - TABLET_SLACK), 1);
}

/* Reading a tablet under its own name saves hashing every row. */
static void
add_tablet(Db *db, const Source *source, const Tablet *tablet)
{
	Split *split = source->split;
	Piece piece = {.node = &coordinator, .start = tablet->start, .end = tablet->end};
	int wanted = ranges_for_tablet(source->table, tablet);

	if (tablet->server != NULL && split->why_not_direct == NULL)
	{
		Db *leader = db_open(tablet->node, READ_ONLY);

		db_limit_lock_waits(leader, options.lock_timeout);
		piece.node = tablet->node;
		add_ranges(source, piece, tablet->remote_name,
				   choose_cuts(leader, tablet->remote_name, wanted));
		db_rollback(leader);
	}
	else if (tablet->server == NULL && tablet->is_readable && !source->table->has_row_security)
		add_ranges(source, piece, tablet->name, choose_cuts(db, tablet->name, wanted));
	else
	{
		piece.query = select_by_code(source, tablet);
		pieces_add(&split->pieces, piece);
	}
}

/* A placed table is read on its leaders, unless something was found to speak against that. */
static void
note_route(Split *split, const Table *table)
{
	if (table->is_placed && split->why_not_direct == NULL)
	{
		split->placed_table = table->name;
		split->through_fdw = false;
	}
}

static void
split_by_tablet(Db *db, const Source *source)
{
	Split *split = source->split;
	const Table *table = source->table;

	for (int i = 0; i < table->ntablets && split->why_not_direct == NULL; i++)
	{
		if (table->tablets[i].server != NULL)
			split->why_not_direct = why_not_from_leader(db, source, &table->tablets[i]);
	}
	note_route(split, table);
	split->method = "tablet";
	for (int i = 0; i < table->ntablets; i++)
		add_tablet(db, source, &table->tablets[i]);
}

/* Adds the pieces between "start" and "end" when all codes are cut into that many slices. */
static void
add_slices(Split *split, const Node *node, int start, int end, int slices)
{
	for (int i = 1; start < end; i++)
	{
		int bound = Min(slice_bound(i, slices), end);

		if (bound > start)
			pieces_add(&split->pieces, (Piece){.node = node, .start = start, .end = bound});
		start = Max(start, bound);
	}
}

/* Follows the tablets of "table", if it is not NULL. */
static void
split_by_slice(Db *db, Split *split, const Table *table)
{
	if (table != NULL && table->is_placed)
	{
		split->why_not_direct = plan_why_not_direct(db, table, split->statement);
		note_route(split, table);
	}

	split->method = table != NULL ? "tablet" : "hash slice";
	if (table == NULL)
		add_slices(split, &coordinator, 0, HASH_CODES,
				   options.slices > 0 ? options.slices : options.jobs);
	for (int i = 0; table != NULL && i < table->ntablets; i++)
	{
		const Tablet *tablet = &table->tablets[i];

		add_slices(split, split->why_not_direct == NULL ? tablet->node : &coordinator,
				   tablet->start, tablet->end, Max(options.slices, 1));
	}

	if (split->pieces.count > (table != NULL ? table->ntablets : 1))
		plan_warn_of_full_scans(db, split->statement, &split->pieces.items[0]);
}

/* Tablets are of no use to slices of some other key, which would each read them all. */
static bool
slices_follow_tablets(Db *db, const Statement *statement, const Table *table)
{
	if (table == NULL || !table->is_tiled)
		return false;
	if (cluster.is_yugabyte || table->ntablets == 1)
		return true;

	const Tablet *first = &table->tablets[0];
	Plan *plan = plan_explain(db, statement_for_slice(statement, first->start, first->end));
	bool skips_some = plan_count_tablets(plan, table) < table->ntablets;

	PQclear(plan);
	return skips_some;
}

static Split *
start_split(Db *db, const char *whole, Plan **plan)
{
	Split *split = pg_malloc0(sizeof(Split));

	*plan = plan_explain(db, whole);
	split->whole = whole;
	split->through_fdw = plan_has_foreign(*plan, false);
	return split;
}

/* These two leave "db" holding a lock on every table that is read. */
Split *
split_statement(Db *db, const Statement *statement)
{
	Plan *plan;
	Split *split = start_split(db, statement_for_slice(statement, 0, HASH_CODES), &plan);
	Table *table = plan_table_with_tablets(db, plan);

	split->statement = statement;
	split_by_slice(db, split, slices_follow_tablets(db, statement, table) ? table : NULL);
	PQclear(plan);
	return split;
}

static char *
code_of_key(Db *db, const Table *table)
{
	char *key = table_column_list(db, table, split_names(options.key, "--key"));

	if (cluster.is_yugabyte)
		return psprintf("%s.yb_hash_code(%s)", cluster.yb_schema, key);
	if (!cluster.has_extension)
		fail(EXIT_REFUSED, "--key needs the extension pg_furrow in this database" HINT
						   "Without --key, the table is split by ctid, which needs none.");
	return psprintf("furrow.hash_code(%s)", key);
}

Split *
split_table(Db *db)
{
	Table *table = table_find(db, options.table);
	char **names = options.columns != NULL ? split_names(options.columns, "--columns") : NULL;
	Source source = {
		.table = table,
		.where = options.where != NULL ? statement_enclose_condition(options.where) : "true",
	};

	/* The columns and the tablets hold still only under the lock. */
	PQclear(db_users_rows(db, psprintf("SELECT FROM %s WHERE false", table->name), NULL));
	table_load_tablets(db, table);

	Plan *plan;
	char *columns = table_column_list(db, table, names);
	Split *split = source.split = start_split(
		db, psprintf("SELECT %s FROM %s WHERE %s", columns, table->name, source.where), &plan);
	char *code = options.key != NULL   ? code_of_key(db, table)
				 : cluster.is_yugabyte ? table->code
									   : NULL;

	split->table = table->name;
	split->columns = columns;
	split->expected_rows = plan_rows(plan);
	PQclear(plan);

	if (code != NULL)
	{
		split->statement =
			statement_parse(select_from(&source, table->name, code_within(code, ":lo", ":hi")));
		split_by_slice(db, split,
					   slices_follow_tablets(db, split->statement, table) ? table : NULL);
	}
	else if (table->is_tiled && !cluster.is_yugabyte &&
			 db_holds(db, "SELECT WHERE has_table_privilege($1::oid, 'SELECT')",
					  PARAMS(table->oid)))
		split_by_tablet(db, &source);
	else
	{
		add_ranges(&source, (Piece){.node = &coordinator}, table->name,
				   choose_cuts(db, table->name, options.slices));
		split->method = split->pieces.count > 1 ? "ctid range" : "none";
	}
	return split;
}

/* The caller frees it. */
char *
split_query_of(const Split *split, const Piece *piece)
{
	return piece->query != NULL ? pg_strdup(piece->query)
								: statement_for_slice(split->statement, piece->start, piece->end);
}

/* A query whose planning locks all that the node's pieces read. */
char *
split_query_for_locks(const Split *split, const Node *node)
{
	if (node == &coordinator || split->statement != NULL)
		return pg_strdup(split->whole);

	StringInfoData all;

	initStringInfo(&all);
	for (int i = 0; i < split->pieces.count; i++)
	{
		const Piece *piece = &split->pieces.items[i];

		/* One range stands for its tablet.  Thousands would overflow the server's stack. */
		if (piece->node == node && (i == 0 || piece->start != piece[-1].start))
			appendStringInfo(&all, "%s%s", all.len > 0 ? " UNION ALL " : "", piece->query);
	}
	return all.data;
}
