/*
 * load.c
 *	  Loads one batch, exactly once: its rows and its claim are one transaction.
 */
#include "postgres_fe.h"

#include "import/bad_row.h"
#include "import/load.h"
#include "import/route.h"
#include "import/send.h"
#include "import/stage.h"
#include "shared/report.h"

typedef struct Attempt
{
	const Node *node;
	const Batch *batch;
	int64 rows;
} Attempt;

/* Deferred constraints are checked with each statement, so that COMMIT finds no bad row. */
static void
set_up(Db *db)
{
	db_use_portable_formats(db);
	db_do(db, "SET LOCAL array_nulls = on; SET CONSTRAINTS ALL IMMEDIATE");
}

static _Noreturn void
fail_at_bad_row(Db *db, const Batch *batch, const PGresult *error)
{
	const Node *node = db->node;

	db_rollback(db);
	db = db_open(node, READ_WRITE);
	set_up(db);
	bad_row_search(db, batch, error);
}

/* COPY can take a line of data for the end of a file, and then ignores the rest. */
static void
check_count(const Load *load, int64 rows)
{
	if (rows != load->part->rows && options.no_verify)
		warn("\"%s\" has " INT64_FORMAT " rows, and the manifest says " INT64_FORMAT,
			 load->part->path, rows, load->part->rows);
	else if (rows != load->part->rows)
		fail(EXIT_SERVER,
			 "could not load \"%s\": the server read " INT64_FORMAT
			 " rows, and the manifest says " INT64_FORMAT HINT
			 "If you have edited it on purpose, add --no-verify.",
			 load->part->path, rows, load->part->rows);
}

static int64
copy_directly(Db *db, const Batch *batch)
{
	const Load *load = &batch->loads[0];
	const Target *target = load->target;
	char *copy = psprintf("COPY %s (%s) FROM STDIN %s%s%s", target->table->name, target->columns,
						  send_options(db), load->filter != NULL ? " WHERE " : "",
						  load->filter != NULL ? load->filter : "");
	PGresult *result = send_file(db, copy, load->part);
	int64 rows = strtoll(PQcmdTuples(result), NULL, 10);

	if (PQresultStatus(result) != PGRES_COMMAND_OK)
	{
		bad_row_fail_in_copy(load, split_names(target->table->bare_name, "the table")[0], result);
		fail_at_bad_row(db, batch, result);
	}
	if (load->filter == NULL && !target->may_drop_rows)
		check_count(load, rows);
	ledger_count(db, target, load->part, load->ranges, rows);
	PQclear(result);
	free(copy);
	return rows;
}

static int64
copy_through_stage(Db *db, const Batch *batch)
{
	Stage stage;
	PGresult *result = stage_fill(db, &stage, batch);

	if (result != NULL)
	{
		bad_row_fail_in_copy(&batch->loads[stage.nfilled], stage_table_of(&stage, stage.nfilled),
							 result);
		bad_row_fail_in_file(&batch->loads[stage.nfilled], result);
	}

	int64 total = stage.ends[batch->count - 1];

	result = stage_insert(db, &stage, 0, total);
	if (PQresultStatus(result) != PGRES_COMMAND_OK)
		fail_at_bad_row(db, batch, result);

	/* The server counts only what the statement's main INSERT has written. */
	if (batch->count == 1)
		total = strtoll(PQcmdTuples(result), NULL, 10);
	for (int i = 0; i < batch->count; i++)
	{
		const Load *load = &batch->loads[i];
		int64 rows = stage.ends[i] - (i > 0 ? stage.ends[i - 1] : 0);

		check_count(load, rows);
		ledger_count(db, load->target, load->part, load->ranges, batch->count == 1 ? total : rows);
	}
	PQclear(result);
	free(stage.ends);
	return total;
}

/* The files of a cycle commit together, so either all or none of them have been claimed. */
static bool
claim(Db *db, const Batch *batch)
{
	int claimed = 0;

	for (const Load *load = batch->loads; load < batch->loads + batch->count; load++)
		claimed += ledger_claim(db, load->target, load->part, load->ranges);
	if (claimed > 0 && claimed < batch->count)
		fail(EXIT_SERVER,
			 "another import has loaded some files of %s" HINT
			 "Run the same command again to go on.",
			 batch->loads[0].target->table->name);
	return claimed > 0;
}

static void
attempt_batch(void *argument)
{
	Attempt *attempt = argument;
	const Batch *batch = attempt->batch;
	Db *pin = db_open(&coordinator, READ_WRITE);

	for (int i = 0; i < batch->count; i++)
		route_pin(pin, batch->loads[i].target);

	Db *db = attempt->node == &coordinator ? pin : db_open(attempt->node, READ_WRITE);

	/* An attempt whose COMMIT went unanswered may have left its count here. */
	if (claim(db, batch))
	{
		set_up(db);
		attempt->rows = target_needs_stage(batch->loads[0].target) ? copy_through_stage(db, batch)
																   : copy_directly(db, batch);
	}

	/* Had the pin been lost before COPY took its locks, the tablet might have moved. */
	if (db != pin)
	{
		db_do(pin, "SELECT");
		db_require_durable_commit(db);
		db_commit(db);
	}
	db_commit(pin);
}

/* Returns how many rows it has loaded. */
int64
load_batch(const Node *node, const Batch *batch)
{
	Attempt attempt = {node, batch, 0};
	char *what = psprintf("the load of \"%s\"", batch->loads[0].part->path);

	db_retry(what, RETRY_ALL, attempt_batch, &attempt);
	free(what);
	return attempt.rows;
}
