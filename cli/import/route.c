/*
 * route.c
 *	  Whether a placed table is loaded on its leaders.
 *
 * Rows that go through postgres_fdw commit on the node before our record of them
 * does on the coordinator, so a retry could repeat them.  That needs consent.
 */
#include "postgres_fe.h"

#include "import/route.h"
#include "shared/report.h"

static char *
read_layout(Db *db, const Table *table)
{
	return db_value(
		db,
		"SELECT string_agg(concat_ws(' ', start_hash_code, server), ',' ORDER BY start_hash_code) "
		"FROM furrow.tablets_of($1::oid)",
		PARAMS(table->oid));
}

static const char *
why_not_on_leader(const Target *target, const Tablet *tablet)
{
	if (tablet->node == NULL)
		return psprintf("%s is not a plain table of postgres_fdw", tablet->name);

	const char *parent = target->table->name;
	Db *db = db_open(tablet->node, READ_ONLY);
	bool is_attached = db_has_row(
		db,
		"SELECT FROM pg_inherits WHERE inhrelid = to_regclass($1) AND inhparent = to_regclass($2)",
		PARAMS(tablet->remote_name, parent));
	const char *error =
		is_attached
			? db_users_error(
				  db,
				  psprintf(
					  "EXPLAIN INSERT INTO %s (%s) SELECT %s FROM pg_catalog.json_to_record('{}') AS r (%s)",
					  parent, target->written, target->written, target->definitions))
			: psprintf("%s is not a partition of %s", tablet->remote_name, parent);

	db_rollback(db);
	return error != NULL ? psprintf("on %s, %s", tablet->node->label, error) : NULL;
}

static const char *
why_not_direct(Db *db, const Target *target)
{
	const Table *table = target->table;
	const char *reason = NULL;

	if (!table->is_placed)
		return "it is not a tablet";
	if (options.no_direct)
		return "--no-direct was given";
	if (!table->covers_all_codes)
		return "some hash codes have no tablet";
	if (target->needs_defaults)
		return "the leaders do not have the defaults of the columns that the files lack";
	if (db_has_row(
			db, "SELECT FROM pg_trigger WHERE tgrelid IN (SELECT relid FROM pg_partition_tree($1))",
			PARAMS(table->oid)))
		return "the leaders do not have the table's triggers";
	for (int i = 0; i < table->ntablets && reason == NULL; i++)
	{
		if (table->tablets[i].server != NULL)
			reason = why_not_on_leader(target, &table->tablets[i]);
	}
	return reason;
}

/* Leaves "db" with a lock that keeps the tablets where they are. */
void
route_choose(Db *db, Target *target)
{
	Table *table = target->table;

	if (cluster.has_extension && !cluster.is_yugabyte && table->is_partitioned &&
		read_layout(db, table) != NULL)
	{
		db_do(db, "LOCK TABLE ONLY %s IN ROW EXCLUSIVE MODE", table->name);
		table_load_tablets(db, table);
		target->layout = read_layout(db, table);
	}
	if (!db_has_row(
			db,
			"SELECT FROM pg_foreign_table WHERE ftrelid = $1 OR ftrelid IN (SELECT relid FROM pg_partition_tree($1))",
			PARAMS(table->oid)))
		return;

	const char *reason = why_not_direct(db, target);

	target->is_direct = reason == NULL;
	if (reason != NULL && !options.at_least_once)
		fail(EXIT_REFUSED,
			 "rows of %s go to a foreign table, and cannot be loaded on its server, because %s" HINT
			 "With --at-least-once they are loaded, but a retry may repeat a file.",
			 table->name, reason);
	if (reason != NULL)
		say("loading %s through the coordinator, at least once, because %s", table->name, reason);
}

/*
 * Keeps the tablets, if there are any, as route_choose() found them until this
 * transaction on the coordinator ends.  An export's --single-point waits for it too.
 */
void
route_pin(Db *db, const Target *target)
{
	if (target->layout == NULL)
		return;
	db_do(db, "LOCK TABLE ONLY %s IN ROW EXCLUSIVE MODE", target->table->name);

	char *layout = read_layout(db, target->table);

	if (layout == NULL || strcmp(layout, target->layout) != 0)
		fail(EXIT_SERVER,
			 "a tablet of %s has been split or moved" HINT "Run the same command again to go on.",
			 target->table->name);
	free(layout);
}
