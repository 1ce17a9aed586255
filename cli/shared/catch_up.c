/*
 * catch_up.c
 *	  Brings a copy up to date with the log of a capture, and verifies it.
 *
 * The log holds keys, not changes.  Under one snapshot we delete the copy's rows
 * with those keys, fetch the source's, and delete the entries.  The order of the
 * entries does not matter, and neither does doing it twice.  Afterwards the copy
 * is the source as of that snapshot, so it breaks none of the source's constraints.
 * No conflict is ever ignored.
 */
#include "postgres_fe.h"

#include "shared/catch_up.h"
#include "shared/copy.h"
#include "shared/status_line.h"

/* With this few entries, another round would gain nothing. */
#define FEW_ENTRIES 200

/*
 * Has this transaction pass its pages on to the disk as it goes.  Otherwise the kernel
 * writes much of the copy at once, and the clients' commits wait behind that.
 */
void
catch_up_write_steadily(Db *db)
{
	db_do(db, "SET LOCAL backend_flush_after = '256kB'");
}

static int64
send_to_other_server(const Copying *copying, const char *query, bool freeze)
{
	Db *to = copying->to;
	char *encoding = db_value(to, "SELECT quote_literal(getdatabaseencoding())", NULL);
	CopyReader reader = {.db = copying->from};
	char *row;
	int length;

	db_use_portable_formats(copying->from);
	db_use_portable_formats(to);
	db_do(to, "COPY %s (%s) FROM STDIN (FREEZE %s, ENCODING %s)", copying->copy,
		  copying->capture->columns, freeze ? "true" : "false", encoding);
	db_do(copying->from, "COPY (%s) TO STDOUT (ENCODING %s)", query, encoding);
	free(encoding);

	while ((length = copy_receive(&reader, &row)) >= 0)
	{
		int status = PQputCopyData(to->conn, row, length);

		PQfreemem(row);
		if (status != 1)
			db_fail(to, NULL);

		/* Only the first copy takes long. */
		if (freeze)
		{
			status_line_add_rows(1);
			status_line_show();
		}
	}

	int64 rows = db_finish(copying->from);

	if (PQputCopyEnd(to->conn, NULL) != 1)
		db_fail(to, NULL);
	(void) db_finish(to);
	return rows;
}

/*
 * Adds the rows of a query on the source to the copy, and returns their number.
 * Only rows from another server can be frozen.
 */
int64
catch_up_send(const Copying *copying, const char *query, bool freeze)
{
	/* Better an error than a policy's choice of rows. */
	db_do(copying->from, "SET LOCAL row_security = off");
	if (copying->from != copying->to)
		return send_to_other_server(copying, query, freeze);

	Assert(!freeze);

	/* The copy's constraints and indexes may call functions that need the user's search_path. */
	char *insert = psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE %s", copying->copy,
							copying->capture->columns, query);
	int64 rows = db_users_statement(copying->to, insert);

	free(insert);
	return rows;
}

/* The log's keys as a constant, for a server that cannot read the log. */
static char *
logged_keys_as_text(const Copying *copying)
{
	const Capture *capture = copying->capture;
	StringInfoData query;
	StringInfoData keys;

	initStringInfo(&query);
	initStringInfo(&keys);
	for (int i = 0; i < capture->nkeys; i++)
	{
		appendStringInfo(&query, "%s quote_literal(array_agg(key%d::text))", i > 0 ? "," : "SELECT",
						 i);
		appendStringInfo(&keys, "%s key%d::%s", i > 0 ? "," : "(SELECT", i, capture->key[i].type);
	}
	appendStringInfo(&query, " FROM %s", capture->log);
	db_use_portable_formats(copying->from);
	db_use_portable_formats(copying->to);

	PGresult *arrays = db_rows(copying->from, query.data, NULL);

	for (int i = 0; i < capture->nkeys; i++)
		appendStringInfo(&keys, "%s unnest(%s::text[]) AS key%d", i > 0 ? "," : " FROM (SELECT",
						 PQgetvalue(arrays, 0, i), i);
	appendStringInfoString(&keys, ") AS texts)");
	PQclear(arrays);
	free(query.data);
	return keys.data;
}

/* The condition that row "r" has one of the keys in a relation like the log. */
static char *
has_key_in(const Capture *capture, const char *keys)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "EXISTS (SELECT FROM %s l", keys);
	for (int i = 0; i < capture->nkeys; i++)
		appendStringInfo(&sql, " %s r.%s::%s %s l.key%d", i > 0 ? "AND" : "WHERE",
						 capture->key[i].name, capture->key[i].type, capture->key[i].equals, i);
	appendStringInfoChar(&sql, ')');
	return sql.data;
}

/* The condition that a row of the log, or of the table, has a null in its key. */
static char *
has_null_key(const Capture *capture, bool of_log)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "false");
	for (int i = 0; i < capture->nkeys; i++)
	{
		if (capture->key[i].is_nullable && of_log)
			appendStringInfo(&sql, " OR key%d IS NULL", i);
		else if (capture->key[i].is_nullable)
			appendStringInfo(&sql, " OR r.%s IS NULL", capture->key[i].name);
	}
	return sql.data;
}

/*
 * The planner knows nothing of the log, and does not count on pruning in a nested
 * loop.  Left alone, it may read the whole table for a few keys.
 */
static void
insist_on_lookups(Db *db, bool insist)
{
	const char *value = insist ? "off" : "DEFAULT";

	db_do(db,
		  "SET LOCAL enable_hashjoin TO %s; SET LOCAL enable_mergejoin TO %s; SET LOCAL jit = off",
		  value, value);
}

/* Equality finds no null, so all rows with a null in their key count as one key. */
static void
replace_logged_rows(const Copying *copying, bool with_nulls)
{
	const Capture *capture = copying->capture;
	char *keys =
		copying->from == copying->to ? pg_strdup(capture->log) : logged_keys_as_text(copying);
	char *in_copy = has_key_in(capture, keys);
	char *in_source = has_key_in(capture, capture->log);
	char *nulls = with_nulls ? has_null_key(capture, false) : pg_strdup("false");
	char *query = psprintf("SELECT %s FROM %s r WHERE %s UNION ALL SELECT %s FROM %s r WHERE %s",
						   capture->columns, capture->source, in_source, capture->columns,
						   capture->source, nulls);

	insist_on_lookups(copying->to, copying->has_indexes);
	db_do(copying->to, "DELETE FROM %s r WHERE %s; DELETE FROM %s r WHERE %s", copying->copy,
		  in_copy, copying->copy, nulls);
	insist_on_lookups(copying->to, false);
	insist_on_lookups(copying->from, capture->is_indexed);
	(void) catch_up_send(copying, query, false);
	insist_on_lookups(copying->from, false);
	free(query);
	free(nulls);
	free(in_source);
	free(in_copy);
	free(keys);
}

/*
 * Applies and empties the log.  Returns its number of entries, or CATCH_UP_LOST.
 *
 * The source's transaction must have ONE_SNAPSHOT or have locked out writers, and
 * the trigger must not mirror meanwhile.  The copy's transaction has to commit first.
 */
int64
catch_up(const Copying *copying)
{
	const Capture *capture = copying->capture;
	char *nulls = has_null_key(capture, true);
	char *query =
		psprintf("SELECT count(*), bool_or(is_lost) AS is_lost, bool_or(%s) AS has_nulls FROM %s",
				 nulls, capture->log);
	PGresult *log = db_rows(copying->from, query, NULL);
	int64 entries = cell_is_true(log, 0, "is_lost") ? CATCH_UP_LOST : cell_number(log, 0, "count");

	if (entries > 0)
	{
		replace_logged_rows(copying, cell_is_true(log, 0, "has_nulls"));
		db_do(copying->from, "DELETE FROM %s", capture->log);
	}
	PQclear(log);
	free(query);
	free(nulls);
	return entries;
}

/* Given the entries of the last two rounds: is the rest best applied under a lock? */
bool
catch_up_is_close(int64 entries, int64 entries_before)
{
	return entries <= FEW_ENTRIES || (entries >= entries_before && entries <= CATCH_UP_UNDER_LOCK);
}

static PGresult *
sum_up(Db *db, const Capture *capture, const char *table)
{
	char *query =
		psprintf("SELECT count(*), sum(hashtextextended(ROW(%s)::text COLLATE \"C\", 0)) FROM %s",
				 capture->columns, table);

	db_use_portable_formats(db);
	db_do(db, "SET LOCAL row_security = off; SET LOCAL lc_monetary = 'C'");

	PGresult *sums = db_rows(db, query, NULL);

	db_do(db, "SET LOCAL lc_monetary TO DEFAULT");
	free(query);
	return sums;
}

/*
 * Do the source and the copy have the same rows, by their number and the sum of a
 * 64-bit hash of each?  Call it right after catch_up(), under the same snapshot.
 */
bool
catch_up_verify(const Copying *copying, int64 *rows)
{
	PGresult *ours = sum_up(copying->from, copying->capture, copying->capture->source);
	PGresult *theirs = sum_up(copying->to, copying->capture, copying->copy);
	bool are_equal = cell_equals(theirs, 0, "count", PQgetvalue(ours, 0, 0)) &&
					 cell_equals(theirs, 0, "sum", PQgetvalue(ours, 0, 1));

	*rows = cell_number(ours, 0, "count");
	PQclear(theirs);
	PQclear(ours);
	return are_equal;
}
