/*
 * settle.c
 *	  What can be done to a job by its id: ack, release, extend and resend.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "queue/arguments.h"
#include "queue/writer.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

typedef enum Verb
{
	VERB_ACK,
	VERB_RELEASE,
	VERB_EXTEND,
	VERB_RESEND
} Verb;

static const ColumnSet columns_set[] = {
	[VERB_ACK] = 0,
	[VERB_RELEASE] = LEASE_COLUMNS,
	[VERB_EXTEND] = COLUMN_BIT(JOB_DUE_AT) | COLUMN_BIT(JOB_LEASED_UNTIL),
	[VERB_RESEND] = LEASE_COLUMNS | COLUMN_BIT(JOB_ATTEMPTS),
};

typedef struct Settlement
{
	Writer writer;
	Verb verb;
	TimestampTz until; /* the end of the delay, or of the new lease */
	Relation index;
	IndexScanDesc scan;
	TupleTableSlot *job;
} Settlement;

PG_FUNCTION_INFO_V1(furrow_ack);
PG_FUNCTION_INFO_V1(furrow_release);
PG_FUNCTION_INFO_V1(furrow_extend);
PG_FUNCTION_INFO_V1(furrow_resend);

static bool
applies_to(const Settlement *work, Receipt receipt)
{
	TupleTableSlot *job = work->job;
	JobState state = queue_job_state(job, work->writer.now);

	if (work->verb == VERB_RESEND)
		return state == JOB_DEAD;

	slot_getsomeattrs(job, JOB_LEASE_TOKEN + 1);
	return state == JOB_LEASED && !job->tts_isnull[JOB_LEASE_TOKEN] &&
		   DatumGetUInt64(job->tts_values[JOB_LEASE_TOKEN]) == receipt.token;
}

static TM_Result
apply(Settlement *work)
{
	if (work->verb == VERB_ACK)
		return writer_delete(&work->writer, &work->job->tts_tid);

	TupleTableSlot *draft = writer_draft(&work->writer, work->job);

	if (work->verb == VERB_EXTEND)
		job_set(draft, JOB_LEASED_UNTIL, TimestampTzGetDatum(work->until));
	else
	{
		job_set_null(draft, JOB_LEASED_UNTIL);
		job_set_null(draft, JOB_LEASE_TOKEN);
	}

	/* A job on its last attempt is never due again, unless it is resent. */
	if (work->verb == VERB_RESEND)
		job_set(draft, JOB_ATTEMPTS, Int32GetDatum(0));
	if (work->verb == VERB_RESEND || !draft->tts_isnull[JOB_DUE_AT])
		job_set(draft, JOB_DUE_AT, TimestampTzGetDatum(work->until));
	return writer_update(&work->writer, &work->job->tts_tid);
}

/* After another transaction has changed the job, does what an UPDATE would. */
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

static bool
settle_job(Settlement *work, Receipt receipt)
{
	ScanKeyData key;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(receipt.id));
	index_rescan(work->scan, &key, 1, NULL, 0);
	if (!index_getnext_slot(work->scan, ForwardScanDirection, work->job))
		return false;

	while (applies_to(work, receipt))
	{
		TM_Result result = apply(work);

		if (result == TM_Ok)
			return true;

		/* The call's own change means that the job is listed twice. */
		if (result == TM_SelfModified || !follow_change(work))
			break;
	}
	return false;
}

static int
compare_receipts(const void *a, const void *b)
{
	int64 left = ((const Receipt *) a)->id;
	int64 right = ((const Receipt *) b)->id;

	return (left > right) - (left < right);
}

/* In the order of the ids, so that two calls cannot deadlock over their rows. */
static Receipt *
read_receipts(FunctionCallInfo fcinfo, Verb verb, int *count)
{
	Datum *items = queue_arg_array(fcinfo, 1, verb == VERB_RESEND ? "ids" : "receipts", count);
	Receipt *receipts = palloc(*count * sizeof(Receipt));

	for (int i = 0; i < *count; i++)
		receipts[i] = verb == VERB_RESEND ? (Receipt){.id = DatumGetInt64(items[i])}
										  : queue_parse_receipt(items[i]);
	qsort(receipts, *count, sizeof(Receipt), compare_receipts);
	return receipts;
}

/* Returns the number of jobs that it changed. */
static Datum
settle(FunctionCallInfo fcinfo, Verb verb)
{
	Settlement work = {.verb = verb};
	Writer *writer = &work.writer;
	int count;
	int settled = 0;
	Receipt *receipts = read_receipts(fcinfo, verb, &count);

	writer_begin(writer, fcinfo, verb == VERB_ACK ? CMD_DELETE : CMD_UPDATE, columns_set[verb]);
	work.until = verb == VERB_RELEASE  ? queue_arg_delay(fcinfo, 2, writer->now)
				 : verb == VERB_EXTEND ? queue_arg_lease(fcinfo, 2, writer->now)
									   : writer->now;
	work.index = index_open(writer->queue.id_index, AccessShareLock);
	work.scan =
		compat_index_beginscan(writer->queue.table, work.index, writer->snapshot, NULL, 1, 0);
	work.job = table_slot_create(writer->queue.table, NULL);

	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		settled += settle_job(&work, receipts[i]);
	}

	ExecDropSingleTupleTableSlot(work.job);
	index_endscan(work.scan);
	index_close(work.index, NoLock);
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
	return settle(fcinfo, VERB_RELEASE);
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
