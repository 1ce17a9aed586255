/*
 * shares.c
 *	  Which server reads which part of the two tables.
 *
 * Sums add up and sorted lists merge, so each leader of a placed table can hash its
 * own tablets.  We hold no lock on the coordinator meanwhile.  Instead, we believe
 * what the leaders say only if the table still has the same partitions after they
 * have taken their snapshots.  To move or split a tablet is to replace a partition.
 */
#include "postgres_fe.h"

#include "compare/shares.h"
#include "shared/options.h"
#include "shared/report.h"

/* The table that is read on its leaders, or NULL, and the OIDs of its partitions. */
static const Table *placed;
static char *partitions;

static char *
read_partitions(Db *db, const Table *table)
{
	return db_value(db,
					"SELECT coalesce(string_agg(inhrelid::text, ',' ORDER BY inhrelid), '') "
					"FROM pg_inherits WHERE inhparent = $1",
					PARAMS(table->oid));
}

/* All that decides how a relation's rows are hashed.  It is the same for equal definitions. */
static char *
read_definition(Db *db, const char *relation)
{
	db_do(db, "SET LOCAL quote_all_identifiers = off");
	return db_value(
		db,
		"SELECT concat_ws(' ', getdatabaseencoding(), hashtextextended('byte order', 1),"
		"    string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', '"
		"        ORDER BY attname)) "
		"FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped",
		PARAMS(relation));
}

static const char *
why_not_by_itself(const Tablet *tablet, const char *definition)
{
	if (tablet->server == NULL)
		return tablet->is_readable ? NULL : psprintf("you may not read %s itself", tablet->name);
	if (tablet->node == NULL)
		return psprintf("%s is not a plain table of postgres_fdw", tablet->name);

	Db *leader = db_open(tablet->node, READ_ONLY);
	bool is_alike = strcmp(read_definition(leader, tablet->remote_name), definition) == 0;

	db_commit(leader);
	return is_alike ? NULL
					: psprintf("%s has other columns or another encoding on %s", tablet->name,
							   tablet->node->label);
}

static const char *
why_not_direct(Db *db, const Table *table)
{
	char *definition = read_definition(db, table->name);
	char *count =
		db_value(db, "SELECT count(*) FROM pg_inherits WHERE inhparent = $1", PARAMS(table->oid));
	const char *reason = NULL;

	if (options.no_direct)
		return "--no-direct was given";
	if (strtol(count, NULL, 10) != table->ntablets)
		return "some partitions are not tablets";
	if (!db_has_row(db, "SELECT WHERE has_table_privilege($1::oid, 'SELECT')", PARAMS(table->oid)))
		return "the leaders do not have your privileges on the table";
	for (int i = 0; i < table->ntablets && reason == NULL; i++)
		reason = why_not_by_itself(&table->tablets[i], definition);
	return reason;
}

/* Sets "placed" if the table can be read on its leaders.  It can be repeated. */
static void
choose_route(void *argument)
{
	Table *table = argument;
	Db *db = db_open(&coordinator, READ_ONLY);

	/* Any other table is compared without a privilege on the extension's objects. */
	if (!db_has_row(db,
					"SELECT FROM pg_inherits JOIN pg_foreign_table ON ftrelid = inhrelid "
					"WHERE inhparent = $1",
					PARAMS(table->oid)))
	{
		db_commit(db);
		return;
	}

	/* Tablets hold still under this lock, which asks for no privilege on any one column. */
	db_do(db, "SELECT FROM ONLY %s WHERE false", table->name);
	table_load_tablets(db, table);
	partitions = read_partitions(db, table);

	const char *reason = table->is_placed ? why_not_direct(db, table) : NULL;

	db_commit(db);
	if (reason != NULL)
		say("reading through the coordinator, because %s", reason);
	else if (table->is_placed)
		placed = table;
}

/* A subquery for the compared columns of the node's tablets, or NULL if it has none. */
static char *
select_tablets(const Comparison *comparison, const Node *node)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < placed->ntablets; i++)
	{
		const Tablet *tablet = &placed->tablets[i];

		if (tablet->node != node)
			continue;
		appendStringInfoString(&sql, sql.len == 0 ? "(SELECT " : " UNION ALL SELECT ");
		for (int j = 0; j < comparison->ncolumns; j++)
			appendStringInfo(&sql, "%s%s", j > 0 ? ", " : "", comparison->columns[j].name);
		appendStringInfo(&sql, " FROM %s",
						 tablet->server != NULL ? tablet->remote_name : tablet->name);
	}
	return sql.len > 0 ? psprintf("%s)", sql.data) : NULL;
}

static void
add_leaders(Comparison *comparison)
{
	for (const Node *node = &coordinator; node != NULL; node = node->next)
	{
		Table tablets = {.name = select_tablets(comparison, node)};

		if (tablets.name == NULL)
			continue;

		Side *share = &comparison->shares[comparison->nshares++];

		*share = comparison->sides[0];
		share->node = node;
		share->table = pg_malloc(sizeof(Table));
		*share->table = tablets;
	}
}

/* Fills in the comparison's shares.  sides_describe() comes first. */
void
shares_choose(Comparison *comparison)
{
	Table *table = comparison->sides[0].table;

	if (table->is_partitioned && cluster.has_extension && !cluster.is_yugabyte)
		db_retry("the start", RETRY_AT_START, choose_route, table);

	comparison->shares = pg_malloc(sizeof(Side) * node_count);
	if (placed != NULL)
	{
		say("reading the tablets of %s on their leaders", placed->name);
		add_leaders(comparison);
	}
	else
		comparison->shares[comparison->nshares++] = comparison->sides[0];
	comparison->shares[comparison->nshares++] = comparison->sides[1];
	Assert(comparison->nshares <= node_count);
}

/* Call it once every share's query has its snapshot, and before believing the results. */
void
shares_check_unmoved(void)
{
	if (placed == NULL)
		return;

	Db *db = db_open(&coordinator, READ_ONLY);
	char *now = read_partitions(db, placed);

	if (strcmp(now, partitions) != 0)
		fail(EXIT_SERVER,
			 "a tablet of %s has been split or moved" HINT "Run the same command again.",
			 placed->name);
	free(now);
	db_commit(db);
}
