/*
 * fence.c
 *	  Keeps clients from a column that a node has converted and the coordinator has not.
 *
 * postgres_fdw sends and receives values as text, so a column's two types may well
 * accept each other's.  After USING price * 100 on a node alone, a client would store
 * dollars among cents there, and nothing would ever convert them.  Likewise the
 * coordinator sends no value for a column that it still takes to be generated.
 *
 * So a node commits such a column under another name, and statements that need it
 * fail.  It gets its name back in a second transaction, which begins before the
 * coordinator commits and ends after.  Unless we are interrupted, clients only wait.
 */
#include "postgres_fe.h"

#include "alter/fence.h"

/* Passes over a column that does not have the name to be replaced. */
static void
rename_columns(Db *db, const Change *change, const Table *table, bool hide)
{
	db_do_each(
		db,
		db_rows(
			db,
			"SELECT DISTINCT format('ALTER TABLE %s RENAME %I TO %I', attrelid::regclass,"
			"    attname, CASE WHEN $3 THEN hidden ELSE shown END) "
			"FROM unnest($2::text[]) written,"
			"    LATERAL (SELECT (parse_ident(written))[1]::name) s (shown),"
			"    LATERAL (SELECT ('furrow_unfinished_' || left(md5(shown), 8))::name) h (hidden),"
			"    pg_attribute "
			"WHERE attrelid = $1::regclass AND attname = CASE WHEN $3 THEN shown ELSE hidden END",
			PARAMS(table->name, change->converted_columns, hide ? "true" : "false")));
}

/* Call this in the transaction of a node's change, after it. */
void
fence_raise(Db *db, const Change *change, const Table *table)
{
	rename_columns(db, change, table, true);
}

/* Does nothing on a node without a fence. */
void
fence_lift(Db *db, const Change *change, const Table *table)
{
	rename_columns(db, change, table, false);
}
