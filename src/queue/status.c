/*
 * status.c
 *	  The view furrow.queues, and furrow.dead_jobs().
 *
 * These scan the table themselves.  A query would run whatever code the owner
 * of a queue has attached to it, as anyone who looks at the view.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "common/result.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "queue/arguments.h"
#include "queue/table.h"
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
	STATUS_COUNTS, /* one for each JobState */
	STATUS_OLDEST_AGE = STATUS_COUNTS + JOB_NSTATES,
	STATUS_NCOLUMNS
};

typedef struct Census
{
	int64 counts[JOB_NSTATES];
	TimestampTz oldest_due; /* among the ready jobs */
} Census;

typedef void (*JobVisitor)(TupleTableSlot *job, JobState state, void *arg);

PG_FUNCTION_INFO_V1(furrow_queue_status);
PG_FUNCTION_INFO_V1(furrow_dead_jobs);

static void
visit_jobs(const Queue *queue, TimestampTz now, JobVisitor visit, void *arg)
{
	TableScanDesc scan = table_beginscan(queue->table, GetActiveSnapshot(), 0, NULL);
	TupleTableSlot *job = table_slot_create(queue->table, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, job))
	{
		CHECK_FOR_INTERRUPTS();
		visit(job, queue_job_state(job, now), arg);
	}
	ExecDropSingleTupleTableSlot(job);
	table_endscan(scan);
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

static Datum
status_row(FunctionCallInfo fcinfo, const Queue *queue)
{
	TimestampTz now = GetCurrentTimestamp();
	Census census = {.oldest_due = now};
	Datum values[STATUS_NCOLUMNS] = {Int32GetDatum(queue->slices),
									 Int32GetDatum(queue->max_attempts),
									 BoolGetDatum(queue->notify)};
	bool nulls[STATUS_NCOLUMNS] = {0};

	visit_jobs(queue, now, count_job, &census);
	for (int state = 0; state < JOB_NSTATES; state++)
		values[STATUS_COUNTS + state] = Int64GetDatum(census.counts[state]);

	/* Plain SQL can make a job due since -infinity. */
	if (census.counts[JOB_READY] == 0 || TIMESTAMP_NOT_FINITE(census.oldest_due))
		nulls[STATUS_OLDEST_AGE] = true;
	else
		values[STATUS_OLDEST_AGE] = DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(now),
														TimestampTzGetDatum(census.oldest_due));
	return result_row(fcinfo, values, nulls, lengthof(values));
}

/* NULL for a queue that is gone, broken or closed to the caller: the view shows the rest. */
Datum
furrow_queue_status(PG_FUNCTION_ARGS)
{
	Oid oid =
		get_relname_relid(queue_arg_name(fcinfo), LookupExplicitNamespace(QUEUE_SCHEMA, false));
	bool missing = false;

	if (pg_class_aclcheck_ext(oid, GetUserId(), ACL_SELECT, &missing) != ACLCHECK_OK)
		PG_RETURN_NULL();

	Relation table = try_relation_open(oid, AccessShareLock);
	Datum row = (Datum) 0;
	Queue queue;

	if (table == NULL)
		PG_RETURN_NULL();

	fcinfo->isnull = check_enable_rls(oid, InvalidOid, true) == RLS_ENABLED ||
					 queue_describe(&queue, table) != NULL;
	if (!fcinfo->isnull)
		row = status_row(fcinfo, &queue);
	relation_close(table, AccessShareLock);
	return row;
}

static void
return_if_dead(TupleTableSlot *job, JobState state, void *arg)
{
	static const JobColumn columns[] = {JOB_ID, JOB_KEY, JOB_PAYLOAD, JOB_ATTEMPTS, JOB_SENT_AT};
	ReturnSetInfo *result = arg;
	Datum values[lengthof(columns)];
	bool nulls[lengthof(columns)];

	if (state != JOB_DEAD)
		return;
	for (size_t i = 0; i < lengthof(columns); i++)
		values[i] = slot_getattr(job, (int) columns[i] + 1, &nulls[i]);
	result_add_row(result, values, nulls, lengthof(values));
}

Datum
furrow_dead_jobs(PG_FUNCTION_ARGS)
{
	Queue queue;

	InitMaterializedSRF(fcinfo, 0);
	queue_open(&queue, queue_arg_name(fcinfo), ACL_SELECT);
	visit_jobs(&queue, GetCurrentTimestamp(), return_if_dead, fcinfo->resultinfo);
	table_close(queue.table, NoLock);
	return (Datum) 0;
}
