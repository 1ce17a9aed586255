/*
 * output.c
 *	  Where an export's rows go: one stream, or a folder.
 *
 * Each thread gathers whole rows into a chunk and writes that in one go, so the
 * pieces of a single stream interleave but their rows never do.  A slow reader
 * of the stream holds up the threads, and through them the servers.
 */
#include "postgres_fe.h"

#include <libgen.h>
#include <pthread.h>

#include "export/compress.h"
#include "shared/filename.h"
#include "export/folder.h"
#include "shared/options.h"
#include "export/output.h"
#include "shared/status_line.h"
#include "shared/report.h"

/* A compressor forgets all between chunks, which at this size costs a few percent. */
#define COMPRESSED_CHUNK (1024 * 1024)

struct Sink
{
	File *file;
	Compressor *compressor;
	int64 rows; /* in the chunk */
	size_t used;
	size_t room;
	char chunk[FLEXIBLE_ARRAY_MEMBER];
};

static File *stream; /* NULL for a folder */
static pthread_mutex_t stream_lock = PTHREAD_MUTEX_INITIALIZER;
static File **parts;
static Bytes file_trailer;

static void
write_chunk(File *file, Compressor *compressor, Bytes bytes)
{
	const char *data = compress_chunk(compressor, bytes.data, &bytes.length);

	if (file == stream)
		pthread_mutex_lock(&stream_lock);
	file_write(file, data, bytes.length);
	if (file == stream)
		pthread_mutex_unlock(&stream_lock);
}

/* Even an empty header is compressed, since zero bytes are not a valid compressed file. */
static void
start_file(File *file, Compressor *compressor, Bytes header)
{
	write_chunk(file, compressor, header);
}

static void
end_file(File *file, Compressor *compressor)
{
	if (file_trailer.length > 0)
		write_chunk(file, compressor, file_trailer);
	file_close(file);
}

/* Opens the output.  It is called before any query, so a bad path costs the servers nothing. */
void
output_open(void)
{
	(void) file_stamp();
	if (options.output != NULL && filename_is_folder(options.output))
		folder_open();
	else if (options.output == NULL || strcmp(options.output, "-") == 0 ||
			 strcmp(options.output, "/dev/stdout") == 0)
		stream = file_stdout();
	else
	{
		file_create_folders(options.output);
		stream = file_create_alone(options.output);
	}
}

/* Every file gets a header and the trailer, and so loads by itself.  This header is a stream's. */
void
output_start(int npieces, Bytes header, Bytes trailer)
{
	Compressor *compressor = compressor_create();

	file_trailer = trailer;
	if (stream != NULL)
		start_file(stream, compressor, header);
	else
		parts = pg_malloc0(sizeof(File *) * npieces);
	compressor_free(compressor);
}

void
output_finish(const Split *split, const char *consistency)
{
	if (stream == NULL)
	{
		folder_finish(split, consistency, parts);
		return;
	}

	Compressor *compressor = compressor_create();

	end_file(stream, compressor);
	compressor_free(compressor);

	hold_failure();
	file_publish(stream);
	keep_files();
	allow_failure();
	if (stream->path != NULL)
		file_sync_folder(dirname(stream->path));
}

/* In a folder, the piece's file begins with this header. */
Sink *
sink_open(int piece, Bytes header)
{
	size_t room = options.compression == COMPRESS_NONE ? PLAIN_CHUNK : COMPRESSED_CHUNK;
	Sink *sink = pg_malloc(offsetof(Sink, chunk) + room);

	*sink = (Sink){.file = stream, .compressor = compressor_create(), .room = room};
	if (stream == NULL)
	{
		sink->file = parts[piece] = folder_create_part(piece);
		start_file(sink->file, sink->compressor, header);
	}
	return sink;
}

static void
flush(Sink *sink)
{
	if (sink->used > 0)
		write_chunk(sink->file, sink->compressor, (Bytes){sink->chunk, sink->used});
	status_line_add_rows(sink->rows);
	sink->used = 0;
	sink->rows = 0;
}

void
sink_add_rows(Sink *sink, const char *rows, size_t length, int64 count)
{
	if (length > sink->room - sink->used)
		flush(sink);
	if (length > sink->room)
		write_chunk(sink->file, sink->compressor, (Bytes){rows, length});
	else
	{
		memcpy(sink->chunk + sink->used, rows, length);
		sink->used += length;
	}
	sink->rows += count;
}

void
sink_close(Sink *sink)
{
	flush(sink);
	if (stream == NULL)
		end_file(sink->file, sink->compressor);
	compressor_free(sink->compressor);
	free(sink);
}
