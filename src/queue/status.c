/*
 * status.c
 *	  The views on queues, furrow.jobs() and furrow.dead_jobs().
 *
 * These scan the table themselves.  A query would run whatever code the owner
 * of a queue has attached to it, as anyone who looks at the view.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "common/compat.h"
#include "common/result.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "queue/arguments.h"
#include "queue/search.h"
#include "queue/waiters.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* The columns of furrow.queue_status(). */
enum
{
	STATUS_SLICES,
	STATUS_MAX_ATTEMPTS,
	STATUS_NOTIFY,
	STATUS_COUNTS, /* one for each JobState before JOB_DONE */
	STATUS_OLDEST_AGE = STATUS_COUNTS + JOB_DONE,
	STATUS_NCOLUMNS
};

/* The columns of furrow.get_queue_metrics(). */
enum
{
	METRICS_OLDEST_AGE,
	METRICS_WAITING,
	METRICS_COUNTS, /* one for each JobEvent */
	METRICS_SINCE = METRICS_COUNTS + JOBS_NEVENTS,
	METRICS_NCOLUMNS
};

static const char *const state_names[JOB_NSTATES] = {
	[JOB_READY] = "ready", [JOB_LEASED] = "leased", [JOB_DELAYED] = "delayed",
	[JOB_DEAD] = "dead",   [JOB_DONE] = "done",
};

/* A call of a function that lists jobs. */
typedef struct Listing
{
	Queue queue;
	ReturnSetInfo *result;
	bool all_states;
	JobState state;
	const JobColumn *columns; /* JOB_NCOLUMNS stands for the state */
	int ncolumns;
} Listing;

typedef struct Census
{
	int64 counts[JOB_NSTATES];
	TimestampTz oldest_due; /* among the ready jobs */
} Census;

typedef void (*JobVisitor)(TupleTableSlot *job, JobState state, void *arg);

PG_FUNCTION_INFO_V1(furrow_queue_status);
PG_FUNCTION_INFO_V1(furrow_get_queue_options);
PG_FUNCTION_INFO_V1(furrow_get_queue_metrics);
PG_FUNCTION_INFO_V1(furrow_jobs);
PG_FUNCTION_INFO_V1(furrow_dead_jobs);

/* Scans the queue's table, and calls "visit" for each job. */
static void
visit_jobs(const Queue *queue, TimestampTz now, JobVisitor visit, void *arg)
{
	PushActiveSnapshot(queue_snapshot(queue));

	TableScanDesc scan = compat_beginscan(queue->table, GetActiveSnapshot(), 0);
	TupleTableSlot *job = table_slot_create(queue->table, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, job))
	{
		CHECK_FOR_INTERRUPTS();
		visit(job, queue_job_state(queue, job, now), arg);
	}
	ExecDropSingleTupleTableSlot(job);
	table_endscan(scan);
	PopActiveSnapshot();
}

static void
count_job(TupleTableSlot *job, JobState state, void *arg)
{
	Census *census = arg;

	census->counts[state]++;
	if (state == JOB_READY)
		census->oldest_due =
			Min(census->oldest_due, DatumGetTimestampTz(job->tts_values[JOB_DUE_AT]));
}

/*
 * Returns the interval from "due" to "now".  It is null if "due" is infinite, which
 * means that no job is ready, or that plain SQL has made one due since -infinity.
 */
static Datum
age_since(TimestampTz due, TimestampTz now, bool *isnull)
{
	*isnull = TIMESTAMP_NOT_FINITE(due);
	if (*isnull)
		return (Datum) 0;
	return DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(now), TimestampTzGetDatum(due));
}

/* Makes a queue's row of furrow.queues, by reading its whole table. */
static Datum
status_row(FunctionCallInfo fcinfo, const Queue *queue)
{
	TimestampTz now = GetCurrentTimestamp();
	Census census = {.oldest_due = DT_NOEND};
	Datum values[STATUS_NCOLUMNS] = {Int32GetDatum(queue->options.slices),
									 Int32GetDatum(queue->options.max_attempts),
									 BoolGetDatum(queue->options.notify)};
	bool nulls[STATUS_NCOLUMNS] = {0};

	visit_jobs(queue, now, count_job, &census);
	for (int state = 0; state < JOB_DONE; state++)
		values[STATUS_COUNTS + state] = Int64GetDatum(census.counts[state]);
	values[STATUS_OLDEST_AGE] = age_since(census.oldest_due, now, &nulls[STATUS_OLDEST_AGE]);
	return result_row(fcinfo, values, nulls, lengthof(values));
}

static Datum
to_interval(int64 microseconds)
{
	Interval interval = {.time = microseconds};

	return DirectFunctionCall1(interval_justify_hours, IntervalPGetDatum(&interval));
}

/* Makes a queue's row of furrow.queue_options. */
static Datum
options_row(FunctionCallInfo fcinfo, const Queue *queue)
{
	const QueueOptions *options = &queue->options;
	Datum values[] = {Int32GetDatum(options->format),		 Int32GetDatum(options->slices),
					  Int32GetDatum(options->max_attempts),	 BoolGetDatum(options->notify),
					  BoolGetDatum(options->ordered),		 to_interval(options->retry_delay),
					  to_interval(options->max_retry_delay), to_interval(options->history)};
	bool nulls[lengthof(values)] = {0};

	return result_row(fcinfo, values, nulls, lengthof(values));
}

/*
 * JobOffer that notes the earliest due time.  A lane's first job is its oldest, so
 * one is enough.
 */
static bool
note_oldest(Search *search, TupleTableSlot *job)
{
	TimestampTz *oldest = search->arg;

	*oldest = Min(*oldest, DatumGetTimestampTz(job_get(search->queue, job, JOB_DUE_AT)));
	search->is_done_with_lane = true;
	return false;
}

/*
 * Makes a queue's row of furrow.queue_metrics, from shared memory and the first job
 * of each lane.
 */
static Datum
metrics_row(FunctionCallInfo fcinfo, const Queue *queue)
{
	Datum values[METRICS_NCOLUMNS] = {0};
	bool nulls[METRICS_NCOLUMNS] = {0};
	TimestampTz oldest = DT_NOEND;
	Search search = {.queue = queue,
					 .now = GetCurrentTimestamp(),
					 .ignores_order = true,
					 .offer = note_oldest,
					 .arg = &oldest};
	Overview overview;

	/* Replay announces nothing, so a standby must not fill the board. */
	if (RecoveryInProgress() || !board_exists())
	{
		memset(nulls, true, sizeof(nulls));
		return result_row(fcinfo, values, nulls, lengthof(values));
	}

	PushActiveSnapshot(queue_snapshot(queue));
	search.snapshot = GetActiveSnapshot();
	search_queue(&search);
	PopActiveSnapshot();
	board_read_overview(queue->key, false, &overview);
	values[METRICS_OLDEST_AGE] = age_since(oldest, search.now, &nulls[METRICS_OLDEST_AGE]);
	values[METRICS_WAITING] = Int32GetDatum(waiters_count(RelationGetRelationName(queue->table)));
	for (int event = 0; event < JOBS_NEVENTS; event++)
		values[METRICS_COUNTS + event] = Int64GetDatum(overview.counts[event]);
	values[METRICS_SINCE] = TimestampTzGetDatum(overview.counted_since);
	return result_row(fcinfo, values, nulls, lengthof(values));
}

/*
 * Opens the queue that the first argument names, and returns what "make_row" makes of
 * it.  Returns null if the queue is gone, cannot be used, or may not be seen by the
 * user.  An error would hide the view's other rows too.
 */
static Datum
view_row(FunctionCallInfo fcinfo, Datum (*make_row)(FunctionCallInfo, const Queue *))
{
	Oid oid =
		get_relname_relid(queue_arg_name(fcinfo), LookupExplicitNamespace(QUEUE_SCHEMA, false));
	bool missing = false;

	/* The figures tell nothing of any job's content. */
	if (pg_class_aclcheck_ext(oid, GetUserId(), ACL_SELECT, &missing) != ACLCHECK_OK &&
		(missing || !has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS)))
		PG_RETURN_NULL();

	Relation table = try_relation_open(oid, AccessShareLock);
	Datum row = (Datum) 0;
	Queue queue;

	if (table == NULL)
		PG_RETURN_NULL();

	fcinfo->isnull = check_enable_rls(oid, InvalidOid, true) == RLS_ENABLED ||
					 queue_describe(&queue, table) != NULL;
	if (!fcinfo->isnull)
		row = make_row(fcinfo, &queue);
	relation_close(table, AccessShareLock);
	return row;
}

Datum
furrow_queue_status(PG_FUNCTION_ARGS)
{
	return view_row(fcinfo, status_row);
}

Datum
furrow_get_queue_options(PG_FUNCTION_ARGS)
{
	return view_row(fcinfo, options_row);
}

Datum
furrow_get_queue_metrics(PG_FUNCTION_ARGS)
{
	return view_row(fcinfo, metrics_row);
}

static void
list_job(TupleTableSlot *job, JobState state, void *arg)
{
	const Listing *listing = arg;
	Datum values[JOB_NCOLUMNS];
	bool nulls[JOB_NCOLUMNS];

	if (!listing->all_states && state != listing->state)
		return;

	text *name = cstring_to_text(state_names[state]);

	for (int i = 0; i < listing->ncolumns; i++)
	{
		JobColumn column = listing->columns[i];
		bool is_state = column == JOB_NCOLUMNS;

		/* In format 1, every job's priority is 0. */
		values[i] = is_state ? PointerGetDatum(name) : job_get(&listing->queue, job, column);
		nulls[i] = !is_state && column != JOB_PRIORITY && job_is_null(&listing->queue, job, column);
	}
	result_add_row(listing->result, values, nulls, listing->ncolumns);
	pfree(name);
}

static Datum
list_jobs(FunctionCallInfo fcinfo, Listing *listing)
{
	Assert(listing->ncolumns <= JOB_NCOLUMNS);
	InitMaterializedSRF(fcinfo, 0);
	listing->result = (ReturnSetInfo *) fcinfo->resultinfo;
	queue_open(&listing->queue, queue_arg_name(fcinfo), ACL_SELECT);
	visit_jobs(&listing->queue, GetCurrentTimestamp(), list_job, listing);
	table_close(listing->queue.table, NoLock);
	return (Datum) 0;
}

static JobState
parse_state(const char *name)
{
	for (int state = 0; state < JOB_NSTATES; state++)
	{
		if (strcmp(name, state_names[state]) == 0)
			return state;
	}
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("\"%s\" is not the state of a job", name),
					errhint("The states are ready, leased, delayed, dead and done.")));
}

Datum
furrow_jobs(PG_FUNCTION_ARGS)
{
	static const JobColumn columns[] = {
		JOB_ID,		  JOB_NCOLUMNS,	  JOB_KEY,	   JOB_PAYLOAD, JOB_PRIORITY,	  JOB_UNIQUE_KEY,
		JOB_ATTEMPTS, JOB_LAST_ERROR, JOB_SENT_AT, JOB_DUE_AT,	JOB_LEASED_UNTIL, JOB_FINISHED_AT};
	Listing listing = {
		.all_states = PG_ARGISNULL(1), .columns = columns, .ncolumns = lengthof(columns)};

	if (!listing.all_states)
		listing.state = parse_state(text_to_cstring(PG_GETARG_TEXT_PP(1)));
	return list_jobs(fcinfo, &listing);
}

Datum
furrow_dead_jobs(PG_FUNCTION_ARGS)
{
	static const JobColumn columns[] = {JOB_ID, JOB_KEY, JOB_PAYLOAD, JOB_ATTEMPTS, JOB_SENT_AT};
	Listing listing = {.state = JOB_DEAD, .columns = columns, .ncolumns = lengthof(columns)};

	return list_jobs(fcinfo, &listing);
}
