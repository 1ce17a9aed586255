/*
 * compress.c
 *	  zstd and gzip, a chunk at a time.
 *
 * Each chunk becomes a whole zstd frame or gzip member.  Both formats define a
 * run of those as one file, so threads compress side by side and append to the
 * same output in any order.
 */
#include "postgres_fe.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "export/compress.h"
#include "shared/options.h"
#include "shared/report.h"

/* zlib's defaults.  The 16 asks for gzip's wrapper. */
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define GZIP_MEMORY_LEVEL 8

struct Compressor
{
	ZSTD_CCtx *zstd; /* or else gzip is used */
	z_stream gzip;
	char *packed;
	size_t room;
};

/* Returns NULL if the user wants no compression. */
Compressor *
compressor_create(void)
{
	if (options.compression == COMPRESS_NONE)
		return NULL;

	Compressor *compressor = pg_malloc0(sizeof(Compressor));
	bool is_ready;

	if (options.compression == COMPRESS_ZSTD)
	{
		ZSTD_CCtx *zstd = compressor->zstd = ZSTD_createCCtx();

		is_ready = zstd != NULL &&
				   !ZSTD_isError(ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1)) &&
				   !ZSTD_isError(ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel,
														options.compression_level));
	}
	else
		is_ready = deflateInit2(&compressor->gzip, options.compression_level, Z_DEFLATED,
								GZIP_WINDOW_BITS, GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK;
	if (!is_ready)
		fail(EXIT_OUTPUT, "could not set up %s", options.compress_name);
	return compressor;
}

static void
make_room(Compressor *compressor, size_t needed)
{
	if (needed <= compressor->room)
		return;
	free(compressor->packed);
	compressor->packed = pg_malloc(needed);
	compressor->room = needed;
}

static size_t
pack_zstd(Compressor *compressor, const char *data, size_t length)
{
	make_room(compressor, ZSTD_compressBound(length));
	length = ZSTD_compress2(compressor->zstd, compressor->packed, compressor->room, data, length);
	if (ZSTD_isError(length))
		fail(EXIT_OUTPUT, "could not compress: %s", ZSTD_getErrorName(length));
	return length;
}

static size_t
pack_gzip(Compressor *compressor, const char *data, size_t length)
{
	z_stream *stream = &compressor->gzip;

	deflateReset(stream);
	make_room(compressor, deflateBound(stream, length));
	stream->next_in = (const Bytef *) data;
	stream->avail_in = (uInt) length;
	stream->next_out = (Bytef *) compressor->packed;
	stream->avail_out = (uInt) compressor->room;

	int status = deflate(stream, Z_FINISH);

	if (status != Z_STREAM_END)
		fail(EXIT_OUTPUT, "could not compress: %s", zError(status));
	return stream->total_out;
}

/* Returns the compressed chunk, valid until the next call, and sets *length to its size. */
const char *
compress_chunk(Compressor *compressor, const char *data, size_t *length)
{
	if (compressor == NULL)
		return data;
	*length = (compressor->zstd != NULL ? pack_zstd : pack_gzip)(compressor, data, *length);
	return compressor->packed;
}

void
compressor_free(Compressor *compressor)
{
	if (compressor == NULL)
		return;
	if (compressor->zstd != NULL)
		ZSTD_freeCCtx(compressor->zstd);
	else
		deflateEnd(&compressor->gzip);
	free(compressor->packed);
	free(compressor);
}
