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
#include "shared/options.h"
#include "shared/plan.h"
#include "export/ranges.h"
#include "shared/report.h"
#include "shared/slice_sample.h"
#include "shared/slicing.h"
#include "export/split.h"

/* Tablets that should be equal are this much apart, which is no reason to cut one. */
#define TABLET_SLACK 0.25

/* The table that is exported, and the parts of a query on it. */
typedef struct Source
{
	Split *split;
	Table *table;
	const char *where;
} Source;

/*
 * Returns the query for one piece.  "condition" may be NULL.  The alias lets
 * --where name the table, even if "relation" is one of its tablets.
 */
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
				   ranges_choose_cuts(leader, tablet->remote_name, false, wanted));
		db_rollback(leader);
	}
	else if (tablet->server == NULL && tablet->is_readable && !source->table->has_row_security)
		add_ranges(source, piece, tablet->name,
				   ranges_choose_cuts(db, tablet->name, false, wanted));
	else
	{
		piece.query = select_by_code(source, tablet);
		pieces_add(&split->pieces, piece);
	}
}

/* Records that a placed table will be read on its leaders, unless why_not_direct is set. */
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
	split->hash_key = table->code;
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
	if (table == NULL || !table->covers_all_codes)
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

static void
split_by_key(Db *db, Split *split, Slicing *slicing)
{
	slicing->bounds =
		slice_sample_bounds(db, slicing->key, options.slices > 0 ? options.slices : options.jobs);
	slicing_warn_of_full_scans(db, slicing);
	split->method = "key range";
	for (int i = 0; i <= slicing->bounds.count; i++)
		pieces_add(&split->pieces, (Piece){.node = &coordinator, .query = slicing_sql(slicing, i)});
}

/* Splits the export of a query.  "db" is left holding a lock on every table that is read. */
Split *
split_statement(Db *db, const Statement *statement)
{
	Plan *plan;
	Slicing slicing = slicing_choose(db, statement);
	Split *split = start_split(db, slicing_whole_sql(slicing.statement), &plan);
	Table *table = plan_table_with_tablets(db, plan);

	split->statement = statement = slicing.statement;
	if (slicing.key != NULL)
		split_by_key(db, split, &slicing);
	else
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

static int
count_children(Db *db, const Table *table)
{
	char *count =
		db_value(db, "SELECT count(*) FROM pg_inherits WHERE inhparent = $1", PARAMS(table->oid));

	return (int) strtol(count, NULL, 10);
}

/*
 * Splits the export of a table, with those that inherit from it unless "only".
 * "db" is left holding a lock on every table that is read.
 */
Split *
split_table(Db *db, const char *name, bool only)
{
	Table *table = table_find(db, name);
	char **names = options.columns != NULL ? split_names(options.columns, "--columns") : NULL;

	/* A partitioned table has no rows but those of its partitions. */
	only = only && !table->is_partitioned;

	char *from = psprintf("%s%s", only ? "ONLY " : "", table->name);
	Source source = {
		.table = table,
		.where = options.where != NULL ? statement_enclose_condition(options.where) : "true",
	};

	/* The columns and the tablets hold still only under the lock. */
	PQclear(db_users_rows(db, psprintf("SELECT FROM %s WHERE false", from), NULL));
	table_load_tablets(db, table);

	Plan *plan;
	char *columns = table_column_list(db, table, names);
	Split *split = source.split =
		start_split(db, psprintf("SELECT %s FROM %s WHERE %s", columns, from, source.where), &plan);
	char *code = options.key != NULL   ? code_of_key(db, table)
				 : cluster.is_yugabyte ? table->code
									   : NULL;

	split->table = table->name;
	split->columns = columns;
	split->inheriting_tables = only || table->is_partitioned ? 0 : count_children(db, table);
	split->expected_rows = plan_rows(plan);
	PQclear(plan);

	if (code != NULL)
	{
		split->statement =
			statement_parse(select_from(&source, from, code_within(code, ":lo", ":hi")));
		split_by_slice(db, split,
					   slices_follow_tablets(db, split->statement, table) ? table : NULL);
	}
	else if (table->covers_all_codes && !cluster.is_yugabyte &&
			 db_has_row(db, "SELECT WHERE has_table_privilege($1::oid, 'SELECT')",
						PARAMS(table->oid)))
		split_by_tablet(db, &source);
	else
	{
		add_ranges(&source, (Piece){.node = &coordinator}, from,
				   ranges_choose_cuts(db, table->name, only, options.slices));
		split->method = split->pieces.count > 1 ? "ctid range" : "none";
	}
	return split;
}

/* Makes one split of several tables', so that they can be read under one snapshot. */
Split *
split_join(Split **tables, int count)
{
	Split *all = pg_malloc(sizeof(Split));

	*all =
		(Split){.method = "tablet", .table = tables[0]->table, .tables = tables, .ntables = count};
	for (int i = 0; i < count; i++)
	{
		const Split *one = tables[i];

		for (int j = 0; j < one->pieces.count; j++)
		{
			Piece piece = one->pieces.items[j];

			piece.query = split_query_of(one, &piece);
			pieces_add(&all->pieces, piece);
		}
		if (!split_is_by_tablet(one))
			all->method = "table";
		if (one->placed_table != NULL)
			all->placed_table = all->placed_table == NULL
									? one->placed_table
									: psprintf("%s, %s", all->placed_table, one->placed_table);
		if (one->why_not_direct != NULL)
			all->why_not_direct = one->why_not_direct;
		all->through_fdw |= one->through_fdw;
		all->expected_rows += one->expected_rows;
	}
	return all;
}

/* Which of a joined split's tables has the piece of this number?  0 for any other split. */
int
split_table_of_piece(const Split *split, int piece)
{
	int table = 0;

	while (table < split->ntables && piece >= split->tables[table]->pieces.count)
		piece -= split->tables[table++]->pieces.count;
	return table;
}

/* Returns a piece's query, which the caller frees. */
char *
split_query_of(const Split *split, const Piece *piece)
{
	return piece->query != NULL ? pg_strdup(piece->query)
								: statement_for_slice(split->statement, piece->start, piece->end);
}

/* If so, a piece needs to lock only its own tablet. */
bool
split_is_by_tablet(const Split *split)
{
	return strcmp(split->method, "tablet") == 0;
}

/* A query whose planning locks all that the node's pieces read. */
static char *
query_for_locks(const Split *split, const Node *node)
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

/* The statements that lock all that the node's pieces read, with a NULL after the last. */
char **
split_statements_for_locks(const Split *split, const Node *node)
{
	char **statements = pg_malloc0(sizeof(char *) * (split->ntables + 2));
	int count = 0;

	for (int i = 0; i < Max(split->ntables, 1); i++)
	{
		const Split *one = split->tables != NULL ? split->tables[i] : split;

		if (pieces_on(&one->pieces, node) > 0)
			statements[count++] = psprintf("EXPLAIN\n%s", query_for_locks(one, node));
	}
	return statements;
}
