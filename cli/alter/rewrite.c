/*
 * rewrite.c
 *	  Keeps old snapshots on the nodes from a table whose rows are rewritten.
 *
 * A table that ALTER TABLE has rewritten is empty to an older snapshot.  postgres_fdw
 * keeps one snapshot on a node for a whole transaction, even under READ COMMITTED.
 * So a client that has used another foreign table of that server, and then waits for
 * our lock, would read and update no row.  We lock those neighbors too, as a move does.
 */
#include "postgres_fe.h"

#include "alter/rewrite.h"
#include "shared/locks.h"
#include "shared/options.h"

/* Tries the actions on an empty table with the same columns.  If that fails, assumes the worst. */
static bool
rewrites_rows(Db *db, const Change *change, const Table *table)
{
	char *trial = psprintf("pg_temp.%s", table->bare_name);
	const char *file_query = "SELECT pg_relation_filenode($1)";
	bool rewrites = true;

	db_do(db, "SAVEPOINT furrow_trial");
	PQclear(db_users_rows(db, "SAVEPOINT furrow_users_path", NULL));
	if (db_users_error(db, psprintf("CREATE TABLE %s (LIKE %s INCLUDING GENERATED)", trial,
									table->name)) == NULL)
	{
		char *file = db_value(db, file_query, PARAMS(trial));

		if (db_users_error(db, psprintf("ALTER TABLE %s %s", trial, change->rewriting_actions)) ==
			NULL)
			rewrites = strcmp(file, db_value(db, file_query, PARAMS(trial))) != 0;
	}

	/* In two steps, so that each leaves the search_path that the connection is known to have. */
	PQclear(db_users_rows(db, "ROLLBACK TO furrow_users_path", NULL));
	db_do(db, "ROLLBACK TO furrow_trial");
	return rewrites;
}

/* The table and its neighbors, or NULL if it has none or the change rewrites nothing. */
char *
rewrite_relations_to_lock(Db *db, const Change *change, const Table *table)
{
	if (change->rewriting_actions == NULL)
		return NULL;

	char *relations = db_value(
		db,
		"SELECT $1::oid || array_agg(DISTINCT root) "
		"FROM pg_foreign_table, coalesce(pg_partition_root(ftrelid)::oid, ftrelid) root "
		"WHERE root <> $1 AND ftserver IN (SELECT ftserver FROM pg_foreign_table"
		"    JOIN pg_inherits ON inhrelid = ftrelid WHERE inhparent = $1) HAVING count(*) > 0",
		PARAMS(table->oid));

	return relations != NULL && rewrites_rows(db, change, table) ? relations : NULL;
}

/* The transaction must have no locks yet.  It may then stay idle for as long as the nodes work. */
void
rewrite_lock(Db *db, const char *relations)
{
	locks_take(db, relations, LOCK_OUT_EVERYONE);
	db_do(db, "SET LOCAL idle_in_transaction_session_timeout = 0");
	db_limit_lock_waits(db, options.lock_timeout);
}
