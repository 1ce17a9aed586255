/*
 * locks.h
 *	  Takes exclusive locks on tables that are in use, without harm to their clients.
 */
#ifndef FURROW_CLI_LOCKS_H
#define FURROW_CLI_LOCKS_H

#include "shared/db.h"

typedef enum LockOut
{
	LOCK_OUT_WRITERS, /* EXCLUSIVE */
	LOCK_OUT_EVERYONE /* ACCESS EXCLUSIVE */
} LockOut;

extern void locks_take(Db *db, const char *relations, LockOut whom);
extern bool locks_try(Db *db, const char *relations, LockOut whom);
extern int locks_retry_reasons(void);

#endif /* FURROW_CLI_LOCKS_H */
