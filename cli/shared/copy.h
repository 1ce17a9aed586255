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
} CopyReader;

extern int copy_receive(CopyReader *reader, char **message);

#endif /* FURROW_CLI_COPY_H */
