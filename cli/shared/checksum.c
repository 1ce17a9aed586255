/*
 * checksum.c
 *	  The SHA-256 of a file, computed by libpgcommon as its bytes go by.
 */
#include "postgres_fe.h"

#include "common/cryptohash.h"
#include "common/sha2.h"
#include "shared/checksum.h"
#include "shared/report.h"

static void
check(Checksum *checksum, int status)
{
	if (status < 0)
		fail(EXIT_OUTPUT, "could not compute a SHA-256: %s", pg_cryptohash_error(checksum));
}

Checksum *
checksum_start(void)
{
	Checksum *checksum = pg_cryptohash_create(PG_SHA256);

	check(checksum, pg_cryptohash_init(checksum));
	return checksum;
}

void
checksum_add(Checksum *checksum, const char *data, size_t length)
{
	check(checksum, pg_cryptohash_update(checksum, (const uint8 *) data, length));
}

/* Frees the checksum, and returns it in hexadecimal, as sha256sum prints it. */
char *
checksum_finish(Checksum *checksum)
{
	uint8 digest[PG_SHA256_DIGEST_LENGTH];
	char *hex = pg_malloc(PG_SHA256_DIGEST_STRING_LENGTH);

	check(checksum, pg_cryptohash_final(checksum, digest, sizeof(digest)));
	pg_cryptohash_free(checksum);
	for (size_t i = 0; i < sizeof(digest); i++)
		sprintf(hex + 2 * i, "%02x", digest[i]);
	return hex;
}
