/*
 * slices.c
 *	  Copies the rows, a range of blocks at a time.
 *
 * Each slice has a transaction and a snapshot of its own, so none lasts long.  A row
 * that nobody changes stays in its block, and is copied once.  One that is changed
 * may be copied twice or never, but its key is in the log.  That is why the copy can
 * have no unique index before it has caught up once.
 */
#include "postgres_fe.h"

#include "convert/slices.h"
#include "shared/catch_up.h"
#include "shared/definition.h"
#include "shared/options.h"
#include "shared/report.h"
#include "shared/status_line.h"
#include "shared/workers.h"

/* 16 MB, which takes well under a second. */
#define SLICE_BLOCKS "2048"

/* What the workers share. */
static const Conversion *current;
static const Capture *current_capture;
static _Atomic bool was_altered;

/* The trigger must be there, so that any row in a later block is in the log. */
void
slices_plan(Db *db, const Conversion *conversion)
{
	PQclear(db_rows(
		db,
		psprintf(
			"WITH heaps AS ("
			"    SELECT oid, pg_relation_size(oid) / current_setting('block_size')::int AS blocks"
			"    FROM pg_class WHERE oid = ANY " FAMILY " AND relkind = 'r'),"
			"sizes AS (SELECT coalesce(ceil(sum(blocks) / nullif($2::int, 0)), " SLICE_BLOCKS
			")::int8 AS size FROM heaps) "
			"INSERT INTO %s SELECT row_number() OVER (ORDER BY oid, first), oid, NULL, first, first + size "
			"FROM heaps, sizes, generate_series(0, blocks - 1, greatest(size, 1)) first",
			conversion->slices),
		PARAMS(conversion->table->oid, psprintf("%d", options.slices))));
}

static void
attempt_slice(void *argument)
{
	Piece *piece = argument;
	Db *db = db_open(&coordinator, READ_WRITE);

	conversion_check_runner(db, current);

	PGresult *slice = db_rows(
		db, psprintf("DELETE FROM %s WHERE slice = %d RETURNING *", current->slices, piece->start),
		NULL);

	/* If there is none, the last attempt has committed after all. */
	if (PQntuples(slice) > 0)
	{
		Copying copying = {current_capture, db, db, current->copy, false};
		char *heap = cell_text(slice, 0, "heap");

		if (db_users_error(db, psprintf("LOCK TABLE %s IN ACCESS SHARE MODE", heap)) != NULL ||
			!cell_equals(slice, 0, "fingerprint", definition_fingerprint(db, heap)))
		{
			was_altered = true;
			db_rollback(db);
			return;
		}
		piece->rows = catch_up_send(
			&copying,
			psprintf("SELECT %s FROM ONLY %s WHERE ctid" OURS(
						 ">=") "'(" INT64_FORMAT ",0)' AND ctid" OURS("<") "'(" INT64_FORMAT ",0)'",
					 current_capture->columns, heap, cell_number(slice, 0, "first_block"),
					 cell_number(slice, 0, "end_block")),
			false);
	}
	PQclear(slice);
	db_commit(db);
}

static void
copy_slice(Piece *piece)
{
	if (!was_altered)
		db_retry(psprintf("slice %d", piece->start), RETRY_ALL, attempt_slice, piece);
	status_line_add_rows(piece->rows);
}

/*
 * Each slice checks only its own tablet for DDL, which is cheaper than to check them
 * all.  The caller has found the whole table current, and has it locked.
 */
static void
note_fingerprints(Db *db, const Conversion *conversion)
{
	PGresult *heaps =
		db_rows(db, psprintf("SELECT DISTINCT heap FROM %s", conversion->slices), NULL);
	char *update =
		psprintf("UPDATE %s SET fingerprint = $2 WHERE heap = $1::regclass", conversion->slices);

	for (int i = 0; i < PQntuples(heaps); i++)
	{
		char *heap = PQgetvalue(heaps, i, 0);

		PQclear(db_rows(db, update, PARAMS(heap, definition_fingerprint(db, heap))));
	}
	PQclear(heaps);
}

/* Copies the slices that are left.  Returns false if the table has been altered. */
bool
slices_copy(const Conversion *conversion, const Capture *capture)
{
	Db *db = conversion_open_to_read(conversion, READ_WRITE);
	Pieces pieces = {0};

	if (db == NULL)
		return false;
	note_fingerprints(db, conversion);

	PGresult *left =
		db_rows(db, psprintf("SELECT slice FROM %s ORDER BY 1", conversion->slices), NULL);

	db_commit(db);
	for (int i = 0; i < PQntuples(left); i++)
		pieces_add(&pieces,
				   (Piece){.node = &coordinator, .start = (int) cell_number(left, i, "slice")});
	PQclear(left);
	if (pieces.count == 0)
		return true;

	current = conversion;
	current_capture = capture;
	was_altered = false;
	say("copying %d %s", pieces.count, pieces.count == 1 ? "slice" : "slices");
	status_line_start(pieces.count, 0);
	workers_run(&pieces, copy_slice, NULL, options.sleep);
	if (!was_altered)
		say("copied %s", status_line_summary());
	free(pieces.items);
	return !was_altered;
}
