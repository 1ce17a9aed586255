/*
 * move.c
 *	  Moves one tablet to another server, while it is in use.
 *
 *	  coordinator                  old server            new server
 *	  1. declares the copy unused
 *	                               2. starts to log keys
 *	                                                     3. makes the copy
 *	                               4. catches up, and verifies the copy
 *	  5. locks the table           locks the tablet      applies the last of the log
 *	  6. swaps the tablet,
 *	     withdraws the declaration,
 *	     and declares any old remote table instead
 *	                               7. drops that table
 *
 * The commit in step 6 is the move.  Before it the old tablet holds the rows, and
 * after it the new one.  Either way the other copy is a leftover, which nothing
 * reads.  The coordinator may itself be the old server or the new.
 *
 * A snapshot that is older than step 5 would find the copy out of date.  On a node,
 * only a transaction that has used another foreign table can have one, so step 5
 * locks those too.  On the coordinator any transaction can.  A tablet that comes
 * back is therefore mirrored, by a trigger on its foreign table, until they have ended.
 */
#include "postgres_fe.h"

#include "place/leftovers.h"
#include "place/move.h"
#include "place/swap.h"
#include "place/unused_copy.h"
#include "shared/catch_up.h"
#include "shared/definition.h"
#include "shared/horizon.h"
#include "shared/locks.h"
#include "shared/options.h"
#include "shared/report.h"
#include "shared/status_line.h"

/* Each function that returns false or this has found the table altered. */
typedef enum Outcome
{
	OUTCOME_DONE,
	OUTCOME_AGAIN,
	OUTCOME_ALTERED
} Outcome;

typedef struct Move
{
	Table *table;
	NewTablet new;
	const Node *old_node;
	const char *source; /* the name of the rows' table there */
	int64 rows;

	/* For one attempt. */
	char *declaration;
	char *prefix;		/* on the old server */
	char *local_prefix; /* on the coordinator */
	Capture capture;
	Capture mirror; /* on the foreign table of a tablet that comes back */
	char *source_fingerprint;
	char *table_fingerprint;
	bool was_written; /* since the copy was made */

	/* While the table is locked.  "from" is "db" for a local tablet. */
	Db *db;
	Db *from;
} Move;

static bool
comes_home(const Move *move)
{
	return move->new.node == &coordinator;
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

	/* The trigger of an interrupted move will be dropped, and the swap looks again. */
	if (obstacle != NULL && strstr(obstacle, "trigger \"" CAPTURE_TRIGGER) == NULL)
		fail(EXIT_REFUSED, "cannot move tablet %s because%s %s", tablet->name,
			 db->node != &coordinator ? psprintf(", on %s,", db->node->label) : "", obstacle);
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
	char *publication = definition_publication_of_new_tables(db, table->schema);

	if (node != &coordinator)
		(void) new_tablet_check_parent(there, table);
	else if (publication != NULL)
		fail(EXIT_REFUSED, "cannot move tablet %s because publication %s would publish its copy",
			 tablet->name, publication);
	db_commit(there);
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

	refuse_obstacles(db, move->new.tablet, move->source);
	db_commit(db);

	db = db_open(move->old_node, READ_WRITE);
	locks_take(db, array_of(move->source), LOCK_OUT_WRITERS);
	move->capture = capture_describe(db, move->source, move->prefix, move->table->name);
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

/* Likewise the other way: a table that we can see, and that the coordinator does not use. */
static void
find_log_through_coordinator(const Move *move)
{
	Db *db = db_open(&coordinator, READ_WRITE);
	char *probe = unused_copy_declare(db, move->table, move->old_node, move->capture.log, "probe");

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

static void
unlock(Move *move, void (*end)(Db *))
{
	end(move->db);
	if (move->from != move->db)
		end(move->from);
}

/*
 * Locks the table, and a remote tablet against those who write to it directly.  We must not
 * wait long for the second with the first, so what holds it up is waited for separately.
 */
static void
lock_both(Move *move, bool with_neighbors, LockOut whom)
{
	for (;;)
	{
		move->db = db_open(&coordinator, READ_WRITE);
		move->from = move->old_node == &coordinator ? move->db : db_open(move->old_node, READ_WRITE);
		locks_take(move->db, swap_relations_to_lock(move->db, &move->new, with_neighbors), whom);
		if (move->from == move->db || locks_try(move->from, array_of(move->source), whom))
			return;
		unlock(move, db_rollback);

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
static bool
apply_rest_of_log(Move *move)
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
static bool
catch_up_and_lock(Move *move, LockOut whom)
{
	for (int64 most = CATCH_UP_UNDER_LOCK; apply_log_until_close(move); most *= 2)
	{
		bool with_neighbors = move->was_written || comes_home(move);

		lock_both(move, with_neighbors, whom);
		if (!capture_log_exceeds(move->from, &move->capture, with_neighbors ? most : 0))
			return true;
		unlock(move, db_rollback);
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

/* Steps 6 and 7.  The old remote table stays locked until it is gone, so nobody writes to it in vain. */
static void
swap_and_unlock(Move *move)
{
	Db *db = move->db;
	const Tablet *tablet = move->new.tablet;

	capture_drop(move->from, move->prefix);
	if (comes_home(move))
		capture_drop(db, move->local_prefix);
	else
		db_do(db, "DROP FOREIGN TABLE %s", move->declaration);
	refuse_obstacles(db, tablet, tablet->name);
	if (move->from != db)
		refuse_obstacles(move->from, tablet, move->source);
	swap_tablet(db, &move->new);

	bool drops_remote_table = move->from != db && retire_remote_table(move);

	db_require_durable_commit(db);
	db_commit(db);
	if (drops_remote_table)
		db_do(move->from, "DROP TABLE %s", move->source);
	if (move->from != db)
		db_commit(move->from);
}

static bool
finish_on_node(Move *move)
{
	if (!catch_up_and_lock(move, LOCK_OUT_EVERYONE))
		return false;
	if (!apply_rest_of_log(move))
	{
		unlock(move, db_rollback);
		return false;
	}
	swap_and_unlock(move);
	return true;
}

/* The node goes on logging all writes.  Those that come through the coordinator are mirrored too. */
static bool
start_mirroring(Move *move, int failures)
{
	if (!catch_up_and_lock(move, LOCK_OUT_WRITERS))
		return false;

	bool is_current = apply_rest_of_log(move);

	if (is_current)
	{
		move->mirror = capture_describe(move->db, move->new.name, move->local_prefix, move->table->name);
		move->mirror.source = move->new.tablet->name;
		capture_start(move->db, &move->mirror, move->table->owner);
		capture_mirror_to(move->db, &move->mirror, move->new.name, failures);
		move->table_fingerprint = definition_fingerprint(move->db, move->table->oid);
	}
	unlock(move, is_current ? db_commit : db_rollback);
	return is_current;
}

/* While writes are mirrored, the node's log can be applied only under the lock, so it is kept short. */
static bool
keep_log_short(Move *move)
{
	Db *from = db_open(move->old_node, READ_ONLY);
	bool is_long = capture_log_exceeds(from, &move->capture, CATCH_UP_UNDER_LOCK);

	db_commit(from);
	if (!is_long)
		return true;
	lock_both(move, false, LOCK_OUT_WRITERS);

	bool is_current = apply_rest_of_log(move);

	unlock(move, is_current ? db_commit : db_rollback);
	return is_current;
}

/* If a write could not be mirrored, this stops the mirroring instead. */
static Outcome
swap_when_snapshots_have_ended(Move *move)
{
	Horizon horizon = horizon_mark(move->local_prefix, move->table->owner);

	while (!horizon_has_passed(&horizon))
	{
		if (!keep_log_short(move))
			return OUTCOME_ALTERED;
	}
	lock_both(move, false, LOCK_OUT_EVERYONE);
	if (!apply_rest_of_log(move))
	{
		unlock(move, db_rollback);
		return OUTCOME_ALTERED;
	}
	if (capture_log_exceeds(move->db, &move->mirror, 0))
	{
		capture_drop(move->db, move->local_prefix);
		move->table_fingerprint = definition_fingerprint(move->db, move->table->oid);
		unlock(move, db_commit);
		return OUTCOME_AGAIN;
	}
	swap_and_unlock(move);
	return OUTCOME_DONE;
}

static bool
finish_on_coordinator(Move *move)
{
	for (int failures = 0; start_mirroring(move, failures); failures++)
	{
		Outcome outcome = swap_when_snapshots_have_ended(move);

		if (outcome != OUTCOME_AGAIN)
			return outcome == OUTCOME_DONE;
		if (failures >= options.retries)
			fail(EXIT_SERVER,
				 "some writes to %s cannot be repeated in the copy as they are made" HINT
				 "The server's log says why. Run the same command again, or clean up with --undo.",
				 move->new.tablet->name);
		warn("retrying the swap: a write could not be repeated in the copy");
	}
	return false;
}

/* Looks again: the last attempt may have committed after all. */
static bool
still_has_to_move(Move *move)
{
	const Tablet *planned = move->new.tablet;
	Table *table = move->table;
	Db *db = db_open(&coordinator, READ_ONLY);

	/* A killed process's swap may be committing at this moment. */
	db_do(db, "LOCK TABLE ONLY %s IN ACCESS SHARE MODE", table->name);
	table_load_tablets(db, table);
	db_commit(db);
	for (const Tablet *tablet = table->tablets; tablet < table->tablets + table->ntablets; tablet++)
	{
		if (strcmp(tablet->name, planned->name) != 0 || tablet->start != planned->start ||
			tablet->end != planned->end)
			continue;
		if (tablet->node == move->new.node || tablet->node == planned->node)
			return tablet->node != move->new.node;
	}
	fail(EXIT_SERVER,
		 "tablet %s was split or moved meanwhile" HINT "Run the same command again to go on.",
		 planned->name);
}

static bool
move_once(Move *move)
{
	declare_copy(move);
	start_logging(move);
	if (move->old_node != &coordinator)
		find_log_through_coordinator(move);
	status_line_start(1, 0);
	(void) new_tablet_make(&move->new, &move->capture);
	return verify(move) && (comes_home(move) ? finish_on_coordinator : finish_on_node)(move);
}

static void
attempt_move(void *argument)
{
	Move *move = argument;
	Db *guard = leftovers_keep_others_out(move->table);

	for (int restarts = 0; still_has_to_move(move); restarts++)
	{
		leftovers_drop(move->table, move->old_node);
		if (restarts > options.retries)
			fail(EXIT_SERVER, "%s was altered while tablet %s was being copied", move->table->name,
				 move->new.tablet->name);
		if (move_once(move))
			break;
		warn("%s was altered, so the move of %s starts afresh", move->table->name,
			 move->new.tablet->name);
	}
	db_commit(guard);
}

/* Returns how many rows it verified.  The declaration of an old remote table is left over. */
int64
move_tablet(Table *table, const Tablet *tablet, const Node *node)
{
	Move move = {
		.table = table,
		.new = {.table = table, .tablet = tablet, .node = node},
		.old_node = tablet->node,
		.source = tablet->server != NULL ? tablet->remote_name : tablet->name,
	};

	db_retry(psprintf("the move of %s", tablet->name), locks_retry_reasons(), attempt_move, &move);
	return move.rows;
}
