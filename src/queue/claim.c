/*
 * claim.c
 *	  furrow.claim().
 *
 * A look at the queue leases the jobs that a search offers.  A claim makes one
 * look, and if that finds nothing and it may wait, one more whenever it is woken.
 */
#include "postgres.h"

#include "common/compat.h"
#include "common/pg_prng.h"
#include "common/result.h"
#include "common/stats.h"
#include "funcapi.h"
#include "queue/arguments.h"
#include "queue/search.h"
#include "queue/snapshot.h"
#include "queue/waiters.h"
#include "queue/writer.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

enum
{
	ARG_COUNT = 1,
	ARG_LEASE,
	ARG_WAIT
};

typedef struct Claim
{
	FunctionCallInfo fcinfo;
	int wanted;
	int leased;
	bool may_wait;
	bool is_waiter; /* it has to tell the next waiter when to look */

	/* Of the latest look. */
	Writer writer;
	TimestampTz lease_end;
	TimestampTz look_again;
} Claim;

PG_FUNCTION_INFO_V1(furrow_claim);

/* Warns, once in a session, if a queue has no marks, and says how to mend that. */
static void
warn_without_marks(const Queue *queue)
{
	static bool warned;
	const char *name = RelationGetRelationName(queue->table);

	if (warned || (board_exists() && queue->always_announced))
		return;
	ereport(WARNING,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("claims on queue \"%s\" have to walk over finished jobs", name),
			 board_exists() ? errhint("Run ALTER TABLE %s ENABLE ALWAYS TRIGGER %s.",
									  quote_qualified_identifier(QUEUE_SCHEMA, name), QUEUE_TRIGGER)
							: errhint(PRELOAD_HINT)));
	warned = true;
}

static void
return_job(Claim *claim, TupleTableSlot *job, Receipt receipt)
{
	Datum values[] = {job->tts_values[JOB_ID], job->tts_values[JOB_KEY],
					  job->tts_values[JOB_PAYLOAD], job->tts_values[JOB_ATTEMPTS],
					  queue_print_receipt(receipt)};
	bool nulls[lengthof(values)] = {false, job->tts_isnull[JOB_KEY], job->tts_isnull[JOB_PAYLOAD]};

	result_add_row((ReturnSetInfo *) claim->fcinfo->resultinfo, values, nulls, lengthof(values));
	claim->leased++;
}

/* Leases a job whose row we have locked, and adds it to the function's result. */
static void
lease(Claim *claim, TupleTableSlot *row)
{
	Writer *writer = &claim->writer;
	ItemPointerData tid = row->tts_tid;
	TupleTableSlot *job = writer_draft(writer, row);
	int attempt = Min(DatumGetInt32(job->tts_values[JOB_ATTEMPTS]), INT_MAX - 1) + 1;

	/* The token is random, since a counter would repeat after a rollback or a crash. */
	Receipt receipt = {DatumGetInt64(job->tts_values[JOB_ID]),
					   pg_prng_uint64(&pg_global_prng_state)};

	writer_set(writer, JOB_ATTEMPTS, Int32GetDatum(attempt));
	writer_set(writer, JOB_LEASE_TOKEN, UInt64GetDatum(receipt.token));
	writer_set(writer, JOB_LEASED_UNTIL, TimestampTzGetDatum(claim->lease_end));
	if (attempt < writer->queue.options.max_attempts)
		writer_set(writer, JOB_DUE_AT, TimestampTzGetDatum(claim->lease_end));
	else
		writer_set_null(writer, JOB_DUE_AT);
	if (writer->queue.options.ordered && !job_is_null(&writer->queue, job, JOB_PLACE))
		writer_set(writer, JOB_HAS_TURN, BoolGetDatum(true));

	if (writer_update(writer, &tid) != TM_Ok)
		elog(ERROR, "could not update a job that is locked");
	return_job(claim, job, receipt);
}

/*
 * The claim's JobOffer: leases the job if it can be locked without waiting.  A waiter
 * searches on for one job more than it wants, to learn whether it must wake the next
 * waiter.
 */
static bool
take_job(Search *search, TupleTableSlot *job)
{
	Claim *claim = search->arg;

	if (claim->leased == claim->wanted)
	{
		search->is_done = true;
		return false;
	}
	if (!writer_try_lock(&claim->writer, job))
		return false;
	lease(claim, job);
	search->is_done = claim->leased == claim->wanted && !claim->is_waiter;
	return true;
}

/*
 * Searches the queue once under the active snapshot, and leases what the claim wants
 * of it.  Sets claim->look_again to the time at which another look could find more.
 */
static void
look(Claim *claim)
{
	Writer *writer = &claim->writer;
	const Queue *queue = &writer->queue;

	writer_open(writer, claim->fcinfo, CMD_UPDATE);
	writer_start(writer, CMD_UPDATE,
				 LEASE_COLUMNS | COLUMN_BIT(JOB_ATTEMPTS) |
					 (queue->options.ordered ? COLUMN_BIT(JOB_HAS_TURN) : 0));
	claim->lease_end = queue_arg_lease(claim->fcinfo, ARG_LEASE, writer->now);
	warn_without_marks(queue);

	Oid table = RelationGetRelid(queue->table);
	Search search = {.queue = queue,
					 .snapshot = writer->snapshot,
					 .now = writer->now,
					 .takes_turn = true,
					 .offer = take_job,
					 .arg = claim,
					 .is_done = claim->wanted == 0};

	search_queue(&search);
	claim->look_again = search.is_done ? DT_NOBEGIN : search.look_again;
	board_count(queue->key, JOBS_CLAIMED, claim->leased);

	/* A last attempt has no index entry to announce, but it too can be rolled back. */
	if (claim->leased > 0)
		waiters_alert_at_commit(RelationGetRelationName(queue->table), DT_NOEND);
	writer_end(writer);

	/* Having written nothing, a claim need not keep DDL out while it sleeps. */
	if (claim->may_wait && !TransactionIdIsValid(GetTopTransactionIdIfAny()))
		UnlockRelationOid(table, RowExclusiveLock);
}

/* Does look() under a new snapshot.  It keeps neither that nor any memory afterwards. */
static void
look_afresh(Claim *claim)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow look", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);

	PushActiveSnapshot(GetTransactionSnapshot());
	look(claim);
	PopActiveSnapshot();
	InvalidateCatalogSnapshot();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(memory);
}

/* Error cleanup of a waiter.  We may have been woken for a job, so another must look at once. */
static void
abandon_wait(int code, Datum arg)
{
	waiters_leave(DT_NOBEGIN);
}

/* Sleeps and looks by turns, until the claim has leased a job or the deadline has passed. */
static void
wait_for_jobs(Claim *claim, TimestampTz deadline)
{
	const char *name = queue_arg_name(claim->fcinfo);
	Snapshot statement = snapshot_set_aside(claim->fcinfo);

	claim->is_waiter = true;
	waiters_join(name);
	PG_ENSURE_ERROR_CLEANUP(abandon_wait, (Datum) 0);
	{
		do
			look_afresh(claim);
		while (claim->leased == 0 && waiters_sleep(claim->look_again, deadline));
	}
	PG_END_ENSURE_ERROR_CLEANUP(abandon_wait, (Datum) 0);

	/* If we have slept since the last look, some alarm stands for it already. */
	waiters_leave(claim->leased > 0 ? claim->look_again : DT_NOEND);

	if (statement != NULL)
		snapshot_renew(statement);
}

Datum
furrow_claim(PG_FUNCTION_ARGS)
{
	Claim claim = {.fcinfo = fcinfo};
	int64 wait = PG_NARGS() > ARG_WAIT ? queue_arg_duration(fcinfo, ARG_WAIT, "wait") : 0;

	queue_check_old_declaration(fcinfo, ARG_WAIT);
	claim.wanted = queue_arg_int(fcinfo, ARG_COUNT, "count", 0, QUEUE_MAX_BATCH);
	claim.may_wait = wait > 0 && claim.wanted > 0;
	if (claim.may_wait && IsolationUsesXactSnapshot())
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a claim can wait only under READ COMMITTED"),
						errdetail("This transaction would never see a job that is sent later.")));

	InitMaterializedSRF(fcinfo, 0);
	look(&claim);
	if (claim.leased == 0 && claim.may_wait)
		wait_for_jobs(&claim, claim.writer.now + wait);
	return (Datum) 0;
}
