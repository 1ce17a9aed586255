/*
 * plan.c
 *	  What EXPLAIN tells about the user's SQL.
 *
 * We parse no SQL.  The plan says which tables a statement touches, whether it
 * can run on a tablet's leader, and whether it finds its slice without reading
 * everything.  The server takes the JSON apart for us.
 */
#include "postgres_fe.h"

#include "shared/options.h"
#include "shared/plan.h"
#include "shared/report.h"

static const char *const plan_nodes =
	"WITH RECURSIVE nodes (node, never_runs) AS ("
	"    SELECT jsonb_array_elements($1::jsonb) -> 'Plan', false"
	"    UNION ALL SELECT child, never_runs OR"
	"        node @> '{\"One-Time Filter\": \"false\"}' AND child ->> 'Parent Relationship' = 'Outer'"
	"    FROM nodes, jsonb_array_elements(node -> 'Plans') child) "
	"SELECT node ->> 'Plan Rows' AS rows, relation, never_runs,"
	"    (SELECT min(inhparent)::regclass FROM pg_inherits WHERE inhrelid = relation) AS parent,"
	"    node ->> 'Node Type' = 'ModifyTable' AS writes,"
	"    node ->> 'Operation' IN ('Insert', 'Merge') AS adds_rows,"
	"    node ->> 'Node Type' = 'Foreign Scan' AS is_foreign_scan,"
	"    node ->> 'Node Type' = 'Custom Scan' AS is_custom_scan,"
	"    EXISTS (SELECT FROM pg_foreign_table WHERE ftrelid = relation OR ftrelid IN ("
	"        SELECT to_regclass(format('%I.%I', t ->> 'Schema', t ->> 'Relation Name'))"
	"        FROM jsonb_array_elements(node -> 'Target Tables') t)) AS is_foreign,"
	"    NOT node ?| '{Index Cond, Recheck Cond, TID Cond, Remote SQL}' AS reads_all,"
	"    node ->> 'Filter' AS filter,"
	"    concat(node ->> 'Filter', node ->> 'Join Filter') AS row_filters,"
	"    concat(node ->> 'Index Cond', node ->> 'Recheck Cond') ~ 'hash_code[(]' AS uses_slice,"
	"    replace(substring(node ->> 'Filter' FROM 'hash_code[(]([^()]+)[)]'),"
	"        quote_ident(node ->> 'Alias') || '.', '') AS key "
	"FROM nodes, to_regclass(quote_ident(node ->> 'Schema') || '.' ||"
	"    quote_ident(node ->> 'Relation Name')) relation";

/* As a side effect, checks privileges, and locks the tables until the transaction ends. */
Plan *
plan_explain(Db *db, const char *sql)
{
	char *explain = psprintf("EXPLAIN (VERBOSE, FORMAT JSON)\n%s", sql);
	PGresult *json = db_users_rows(db, explain, NULL);
	Plan *plan = db_rows(db, plan_nodes, PARAMS(PQgetvalue(json, 0, 0)));

	PQclear(json);
	free(explain);
	return plan;
}

int64
plan_rows(const Plan *plan)
{
	return cell_number(plan, 0, "rows");
}

/* The table that the statement changes, with its tablets, or NULL. */
Table *
plan_target(Db *db, const Plan *plan)
{
	for (int i = 0; i < PQntuples(plan); i++)
	{
		if (cell_is_true(plan, i, "writes"))
		{
			Table *table = table_find(db, cell_text(plan, i, "relation"));

			table_load_tablets(db, table);
			return table;
		}
	}
	return NULL;
}

/* The first table that the plan reads whose tablets hold every hash code, or NULL. */
Table *
plan_table_with_tablets(Db *db, const Plan *plan)
{
	const char *last = "";

	for (int i = 0; i < PQntuples(plan); i++)
	{
		char *name = cell_text(plan, i, "parent");

		if (name == NULL && cluster.is_yugabyte)
			name = cell_text(plan, i, "relation");
		if (name == NULL || strcmp(name, last) == 0)
			continue;

		Table *table = table_find(db, name);

		table_load_tablets(db, table);
		if (table->covers_all_codes)
			return table;
		last = name;
	}
	return NULL;
}

bool
plan_has_foreign(const Plan *plan, bool writes_only)
{
	for (int i = 0; i < PQntuples(plan); i++)
	{
		if (writes_only ? cell_is_true(plan, i, "writes") && cell_is_true(plan, i, "is_foreign")
						: cell_is_true(plan, i, "is_foreign_scan"))
			return true;
	}
	return false;
}

/* Does an extension supply one of its nodes? */
bool
plan_has_custom_scan(const Plan *plan)
{
	for (int i = 0; i < PQntuples(plan); i++)
	{
		if (cell_is_true(plan, i, "is_custom_scan"))
			return true;
	}
	return false;
}

/* How many of a table's tablets it reads. */
int
plan_count_tablets(const Plan *plan, const Table *table)
{
	int count = 0;

	for (int t = 0; t < table->ntablets; t++)
	{
		int i = 0;

		while (i < PQntuples(plan) && !cell_equals(plan, i, "relation", table->tablets[t].name))
			i++;
		count += i < PQntuples(plan);
	}
	return count;
}

/* Does it read nothing but this tablet, and at most update or delete in its table? */
bool
plan_stays_within(const Plan *plan, const Table *table, const Tablet *tablet)
{
	for (int i = 0; i < PQntuples(plan); i++)
	{
		bool stays;

		if (cell_is_true(plan, i, "writes"))
			stays = cell_equals(plan, i, "relation", table->name) &&
					!cell_is_true(plan, i, "adds_rows");
		else if (cell_equals(plan, i, "relation", ""))
			stays =
				!cell_is_true(plan, i, "is_foreign_scan"); /* which is a join of unknown tables */
		else
			stays = cell_equals(plan, i, "relation", tablet->name);
		if (!stays)
			return false;
	}
	return true;
}

/*
 * Returns why the SQL cannot run on the tablet's leader, or NULL.  The leader may
 * have lost its parent table, or lack a view or a function.
 */
static const char *
why_not_on(const Tablet *tablet, const Table *table, const char *sql)
{
	Db *db = db_open(tablet->node, READ_ONLY);
	bool is_attached = db_has_row(
		db,
		"SELECT FROM pg_inherits WHERE inhrelid = to_regclass($1) AND inhparent = to_regclass($2)",
		PARAMS(tablet->remote_name, table->name));
	const char *error =
		is_attached ? db_users_error(db, psprintf("EXPLAIN\n%s", sql))
					: psprintf("%s is not a partition of %s", tablet->remote_name, table->name);

	db_rollback(db);
	return error != NULL ? psprintf("on %s, %s", tablet->node->label, error) : NULL;
}

/* Returns what a write would miss on a leader, such as triggers, or NULL. */
static const char *
why_not_write_directly(Db *db, const Table *table, const Statement *statement)
{
	if (statement_has_word(statement, "default"))
		return "the leaders do not have the columns' defaults";
	if (db_has_row(
			db,
			"SELECT FROM pg_trigger WHERE tgrelid IN (SELECT relid FROM pg_partition_tree($1)) "
			"UNION ALL SELECT FROM pg_rewrite WHERE ev_class = $1",
			PARAMS(table->oid)))
		return "the leaders do not have the table's triggers and rules";
	return NULL;
}

/*
 * Each node has a table of the same name with its own tablets in it.  So a
 * statement means the same there if each slice keeps to its tablet.  Returns
 * NULL if so, and otherwise the reason.
 */
const char *
plan_why_not_direct(Db *db, const Table *table, const Statement *statement)
{
	const char *reason =
		options.command == RUN ? why_not_write_directly(db, table, statement) : NULL;

	if (options.no_direct)
		return "--no-direct was given";
	if (table->has_row_security)
		return "the leaders do not have the table's row security";
	if (!table->covers_all_codes)
		return "some hash codes have no tablet";

	for (int i = 0; reason == NULL && i < table->ntablets; i++)
	{
		const Tablet *tablet = &table->tablets[i];

		if (tablet->server == NULL)
			continue;
		if (tablet->node == NULL)
			return psprintf("%s is not a plain table of postgres_fdw", tablet->name);

		char *sql = statement_for_slice(statement, tablet->start, tablet->end);
		Plan *plan = plan_explain(db, sql);

		reason = plan_stays_within(plan, table, tablet)
					 ? why_not_on(tablet, table, sql)
					 : "a slice touches more than its own tablet";
		PQclear(plan);
		free(sql);
	}
	return reason;
}

/* The node that reads a whole table only to keep the rows below "bound", or -1. */
static int
find_full_scan(const Plan *plan, int bound)
{
	char *number = psprintf(" %d)", bound);

	for (int i = 0; i < PQntuples(plan); i++)
	{
		const char *filter = cell_text(plan, i, "filter");

		if (!cell_equals(plan, i, "relation", "") && cell_is_true(plan, i, "reads_all") &&
			filter != NULL && (strstr(filter, "hash_code(") || strstr(filter, number)))
			return i;
	}
	return -1;
}

/*
 * Could the statement find its slice by an index?  We ask with sequential scans
 * disabled, because for a few wide slices the planner is right to prefer one.
 */
static bool
has_slice_index(Db *db, const char *sql)
{
	bool found = false;

	db_do(db, "SET LOCAL enable_seqscan = off");

	Plan *plan = plan_explain(db, sql);

	db_do(db, "SET LOCAL enable_seqscan TO DEFAULT");
	for (int i = 0; i < PQntuples(plan); i++)
		found |= cell_is_true(plan, i, "uses_slice");
	PQclear(plan);
	return found;
}

static char *
index_hint(Db *db, const Plan *plan, int scan)
{
	char *key = cell_text(plan, scan, "key");
	char *parent = cell_text(plan, scan, "parent");
	int ncolumns = 1;
	bool quoted = false;

	if (key == NULL || cluster.is_yugabyte)
		return "";
	for (const char *c = key; *c != '\0'; c++)
	{
		quoted ^= *c == '"';
		ncolumns += *c == ',' && !quoted;
	}
	return psprintf(HINT "%s: CREATE INDEX ON %s USING furrow (%s)%s;",
					db->node->server != NULL ? "Run this on each node" : "This would mend it",
					parent != NULL ? parent : cell_text(plan, scan, "relation"), key,
					ncolumns > 1 ? psprintf(" WITH (hash_columns = %d)", ncolumns) : "");
}

/*
 * Warns if this slice, which shares its table or tablet with others, would read
 * all of that.  "db" is the coordinator's connection.
 */
void
plan_warn_of_full_scans(Db *db, const Statement *statement, const Piece *slice)
{
	Db *there = slice->node == &coordinator ? db : db_open(slice->node, READ_ONLY);
	char *sql = statement_for_slice(statement, slice->start, slice->end);
	Plan *plan = plan_explain(there, sql);
	int scan = find_full_scan(plan, slice->end);

	if (scan >= 0 && !has_slice_index(there, sql))
		warn("every slice reads all of %s%s%s",
			 cell_equals(plan, scan, "parent", "") ? "" : "a partition, such as ",
			 cell_text(plan, scan, "relation"), index_hint(there, plan, scan));
	PQclear(plan);
	free(sql);
	if (there != db)
		db_rollback(there);
}
