/*
 * connection.h
 *	  The process's connections, and the retries that follow their errors.
 */
#ifndef FURROW_CLI_CONNECTION_H
#define FURROW_CLI_CONNECTION_H

#include <pthread.h>

#include "shared/node.h"

/* The search_path that a connection's transaction has. */
typedef enum PathInUse
{
	PATH_OURS,
	PATH_USERS,
	PATH_WIDENED /* for one statement */
} PathInUse;

typedef struct Db
{
	PGconn *conn;
	const Node *node;

	/* Private to connection.c and db.c. */
	PGcancel *cancel;
	bool is_taken;
	pthread_t taker;
	PathInUse path;
	struct Db *next;
} Db;

/* The errors that may pass by themselves. */
typedef enum RetryReason
{
	RETRY_LOCKS = 1 << 0,	   /* deadlock, lock timeout, serialization failure */
	RETRY_CONNECTION = 1 << 1, /* with a node that we have reached before */
	RETRY_UNREACHED = 1 << 2,  /* the first connection to a node failed */
	RETRY_PATIENTLY = 1 << 3   /* with RETRY_LOCKS: lock timeouts don't count against --retries */
} RetryReason;

/* At the start of a command, a node that cannot be reached more likely has a wrong address. */
#define RETRY_AT_START (RETRY_LOCKS | RETRY_CONNECTION)
#define RETRY_ALL (RETRY_AT_START | RETRY_UNREACHED)

extern Db *db_adopt(PGconn *conn, const Node *node);
extern Db *db_take(const Node *node);
extern Db *db_take_spare(const Node *node);
extern void db_reserve(const Node *node, int count);
extern void db_release(Db *db);
extern void db_close_all(void);
extern void db_cancel_all(void);

extern _Noreturn void db_fail(Db *db, const PGresult *result);
extern void db_retry(const char *what, int reasons, void (*attempt)(void *), void *argument);
extern RetryReason retry_reason_of(const Db *db, const PGresult *result);
extern const char *error_field(const PGresult *result, int field);
extern char *without_newline(const char *message);

#endif /* FURROW_CLI_CONNECTION_H */
