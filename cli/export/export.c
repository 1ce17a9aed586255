/*
 * export.c
 *	  pg_furrow export: a COPY for each piece, joined into one well-formed output.
 */
#include "postgres_fe.h"

#include "commands.h"
#include "shared/copy.h"
#include "shared/coverage.h"
#include "shared/options.h"
#include "export/manifest.h"
#include "export/output.h"
#include "export/selection.h"
#include "shared/filename.h"
#include "shared/status_line.h"
#include "shared/report.h"
#include "export/snapshot.h"

/* The signature, no flags, and no extension. */
static const char binary_header[19] = "PGCOPY\n\377\r\n";
static const char binary_trailer[2] = "\377\377";

/* A binary row of one column has this before the value: the count, and the length. */
#define ONE_COLUMN_PREFIX 6

static Statement *statement;
static Split *split;
static Bytes *headers; /* for each table */

static char *
copy_command(Db *db, const char *query, bool with_header)
{
	/* In binary form the server escapes nothing in the JSON. */
	if (options.format == FORMAT_JSONL)
		return psprintf("COPY (SELECT pg_catalog.row_to_json(exported.*) FROM (\n%s\n) exported) "
						"TO STDOUT (FORMAT binary)",
						query);
	if (options.format == FORMAT_BINARY)
		return psprintf("COPY (\n%s\n) TO STDOUT (FORMAT binary)", query);
	return psprintf("COPY (\n%s\n) TO STDOUT (FORMAT %s, ENCODING %s%s)", query,
					options.format_name, db_literal(db, options.encoding),
					with_header ? ", HEADER" : "");
}

static void
start_copy(Db *db, const char *query, bool with_header)
{
	char *command = copy_command(db, query, with_header);

	PQclear(db_users_rows(db, command, NULL));
	free(command);
}

/* Values of type json keep their line breaks, which can only be blank space. */
static void
add_json_line(Sink *sink, char *json, size_t length)
{
	for (char *at = json; (at = strpbrk(at, "\r\n")) != NULL;)
		*at = ' ';

	/* libpq ends every message with a zero byte, which gives us the room. */
	json[length] = '\n';
	sink_add_rows(sink, json, length + 1, 1);
}

/* Each message is a row, except that the first also has the header and the last is the trailer. */
static void
add_binary_message(Sink *sink, char *message, size_t length, bool is_first)
{
	if (is_first)
	{
		if (length <= sizeof(binary_header) ||
			memcmp(message, binary_header, sizeof(binary_header)) != 0)
			fail(EXIT_SERVER, "the server sent an unknown kind of binary COPY data");
		message += sizeof(binary_header);
		length -= sizeof(binary_header);
	}
	if (length == sizeof(binary_trailer) && memcmp(message, binary_trailer, length) == 0)
		return;
	if (options.format == FORMAT_JSONL)
		add_json_line(sink, message + ONE_COLUMN_PREFIX, length - ONE_COLUMN_PREFIX);
	else
		sink_add_rows(sink, message, length, 1);
}

/* This and the next return the number of rows. */
static int64
receive_binary(Db *db, Sink *sink)
{
	CopyReader reader = {.db = db};
	char *message;
	int length;

	for (bool is_first = true; (length = copy_receive(&reader, &message)) >= 0; is_first = false)
	{
		add_binary_message(sink, message, length, is_first);
		PQfreemem(message);
	}
	return db_finish(db);
}

static int64
receive_text(Db *db, Sink *sink)
{
	CopyReader reader = {.db = db};
	CopyBlock block = {0};
	int64 counted = 0;

	while (copy_receive_block(&reader, &block, PLAIN_CHUNK))
	{
		sink_add_rows(sink, block.data, block.length, block.count);
		counted += block.count;
	}

	int64 rows = db_finish(db);

	sink_add_rows(sink, block.data, block.length, rows - counted);
	free(block.data);
	return rows;
}

static void
export_piece(Piece *piece)
{
	Db *db = snapshot_take_reader(piece);
	int number = (int) (piece - split->pieces.items);
	Sink *sink = sink_open(number, headers[split_table_of_piece(split, number)]);
	char *query = split_query_of(split, piece);
	bool is_binary = options.format == FORMAT_BINARY || options.format == FORMAT_JSONL;

	start_copy(db, query, false);
	piece->rows = is_binary ? receive_binary(db, sink) : receive_text(db, sink);
	snapshot_release_reader(db);
	sink_close(sink);
	free(query);
}

static Bytes
fetch_csv_header(Db *db, const char *query)
{
	CopyReader reader = {.db = db};
	char *line = NULL;
	char *extra;

	start_copy(db, psprintf("SELECT * FROM (\n%s\n) exported LIMIT 0", query), true);

	int length = copy_receive(&reader, &line);

	while (length >= 0 && copy_receive(&reader, &extra) >= 0)
		PQfreemem(extra);
	(void) db_finish(db);
	return (Bytes){line, Max(length, 0)};
}

/* Finds what the files and the manifest say of each table's columns. */
static void
describe_columns(Db *db)
{
	int count = Max(split->ntables, 1);

	headers = pg_malloc(sizeof(Bytes) * count);
	for (int i = 0; i < count; i++)
	{
		Split *one = split->tables != NULL ? split->tables[i] : split;

		if (options.format == FORMAT_CSV && !options.no_header)
			headers[i] = fetch_csv_header(db, one->whole);
		else
			headers[i] =
				(Bytes){binary_header, options.format == FORMAT_BINARY ? sizeof(binary_header) : 0};
		if (options.output != NULL && filename_is_folder(options.output))
			one->column_types = manifest_column_types(db, one->whole);
	}
}

/* All that has to be done again if a lock cannot be had, or a connection is lost. */
static void
prepare(void *unused)
{
	Db *db = snapshot_begin();

	split = statement != NULL ? split_statement(db, statement) : selection_split(db);
	if (statement != NULL)
		coverage_check(db, statement, &split->pieces, NULL);
	describe_columns(db);
	snapshot_take(db, split);
}

static void
announce_inheritance(const Split *one)
{
	if (one->inheriting_tables > 0)
		say("including the rows of %d %s from %s (--only leaves them out)", one->inheriting_tables,
			one->inheriting_tables == 1 ? "table that inherits" : "tables that inherit",
			one->table);
}

static void
announce(void)
{
	int count = split->pieces.count;
	int nodes = pieces_count_nodes(&split->pieces);

	if (split->tables != NULL)
		say("reading %d %s in %d %s", split->ntables, split->ntables == 1 ? "table" : "tables",
			count, count == 1 ? "piece" : "pieces");
	else if (strcmp(split->method, "none") == 0)
		say("reading in one piece");
	else
		say("split by %s into %d %s%s", split->method, count, count == 1 ? "piece" : "pieces",
			nodes > 1 ? psprintf(" on %d nodes", nodes) : "");
	announce_inheritance(split);
	for (int i = 0; i < split->ntables; i++)
		announce_inheritance(split->tables[i]);
	if (split->why_not_direct != NULL)
		say("reading through the coordinator, because %s", split->why_not_direct);
	say("consistency: %s%s", snapshot_consistency(),
		split->placed_table != NULL && !options.single_point && !options.no_snapshot
			? " (--single-point makes that one point in time)"
			: "");
	if (cluster.is_yugabyte)
		warn("YugabyteDB keeps 15 minutes of history by default, and an export that takes longer "
			 "fails with \"Snapshot too old\"" HINT
			 "For a long export, raise its flag timestamp_history_retention_interval_sec.");
}

void
export_command(void)
{
	bool is_binary = options.format == FORMAT_BINARY;

	if (options.query != NULL || options.file != NULL)
		statement = statement_from_options();
	output_open();
	db_retry("the start of the export", RETRY_AT_START, prepare, NULL);
	announce();

	output_start(split->pieces.count, headers[0],
				 (Bytes){binary_trailer, is_binary ? sizeof(binary_trailer) : 0});
	status_line_start(split->pieces.count, split->expected_rows);
	workers_run(&split->pieces, export_piece, snapshot_check_alive, 0);
	snapshot_end();
	db_close_all();
	output_finish(split, snapshot_consistency());
	show_status("");
	say("exported %s", status_line_summary());
}
