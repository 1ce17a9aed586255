/*
 * merge.c
 *	  Finds the keys that differ, by merging the servers' sorted lists.
 *
 * The servers sort, and we hold one row of each, however many differ.  A key need
 * not be unique: its rows are counted and summed, like a slice's.  After a lost
 * connection the lists are read anew, and the keys up to the last that we reported
 * are passed over, so that none is reported twice.
 */
#include "postgres_fe.h"

#include "compare/merge.h"
#include "compare/shares.h"
#include "shared/report.h"
#include "shared/status_line.h"

#define KEYS_PER_STATUS 4096

/* One share's list, and the row that comes next in it. */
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
	RowStream *streams; /* one for each share */
	Key current;
	Key reported; /* the last that was, or empty */
} Merge;

static void
advance(const Comparison *comparison, RowStream *stream)
{
	PGresult *row = sides_next_row(stream->db);

	stream->has_row = row != NULL;
	if (row == NULL)
		return;
	key_read(&stream->key, comparison, row);
	stream->slice = strtoll(PQgetvalue(row, 0, comparison->nkeys), NULL, 10) % SLICE_PER_KEY;
	stream->hash = (uint64) strtoll(PQgetvalue(row, 0, comparison->nkeys + 1), NULL, 10);
	PQclear(row);
}

/* Takes the rows of the current key from the head of a stream, and adds them to "rows". */
static void
take_rows(const Merge *merge, RowStream *stream, KeyRows *rows)
{
	while (stream->has_row)
	{
		int order = key_compare(merge->comparison, &stream->key, &merge->current);

		if (order > 0)
			break;
		if (order < 0)
			fail(EXIT_SERVER, "%s sent its keys out of order", stream->db->node->label);
		rows->count++;
		rows->sum += stream->hash;
		advance(merge->comparison, stream);
	}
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

/* The stream with the lowest key at its head, or NULL if all have ended. */
static const RowStream *
find_lowest(const Merge *merge)
{
	const RowStream *lowest = NULL;

	for (int i = 0; i < merge->comparison->nshares; i++)
	{
		const RowStream *stream = &merge->streams[i];

		if (stream->has_row &&
			(lowest == NULL || key_compare(merge->comparison, &stream->key, &lowest->key) < 0))
			lowest = stream;
	}
	return lowest;
}

static void
merge_key(Merge *merge, const RowStream *lowest)
{
	const Comparison *comparison = merge->comparison;
	int64 slice = lowest->slice;
	KeyRows rows[SIDES] = {0};

	key_copy(&merge->current, &lowest->key);
	for (int i = 0; i < comparison->nshares; i++)
		take_rows(merge, &merge->streams[i], &rows[comparison->shares[i].number]);

	KeyRows first = rows[0];
	KeyRows second = rows[1];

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
	const Comparison *comparison = merge->comparison;
	RowStream *streams = merge->streams;
	const RowStream *lowest;

	for (int i = 0; i < comparison->nshares; i++)
		streams[i].db = sides_begin_reading(comparison, &comparison->shares[i]);

	/* All start before we wait for any, so that their snapshots are close in time. */
	for (int i = 0; i < comparison->nshares; i++)
		sides_send_query(streams[i].db, streams[i].query);
	for (int i = 0; i < comparison->nshares; i++)
		advance(comparison, &streams[i]);
	shares_check_unmoved();

	for (int64 keys = 0; (lowest = find_lowest(merge)) != NULL; keys++)
	{
		if (keys % KEYS_PER_STATUS == 0)
			status_line_show();
		merge_key(merge, lowest);
	}
	for (int i = 0; i < comparison->nshares; i++)
		db_commit(streams[i].db);
}

/* Calls "found" once for each key in the selection that differs, in the order of the keys. */
void
merge_rows(const Comparison *comparison, const Selection *within, DifferenceFound found,
		   void *argument)
{
	Merge merge = {.comparison = comparison, .found = found, .argument = argument};

	merge.streams = pg_malloc0(sizeof(RowStream) * comparison->nshares);
	initStringInfo(&merge.current);
	initStringInfo(&merge.reported);
	for (int i = 0; i < comparison->nshares; i++)
	{
		merge.streams[i].query = digest_rows_query(comparison, &comparison->shares[i], within);
		initStringInfo(&merge.streams[i].key);
	}

	db_retry("the list of keys", RETRY_ALL, try_to_merge, &merge);

	for (int i = 0; i < comparison->nshares; i++)
	{
		free(merge.streams[i].query);
		free(merge.streams[i].key.data);
	}
	free(merge.streams);
	free(merge.current.data);
	free(merge.reported.data);
}
