/*
 * claim.c
 *	  furrow.claim().
 *
 * A claim goes once round the slices, from the one whose turn it is, until it
 * has enough jobs.  In each it walks only where the slice's mark says that
 * there may be something, and draws up a new mark from what it finds.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/pg_prng.h"
#include "common/compat.h"
#include "common/result.h"
#include "funcapi.h"
#include "queue/arguments.h"
#include "queue/cursor.h"
#include "queue/writer.h"
#include "common/stats.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/* Finished entries that a claim passes before it first publishes how far it has come. */
#define FIRST_STRIDE 1024

typedef struct Claim
{
	Writer writer;
	Cursor cursor;
	int wanted;	  /* how many more jobs */
	int64 stride; /* how many more finished entries in this pass */
	TimestampTz lease_end;
	bool use_marks;
	ReturnSetInfo *result;
} Claim;

PG_FUNCTION_INFO_V1(furrow_claim);

static bool
can_use_marks(const Queue *queue)
{
	static bool warned;

	/* Whoever has altered the trigger could do so again, and the key would not show it. */
	if (board_exists() && queue->always_announced)
		return !TransactionIdIsCurrentTransactionId(queue->key.trigger_xmin);

	const char *name = RelationGetRelationName(queue->table);

	if (!warned)
		ereport(WARNING, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						  errmsg("claims on queue \"%s\" have to walk over finished jobs", name),
						  board_exists() ? errhint("Run ALTER TABLE %s ENABLE ALWAYS TRIGGER %s.",
												   quote_qualified_identifier(QUEUE_SCHEMA, name),
												   QUEUE_TRIGGER)
										 : errhint(PRELOAD_HINT)));
	warned = true;
	return false;
}

/* A mark may outlast a whole cycle of 32-bit transaction ids. */
static FullTransactionId
widen(TransactionId running)
{
	FullTransactionId next = ReadNextFullTransactionId();
	uint32 age = XidFromFullTransactionId(next) - running;

	return FullTransactionIdFromU64(U64FromFullTransactionId(next) - age);
}

/* Is it certain that we could take nothing in this span? */
static bool
is_held(const Claim *claim, const Span *span)
{
	TransactionId xid = XidFromFullTransactionId(span->writer);

	if (!TransactionIdIsValid(xid) || TransactionIdPrecedes(xid, claim->writer.snapshot->xmin))
		return false;
	if (TransactionIdIsCurrentTransactionId(xid) && !span->leaving)
		return false;

	uint64 age = U64FromFullTransactionId(ReadNextFullTransactionId()) -
				 U64FromFullTransactionId(span->writer);

	return age < PG_INT32_MAX && TransactionIdIsInProgress(xid);
}

static void
return_job(Claim *claim, TupleTableSlot *job, Receipt receipt)
{
	Datum values[] = {job->tts_values[JOB_ID], job->tts_values[JOB_KEY],
					  job->tts_values[JOB_PAYLOAD], job->tts_values[JOB_ATTEMPTS],
					  queue_print_receipt(receipt)};
	bool nulls[lengthof(values)] = {false, job->tts_isnull[JOB_KEY], job->tts_isnull[JOB_PAYLOAD]};

	result_add_row(claim->result, values, nulls, lengthof(values));
	claim->wanted--;
}

/* Leases the job at the cursor, unless that would mean waiting for it. */
static bool
try_to_lease(Claim *claim)
{
	Writer *writer = &claim->writer;
	TupleTableSlot *row = claim->cursor.row;
	ItemPointerData tid = row->tts_tid;
	TM_FailureData failure;

	if (table_tuple_lock(writer->queue.table, &tid, writer->snapshot, row, writer->command,
						 LockTupleExclusive, LockWaitSkip, 0, &failure) != TM_Ok)
		return false;

	TupleTableSlot *job = writer_draft(writer, row);
	int attempt = Min(DatumGetInt32(job->tts_values[JOB_ATTEMPTS]), INT_MAX - 1) + 1;

	/* A count would not do for the token: a rollback or a crash makes it repeat. */
	Receipt receipt = {claim->cursor.position.id, pg_prng_uint64(&pg_global_prng_state)};

	job_set(job, JOB_ATTEMPTS, Int32GetDatum(attempt));
	job_set(job, JOB_LEASE_TOKEN, UInt64GetDatum(receipt.token));
	job_set(job, JOB_LEASED_UNTIL, TimestampTzGetDatum(claim->lease_end));
	if (attempt < writer->queue.max_attempts)
		job_set(job, JOB_DUE_AT, TimestampTzGetDatum(claim->lease_end));
	else
		job_set_null(job, JOB_DUE_AT);

	if (writer_update(writer, &tid) != TM_Ok)
		elog(ERROR, "could not update a job that is locked");
	return_job(claim, job, receipt);
	return true;
}

/* Takes the job at the cursor if it can.  Unless the entry is finished, the new mark keeps it. */
static void
visit_entry(Claim *claim, Mark *mark)
{
	Cursor *cursor = &claim->cursor;
	Fate fate = cursor_fate(cursor, claim->writer.snapshot);
	Span span = {.first = cursor->position, .last = cursor->position};

	if (fate == FATE_FINISHED)
	{
		claim->stride--;
		return;
	}

	if (cursor->visible && try_to_lease(claim))
	{
		span.writer = GetCurrentFullTransactionId();
		span.leaving = true;
	}
	else if (fate != FATE_PRESENT)
	{
		span.writer = widen(cursor->writer);
		span.leaving = fate == FATE_LEAVING;
	}
	mark_append(mark, span);
}

static bool
wants(const Claim *claim, Position position)
{
	return claim->wanted > 0 && claim->stride > 0 && position.due <= claim->writer.now;
}

/*
 * Visits a range's entries for as long as they are wanted.  Returns whether any
 * may be left, and if so moves "first" up to them.
 */
static bool
walk(Claim *claim, int slice, Position *first, Position last, Mark *mark)
{
	Cursor *cursor = &claim->cursor;

	if (!wants(claim, *first))
		return true;

	for (cursor_seek(cursor, slice, *first);
		 !cursor->at_end && !position_precedes(last, cursor->position); cursor_next(cursor))
	{
		if (!wants(claim, cursor->position))
		{
			*first = cursor->position;
			return true;
		}
		visit_entry(claim, mark);
	}
	return false;
}

static void
pass_over_slice(Claim *claim, int slice)
{
	BoardKey queue = claim->writer.queue.key;
	BoardStamp stamp = {0};
	Mark old;
	Mark new;

	if (claim->use_marks)
		stamp = board_read(queue, slice, &old);
	else
		mark_reset(&old);

	/* What the cursor read before we read the mark may be out of date. */
	cursor_forget(&claim->cursor);
	mark_reset(&new);
	for (int i = 0; i < old.nspans; i++)
	{
		Span span = old.spans[i];

		if (is_held(claim, &span) || walk(claim, slice, &span.first, span.last, &new))
			mark_append(&new, span);
	}
	new.frontier = old.frontier;
	if (!walk(claim, slice, &new.frontier, POSITION_END, &new))
		new.frontier = POSITION_END;

	/* Unless the cursor came here, there is nothing new to say. */
	if (claim->use_marks && claim->cursor.slice >= 0)
		board_publish(queue, slice, stamp, &new);
}

/*
 * A long walk is made in several passes, so that not all of it is lost if the
 * statement is cancelled.  The stride doubles because a pass may have to start
 * afresh, if the mark is evicted.
 */
static void
claim_from_slice(Claim *claim, int slice)
{
	int64 stride = claim->use_marks ? FIRST_STRIDE : PG_INT64_MAX;

	for (;; stride *= 2)
	{
		claim->stride = stride;
		pass_over_slice(claim, slice);
		if (claim->stride > 0)
			break;
	}
}

Datum
furrow_claim(PG_FUNCTION_ARGS)
{
	Claim claim;
	const Queue *queue = &claim.writer.queue;

	claim.wanted = queue_arg_int(fcinfo, 1, "count", 0, QUEUE_MAX_BATCH);
	InitMaterializedSRF(fcinfo, 0);
	claim.result = (ReturnSetInfo *) fcinfo->resultinfo;

	writer_begin(&claim.writer, fcinfo, CMD_UPDATE, LEASE_COLUMNS | COLUMN_BIT(JOB_ATTEMPTS));
	claim.lease_end = queue_arg_lease(fcinfo, 2, claim.writer.now);
	claim.use_marks = can_use_marks(queue);
	cursor_init(&claim.cursor, queue);

	int first = (int) (board_next_turn(queue->key) % queue->slices);

	for (int i = 0; i < queue->slices && claim.wanted > 0; i++)
		claim_from_slice(&claim, (first + i) % queue->slices);

	cursor_close(&claim.cursor);
	writer_end(&claim.writer);
	return (Datum) 0;
}
