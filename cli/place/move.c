/*
 * move.c
 *	  Moves one tablet to a node.
 *
 *	  coordinator                                  node
 *	  1. declares the copy unused; commits
 *	  2. blocks writes to the table
 *	                                               3. makes the copy; commits
 *	  4. counts its rows, through postgres_fdw
 *	  5. swaps the tablet for a foreign table,
 *	     withdraws the declaration, and declares
 *	     any old remote table instead; commits
 *
 * The commit in step 5 is the move.  Before it the old tablet holds the rows,
 * and after it the new one.  Either way the other copy is declared unused,
 * which nothing reads and unused_copy_drop_all() drops.
 */
#include "postgres_fe.h"

#include "shared/copy.h"
#include "place/unused_copy.h"
#include "place/move.h"
#include "shared/options.h"
#include "shared/report.h"

#define RANGE_CHECK "furrow_hash_range"

typedef struct Move
{
	Table *table;
	const Tablet *tablet;
	const Node *node;
	const char *name; /* of the rows' table, on the old server and on the new */
	int64 rows;

	/* For one attempt. */
	Db *db;
	Db *from; /* the same as "db", for a local tablet */
	Db *to;
} Move;

static const char *
name_of_rows(const Tablet *tablet)
{
	return tablet->server != NULL ? tablet->remote_name : tablet->name;
}

static void
refuse_obstacles(Db *db, const Tablet *tablet, const char *relation)
{
	char *obstacle = db_value(
		db,
		"SELECT coalesce(furrow.tablet_obstacle($1),"
		"    (SELECT format('it has foreign key %I', min(conname::text)) FROM pg_constraint"
		"     WHERE conrelid = $1 AND contype = 'f' HAVING count(*) > 0),"
		"    (SELECT CASE WHEN relrowsecurity THEN 'it has row security of its own'"
		"        WHEN relkind = 'p' THEN 'it is itself partitioned' END FROM pg_class WHERE oid = $1))",
		PARAMS(relation));

	if (obstacle != NULL)
		fail(EXIT_REFUSED, "cannot move tablet %s because%s %s", tablet->name,
			 db->node != &coordinator ? psprintf(", on %s,", db->node->label) : "", obstacle);
}

/* Returns true if the node has our parent table already. */
static bool
check_parent_on(Db *db, const Table *table)
{
	char *comment = table_comment(db, table->name);

	if (comment != NULL && strcmp(comment, PARENT_COMMENT) != 0)
		fail(EXIT_REFUSED, "%s already has a table %s, whose comment is not \"" PARENT_COMMENT "\"",
			 db->node->label, table->name);
	return comment != NULL;
}

/* Refuses a move that is bound to fail.  It is called before any tablet has moved. */
void
move_check(Db *db, const Table *table, const Tablet *tablet, const Node *node)
{
	if (tablet->node == NULL)
		fail(EXIT_REFUSED, "cannot move tablet %s because it is not a plain table of postgres_fdw",
			 tablet->name);
	refuse_obstacles(db, tablet, tablet->name);

	Db *there = db_open(node, READ_ONLY);

	(void) check_parent_on(there, table);
	db_commit(there);
}

/* Defaults and identities stay on the coordinator, whose INSERT sends every value. */
static char *
column_definitions(Db *db, const char *relation)
{
	return db_value(
		db,
		"SELECT string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),"
		"    'COLLATE ' || nullif(attcollation, 0)::regcollation,"
		"    CASE WHEN attnotnull THEN 'NOT NULL' END,"
		"    (SELECT format('GENERATED ALWAYS AS (%s) %s', pg_get_expr(adbin, adrelid),"
		"        CASE attgenerated WHEN 's' THEN 'STORED' END) FROM pg_attrdef"
		"     WHERE adrelid = attrelid AND adnum = attnum AND attgenerated <> '')"
		"    ), ', ' ORDER BY attnum) "
		"FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped",
		PARAMS(relation));
}

static void
create_schema_of(Db *db, const char *relation)
{
	db_do_each(db, db_rows(db,
						   "SELECT format('CREATE SCHEMA %I', name[1]) FROM parse_ident($1) name "
						   "WHERE to_regnamespace(quote_ident(name[1])) IS NULL",
						   PARAMS(relation)));
}

/* The parent lets statements that were written for the coordinator run on the node. */
static void
create_tables(const Move *move, const char *token)
{
	const Table *table = move->table;
	Db *to = move->to;

	if (!check_parent_on(to, table))
	{
		create_schema_of(to, table->name);
		db_do(
			to,
			"CREATE TABLE %s (%s) PARTITION BY RANGE (%s); COMMENT ON TABLE %s IS '" PARENT_COMMENT
			"'",
			table->name, column_definitions(move->db, table->name), table->code, table->name);
	}
	create_schema_of(to, move->name);
	db_do(to, "CREATE TABLE %s (%s, CONSTRAINT " RANGE_CHECK " CHECK (%s >= %d AND %s < %d))%s",
		  move->name, column_definitions(move->from, move->name), table->code, move->tablet->start,
		  table->code, move->tablet->end,
		  db_value(move->from, "SELECT furrow.tablet_options($1)", PARAMS(move->name)));
	db_do(to, "COMMENT ON TABLE %s IS '" TABLET_COMMENT "%s'", move->name, token);
}

/*
 * FREEZE shows the rows to every snapshot.  Without it, a transaction that has
 * had the node open since before the move would find the tablet empty.
 */
static int64
copy_rows(const Move *move)
{
	char *encoding = db_value(move->db, "SELECT quote_literal(getdatabaseencoding())", NULL);
	CopyReader reader = {.db = move->from};
	char *row;
	int length;

	/* Better an error than a policy's choice of rows. */
	db_do(move->from, "SET LOCAL row_security = off");
	db_use_portable_formats(move->from);
	db_use_portable_formats(move->to);
	db_do(move->to, "COPY %s FROM STDIN (FREEZE, ENCODING %s)", move->name, encoding);
	db_do(move->from, "COPY %s TO STDOUT (ENCODING %s)", move->name, encoding);

	while ((length = copy_receive(&reader, &row)) >= 0)
	{
		int status = PQputCopyData(move->to->conn, row, length);

		PQfreemem(row);
		if (status != 1)
			db_fail(move->to, NULL);
	}

	int64 rows = db_finish_copy(move->from);

	if (PQputCopyEnd(move->to->conn, NULL) != 1)
		db_fail(move->to, NULL);
	(void) db_finish_copy(move->to);
	return rows;
}

/* The copy has the same name, so the old server's definitions run as they are. */
static void
copy_indexes_and_constraints(const Move *move)
{
	db_do_each(
		move->to,
		db_rows(
			move->from,
			"SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', $1::regclass, conname,"
			"    pg_get_constraintdef(oid)) FROM pg_constraint "
			"WHERE conrelid = $1 AND contype IN ('c', 'p', 'u', 'x') AND conname <> '" RANGE_CHECK
			"' "
			"UNION ALL SELECT pg_get_indexdef(indexrelid) FROM pg_index "
			"WHERE indrelid = $1 AND indisvalid AND NOT EXISTS ("
			"    SELECT FROM pg_constraint WHERE conindid = indexrelid AND conrelid = indrelid)",
			PARAMS(move->name)));
}

static void
make_copy(Move *move, const char *token, const char *bounds)
{
	Db *to = move->to = db_open(move->node, READ_WRITE);

	db_require_durable_commit(to);
	unused_copy_lock_node(to, move->table);
	create_tables(move, token);
	move->rows = copy_rows(move);
	copy_indexes_and_constraints(move);
	db_do(to, "ALTER TABLE %s ATTACH PARTITION %s %s; ANALYZE %s", move->table->name, move->name,
		  bounds, move->name);
	db_commit(to);
}

/*
 * Counts the copy's rows through postgres_fdw.  The server's address may lead the
 * coordinator to another database than it leads us to.
 */
static void
verify_copy(const Move *move, const char *declaration)
{
	char *found = db_value(move->db, psprintf("SELECT count(*) FROM %s", declaration), NULL);

	if (strtoll(found, NULL, 10) != move->rows)
		fail(EXIT_SERVER,
			 "the coordinator finds %s rows in %s on %s, but " INT64_FORMAT " were sent", found,
			 move->name, move->node->label, move->rows);
}

/* The old tablet makes way under another name, until its grants have been copied. */
static void
swap_tablet(const Move *move, const char *token, const char *bounds)
{
	Db *db = move->db;
	const char *name = move->tablet->name;
	char *comment = table_comment(db, name);
	char *old = db_value(db, "SELECT format('%I.furrow_old_%s', (parse_ident($1))[1], $2::text)",
						 PARAMS(name, token));

	db_do(db, "ALTER TABLE %s DETACH PARTITION %s; ALTER TABLE %s RENAME TO furrow_old_%s",
		  move->table->name, name, name, token);
	db_do(db, "CREATE FOREIGN TABLE %s PARTITION OF %s %s SERVER %s OPTIONS (%s)", name,
		  move->table->name, bounds, db_identifier(db, move->node->server),
		  db_value(
			  db,
			  "SELECT format('schema_name %L, table_name %L', r[1], r[2]) FROM parse_ident($1) r",
			  PARAMS(move->name)));
	db_do(db, "COMMENT ON FOREIGN TABLE %s IS %s", name, db_literal(db, comment));
	db_do_each(db, db_rows(db, "SELECT furrow.tablet_grants($1, $2)", PARAMS(old, name)));
	db_do(db, "DROP %sTABLE %s", move->tablet->server != NULL ? "FOREIGN " : "", old);
}

static void
retire_remote_table(const Move *move)
{
	char *comment = table_comment(move->from, move->name);

	if (strncmp(comment, TABLET_COMMENT, strlen(TABLET_COMMENT)) == 0)
		(void) unused_copy_declare(move->db, move->table, move->from->node, move->name,
								   comment + strlen(TABLET_COMMENT));
	else
		warn("%s stays on %s, unused, because pg_furrow did not make it", move->name,
			 move->from->node->label);
}

/* Locks out writers, and looks again: the last attempt may have committed after all. */
static bool
still_has_to_move(Move *move)
{
	const Tablet *planned = move->tablet;
	Table *table = move->table;

	db_limit_lock_waits(move->db, options.lock_timeout);
	db_do(move->db, "LOCK TABLE %s IN EXCLUSIVE MODE", table->name);
	table_load_tablets(move->db, table);
	for (const Tablet *tablet = table->tablets; tablet < table->tablets + table->ntablets; tablet++)
	{
		if (strcmp(tablet->name, planned->name) != 0 || tablet->start != planned->start ||
			tablet->end != planned->end)
			continue;
		if (tablet->node == move->node || tablet->node == planned->node)
			return tablet->node != move->node;
	}
	fail(EXIT_SERVER,
		 "tablet %s was split or moved meanwhile" HINT "Run the same command again to go on.",
		 planned->name);
}

static void
open_source(Move *move)
{
	move->from = move->db;
	refuse_obstacles(move->db, move->tablet, move->tablet->name);
	if (move->tablet->server == NULL)
		return;

	move->from = db_open(move->tablet->node, READ_WRITE);
	db_limit_lock_waits(move->from, options.lock_timeout);
	db_do(move->from, "LOCK TABLE %s IN EXCLUSIVE MODE", move->name);
	refuse_obstacles(move->from, move->tablet, move->name);
}

static void
attempt_move(void *argument)
{
	Move *move = argument;

	move->from = NULL;
	unused_copy_drop_all(move->table);

	Db *db = db_open(&coordinator, READ_WRITE);
	char *token = db_value(db, "SELECT replace(gen_random_uuid()::text, '-', '')", NULL);
	char *declaration = unused_copy_declare(db, move->table, move->node, move->name, token);

	db_require_durable_commit(db);
	db_commit(db);

	db = move->db = db_open(&coordinator, READ_WRITE);
	db_require_durable_commit(db);
	if (still_has_to_move(move))
	{
		char *bounds = db_value(
			db, "SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE oid = $1::regclass",
			PARAMS(move->tablet->name));

		/* Another "place" may have dropped the declaration before we had the lock. */
		db_do(db, "SELECT FROM %s WHERE false", declaration);
		open_source(move);
		make_copy(move, token, bounds);
		verify_copy(move, declaration);
		swap_tablet(move, token, bounds);
		if (move->from != db)
			retire_remote_table(move);
	}
	db_do(db, "DROP FOREIGN TABLE %s", declaration);
	db_commit(db);
	if (move->from != NULL && move->from != db)
		db_commit(move->from);
}

/* Returns how many rows it copied.  The old remote table, if any, stays as an unused copy. */
int64
move_tablet(Table *table, const Tablet *tablet, const Node *node)
{
	Move move = {.table = table, .tablet = tablet, .node = node, .name = name_of_rows(tablet)};

	db_retry(psprintf("the move of %s", tablet->name), RETRY_ALL, attempt_move, &move);
	return move.rows;
}
