/*
 * slicing.c
 *	  What :slice stands for in the user's statement.
 *
 * It is a range of a unique key.  A table with tablets may have no primary key,
 * and then it is a range of hash codes, so that slices follow the tablets.
 *
 * A statement such as "WHERE a OR b AND :slice" would do some rows in every
 * slice.  The planner finds that out for us: if :slice limits the table's rows,
 * then with "false" in its place the plan has fewer scans of the table than with
 * "true".  That is not enough, since it may have lost only some partitions, or
 * a subquery.  So we also plan with a condition that is no constant and needs no
 * row.  Where that is joined by AND, it is tested once and filters no row.
 */
#include "postgres_fe.h"

#include <ctype.h>

#include "shared/options.h"
#include "shared/plan.h"
#include "shared/report.h"
#include "shared/slicing.h"

#define PROBE_NAME "furrow.stands_for_slice"
#define PROBE "pg_catalog.current_setting('" PROBE_NAME "', true) IS NULL"

typedef struct KeyRange
{
	const SliceKey *key;
	char *const *from;
	char *const *to;
} KeyRange;

static void
append_constant(StringInfo sql, const char *qualifier, const void *constant)
{
	appendStringInfoString(sql, constant);
}

static void
append_key_range(StringInfo sql, const char *qualifier, const void *argument)
{
	const KeyRange *range = argument;

	slice_key_append_range(sql, range->key, qualifier, range->from, range->to);
}

/* Takes a call such as furrow.hash_code(a, b), as the server prints it. */
static void
append_qualified_call(StringInfo sql, const char *qualifier, const char *call)
{
	bool is_quoted = false;

	for (const char *at = call; *at != '\0'; at++)
	{
		bool starts_argument =
			at - call >= 2 && (at[-1] == '(' || (at[-2] == ',' && at[-1] == ' '));

		if (!is_quoted && starts_argument && (islower((unsigned char) *at) || strchr("_\"", *at)))
			appendStringInfoString(sql, qualifier);
		is_quoted ^= *at == '"';
		appendStringInfoChar(sql, *at);
	}
}

static void
append_code_range(StringInfo sql, const char *qualifier, const void *code)
{
	append_qualified_call(sql, qualifier, code);
	appendStringInfoString(sql, OURS(">=") ":lo AND ");
	append_qualified_call(sql, qualifier, code);
	appendStringInfoString(sql, OURS("<") ":hi");
}

/* The statement for all rows at once, whichever placeholders it has. */
char *
slicing_whole_sql(const Statement *statement)
{
	return statement_has_word(statement, ":slice")
			   ? statement_expand_slice(statement, append_constant, "true")
			   : statement_for_slice(statement, 0, HASH_CODES);
}

/* The statement for one range of the key.  Slices are numbered from 0.  The caller frees it. */
char *
slicing_sql(const Slicing *slicing, int slice)
{
	char *const *values = slicing->bounds.values;
	ptrdiff_t ncolumns = slicing->key->ncolumns;
	KeyRange range = {slicing->key, slice > 0 ? values + (slice - 1) * ncolumns : NULL,
					  slice < slicing->bounds.count ? values + slice * ncolumns : NULL};

	Assert(slice >= 0 && slice <= slicing->bounds.count);
	return statement_expand_slice(slicing->statement, append_key_range, &range);
}

/*
 * Plans the SQL, and returns an array of the relations that it scans, with one
 * element for each scan.  "only_whole" leaves out the scans that an index narrows.
 * Under row security, a scan can stay in the plan below a filter that is always false.
 */
static char *
scanned_relations(Db *db, const char *sql, bool only_whole)
{
	Plan *plan = plan_explain(db, sql);
	StringInfoData array;

	initStringInfo(&array);
	for (int i = 0; i < PQntuples(plan); i++)
	{
		if (!cell_equals(plan, i, "relation", "") && !cell_is_true(plan, i, "writes") &&
			!cell_is_true(plan, i, "never_runs") &&
			(!only_whole || cell_is_true(plan, i, "reads_all")))
			db_array_add(&array, PQgetvalue(plan, i, PQfnumber(plan, "relation")));
	}
	PQclear(plan);
	return db_array_finish(&array);
}

/* Those of the scanned relations that hold rows of the table, the largest first. */
static PGresult *
scans_of_table(Db *db, const char *relations, const Table *table)
{
	return db_rows(db,
				   "WITH RECURSIVE family (relid) AS (SELECT $2::oid"
				   "    UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = relid) "
				   "SELECT relation, pg_relation_size(relation) AS size "
				   "FROM unnest($1::regclass[]) relation JOIN family ON relid = relation "
				   "ORDER BY size DESC",
				   PARAMS(relations, table->oid));
}

static int
count_scans(Db *db, const char *relations, const Table *table)
{
	PGresult *scans = scans_of_table(db, relations, table);
	int count = PQntuples(scans);

	PQclear(scans);
	return count;
}

/* The one table to which all the scanned relations belong. */
static Table *
only_table_among(Db *db, const char *relations)
{
	PGresult *tables =
		db_rows(db,
				"SELECT DISTINCT coalesce(pg_partition_root(relation), relation) AS name "
				"FROM unnest($1::regclass[]) relation WHERE NOT EXISTS (SELECT FROM pg_inherits"
				"    WHERE inhrelid = relation AND inhparent = ANY ($1::regclass[]))",
				PARAMS(relations));

	if (PQntuples(tables) != 1)
		fail(EXIT_REFUSED,
			 "the statement reads %s" HINT "Name the one that :slice is a part of, with --table.",
			 PQntuples(tables) == 0 ? "no table" : "several tables");

	Table *table = table_find(db, PQgetvalue(tables, 0, 0));

	PQclear(tables);
	return table;
}

/* Is :slice only a part of some condition, which a row can meet without it? */
static bool
is_optional(Db *db, const Statement *statement)
{
	char *sql = statement_expand_slice(statement, append_constant, PROBE);
	Plan *plan = plan_explain(db, sql);
	bool found = false;

	for (int i = 0; i < PQntuples(plan); i++)
		found |= strstr(PQgetvalue(plan, i, PQfnumber(plan, "row_filters")), PROBE_NAME) != NULL;
	PQclear(plan);
	free(sql);
	return found;
}

/* Returns the table that is sliced, having made sure that :slice limits its rows. */
static Table *
find_sliced_table(Db *db, const Statement *statement)
{
	char *for_all = slicing_whole_sql(statement);
	char *for_none = statement_expand_slice(statement, append_constant, "false");
	char *read_for_all = scanned_relations(db, for_all, false);
	char *read_for_none = scanned_relations(db, for_none, false);
	Table *table =
		options.table != NULL ? table_find(db, options.table) : only_table_among(db, read_for_all);
	int scans = count_scans(db, read_for_all, table);

	if (scans == 0)
		fail(EXIT_REFUSED,
			 "the statement reads no rows of table %s" HINT
			 "--table names the table that :slice is a part of, and not a view.",
			 table->name);
	if (count_scans(db, read_for_none, table) >= scans || is_optional(db, statement))
		fail(EXIT_REFUSED,
			 ":slice does not limit the rows of %s, so every slice would repeat some" HINT
			 "Join it to the other conditions with AND, and put parentheses around an OR.",
			 table->name);
	free(read_for_none);
	free(read_for_all);
	free(for_none);
	free(for_all);
	return table;
}

/* The server has accepted the rest of the statement, so an error now is about our columns. */
static void
check_columns_resolve(Db *db, const char *sql, const Table *table)
{
	char *explain = psprintf("EXPLAIN\n%s", sql);
	char *error = NULL;

	PQclear(db_users_try(db, explain, &error));
	if (error != NULL)
		fail(EXIT_REFUSED,
			 "cannot use the key of %s in place of :slice: %s" HINT
			 "Write :slice(name), with the name or alias that the table has in the statement.",
			 table->name, error);
	free(explain);
}

static Slicing
slice_by_key(Db *db, const Statement *statement, const SliceKey *key)
{
	char **nulls = pg_malloc0(sizeof(char *) * key->ncolumns);
	char *sql = statement_expand_slice(statement, append_key_range, &(KeyRange){key, nulls, NULL});

	check_columns_resolve(db, sql, key->table);
	free(sql);
	free(nulls);
	return (Slicing){.statement = statement, .key = key};
}

static Slicing
slice_by_hash_code(Db *db, const Statement *statement, Table *table)
{
	table_load_tablets(db, table);
	if (table->code == NULL || cluster.is_yugabyte)
		fail(EXIT_REFUSED,
			 "table %s has no primary key to slice by" HINT "Name a unique index with --index.",
			 table->name);

	Slicing slicing = {.statement = statement_parse(
						   statement_expand_slice(statement, append_code_range, table->code))};
	char *sql = slicing_whole_sql(slicing.statement);

	check_columns_resolve(db, sql, table);
	free(sql);
	return slicing;
}

/*
 * Takes any statement, and --table and --index into account.  Leaves "db" with a
 * lock on the table, if the statement has :slice.
 */
Slicing
slicing_choose(Db *db, const Statement *statement)
{
	if (!statement_has_word(statement, ":slice"))
	{
		if (options.table != NULL || options.index != NULL)
			fail(EXIT_REFUSED, "--table and --index go with a statement that has :slice");
		return (Slicing){.statement = statement};
	}

	Table *table = find_sliced_table(db, statement);
	SliceKey *key = slice_key_find(db, table, options.index);

	return key != NULL ? slice_by_key(db, statement, key)
					   : slice_by_hash_code(db, statement, table);
}

/*
 * Warns if no index can keep a slice from reading a whole table, as in a table
 * that inherits without its parent's index.  We ask with sequential scans disabled,
 * because for a few wide slices the planner is right to prefer one.
 */
void
slicing_warn_of_full_scans(Db *db, const Slicing *slicing)
{
	if (slicing->bounds.count == 0)
		return;

	char *sql = slicing_sql(slicing, (slicing->bounds.count + 1) / 2);

	db_do(db, "SET LOCAL enable_seqscan = off");

	char *relations = scanned_relations(db, sql, true);
	PGresult *scans = scans_of_table(db, relations, slicing->key->table);

	db_do(db, "SET LOCAL enable_seqscan TO DEFAULT");
	if (PQntuples(scans) > 0 && cell_number(scans, 0, "size") > 0)
		warn("every slice reads all of %s", PQgetvalue(scans, 0, 0));
	PQclear(scans);
	free(relations);
	free(sql);
}
