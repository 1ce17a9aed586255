/*
 * transfer.c
 *	  The steps of one attempt to move a tablet.  move.c has their order.
 *
 * Each function that returns false has found the table altered.
 */
#include "postgres_fe.h"

#include "place/swap.h"
#include "place/transfer.h"
#include "place/unused_copy.h"
#include "shared/catch_up.h"
#include "shared/definition.h"
#include "shared/options.h"
#include "shared/report.h"

static bool
comes_home(const Move *move)
{
	return move->new.node == &coordinator;
}

/* Fails if a table, which is the tablet or holds its rows, has something that would not move. */
void
transfer_refuse_obstacles(Db *db, const Tablet *tablet, const char *relation)
{
	char *obstacle = db_value(
		db,
		"SELECT coalesce(furrow.tablet_obstacle($1),"
		"    (SELECT format('it has foreign key %I', min(conname::text)) FROM pg_constraint"
		"     WHERE conrelid = $1 AND contype = 'f' HAVING count(*) > 0),"
		"    (SELECT CASE WHEN relrowsecurity THEN 'it has row security of its own'"
		"        WHEN relkind = 'p' THEN 'it is itself partitioned' END FROM pg_class WHERE oid = $1))",
		PARAMS(relation));

	/* The trigger of an interrupted move will be dropped, and the swap looks again. */
	if (obstacle != NULL && strstr(obstacle, "trigger \"" CAPTURE_TRIGGER) == NULL)
		fail(EXIT_REFUSED, "cannot move tablet %s because%s %s", tablet->name,
			 db->node != &coordinator ? psprintf(", on %s,", db->node->label) : "", obstacle);
}

static char *
prefix_beside(Db *db, const char *relation, const char *token)
{
	return db_value(db, "SELECT format('%I." MOVE_PREFIX "%s', (parse_ident($1))[1], $2::text)",
					PARAMS(relation, token));
}

static char *
array_of(const char *relation)
{
	StringInfoData array;

	initStringInfo(&array);
	db_array_add(&array, relation);
	return db_array_finish(&array);
}

/* Step 1. */
static void
declare_copy(Move *move)
{
	NewTablet *new = &move->new;
	Db *db = db_open(&coordinator, READ_WRITE);

	new->token = db_value(db, "SELECT replace(gen_random_uuid()::text, '-', '')", NULL);
	move->prefix = prefix_beside(db, move->source, new->token);
	move->local_prefix = prefix_beside(db, new->tablet->name, new->token);
	move->table_fingerprint = definition_fingerprint(db, move->table->oid);
	move->key = definition_partition_key(db, move->table->oid);
	move->was_written = false;
	new->name = comes_home(move) ? psprintf("%s_copy", move->local_prefix) : move->source;
	if (!comes_home(move))
		move->declaration = unused_copy_declare(db, move->table, new->node, new->name, new->token);
	db_require_durable_commit(db);
	db_commit(db);
}

/* Step 2.  Our trigger on a local tablet is itself a change to the table's fingerprint. */
static void
start_logging(Move *move)
{
	Db *db = db_open(move->old_node, READ_WRITE);

	transfer_refuse_obstacles(db, move->new.tablet, move->source);
	db_commit(db);

	db = db_open(move->old_node, READ_WRITE);
	locks_take(db, array_of(move->source), LOCK_OUT_WRITERS);
	move->capture = capture_describe(db, move->source, move->prefix, move->key);
	capture_start(db, &move->capture,
				  db_value(db, "SELECT relowner::regrole FROM pg_class WHERE oid = $1::regclass",
						   PARAMS(move->source)));
	move->source_fingerprint = definition_fingerprint(db, move->source);
	if (move->old_node == &coordinator)
		move->table_fingerprint = definition_fingerprint(db, move->table->oid);
	db_require_durable_commit(db);
	db_commit(db);
}

static bool
source_is_current(const Move *move, Db *from)
{
	return strcmp(definition_fingerprint(from, move->source), move->source_fingerprint) == 0;
}

/* Applies the log, and leaves the commits to the caller.  Returns as catch_up(). */
static int64
apply_log(Move *move, Db *from, Db *to)
{
	if (!source_is_current(move, from))
		return CATCH_UP_LOST;

	/* The log's entries go once this has committed. */
	db_require_durable_commit(to);

	int64 entries = catch_up(&(Copying){&move->capture, from, to, move->new.name, true});

	move->was_written |= entries > 0;
	return entries;
}

static Db *
open_source(const Move *move)
{
	Db *from = db_open(move->old_node, ONE_SNAPSHOT);

	db_do(from, "LOCK TABLE %s IN ACCESS SHARE MODE", move->source);
	return from;
}

static bool
apply_log_until_close(Move *move)
{
	for (int64 before = PG_INT64_MAX;;)
	{
		Db *from = open_source(move);
		Db *to = db_open(move->new.node, READ_WRITE);
		int64 entries = apply_log(move, from, to);

		db_commit(to);
		db_commit(from);
		if (entries == CATCH_UP_LOST || catch_up_is_close(entries, before))
			return entries != CATCH_UP_LOST;
		before = entries;
	}
}

/* The server's address may lead the coordinator to another database than it leads us to. */
static void
count_through_coordinator(const Move *move)
{
	Db *db = db_open(&coordinator, READ_ONLY);
	char *found = db_value(db, psprintf("SELECT count(*) FROM %s", move->declaration), NULL);

	if (strtoll(found, NULL, 10) != move->rows)
		fail(EXIT_SERVER,
			 "the coordinator finds %s rows in %s on %s, but " INT64_FORMAT " were sent", found,
			 move->new.name, move->new.node->label, move->rows);
	db_commit(db);
}

/* Likewise for the old server: the coordinator must find there the log that we have made. */
static void
find_log_through_coordinator(const Move *move)
{
	Db *db = db_open(&coordinator, READ_WRITE);
	char *probe = unused_copy_declare(db, move->table, move->old_node, move->capture.log,
									  psprintf("log_%s", move->new.token));

	db_do(db, "SELECT FROM %s LIMIT 1", probe);
	db_rollback(db);
}

/* Step 4. */
static bool
verify(Move *move)
{
	Db *from = open_source(move);
	Db *to = db_open(move->new.node, READ_WRITE);
	bool is_current = apply_log(move, from, to) != CATCH_UP_LOST;

	if (is_current &&
		!catch_up_verify(&(Copying){&move->capture, from, to, move->new.name, true}, &move->rows))
		fail(EXIT_SERVER,
			 "the copy of tablet %s differs from it, so it stays where it is" HINT
			 "Run the same command again, or clean up with --undo.",
			 move->new.tablet->name);
	db_commit(to);
	db_commit(from);
	if (is_current && !comes_home(move))
		count_through_coordinator(move);
	return is_current;
}

/* Steps 1 to 4. */
bool
transfer_make_copy(Move *move)
{
	declare_copy(move);
	start_logging(move);
	if (move->old_node != &coordinator)
		find_log_through_coordinator(move);
	new_tablet_make(&move->new, &move->capture);
	return verify(move);
}

/* "end" is db_commit or db_rollback.  The copy's transaction ends before the log's. */
void
transfer_unlock(Move *move, void (*end)(Db *))
{
	end(move->db);
	if (move->from != move->db)
		end(move->from);
}

/*
 * Locks the table, and a remote tablet against those who write to it directly.  We must not
 * wait long for the second with the first, so what holds it up is waited for separately.
 */
void
transfer_lock(Move *move, bool with_neighbors, LockOut whom)
{
	for (;;)
	{
		move->db = db_open(&coordinator, READ_WRITE);
		move->from =
			move->old_node == &coordinator ? move->db : db_open(move->old_node, READ_WRITE);
		locks_take(move->db, swap_relations_to_lock(move->db, &move->new, with_neighbors), whom);
		if (move->from == move->db || locks_try(move->from, array_of(move->source), whom))
			return;
		transfer_unlock(move, db_rollback);

		Db *from = db_open(move->old_node, READ_WRITE);

		locks_take(from, array_of(move->source), whom);
		db_rollback(from);
	}
}

static bool
table_is_current(const Move *move)
{
	return strcmp(definition_fingerprint(move->db, move->table->oid), move->table_fingerprint) == 0;
}

/* The end of step 5.  On a node, the copy has committed when this returns. */
bool
transfer_apply_rest(Move *move)
{
	if (!table_is_current(move))
		return false;
	if (comes_home(move))
		return apply_log(move, move->from, move->db) != CATCH_UP_LOST;

	Db *to = db_open(move->new.node, READ_WRITE);
	char *comment = table_comment(to, move->new.name);

	/* The "place" of release 0.1.0 is not kept out, and drops what is declared. */
	db_do(move->db, "SELECT FROM %s WHERE false", move->declaration);
	db_limit_lock_waits(to, options.lock_timeout);

	bool is_current = comment != NULL &&
					  strcmp(comment, psprintf(TABLET_COMMENT "%s", move->new.token)) == 0 &&
					  apply_log(move, move->from, to) != CATCH_UP_LOST;

	db_commit(to);
	return is_current;
}

/*
 * Catches up and takes the locks, until the log is short and the right tables are locked.
 * The limit gives way, since the log is never short if every transaction writes many rows.
 */
bool
transfer_catch_up_and_lock(Move *move, LockOut whom)
{
	for (int64 most = CATCH_UP_UNDER_LOCK; apply_log_until_close(move); most *= 2)
	{
		bool with_neighbors = move->was_written || comes_home(move);

		transfer_lock(move, with_neighbors, whom);
		if (!capture_log_exceeds(move->from, &move->capture, with_neighbors ? most : 0))
			return true;
		transfer_unlock(move, db_rollback);
	}
	return false;
}

/* Returns whether the old table is ours to drop. */
static bool
retire_remote_table(const Move *move)
{
	char *comment = table_comment(move->from, move->source);
	bool is_ours = strncmp(comment, TABLET_COMMENT, strlen(TABLET_COMMENT)) == 0;

	if (is_ours)
		(void) unused_copy_declare(move->db, move->table, move->old_node, move->source,
								   comment + strlen(TABLET_COMMENT));
	else
		warn("%s stays on %s, unused, because pg_furrow did not make it", move->source,
			 move->old_node->label);
	return is_ours;
}

/* Steps 6 and 7.  The old remote table stays locked until it is gone, so it can take no write. */
void
transfer_swap(Move *move)
{
	Db *db = move->db;
	const Tablet *tablet = move->new.tablet;

	capture_drop(move->from, move->prefix);
	if (comes_home(move))
		capture_drop(db, move->local_prefix);
	else
		db_do(db, "DROP FOREIGN TABLE %s", move->declaration);
	transfer_refuse_obstacles(db, tablet, tablet->name);
	if (move->from != db)
		transfer_refuse_obstacles(move->from, tablet, move->source);
	swap_tablet(db, &move->new);

	bool drops_remote_table = move->from != db && retire_remote_table(move);

	db_require_durable_commit(db);
	db_commit(db);
	if (drops_remote_table)
		db_do(move->from, "DROP TABLE %s", move->source);
	if (move->from != db)
		db_commit(move->from);
}
