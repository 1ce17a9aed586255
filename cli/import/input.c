/*
 * input.c
 *	  Reads one of the folder's files, and decompresses it.
 *
 * Symbolic links are not followed, since they could lead out of the folder.
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <unistd.h>

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "import/input.h"
#include "shared/report.h"

/* Few system calls, and still within the CPU's cache. */
#define BLOCK (128 * 1024)

/* The 16 asks for gzip's wrapper. */
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

struct Input
{
	const Part *part;
	Compression compression;
	Checksum *checksum;
	int fd;
	ZSTD_DCtx *zstd;
	z_stream gzip;
	bool is_at_boundary; /* a zstd frame or a gzip member has just ended */
	size_t used;		 /* of the bytes in "raw" */
	size_t length;
	char raw[BLOCK];
	char plain[BLOCK];
};

/* Refuses a file that is missing, or is not a plain file. */
void
input_stat(const Part *part, struct stat *status)
{
	if (lstat(part->path, status) != 0)
		fail(EXIT_REFUSED, "could not open \"%s\", which the manifest lists: %m", part->path);
	if (!S_ISREG(status->st_mode))
		fail(EXIT_REFUSED, "\"%s\" is %s", part->path,
			 S_ISLNK(status->st_mode) ? "a symbolic link, which could lead out of the folder"
									  : "not a file");
}

/* "checksum" gets the bytes as they are stored, unless it is NULL. */
Input *
input_open(const Part *part, Compression compression, Checksum *checksum)
{
	Input *input = pg_malloc0(sizeof(Input));

	input->part = part;
	input->compression = compression;
	input->checksum = checksum;
	if ((input->fd = open(part->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK)) < 0)
		fail(EXIT_REFUSED, "could not open \"%s\": %m", part->path);
	if ((compression == COMPRESS_ZSTD && (input->zstd = ZSTD_createDCtx()) == NULL) ||
		(compression == COMPRESS_GZIP && inflateInit2(&input->gzip, GZIP_WINDOW_BITS) != Z_OK))
		fail(EXIT_SERVER, "out of memory");
	return input;
}

/* Fails if what we have read may not be what was verified. */
static void
check_unchanged(const Input *input)
{
	const struct stat *then = &input->part->status;
	struct stat now;

	if (fstat(input->fd, &now) != 0 || now.st_ino != then->st_ino || now.st_size != then->st_size ||
		now.st_mtime != then->st_mtime)
		fail(EXIT_REFUSED, "\"%s\" has changed while it was being imported", input->part->path);
}

static void
read_block(Input *input)
{
	ssize_t length;

	while ((length = read(input->fd, input->raw, BLOCK)) < 0)
	{
		if (errno != EINTR)
			fail(EXIT_REFUSED, "could not read \"%s\": %m", input->part->path);
	}
	if (length == 0)
		check_unchanged(input);
	if (input->checksum != NULL)
		checksum_add(input->checksum, input->raw, length);
	input->used = 0;
	input->length = length;
}

static _Noreturn void
refuse_damage(const Input *input, const char *cause)
{
	fail(EXIT_REFUSED, "could not decompress \"%s\": %s", input->part->path, cause);
}

static size_t
unpack_zstd(Input *input)
{
	ZSTD_inBuffer from = {input->raw, input->length, input->used};
	ZSTD_outBuffer to = {input->plain, BLOCK, 0};
	size_t wanted = ZSTD_decompressStream(input->zstd, &to, &from);

	if (ZSTD_isError(wanted))
		refuse_damage(input, ZSTD_getErrorName(wanted));
	input->used = from.pos;
	input->is_at_boundary = wanted == 0;
	return to.pos;
}

static size_t
unpack_gzip(Input *input)
{
	z_stream *stream = &input->gzip;

	if (input->is_at_boundary)
		inflateReset(stream);
	stream->next_in = (const Bytef *) input->raw + input->used;
	stream->avail_in = (uInt) (input->length - input->used);
	stream->next_out = (Bytef *) input->plain;
	stream->avail_out = BLOCK;

	int status = inflate(stream, Z_NO_FLUSH);

	if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
		refuse_damage(input, stream->msg != NULL ? stream->msg : zError(status));
	input->used = input->length - stream->avail_in;
	input->is_at_boundary = status == Z_STREAM_END;
	return BLOCK - stream->avail_out;
}

/* Points at the next bytes, which last until the next call, and returns how many: 0 at the end. */
size_t
input_read(Input *input, const char **data)
{
	if (input->compression == COMPRESS_NONE)
	{
		read_block(input);
		*data = input->raw;
		return input->length;
	}

	size_t length = 0;

	while (length == 0)
	{
		if (input->used == input->length)
			read_block(input);
		if (input->length == 0 && input->is_at_boundary)
			break;

		/* After the file's last byte, the library may still have some to give. */
		length = input->compression == COMPRESS_ZSTD ? unpack_zstd(input) : unpack_gzip(input);
		if (length == 0 && input->length == 0 && !input->is_at_boundary)
			refuse_damage(input, "it is truncated");
	}
	*data = input->plain;
	return length;
}

void
input_close(Input *input)
{
	if (input->compression == COMPRESS_GZIP)
		inflateEnd(&input->gzip);
	ZSTD_freeDCtx(input->zstd);
	close(input->fd);
	free(input);
}
