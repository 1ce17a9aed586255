/*
 * db.c
 *	  Connections, transactions and retries.
 *
 * Every statement runs in a transaction, every setting is SET LOCAL, and no
 * statement has a name.  So a pooler may hand each transaction another backend.
 *
 * No function here returns an error.  One that may pass unwinds to db_retry(),
 * if the thread is inside one, and any other ends the program.
 */
#include "postgres_fe.h"

#include <poll.h>
#include <setjmp.h>

#include "common/pg_prng.h"
#include "shared/db.h"
#include "lib/stringinfo.h"
#include "shared/options.h"
#include "shared/report.h"

#define OUR_PATH "pg_catalog, pg_temp"

/* The pause before a retry doubles from the first to the last, in seconds. */
#define FIRST_PAUSE 0.1
#define LAST_PAUSE 10.0

/* A connection that takes longer to answer its first query is waiting in a pooler's queue. */
#define SPARE_ANSWER_MS 2000

typedef struct Retry
{
	const char *what;
	int reasons; /* that are worth another attempt */
	int count;
	int excused; /* of those, how many don't count against --retries */
	RetryReason met;
	jmp_buf unwind;
} Retry;

Cluster cluster;

/* Changed only while failure is held, so that a failing thread can walk it. */
static Db *connections;

/* The coordinator's settings, which give the user's SQL its meaning on every node. */
static char *users_path = OUR_PATH;
static char *users_settings = "";
static bool can_check_client;

static _Thread_local Retry *current_retry;

static char *
without_newline(const char *message)
{
	size_t length = strlen(message);

	return pnstrdup(message, length > 0 && message[length - 1] == '\n' ? length - 1 : length);
}

/* A field of an error, or "" if there is none. */
static const char *
error_field(const PGresult *result, int field)
{
	const char *value = PQresultErrorField(result, field);

	return value != NULL ? value : "";
}

/*
 * Classifies an error, which is the connection's own if "result" is NULL.  0
 * means that it lasts.
 */
static RetryReason
retry_reason_of(const Db *db, const PGresult *result)
{
	const char *state = error_field(result, PG_DIAG_SQLSTATE);
	const char *severity = error_field(result, PG_DIAG_SEVERITY_NONLOCALIZED);

	if (!db->node->was_reached)
		return RETRY_UNREACHED;
	if (severity[0] == '\0')
		severity = error_field(result, PG_DIAG_SEVERITY);

	/*
	 * PQstatus() changes only when libpq reads the end of the stream.  Before
	 * that, a failed write is an error without a SQLSTATE, and the last words of
	 * a server or a pooler are FATAL.
	 */
	if (PQstatus(db->conn) != CONNECTION_OK || state[0] == '\0' || strcmp(severity, "FATAL") == 0 ||
		strcmp(severity, "PANIC") == 0)
		return RETRY_CONNECTION;

	/* postgres_fdw passes these on for its own connections.  08P01 is a malformed request. */
	if (strncmp(state, "57P0", 4) == 0 || strncmp(state, "080", 3) == 0)
		return RETRY_CONNECTION;
	if (strcmp(state, "40001") == 0 || strcmp(state, "40P01") == 0 || strcmp(state, "55P03") == 0)
		return RETRY_LOCKS;
	return 0;
}

/* NOWAIT has the same SQLSTATE, and the message may be in any language. */
static bool
is_lock_timeout(const PGresult *result)
{
	return strcmp(error_field(result, PG_DIAG_SQLSTATE), "55P03") == 0 &&
		   strcmp(error_field(result, PG_DIAG_SOURCE_FUNCTION), "ProcessInterrupts") == 0;
}

/*
 * Reports a failed result, or the connection's last error if "result" is NULL.
 * Unwinds to db_retry() if that may help, and otherwise ends the program.
 */
void
db_fail(Db *db, const PGresult *result)
{
	const char *message = PQresultErrorMessage(result);
	RetryReason reason = retry_reason_of(db, result);
	Retry *retry = current_retry;
	char *cause = without_newline(message[0] != '\0' ? message : PQerrorMessage(db->conn));

	if (db->node != &coordinator)
		cause = psprintf("on %s: %s", db->node->label, cause);
	if (retry != NULL && (retry->reasons & RETRY_PATIENTLY) && is_lock_timeout(result))
		retry->excused++;
	if (retry != NULL && (retry->reasons & reason) &&
		retry->count - retry->excused < options.retries)
	{
		warn("retrying %s: %.*s", retry->what, (int) strcspn(cause, "\n"), cause);
		retry->met = reason;
		longjmp(retry->unwind, 1);
	}
	if (retry != NULL)
		cause = psprintf("%s failed: %s", retry->what, cause);
	fail(reason & (RETRY_CONNECTION | RETRY_UNREACHED) ? EXIT_CONNECTION : EXIT_SERVER, "%s",
		 cause);
}

static void
print_notice(void *unused, const char *message)
{
	char *line = without_newline(message);

	warn("the server says: %s", line);
	free(line);
}

static Db *
register_connection(PGconn *conn, const Node *node)
{
	Db *db = pg_malloc(sizeof(Db));

	hold_failure();
	*db = (Db){conn, node, PQgetCancel(conn), true, pthread_self(), false, connections};
	connections = db;
	allow_failure();

	if (PQstatus(conn) != CONNECTION_OK)
		db_fail(db, NULL);
	unconstify(Node *, node)->was_reached = true;
	PQsetNoticeProcessor(conn, print_notice, NULL);
	return db;
}

static PGconn *
connect_to(const Node *node)
{
	return PQconnectdbParams(node->keywords, node->values, false);
}

/* Takes an idle connection to the node for this thread, or makes a new one. */
Db *
db_take(const Node *node)
{
	hold_failure();

	Db *db = connections;

	while (db != NULL && (db->is_taken || db->node != node))
		db = db->next;
	if (db != NULL)
	{
		db->is_taken = true;
		db->taker = pthread_self();
	}
	allow_failure();

	return db != NULL ? db : register_connection(connect_to(node), node);
}

/*
 * After a connection to the node was refused, tells whether it is full.  libpq
 * gives no SQLSTATE for that, but a server that still answers on an earlier
 * connection and is not shutting down has not restarted, so it must be.
 */
static bool
is_full(const Node *node)
{
	Db *earlier = connections;

	while (earlier != NULL && earlier->node != node)
		earlier = earlier->next;
	if (earlier == NULL || PQpingParams(node->keywords, node->values, false) != PQPING_OK)
		return false;

	PGresult *answer = PQexec(earlier->conn, "");
	bool has_answered = PQresultStatus(answer) == PGRES_EMPTY_QUERY;

	PQclear(answer);
	return has_answered;
}

/*
 * Sees to it that this many connections are idle, so that a server with too few
 * refuses us before any work is done.  No other thread may be running.
 */
void
db_reserve(const Node *node, int count)
{
	int open = 0;

	for (const Db *db = connections; db != NULL; db = db->next)
	{
		open += db->node == node;
		count += db->node == node && db->is_taken;
	}
	for (; open < count; open++)
	{
		PGconn *conn = connect_to(node);

		if (PQstatus(conn) != CONNECTION_OK && is_full(node))
			fail(EXIT_REFUSED,
				 "--jobs %d needs %d connections to %s, but got only %d: %s" HINT
				 "Lower --jobs, or raise max_connections or the CONNECTION LIMIT.",
				 options.jobs, count, node->label, open, without_newline(PQerrorMessage(conn)));
		db_release(register_connection(conn, node));
	}
}

/* Runs an empty statement, and returns false unless that succeeds within SPARE_ANSWER_MS. */
static bool
answers_soon(PGconn *conn)
{
	struct pollfd input = {.fd = PQsocket(conn), .events = POLLIN};

	if (!PQsendQuery(conn, "SELECT") || poll(&input, 1, SPARE_ANSWER_MS) != 1)
		return false;

	PGresult *result;
	bool succeeded = true;

	while ((result = PQgetResult(conn)) != NULL)
	{
		succeeded &= PQresultStatus(result) == PGRES_TUPLES_OK;
		PQclear(result);
	}
	return succeeded;
}

/*
 * Makes and takes one more connection, for work that can do without it.  Returns
 * NULL if the server refuses, or if a pooler accepts but has no backend to give.
 */
Db *
db_take_spare(const Node *node)
{
	PGconn *conn = connect_to(node);

	if (PQstatus(conn) == CONNECTION_OK && answers_soon(conn))
		return register_connection(conn, node);
	PQfinish(conn);
	return NULL;
}

void
db_release(Db *db)
{
	hold_failure();
	db->is_taken = false;
	allow_failure();
}

/* Closes the connections that this thread has taken, and perhaps the idle ones. */
static void
close_connections(bool idle_too)
{
	hold_failure();
	for (Db **link = &connections; *link != NULL;)
	{
		Db *db = *link;

		if (db->is_taken ? !pthread_equal(db->taker, pthread_self()) : !idle_too)
		{
			link = &db->next;
			continue;
		}
		*link = db->next;
		PQfreeCancel(db->cancel);
		PQfinish(db->conn);
		free(db);
	}
	allow_failure();
}

/*
 * Closes every connection.  No other thread may be running.  Open transactions are
 * rolled back first, because a pooler would discard their backends.
 */
void
db_close_all(void)
{
	for (Db *db = connections; db != NULL; db = db->next)
	{
		if (PQtransactionStatus(db->conn) == PQTRANS_INTRANS)
			PQclear(PQexec(db->conn, "ROLLBACK"));
	}
	close_connections(true);
}

/* Cancels the queries of all threads.  Only the thread that is failing may call it. */
void
db_cancel_all(void)
{
	char ignored[256];

	for (Db *db = connections; db != NULL; db = db->next)
	{
		if (db->is_taken && db->cancel != NULL)
			(void) PQcancel(db->cancel, ignored, sizeof(ignored));
	}
}

static void
pause_before(const Retry *retry)
{
	double pause = FIRST_PAUSE;
	pg_prng_state jitter;

	for (int i = 0; i < retry->count && pause < LAST_PAUSE; i++)
		pause = Min(pause * 2, LAST_PAUSE);

	/* A random share keeps two sides of a deadlock from retrying at the same moment. */
	pg_prng_seed(&jitter, (uint64) (uintptr_t) retry + retry->count);
	pg_usleep((long) (pause * (0.5 + pg_prng_double(&jitter) / 2) * 1e6));
}

static bool
succeeds(Retry *retry, void (*attempt)(void *), void *argument)
{
	if (setjmp(retry->unwind) != 0)
		return false;
	attempt(argument);
	return true;
}

/*
 * Calls "attempt" until it ends without an error of the given kinds.  In between, the thread
 * loses its connections, and with them its transactions and locks.
 */
void
db_retry(const char *what, int reasons, void (*attempt)(void *), void *argument)
{
	Retry retry = {.what = what, .reasons = reasons};

	Assert(current_retry == NULL);
	for (current_retry = &retry; !succeeds(&retry, attempt, argument); retry.count++)
	{
		close_connections(retry.met == RETRY_CONNECTION);
		pause_before(&retry);
	}
	current_retry = NULL;
}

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

static void
choose_path(Db *db, bool users)
{
	if (db->on_users_path == users)
		return;

	char *sql = psprintf("SET LOCAL search_path = %s", users ? users_path : OUR_PATH);

	PQclear(checked(db, PQexec(db->conn, sql)));
	db->on_users_path = users;
	free(sql);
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
	PQclear(checked(db, PQexec(db->conn, sql.data)));
	free(sql.data);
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

/* Reads a statement's results to their end, and returns how many rows it handled. */
static int64
drain(Db *db)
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

/* Runs the user's SQL, discarding its rows one at a time.  Returns how many it handled. */
int64
db_users_statement(Db *db, const char *sql)
{
	choose_path(db, true);
	if (!PQsendQueryParams(db->conn, sql, 0, NULL, NULL, NULL, NULL, 0) ||
		!PQsetSingleRowMode(db->conn))
		db_fail(db, NULL);
	return drain(db);
}

/* Reads the result of a COPY whose data has ended, and returns its number of rows. */
int64
db_finish_copy(Db *db)
{
	return drain(db);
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

void
db_begin(Db *db, const char *mode)
{
	char *begin = begin_statements(db, mode);

	db->on_users_path = false;
	db_do(db, "%s", begin);
	free(begin);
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
	db_release(register_connection(node_connect_first(), &coordinator));
	db_retry("the start", RETRY_CONNECTION, describe_cluster, NULL);
}

/* Likewise for a second server that the user has named, after db_start(). */
const Node *
db_start_other(const char *conninfo)
{
	const Node *node;
	PGconn *conn = node_connect_other(conninfo, &node);

	db_release(register_connection(conn, node));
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

/* Adds to the text of an array, for a parameter.  "array" starts out empty. */
void
db_array_add(StringInfo array, const char *element)
{
	appendStringInfoString(array, array->len == 0 ? "{\"" : ",\"");
	for (; *element != '\0'; element++)
	{
		if (*element == '"' || *element == '\\')
			appendStringInfoChar(array, '\\');
		appendStringInfoChar(array, *element);
	}
	appendStringInfoChar(array, '"');
}

char *
db_array_finish(StringInfo array)
{
	appendStringInfoString(array, array->len == 0 ? "{}" : "}");
	return array->data;
}

/* A copy, or NULL for a null. */
char *
cell_text(const PGresult *result, int row, const char *column)
{
	int number = PQfnumber(result, column);

	Assert(number >= 0);
	return PQgetisnull(result, row, number) ? NULL : pg_strdup(PQgetvalue(result, row, number));
}

/* A null counts as 0. */
int64
cell_number(const PGresult *result, int row, const char *column)
{
	return strtoll(PQgetvalue(result, row, PQfnumber(result, column)), NULL, 10);
}

bool
cell_is_true(const PGresult *result, int row, const char *column)
{
	return PQgetvalue(result, row, PQfnumber(result, column))[0] == 't';
}

/* A null counts as empty. */
bool
cell_equals(const PGresult *result, int row, const char *column, const char *text)
{
	return strcmp(PQgetvalue(result, row, PQfnumber(result, column)), text) == 0;
}
