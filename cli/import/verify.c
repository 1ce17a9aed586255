/*
 * verify.c
 *	  Holds the folder's files to its manifest, before anything is written.
 */
#include "postgres_fe.h"

#include "import/input.h"
#include "import/verify.h"
#include "shared/report.h"
#include "shared/status_line.h"
#include "shared/workers.h"

#define EDITED_HINT                                                                                \
	HINT "Copy or export it again.  If you have edited it on purpose, add --no-verify."

static Pieces pieces;
static Part **parts; /* of each piece */

/* The part of the work that takes no time. */
void
verify_sizes(void)
{
	for (int i = 0; i < manifest.nexports; i++)
	{
		for (int j = 0; j < manifest.exports[i].nparts; j++)
		{
			Part *part = &manifest.exports[i].parts[j];

			input_stat(part, &part->status);
			part->is_edited = part->status.st_size != part->bytes;
			if (part->is_edited && !options.no_verify)
				fail(EXIT_REFUSED,
					 "\"%s\" %s: it has " INT64_FORMAT
					 " bytes, and the manifest says " INT64_FORMAT EDITED_HINT,
					 part->path, part->status.st_size < part->bytes ? "is truncated" : "has grown",
					 (int64) part->status.st_size, part->bytes);
		}
	}
}

static void
verify_file(Piece *piece)
{
	Part *part = parts[piece - pieces.items];
	Checksum *checksum = checksum_start();
	const char *data;

	/* Where no SHA-256 vouches for the file, the compression's own checksums are tested. */
	bool will_be_vouched_for = part->promised_sha256 != NULL && !options.no_verify;
	Input *input =
		input_open(part, will_be_vouched_for ? COMPRESS_NONE : manifest.compression, checksum);

	while (input_read(input, &data) > 0)
		continue;
	input_close(input);
	part->sha256 = checksum_finish(checksum);
	if (part->promised_sha256 != NULL && strcmp(part->sha256, part->promised_sha256) != 0)
		part->is_edited = true;
	if (part->is_edited && !options.no_verify)
		fail(EXIT_REFUSED, "\"%s\" does not have the SHA-256 that the manifest says" EDITED_HINT,
			 part->path);
	if (part->is_edited)
		warn("\"%s\" differs from the manifest", part->path);
}

/* Reads every file, and notes its SHA-256.  verify_sizes() comes first. */
void
verify_files(void)
{
	int count = 0;

	for (int i = 0; i < manifest.nexports; i++)
		count += manifest.exports[i].nparts;
	parts = pg_malloc(sizeof(Part *) * count);
	for (int i = 0; i < manifest.nexports; i++)
	{
		for (int j = 0; j < manifest.exports[i].nparts; j++)
		{
			parts[pieces.count] = &manifest.exports[i].parts[j];
			pieces_add(&pieces, (Piece){.node = &coordinator});
		}
	}
	say("checking %d %s", count, count == 1 ? "file" : "files");
	status_line_start(count, 0);
	workers_run(&pieces, verify_file, NULL, 0);
}
