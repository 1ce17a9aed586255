/*
 * db.h
 *	  Transactions and statements.
 */
#ifndef FURROW_CLI_DB_H
#define FURROW_CLI_DB_H

#include "shared/connection.h"
#include "shared/values.h"

/* What the first connection found out. */
typedef struct Cluster
{
	bool has_extension;
	bool is_yugabyte;
	bool standard_strings;
	const char *yb_schema;		/* where yb_hash_code() is */
	const char *current_schema; /* quoted, or NULL */
} Cluster;

#define READ_ONLY "ISOLATION LEVEL READ COMMITTED READ ONLY"
#define READ_WRITE "ISOLATION LEVEL READ COMMITTED READ WRITE"

/* The parameters of a query, none of them null. */
#define PARAMS(...) ((const char *const[]){__VA_ARGS__, NULL})
typedef const char *const *Params;

extern Cluster cluster;

extern void db_start(void);
extern const Node *db_start_other(const char *conninfo);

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

/* For a definition that a server has printed, with the result of definition_equality_schemas(). */
extern void db_do_seeing(Db *db, const char *schemas, const char *sql);
extern void db_do_each_seeing(Db *db, const char *schemas, PGresult *statements);
extern void db_send_seeing(Db *db, const char *schemas, const char *sql);
extern bool db_session_sees(Db *db, const char *schemas);

/* An operator that the user's search_path cannot shadow. */
#define OURS(symbol) " OPERATOR(pg_catalog." symbol ") "

/* For SQL with the user's text in it, which sees the user's search_path. */
extern PGresult *db_users_rows(Db *db, const char *sql, Params params);
extern char *db_users_error(Db *db, const char *sql);
extern PGresult *db_users_try(Db *db, const char *sql, char **error);
extern void db_users_send(Db *db, const char *sql);
extern int64 db_users_statement(Db *db, const char *sql);

extern int64 db_finish(Db *db);
extern void db_check_alive(Db *db);

extern char *db_identifier(Db *db, const char *name);
extern char *db_literal(Db *db, const char *text);

#endif /* FURROW_CLI_DB_H */
