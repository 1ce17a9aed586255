/*
 * output.h
 *	  Where an export's rows go: one stream, or a folder.
 */
#ifndef FURROW_CLI_OUTPUT_H
#define FURROW_CLI_OUTPUT_H

#include "export/split.h"

/* Few system calls, and still within the CPU's cache.  More than this is written as it comes. */
#define PLAIN_CHUNK (256 * 1024)

/* Takes the rows of one piece, from one thread. */
typedef struct Sink Sink;

typedef struct Bytes
{
	const char *data;
	size_t length;
} Bytes;

extern void output_open(void);
extern void output_start(int npieces, Bytes header, Bytes trailer);
extern void output_finish(const Split *split, const char *consistency);

extern Sink *sink_open(int piece, Bytes header);
extern void sink_add_rows(Sink *sink, const char *rows, size_t length, int64 count);
extern void sink_close(Sink *sink);

#endif /* FURROW_CLI_OUTPUT_H */
