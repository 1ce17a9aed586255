/*
 * db_pool.c
 *	  The process's connections, each idle or taken by one thread.
 */
#include "postgres_fe.h"

#include <poll.h>

#include "shared/db_private.h"
#include "shared/options.h"
#include "shared/report.h"

/* A connection that takes longer to answer its first query is waiting in a pooler's queue. */
#define SPARE_ANSWER_MS 2000

/* Changed only while failure is held, so that a failing thread can walk it. */
static Db *connections;

static void
print_notice(void *unused, const char *message)
{
	char *line = without_newline(message);

	warn("the server says: %s", line);
	free(line);
}

/* Takes a new connection for this thread, or fails if it is bad. */
Db *
pool_add(PGconn *conn, const Node *node)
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

	return db != NULL ? db : pool_add(connect_to(node), node);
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
		db_release(pool_add(conn, node));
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
		return pool_add(conn, node);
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
void
pool_close(bool idle_too)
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
	pool_close(true);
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
