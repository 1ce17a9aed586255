/*
 * connection.c
 *	  The process's connections, and the retries that follow their errors.
 *
 * A connection is idle, or taken by one thread.  An error that may pass unwinds
 * to db_retry(), if the thread is inside one, and any other ends the program.
 */
#include "postgres_fe.h"

#include <poll.h>
#include <setjmp.h>

#include "common/pg_prng.h"
#include "shared/connection.h"
#include "shared/options.h"
#include "shared/report.h"

/* A connection that takes longer to answer its first query is waiting in a pooler's queue. */
#define SPARE_ANSWER_MS 2000

/* Changed only while failure is held, so that a failing thread can walk it. */
static Db *connections;

/* The pause before a retry doubles from the first to the last, in seconds. */
#define FIRST_PAUSE 0.1
#define LAST_PAUSE 10.0

typedef struct Retry
{
	const char *what;
	int reasons; /* that are worth another attempt */
	int count;
	int excused; /* of those, how many don't count against --retries */
	RetryReason met;
	jmp_buf unwind;
} Retry;

static _Thread_local Retry *current_retry;

/* A copy of one of libpq's messages, which end with a newline. */
char *
without_newline(const char *message)
{
	size_t length = strlen(message);

	return pnstrdup(message, length > 0 && message[length - 1] == '\n' ? length - 1 : length);
}

/* A field of an error, or "" if there is none. */
const char *
error_field(const PGresult *result, int field)
{
	const char *value = PQresultErrorField(result, field);

	return value != NULL ? value : "";
}

/*
 * Classifies an error, which is the connection's own if "result" is NULL.  0
 * means that it lasts.
 */
RetryReason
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

/* Takes a new connection for this thread, or fails if it is bad. */
Db *
db_adopt(PGconn *conn, const Node *node)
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

	return db != NULL ? db : db_adopt(connect_to(node), node);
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
		db_release(db_adopt(conn, node));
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
		return db_adopt(conn, node);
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
