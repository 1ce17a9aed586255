/*
 * compress.h
 *	  zstd and gzip, a chunk at a time.
 */
#ifndef FURROW_CLI_COMPRESS_H
#define FURROW_CLI_COMPRESS_H

typedef struct Compressor Compressor;

extern Compressor *compressor_create(void);
extern const char *compress_chunk(Compressor *compressor, const char *data, size_t *length);
extern void compressor_free(Compressor *compressor);

#endif /* FURROW_CLI_COMPRESS_H */
