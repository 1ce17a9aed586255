/*
 * catch_up.h
 *	  Brings a copy up to date with the log of a capture, and verifies it.
 */
#ifndef FURROW_CLI_CATCH_UP_H
#define FURROW_CLI_CATCH_UP_H

#include "shared/capture.h"

/* The mode of the source's transaction, unless writers are locked out. */
#define ONE_SNAPSHOT "ISOLATION LEVEL REPEATABLE READ READ WRITE"

/* More entries than this are not applied while clients wait. */
#define CATCH_UP_UNDER_LOCK 5000

/* Instead of a number of entries: the trigger has missed a change, and the copy is useless. */
#define CATCH_UP_LOST (-1)

/* Of a step that has locked the table. */
typedef enum Outcome
{
	OUTCOME_DONE,
	OUTCOME_AGAIN,	/* what is in the log has to be applied first */
	OUTCOME_ALTERED /* DDL has made the copy useless */
} Outcome;

/* "from" and "to" are one connection if the source and the copy are in one database. */
typedef struct Copying
{
	const Capture *capture;
	Db *from;
	Db *to;
	const char *copy;
	bool has_indexes; /* the copy's have been built */
} Copying;

extern void catch_up_write_steadily(Db *db);
extern int64 catch_up_send(const Copying *copying, const char *query, bool freeze);
extern int64 catch_up(const Copying *copying);
extern bool catch_up_is_close(int64 entries, int64 entries_before);
extern bool catch_up_verify(const Copying *copying, int64 *rows);

#endif /* FURROW_CLI_CATCH_UP_H */
