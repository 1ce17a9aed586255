/*
 * db.h
 *	  Connections, transactions and retries.
 */
#ifndef FURROW_CLI_DB_H
#define FURROW_CLI_DB_H

#include <pthread.h>

#include "lib/stringinfo.h"
#include "shared/node.h"

typedef struct Db
{
	PGconn *conn;
	const Node *node;

	/* Private to db.c and db_pool.c. */
	PGcancel *cancel;
	bool is_taken;
	pthread_t taker;
	bool on_users_path;
	struct Db *next;
} Db;

/* What the first connection found out. */
typedef struct Cluster
{
	bool has_extension;
	bool is_yugabyte;
	bool standard_strings;
	const char *yb_schema;		/* where yb_hash_code() is */
	const char *current_schema; /* quoted, or NULL */
} Cluster;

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

#define READ_ONLY "ISOLATION LEVEL READ COMMITTED READ ONLY"
#define READ_WRITE "ISOLATION LEVEL READ COMMITTED READ WRITE"

/* The parameters of a query, none of them null. */
#define PARAMS(...) ((const char *const[]){__VA_ARGS__, NULL})
typedef const char *const *Params;

extern Cluster cluster;

extern void db_start(void);
extern const Node *db_start_other(const char *conninfo);
extern Db *db_take(const Node *node);
extern Db *db_take_spare(const Node *node);
extern void db_reserve(const Node *node, int count);
extern void db_release(Db *db);
extern void db_close_all(void);
extern void db_cancel_all(void);

extern void db_begin(Db *db, const char *mode);
extern Db *db_open(const Node *node, const char *mode);
extern void db_commit(Db *db);
extern void db_require_durable_commit(Db *db);
extern void db_rollback(Db *db);
extern void db_limit_lock_waits(Db *db, double seconds);
extern void db_use_portable_formats(Db *db);
extern void db_send_transaction(Db *db, const char *mode, const char *statements);
extern PGresult *db_await_transaction(Db *db);

/* For our own SQL, which sees only pg_catalog. */
extern void db_do(Db *db, const char *format, ...) pg_attribute_printf(2, 3);
extern PGresult *db_rows(Db *db, const char *sql, Params params);
extern char *db_value(Db *db, const char *sql, Params params);
extern bool db_has_row(Db *db, const char *sql, Params params);
extern void db_do_each(Db *db, PGresult *statements);

/* An operator that the user's search_path cannot shadow. */
#define OURS(symbol) " OPERATOR(pg_catalog." symbol ") "

/* For SQL with the user's text in it, which sees the user's search_path. */
extern PGresult *db_users_rows(Db *db, const char *sql, Params params);
extern char *db_users_error(Db *db, const char *sql);
extern PGresult *db_users_try(Db *db, const char *sql, char **error);
extern int64 db_users_statement(Db *db, const char *sql);

extern int64 db_finish_copy(Db *db);
extern void db_check_alive(Db *db);
extern _Noreturn void db_fail(Db *db, const PGresult *result);
extern void db_retry(const char *what, int reasons, void (*attempt)(void *), void *argument);

extern char *db_identifier(Db *db, const char *name);
extern char *db_literal(Db *db, const char *text);
extern void db_array_add(StringInfo array, const char *element);
extern char *db_array_finish(StringInfo array);
extern char *cell_text(const PGresult *result, int row, const char *column);
extern int64 cell_number(const PGresult *result, int row, const char *column);
extern bool cell_is_true(const PGresult *result, int row, const char *column);
extern bool cell_equals(const PGresult *result, int row, const char *column, const char *text);

#endif /* FURROW_CLI_DB_H */
