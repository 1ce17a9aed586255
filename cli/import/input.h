/*
 * input.h
 *	  Reads one of the folder's files, and decompresses it.
 */
#ifndef FURROW_CLI_INPUT_H
#define FURROW_CLI_INPUT_H

#include "import/manifest.h"
#include "shared/checksum.h"

typedef struct Input Input;

extern void input_stat(const Part *part, struct stat *status);
extern Input *input_open(const Part *part, Compression compression, Checksum *checksum);
extern size_t input_read(Input *input, const char **data);
extern void input_close(Input *input);

#endif /* FURROW_CLI_INPUT_H */
