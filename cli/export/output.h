/*
 * output.h
 *	  Where an export's rows go: one stream, or a folder.
 */
#ifndef FURROW_CLI_OUTPUT_H
#define FURROW_CLI_OUTPUT_H

#include "export/split.h"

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

extern Sink *sink_open(int piece);
extern void sink_add_row(Sink *sink, const char *row, size_t length);
extern void sink_close(Sink *sink);

#endif /* FURROW_CLI_OUTPUT_H */
