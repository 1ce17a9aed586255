/*
 * alter_log.h
 *	  Each server's record of the last change that "alter" has made to a placed table.
 */
#ifndef FURROW_CLI_ALTER_LOG_H
#define FURROW_CLI_ALTER_LOG_H

#include "shared/table.h"

typedef struct Alteration
{
	const char *schema; /* of the log, the same on every server */
	const char *id;
	const char *statement;
	const char *identity;
	bool is_recorded; /* by an earlier attempt */
	bool is_on_coordinator;
	bool is_finished;
	bool is_latest; /* no other DDL has touched the coordinator's table since */
} Alteration;

extern Alteration *alter_log_find(Db *db, const Table *table);
extern void alter_log_refuse_unfinished(Db *db, const Table *table);
extern void alter_log_create(Db *db, const char *schema, const Table *table);
extern bool alter_log_add(Db *db, const Alteration *alteration, const Table *table);
extern void alter_log_mark_coordinator(Db *db, const Alteration *alteration);
extern void alter_log_mark_finished(Db *db, const Alteration *alteration);
extern void alter_log_forget(Db *db, const Alteration *alteration);

#endif /* FURROW_CLI_ALTER_LOG_H */
