/*
 * leftovers.c
 *	  Removes what an interrupted move has left, and keeps two moves apart.
 *
 * Nothing of a move is resumed.  What it has made is found by what it hangs on: a
 * capture by its trigger, a copy on the coordinator by its comment, and a copy on a
 * node by its declaration.
 */
#include "postgres_fe.h"

#include "place/leftovers.h"
#include "place/unused_copy.h"
#include "shared/capture.h"
#include "shared/horizon.h"
#include "shared/locks.h"
#include "shared/report.h"

#define POLL_MICROSECONDS 100000

/*
 * Returns a transaction that keeps any other "place" away from the table until it ends.
 * Neither that nor our wait for it holds a snapshot, since a move may wait for those.
 */
Db *
leftovers_keep_others_out(const Table *table)
{
	Db *db = db_open(&coordinator, READ_ONLY);

	for (int polls = 0; !db_has_row(
			 db,
			 "SELECT WHERE pg_try_advisory_xact_lock(hashtext('pg_furrow place'), $1::oid::int)",
			 PARAMS(table->oid));
		 polls++)
	{
		if (polls == 0)
			warn("waiting for another pg_furrow, which is placing %s", table->name);
		pg_usleep(POLL_MICROSECONDS);
	}

	/* This closes the last query's portal, which has a snapshot. */
	db_do(db, "SELECT");
	return db;
}

static void
drop_capture(const Node *node, const char *prefix)
{
	Db *db = db_open(node, READ_WRITE);

	locks_take(db, capture_tables(db, prefix), LOCK_OUT_EVERYONE);
	capture_drop(db, prefix);
	db_commit(db);
}

static void
drop_local_copies(const Table *table)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	db_do_each(
		db,
		db_rows(
			db,
			"SELECT format('DROP TABLE IF EXISTS %1$s.%2$I, %1$s.%3$I', relnamespace::regnamespace,"
			"    relname, replace(relname, '_copy', '" HORIZON_SUFFIX "')) "
			"FROM pg_class WHERE starts_with(relname, '" MOVE_PREFIX "') AND relkind = 'r'"
			"    AND relowner = $2::regrole AND NOT relispartition"
			"    AND obj_description(oid, 'pg_class') = '" LOCAL_COPY_COMMENT "' || $1",
			PARAMS(table->name, table->owner)));
	db_commit(db);
}

/*
 * Looks for a capture on one of the tablets that a server has, or that it has foreign
 * tables for.
 */
static void
drop_captures(const Table *table, const Node *node)
{
	Db *db = db_open(node, READ_ONLY);
	PGresult *captured = capture_list(db, MOVE_PREFIX);

	db_commit(db);
	for (int i = 0; i < PQntuples(captured); i++)
	{
		for (const Tablet *tablet = table->tablets; tablet < table->tablets + table->ntablets;
			 tablet++)
		{
			const char *name = node == &coordinator	  ? tablet->name
							   : node == tablet->node ? tablet->remote_name
													  : NULL;

			if (name != NULL && cell_equals(captured, i, "relation", name))
				drop_capture(node, cell_text(captured, i, "prefix"));
		}
	}
	PQclear(captured);
}

/*
 * Cleans up the coordinator and one node, and drops every unused copy.  The caller keeps
 * others out, and has loaded the tablets since.
 */
void
leftovers_drop(const Table *table, const Node *node)
{
	drop_captures(table, &coordinator);
	if (node != &coordinator)
		drop_captures(table, node);
	drop_local_copies(table);
	unused_copy_drop_all(table);
}

/* Likewise for every node that has a tablet. */
void
leftovers_drop_everywhere(const Table *table)
{
	for (const Node *node = coordinator.next; node != NULL; node = node->next)
	{
		for (int i = 0; i < table->ntablets; i++)
		{
			if (table->tablets[i].node == node)
			{
				drop_captures(table, node);
				break;
			}
		}
	}
	leftovers_drop(table, &coordinator);
}
