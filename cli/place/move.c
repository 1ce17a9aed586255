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
 * locks those too.  On the coordinator any transaction can: see homecoming.c.
 */
#include "postgres_fe.h"

#include "place/homecoming.h"
#include "place/leftovers.h"
#include "place/move.h"
#include "shared/alter_log.h"
#include "shared/definition.h"
#include "shared/options.h"
#include "shared/report.h"

/* Refuses a move that is bound to fail.  It is called before any tablet has moved. */
void
move_check(Db *db, const Table *table, const Tablet *tablet, const Node *node)
{
	if (tablet->node == NULL)
		fail(EXIT_REFUSED, "cannot move tablet %s because it is not a plain table of postgres_fdw",
			 tablet->name);
	transfer_refuse_obstacles(db, tablet, tablet->name);

	Db *there = db_open(node, READ_ONLY);
	char *publication = definition_publication_of_new_tables(db, table->schema);

	if (node != &coordinator)
		(void) new_tablet_check_parent(there, table);
	else if (publication != NULL)
		fail(EXIT_REFUSED, "cannot move tablet %s because publication %s would publish its copy",
			 tablet->name, publication);
	db_commit(there);
}

static bool
finish_on_node(Move *move)
{
	if (!transfer_catch_up_and_lock(move, LOCK_OUT_EVERYONE))
		return false;
	if (!transfer_apply_rest(move))
	{
		transfer_unlock(move, db_rollback);
		return false;
	}
	transfer_swap(move);
	return true;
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
	alter_log_refuse_unfinished(db, table);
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

/* Returns false if the table has been altered. */
static bool
move_once(Move *move)
{
	if (!transfer_make_copy(move))
		return false;
	return move->new.node == &coordinator ? homecoming_finish(move) : finish_on_node(move);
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
