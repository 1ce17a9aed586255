/*
 * db_private.h
 *	  What the files behind db.h need of each other.
 */
#ifndef FURROW_CLI_DB_PRIVATE_H
#define FURROW_CLI_DB_PRIVATE_H

#include "shared/db.h"

/* db_pool.c */
extern Db *pool_add(PGconn *conn, const Node *node);
extern void pool_close(bool idle_too);

/* db_retry.c */
extern RetryReason retry_reason_of(const Db *db, const PGresult *result);
extern const char *error_field(const PGresult *result, int field);
extern char *without_newline(const char *message);

#endif /* FURROW_CLI_DB_PRIVATE_H */
