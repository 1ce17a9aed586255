/*
 * checksum.h
 *	  The SHA-256 of a file, computed as its bytes go by.
 */
#ifndef FURROW_CLI_CHECKSUM_H
#define FURROW_CLI_CHECKSUM_H

typedef struct pg_cryptohash_ctx Checksum;

extern Checksum *checksum_start(void);
extern void checksum_add(Checksum *checksum, const char *data, size_t length);
extern char *checksum_finish(Checksum *checksum);

#endif /* FURROW_CLI_CHECKSUM_H */
