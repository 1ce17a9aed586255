/*
 * copy.h
 *	  Receives the messages of a COPY TO STDOUT with few system calls.
 */
#ifndef FURROW_CLI_COPY_H
#define FURROW_CLI_COPY_H

#include "shared/db.h"

/* Start it as {.db = db}. */
typedef struct CopyReader
{
	Db *db;
	size_t batch; /* bytes handed out since the last read */
	int sleep;	  /* before the next read, in microseconds */
} CopyReader;

/* Whole messages, one after another.  Start it as {0}, and free "data" at the end. */
typedef struct CopyBlock
{
	char *data;
	size_t length;
	size_t room;
	int64 count; /* of the messages; one that just fills the room is missed */
} CopyBlock;

extern int copy_receive(CopyReader *reader, char **message);
extern bool copy_receive_block(CopyReader *reader, CopyBlock *block, size_t enough);

#endif /* FURROW_CLI_COPY_H */
