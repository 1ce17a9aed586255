/*
 * db.c
 *	  Transactions and statements.
 *
 * Every statement runs in a transaction, every setting is SET LOCAL, and no
 * statement has a name.  So a pooler may hand each transaction another backend.
 * Errors are not returned, but go to db_fail().
 */
#include "postgres_fe.h"

#include "shared/db.h"
#include "shared/options.h"
#include "shared/report.h"

#define OUR_PATH "pg_catalog, pg_temp"

Cluster cluster;

/* The coordinator's settings, which give the user's SQL its meaning on every node. */
static char *users_path = OUR_PATH;
static char *users_settings = "";
static bool can_check_client;

static bool
has_failed(const PGresult *result)
{
	ExecStatusType status = PQresultStatus(result);

	return status == PGRES_FATAL_ERROR || status == PGRES_BAD_RESPONSE;
}

static PGresult *
checked(Db *db, PGresult *result)
{
	if (has_failed(result))
		db_fail(db, result);
	return result;
}

/* Runs our own SQL, which may be several statements, and frees it. */
static void
execute_and_free(Db *db, char *sql)
{
	PQclear(checked(db, PQexec(db->conn, sql)));
	free(sql);
}

static void
choose_path(Db *db, bool users)
{
	PathInUse wanted = users ? PATH_USERS : PATH_OURS;

	if (db->path != wanted)
		execute_and_free(db, psprintf("SET LOCAL search_path = %s", users ? users_path : OUR_PATH));
	db->path = wanted;
}

/* A path for SQL that a server has printed for us, so that no schema may come before pg_catalog. */
static void
widen_path(Db *db, const char *schemas, bool users)
{
	execute_and_free(db, psprintf("SET LOCAL search_path = pg_catalog, %s %s%spg_temp", schemas,
								  users ? users_path : "", users ? ", " : ""));
	db->path = PATH_WIDENED;
}

static void
send_statement(Db *db, const char *sql)
{
	if (!PQsendQueryParams(db->conn, sql, 0, NULL, NULL, NULL, NULL, 0) ||
		!PQsetSingleRowMode(db->conn))
		db_fail(db, NULL);
}

/* Unlike PQexec(), this cannot be made to run a second statement. */
static PGresult *
execute(Db *db, bool users, const char *sql, Params params)
{
	int count = 0;

	while (params != NULL && params[count] != NULL)
		count++;
	choose_path(db, users);
	return PQexecParams(db->conn, sql, count, NULL, params, NULL, NULL, 0);
}

void
db_do(Db *db, const char *format, ...)
{
	StringInfoData sql;
	int needed = 0;

	initStringInfo(&sql);
	do
	{
		va_list arguments;

		enlargeStringInfo(&sql, needed);
		va_start(arguments, format);
		needed = appendStringInfoVA(&sql, format, arguments);
		va_end(arguments);
	} while (needed > 0);

	choose_path(db, false);
	execute_and_free(db, sql.data);
}

PGresult *
db_rows(Db *db, const char *sql, Params params)
{
	return checked(db, execute(db, false, sql, params));
}

/* The first value of the first row, or NULL. */
char *
db_value(Db *db, const char *sql, Params params)
{
	PGresult *result = db_rows(db, sql, params);
	bool is_null = PQntuples(result) == 0 || PQgetisnull(result, 0, 0);
	char *value = is_null ? NULL : pg_strdup(PQgetvalue(result, 0, 0));

	PQclear(result);
	return value;
}

/* Does the query return a row? */
bool
db_has_row(Db *db, const char *sql, Params params)
{
	PGresult *result = db_rows(db, sql, params);
	bool found = PQntuples(result) > 0;

	PQclear(result);
	return found;
}

/* Runs the statements that a query has returned, and frees them. */
void
db_do_each(Db *db, PGresult *statements)
{
	for (int i = 0; i < PQntuples(statements); i++)
		PQclear(db_rows(db, PQgetvalue(statements, i, 0), NULL));
	PQclear(statements);
}

/* Runs SQL that sees some schemas after pg_catalog.  Each of their names is followed by a comma. */
void
db_do_seeing(Db *db, const char *schemas, const char *sql)
{
	widen_path(db, schemas, false);
	PQclear(checked(db, PQexec(db->conn, sql)));
}

/* Likewise for the statements that a query has returned, which it frees. */
void
db_do_each_seeing(Db *db, const char *schemas, PGresult *statements)
{
	for (int i = 0; i < PQntuples(statements); i++)
		db_do_seeing(db, schemas, PQgetvalue(statements, i, 0));
	PQclear(statements);
}

/* Starts to build an index.  Its expressions' functions may also rely on the user's search_path. */
void
db_send_seeing(Db *db, const char *schemas, const char *sql)
{
	widen_path(db, schemas, true);
	send_statement(db, sql);
}

/* Does a statement outside our transactions, which cannot be given a path, see these schemas? */
bool
db_session_sees(Db *db, const char *schemas)
{
	PGresult *own = checked(db, PQexec(db->conn, "SET LOCAL search_path TO DEFAULT;"
												 "SELECT pg_catalog.current_schemas(true)"));

	widen_path(db, schemas, false);

	PGresult *wanted = checked(db, PQexec(db->conn, "SELECT current_schemas(true)"));
	bool sees = db_has_row(db, "SELECT WHERE $1::name[] @> $2",
						   PARAMS(PQgetvalue(own, 0, 0), PQgetvalue(wanted, 0, 0)));

	PQclear(own);
	PQclear(wanted);
	return sees;
}

PGresult *
db_users_rows(Db *db, const char *sql, Params params)
{
	return checked(db, execute(db, true, sql, params));
}

/*
 * Runs the user's SQL and returns the server's error message, or NULL if it
 * succeeded.  After an error the caller must roll back.
 */
char *
db_users_error(Db *db, const char *sql)
{
	PGresult *result = execute(db, true, sql, NULL);
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);

	if (has_failed(result) && (message == NULL || retry_reason_of(db, result) != 0))
		db_fail(db, result);

	char *error = has_failed(result) ? pg_strdup(message) : NULL;

	PQclear(result);
	return error;
}

/*
 * Runs a query under a savepoint, which is rolled back with the query's locks.
 * If the server rejects it, returns NULL and sets *error.
 */
PGresult *
db_users_try(Db *db, const char *sql, char **error)
{
	PQclear(db_users_rows(db, "SAVEPOINT furrow_try", NULL));

	PGresult *result = execute(db, true, sql, NULL);

	if (has_failed(result))
	{
		if (retry_reason_of(db, result) != 0)
			db_fail(db, result);
		*error = pg_strdup(error_field(result, PG_DIAG_MESSAGE_PRIMARY));
		PQclear(result);
		result = NULL;
	}
	PQclear(checked(db, PQexec(db->conn, "ROLLBACK TO furrow_try; RELEASE furrow_try")));
	return result;
}

/* Waits for the end of a statement that was sent, or of a COPY.  Returns its number of rows. */
int64
db_finish(Db *db)
{
	PGresult *result;
	int64 rows = 0;

	while ((result = PQgetResult(db->conn)) != NULL)
	{
		rows += strtoll(PQcmdTuples(checked(db, result)), NULL, 10);
		PQclear(result);
	}
	return rows;
}

void
db_users_send(Db *db, const char *sql)
{
	choose_path(db, true);
	send_statement(db, sql);
}

/* Runs the user's SQL, discarding its rows one at a time.  Returns how many it handled. */
int64
db_users_statement(Db *db, const char *sql)
{
	db_users_send(db, sql);
	return db_finish(db);
}

/* Fails if the server has closed this connection, which must not be running a query. */
void
db_check_alive(Db *db)
{
	if (!PQconsumeInput(db->conn))
		db_fail(db, NULL);
}

/*
 * The statements that begin a transaction that none of the server's timeouts applies
 * to, and that the server aborts soon after this process dies.
 */
static char *
begin_statements(const Db *db, const char *mode)
{
	int version = PQserverVersion(db->conn);

	return psprintf("BEGIN %s; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;"
					"SET LOCAL idle_in_transaction_session_timeout = 0; %s%s%s"
					"SET LOCAL client_min_messages = warning; SET LOCAL search_path = " OUR_PATH,
					mode, version >= 170000 ? "SET LOCAL transaction_timeout = 0;" : "",
					version >= 150000 && can_check_client && !db->node->is_unrelated
						? "SET LOCAL client_connection_check_interval = '1s';"
						: "",
					db->node != &coordinator && !db->node->is_unrelated ? users_settings : "");
}

static void
db_begin(Db *db, const char *mode)
{
	execute_and_free(db, begin_statements(db, mode));
	db->path = PATH_OURS;
}

/*
 * Starts a whole transaction of our own statements, without waiting for it.  It
 * travels as one message, so it holds a pooler's backend only while it runs.
 */
void
db_send_transaction(Db *db, const char *mode, const char *statements)
{
	char *begin = begin_statements(db, mode);
	char *whole = psprintf("%s; %s; COMMIT", begin, statements);

	if (!PQsendQuery(db->conn, whole))
		db_fail(db, NULL);
	free(whole);
	free(begin);
}

/* Waits for the end of that transaction, and returns the rows of its last query. */
PGresult *
db_await_transaction(Db *db)
{
	PGresult *rows = NULL;
	PGresult *result;

	while ((result = PQgetResult(db->conn)) != NULL)
	{
		if (PQresultStatus(checked(db, result)) == PGRES_TUPLES_OK)
		{
			PQclear(rows);
			rows = result;
		}
		else
			PQclear(result);
	}
	return rows;
}

/* Takes a connection and begins a transaction.  Committing or rolling back releases it. */
Db *
db_open(const Node *node, const char *mode)
{
	Db *db = db_take(node);

	db_begin(db, mode);
	return db;
}

/*
 * Commits and releases the connection.  Deferred triggers run here, so the user's
 * search_path is put back first.
 */
void
db_commit(Db *db)
{
	PQclear(checked(db, execute(db, true, "COMMIT", NULL)));
	db_release(db);
}

void
db_rollback(Db *db)
{
	PQclear(checked(db, PQexec(db->conn, "ROLLBACK")));
	db_release(db);
}

/*
 * Makes this transaction's COMMIT wait for the WAL to be flushed, even under
 * synchronous_commit = off.  It is needed where the next step is on another
 * server.
 */
void
db_require_durable_commit(Db *db)
{
	db_do(db, "SELECT set_config('synchronous_commit', 'on', true) "
			  "WHERE current_setting('synchronous_commit') = 'off'");
}

/* Sets lock_timeout for the rest of the transaction.  0 means no limit. */
void
db_limit_lock_waits(Db *db, double seconds)
{
	db_do(db, "SET LOCAL lock_timeout = %d", seconds > 0 ? Max((int) (seconds * 1000), 1) : 0);
}

/* Makes values print so that any server reads them back the same. */
void
db_use_portable_formats(Db *db)
{
	db_do(db, "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres;"
			  "SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex;"
			  "SET LOCAL xmloption = content");
}

/* Fills in "cluster", and notes the user's settings. */
static void
describe_cluster(void *unused)
{
	Db *db = db_take(&coordinator);

	/* A transaction of its own, since ours replace what it asks for. */
	PGresult *path = checked(
		db,
		PQexec(db->conn, "SELECT pg_catalog.current_schemas(false), pg_catalog.current_schema()"));

	db_begin(db, READ_ONLY);

	PGresult *found = db_rows(
		db,
		"SELECT coalesce((SELECT string_agg(quote_ident(s), ', ') FROM unnest($1::text[]) s), "
		"        quote_literal('')) AS path,"
		"    quote_ident(nullif($2, '')) AS current_schema,"
		"    (SELECT string_agg(format('SET LOCAL %s = %L;', name, current_setting(name)), '')"
		"     FROM unnest('{DateStyle, IntervalStyle, TimeZone, standard_conforming_strings,"
		"        default_text_search_config, extra_float_digits, bytea_output, array_nulls,"
		"        transform_null_equals, timezone_abbreviations}'::text[]) name) AS settings,"
		"    current_setting('standard_conforming_strings')::bool AS standard_strings,"
		"    version() ~ '-YB-' AS is_yugabyte,"
		"    version() ~ 'linux|bsd|darwin' AS can_check_client,"
		"    EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_furrow') AS has_extension",
		PARAMS(PQgetvalue(path, 0, 0), PQgetvalue(path, 0, 1)));

	users_path = cell_text(found, 0, "path");
	users_settings = cell_text(found, 0, "settings");
	cluster = (Cluster){
		.has_extension = cell_is_true(found, 0, "has_extension"),
		.is_yugabyte = options.yugabyte || cell_is_true(found, 0, "is_yugabyte"),
		.standard_strings = cell_is_true(found, 0, "standard_strings"),
		.current_schema = cell_text(found, 0, "current_schema"),
	};
	cluster.yb_schema = cluster.has_extension ? "furrow" : "pg_catalog";
	can_check_client = cell_is_true(found, 0, "can_check_client") && !cluster.is_yugabyte;
	PQclear(found);
	PQclear(path);
	db_commit(db);
}

/* Makes the first connection, which is not retried: the address or the password may be wrong. */
void
db_start(void)
{
	db_release(db_adopt(node_connect_first(), &coordinator));
	db_retry("the start", RETRY_CONNECTION, describe_cluster, NULL);
}

/* Likewise for a second server that the user has named, after db_start(). */
const Node *
db_start_other(const char *conninfo)
{
	const Node *node;
	PGconn *conn = node_connect_other(conninfo, &node);

	db_release(db_adopt(conn, node));
	return node;
}

static char *
escaped(Db *db, char *result)
{
	/* The text is not valid UTF-8, which no retry would mend. */
	if (result == NULL)
		fail(EXIT_SERVER, "%s", without_newline(PQerrorMessage(db->conn)));
	return result;
}

char *
db_identifier(Db *db, const char *name)
{
	return escaped(db, PQescapeIdentifier(db->conn, name, strlen(name)));
}

char *
db_literal(Db *db, const char *text)
{
	return escaped(db, PQescapeLiteral(db->conn, text, strlen(text)));
}
