/*
 * merge.c
 *	  Finds the keys that differ, by merging the two servers' sorted lists.
 *
 * The servers sort, and we hold one row of each, however many differ.  A key need
 * not be unique: its rows are counted and summed, like a slice's.  After a lost
 * connection the lists are read anew, and the keys up to the last that we reported
 * are passed over, so that none is reported twice.
 */
#include "postgres_fe.h"

#include "compare/merge.h"
#include "shared/report.h"
#include "shared/status_line.h"

#define KEYS_PER_STATUS 4096

/* One side's list, and the row that comes next in it. */
typedef struct RowStream
{
	char *query;
	Db *db;
	bool has_row;
	Key key;
	int64 slice;
	uint64 hash;
} RowStream;

/* The rows that one side has for a key. */
typedef struct KeyRows
{
	int64 count;
	uint64 sum;
} KeyRows;

typedef struct Merge
{
	const Comparison *comparison;
	DifferenceFound found;
	void *argument;
	RowStream streams[SIDES];
	Key current;
	Key reported; /* the last that was, or empty */
} Merge;

static void
advance(const Comparison *comparison, RowStream *stream)
{
	PGresult *row;

	stream->has_row = false;
	while (!stream->has_row && (row = PQgetResult(stream->db->conn)) != NULL)
	{
		stream->has_row = PQresultStatus(row) == PGRES_SINGLE_TUPLE;
		if (stream->has_row)
		{
			key_read(&stream->key, comparison, row);
			stream->slice =
				strtoll(PQgetvalue(row, 0, comparison->nkeys), NULL, 10) % SLICE_PER_KEY;
			stream->hash = (uint64) strtoll(PQgetvalue(row, 0, comparison->nkeys + 1), NULL, 10);
		}
		else if (PQresultStatus(row) != PGRES_TUPLES_OK)
			db_fail(stream->db, row);
		PQclear(row);
	}
}

/* Takes the rows of the current key from the head of a stream. */
static KeyRows
take_rows(const Merge *merge, RowStream *stream)
{
	KeyRows rows = {0};

	while (stream->has_row)
	{
		int order = key_compare(merge->comparison, &stream->key, &merge->current);

		if (order > 0)
			break;
		if (order < 0)
			fail(EXIT_SERVER, "%s sent its keys out of order", stream->db->node->label);
		rows.count++;
		rows.sum += stream->hash;
		advance(merge->comparison, stream);
	}
	return rows;
}

/* Where the whole row is the key, nothing can have changed but the number of its copies. */
static Difference
classify(const Comparison *comparison, KeyRows first, KeyRows second)
{
	bool has_values = comparison->nkeys < comparison->ncolumns;

	if (first.count == second.count || (has_values && first.count > 0 && second.count > 0))
		return KEY_CHANGED;
	return first.count > second.count ? KEY_MISSING : KEY_EXTRA;
}

static void
merge_next_key(Merge *merge)
{
	const Comparison *comparison = merge->comparison;
	RowStream *streams = merge->streams;
	bool second_leads =
		!streams[0].has_row ||
		(streams[1].has_row && key_compare(comparison, &streams[1].key, &streams[0].key) < 0);
	const RowStream *leader = &streams[second_leads ? 1 : 0];
	int64 slice = leader->slice;

	key_copy(&merge->current, &leader->key);

	KeyRows first = take_rows(merge, &streams[0]);
	KeyRows second = take_rows(merge, &streams[1]);

	status_line_add_rows(first.count + second.count);
	if (first.count == second.count && first.sum == second.sum)
		return;
	if (merge->reported.len > 0 && key_compare(comparison, &merge->current, &merge->reported) <= 0)
		return;
	key_copy(&merge->reported, &merge->current);
	merge->found(merge->argument, classify(comparison, first, second), &merge->current, slice);
}

static void
try_to_merge(void *argument)
{
	Merge *merge = argument;
	RowStream *streams = merge->streams;

	for (int side = 0; side < SIDES; side++)
		streams[side].db = sides_begin_reading(merge->comparison, side);

	/* Both start before we wait for either, so that their snapshots are close in time. */
	for (int side = 0; side < SIDES; side++)
	{
		PGconn *conn = streams[side].db->conn;

		if (!PQsendQueryParams(conn, streams[side].query, 0, NULL, NULL, NULL, NULL, 0) ||
			!PQsetSingleRowMode(conn))
			db_fail(streams[side].db, NULL);
	}
	for (int side = 0; side < SIDES; side++)
		advance(merge->comparison, &streams[side]);

	for (int64 keys = 0; streams[0].has_row || streams[1].has_row; keys++)
	{
		if (keys % KEYS_PER_STATUS == 0)
			status_line_show();
		merge_next_key(merge);
	}
	for (int side = 0; side < SIDES; side++)
		db_commit(streams[side].db);
}

/* Calls "found" once for each key in the selection that differs, in the order of the keys. */
void
merge_rows(const Comparison *comparison, const Selection *within, DifferenceFound found,
		   void *argument)
{
	Merge merge = {.comparison = comparison, .found = found, .argument = argument};

	initStringInfo(&merge.current);
	initStringInfo(&merge.reported);
	for (int side = 0; side < SIDES; side++)
	{
		merge.streams[side].query = digest_rows_query(comparison, &comparison->sides[side], within);
		initStringInfo(&merge.streams[side].key);
	}

	db_retry("the list of keys", RETRY_ALL, try_to_merge, &merge);

	for (int side = 0; side < SIDES; side++)
	{
		free(merge.streams[side].query);
		free(merge.streams[side].key.data);
	}
	free(merge.current.data);
	free(merge.reported.data);
}
