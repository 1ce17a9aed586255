/*
 * settle.c
 *	  What can be done to a job by its id: ack, release, fail, extend, resend and cancel.
 *	  A purge cancels every job.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "common/compat.h"
#include "common/pg_prng.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "queue/arguments.h"
#include "queue/history.h"
#include "queue/line.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

/* A longer error is cut short, because refusing it would lose the failure too. */
#define MAX_ERROR_BYTES 8192

typedef enum Verb
{
	VERB_ACK,
	VERB_RELEASE,
	VERB_GIVE_BACK, /* a release that does not count the attempt */
	VERB_FAIL,
	VERB_EXTEND,
	VERB_RESEND,
	VERB_CANCEL,
	VERB_PURGE
} Verb;

/* For when the verb is an update. */
static const ColumnSet columns_set[] = {
	[VERB_ACK] = HISTORY_COLUMNS,
	[VERB_RELEASE] = LEASE_COLUMNS,
	[VERB_GIVE_BACK] = LEASE_COLUMNS | COLUMN_BIT(JOB_ATTEMPTS),
	[VERB_FAIL] = LEASE_COLUMNS | COLUMN_BIT(JOB_LAST_ERROR),
	[VERB_EXTEND] = COLUMN_BIT(JOB_DUE_AT) | COLUMN_BIT(JOB_LEASED_UNTIL),
	[VERB_RESEND] = LEASE_COLUMNS | COLUMN_BIT(JOB_ATTEMPTS),
	[VERB_CANCEL] = 0,
	[VERB_PURGE] = 0,
};

/*
 * The state of one call of ack(), release(), fail(), extend(), resend(), cancel() or
 * purge_queue().
 */
typedef struct Settlement
{
	Writer writer;
	Verb verb;
	TimestampTz until; /* the end of the delay, or of the new lease */
	Datum error;
	List *departures; /* from the lines of an ordered queue */
	Relation index;
	IndexScanDesc scan;
	TupleTableSlot *job;
} Settlement;

PG_FUNCTION_INFO_V1(furrow_ack);
PG_FUNCTION_INFO_V1(furrow_release);
PG_FUNCTION_INFO_V1(furrow_fail);
PG_FUNCTION_INFO_V1(furrow_extend);
PG_FUNCTION_INFO_V1(furrow_resend);
PG_FUNCTION_INFO_V1(furrow_cancel);
PG_FUNCTION_INFO_V1(furrow_purge_queue);

static bool
takes_ids(Verb verb)
{
	return verb == VERB_RESEND || verb == VERB_CANCEL;
}

static bool
ends_job(Verb verb)
{
	return verb == VERB_ACK || verb == VERB_CANCEL || verb == VERB_PURGE;
}

static bool
keeps_history(const Settlement *work)
{
	return work->verb == VERB_ACK && work->writer.queue.options.history > 0;
}

/*
 * May the call change the current job?  Most verbs need a lease in force whose token
 * is the receipt's.
 */
static bool
applies_to(const Settlement *work, Receipt receipt)
{
	TupleTableSlot *job = work->job;
	JobState state = queue_job_state(&work->writer.queue, job, work->writer.now);

	if (work->verb == VERB_PURGE)
		return true;
	if (work->verb == VERB_RESEND)
		return state == JOB_DEAD;
	if (work->verb == VERB_CANCEL)
		return state != JOB_DONE;

	slot_getsomeattrs(job, JOB_LEASE_TOKEN + 1);
	return state == JOB_LEASED && !job->tts_isnull[JOB_LEASE_TOKEN] &&
		   DatumGetUInt64(job->tts_values[JOB_LEASE_TOKEN]) == receipt.token;
}

/* Deletes the current job or moves it to the history, and notes its departure from its line. */
static TM_Result
end_job(Settlement *work)
{
	Departure *departure = line_departure(&work->writer.queue, work->job);
	TM_Result result = keeps_history(work) ? history_retire(&work->writer, work->job)
										   : writer_delete(&work->writer, &work->job->tts_tid);

	if (result == TM_Ok && departure != NULL)
		work->departures = lappend(work->departures, departure);
	return result;
}

/*
 * Microseconds to wait after this many attempts have failed.  The limit doubles
 * with each, and the result lies in its upper half: jobs that failed together
 * come back apart, and yet no wait is shorter than the one before could be.
 */
static int64
back_off(const QueueOptions *options, int attempts)
{
	double doubled = ldexp((double) options->retry_delay, Max(attempts, 1) - 1);
	double limit = Min(doubled, (double) options->max_retry_delay);

	return (int64) (limit * (1 + pg_prng_double(&pg_global_prng_state)) / 2);
}

/* Updates the current job for a verb that keeps it: release, fail, extend or resend. */
static TM_Result
reschedule(Settlement *work)
{
	Writer *writer = &work->writer;
	TupleTableSlot *draft = writer_draft(writer, work->job);
	int attempts = DatumGetInt32(draft->tts_values[JOB_ATTEMPTS]);
	bool regains_attempts = work->verb == VERB_RESEND || work->verb == VERB_GIVE_BACK;
	TimestampTz due = work->until;

	if (work->verb == VERB_EXTEND)
		writer_set(writer, JOB_LEASED_UNTIL, TimestampTzGetDatum(work->until));
	else
	{
		writer_set_null(writer, JOB_LEASED_UNTIL);
		writer_set_null(writer, JOB_LEASE_TOKEN);
	}
	if (work->verb == VERB_FAIL)
	{
		writer_set(writer, JOB_LAST_ERROR, work->error);
		due += back_off(&writer->queue.options, attempts);
	}
	if (regains_attempts)
		writer_set(writer, JOB_ATTEMPTS,
				   Int32GetDatum(work->verb == VERB_RESEND ? 0 : Max(attempts, 1) - 1));

	/* A job on its last attempt is never due again, unless it regains one. */
	if (regains_attempts || !draft->tts_isnull[JOB_DUE_AT])
		writer_set(writer, JOB_DUE_AT, TimestampTzGetDatum(due));
	return writer_update(writer, &work->job->tts_tid);
}

/*
 * Called when another transaction has changed the current job.  As an UPDATE would,
 * it raises a serialization failure, or under READ COMMITTED locks the latest version
 * into work->job.  Returns false if the job has been deleted.
 */
static bool
follow_change(Settlement *work)
{
	Writer *writer = &work->writer;
	ItemPointerData tid = work->job->tts_tid;
	TM_FailureData failure;

	if (IsolationUsesXactSnapshot())
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("could not serialize access to a job of queue \"%s\"",
							   RelationGetRelationName(writer->queue.table)),
						errdetail("Another transaction has changed the job.")));

	return table_tuple_lock(writer->queue.table, &tid, writer->snapshot, work->job, writer->command,
							LockTupleExclusive, LockWaitBlock, TUPLE_LOCK_FLAG_FIND_LAST_VERSION,
							&failure) == TM_Ok;
}

/* Applies the verb to the job that the scan has found.  Returns whether it changed the job. */
static bool
settle_current(Settlement *work, Receipt receipt)
{
	while (applies_to(work, receipt))
	{
		TM_Result result = ends_job(work->verb) ? end_job(work) : reschedule(work);

		if (result == TM_Ok)
			return true;

		/* The call's own change means that the job is listed twice. */
		if (result == TM_SelfModified || !follow_change(work))
			break;
	}
	return false;
}

/* Looks a job up by its id and applies the verb.  Returns whether it changed the job. */
static bool
settle_job(Settlement *work, Receipt receipt)
{
	ScanKeyData key;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(receipt.id));
	index_rescan(work->scan, &key, 1, NULL, 0);
	return index_getnext_slot(work->scan, ForwardScanDirection, work->job) &&
		   settle_current(work, receipt);
}

static int
compare_receipts(const void *a, const void *b)
{
	int64 left = ((const Receipt *) a)->id;
	int64 right = ((const Receipt *) b)->id;

	return (left > right) - (left < right);
}

/*
 * Returns the call's receipts, or its ids with no token.  They are sorted by id, so
 * that two calls cannot deadlock over their rows.
 */
static Receipt *
read_receipts(FunctionCallInfo fcinfo, Verb verb, int *count)
{
	Datum *items = queue_arg_array(fcinfo, 1, takes_ids(verb) ? "ids" : "receipts", count);
	Receipt *receipts = palloc(*count * sizeof(Receipt));

	for (int i = 0; i < *count; i++)
		receipts[i] = takes_ids(verb) ? (Receipt){.id = DatumGetInt64(items[i])}
									  : queue_parse_receipt(items[i]);
	qsort(receipts, *count, sizeof(Receipt), compare_receipts);
	return receipts;
}

static Datum
read_error(FunctionCallInfo fcinfo)
{
	text *error = DatumGetTextPP(queue_arg(fcinfo, 2, "error"));
	int length = pg_mbcliplen(VARDATA_ANY(error), VARSIZE_ANY_EXHDR(error), MAX_ERROR_BYTES);

	return PointerGetDatum(cstring_to_text_with_len(VARDATA_ANY(error), length));
}

/* Opens the queue, and reads the argument after the receipts. */
static void
begin(Settlement *work, FunctionCallInfo fcinfo)
{
	Writer *writer = &work->writer;
	Verb verb = work->verb;
	CmdType operation = ends_job(verb) ? CMD_DELETE : CMD_UPDATE;

	writer_open(writer, fcinfo, operation);
	if (verb == VERB_FAIL)
	{
		queue_needs_format_2(&writer->queue, "furrow.fail()");
		work->error = read_error(fcinfo);
	}
	if (keeps_history(work))
		operation = CMD_UPDATE;
	writer_start(writer, operation, operation == CMD_UPDATE ? columns_set[verb] : 0);

	if (verb == VERB_RELEASE || verb == VERB_GIVE_BACK)
		work->until = queue_arg_delay(fcinfo, 2, writer->now);
	else if (verb == VERB_EXTEND)
		work->until = queue_arg_lease(fcinfo, 2, writer->now);
	else
		work->until = writer->now;
}

static void
open_scan(Settlement *work, int nkeys)
{
	Writer *writer = &work->writer;

	work->index = index_open(writer->queue.id_index, AccessShareLock);
	work->scan = compat_index_beginscan(writer->queue.table, work->index, writer->snapshot, nkeys);
	work->job = table_slot_create(writer->queue.table, NULL);
}

static void
close_scan(Settlement *work)
{
	ExecDropSingleTupleTableSlot(work->job);
	index_endscan(work->scan);
	index_close(work->index, NoLock);
}

/*
 * The common part of the functions that take receipts or ids.  Returns how many jobs
 * it changed.
 */
static Datum
settle(FunctionCallInfo fcinfo, Verb verb)
{
	Settlement work = {.verb = verb};
	Writer *writer = &work.writer;
	int count;
	int settled = 0;
	Receipt *receipts = read_receipts(fcinfo, verb, &count);

	begin(&work, fcinfo);
	open_scan(&work, 1);
	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		settled += settle_job(&work, receipts[i]);
	}
	close_scan(&work);

	if (verb == VERB_ACK || verb == VERB_FAIL)
		board_count(writer->queue.key, verb == VERB_ACK ? JOBS_ACKED : JOBS_FAILED, settled);

	/* These lock further rows, so they come after every wait for one. */
	line_promote_next(&writer->queue, work.departures);
	if (keeps_history(&work))
		history_prune(&writer->queue, settled);
	writer_end(writer);
	PG_RETURN_INT32(settled);
}

Datum
furrow_ack(PG_FUNCTION_ARGS)
{
	return settle(fcinfo, VERB_ACK);
}

Datum
furrow_release(PG_FUNCTION_ARGS)
{
	bool counts = PG_NARGS() <= 3 || DatumGetBool(queue_arg(fcinfo, 3, "count_attempt"));

	queue_check_old_declaration(fcinfo, 3);
	return settle(fcinfo, counts ? VERB_RELEASE : VERB_GIVE_BACK);
}

Datum
furrow_fail(PG_FUNCTION_ARGS)
{
	return settle(fcinfo, VERB_FAIL);
}

Datum
furrow_extend(PG_FUNCTION_ARGS)
{
	return settle(fcinfo, VERB_EXTEND);
}

Datum
furrow_resend(PG_FUNCTION_ARGS)
{
	return settle(fcinfo, VERB_RESEND);
}

Datum
furrow_cancel(PG_FUNCTION_ARGS)
{
	return settle(fcinfo, VERB_CANCEL);
}

/*
 * furrow.purge_queue().  Unlike TRUNCATE it lets workers go on, and needs only a
 * worker's rights.  Unlike a plain DELETE it locks the rows in the order of their
 * ids, so it cannot deadlock with an ack.
 */
Datum
furrow_purge_queue(PG_FUNCTION_ARGS)
{
	Settlement work = {.verb = VERB_PURGE};
	int64 purged = 0;

	begin(&work, fcinfo);
	open_scan(&work, 0);
	index_rescan(work.scan, NULL, 0, NULL, 0);
	while (index_getnext_slot(work.scan, ForwardScanDirection, work.job))
	{
		CHECK_FOR_INTERRUPTS();
		purged += settle_current(&work, (Receipt){0});

		/* The next job of the key may be one that our snapshot does not see. */
		if (work.departures != NIL)
		{
			Departure *departure = linitial(work.departures);

			line_announce_next(&work.writer.queue, departure);
			pfree(DatumGetPointer(departure->key));
			list_free_deep(work.departures);
			work.departures = NIL;
		}
	}
	close_scan(&work);
	writer_end(&work.writer);
	PG_RETURN_INT64(purged);
}
