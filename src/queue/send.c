/*
 * send.c
 *	  furrow.send(), for one payload and for an array of them.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "commands/sequence.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "queue/arguments.h"
#include "queue/batch.h"
#include "queue/line.h"
#include "queue/unique.h"
#include "utils/array.h"
#include "utils/timestamp.h"

/* A claim hands over whole payloads, so the largest batch should still fit a client's memory. */
#define MAX_PAYLOAD_BYTES (1024 * 1024)
/* A key or a unique key goes into a B-tree, whose entries can have about 2,700 bytes. */
#define MAX_KEY_BYTES 1024

/*
 * Jobs without a key go to the slices in turn, at least this many at a time.  A claim
 * then finds its batch on one or two pages of the table.  A large array goes round once.
 */
#define MIN_KEYLESS_RUN 16

/* The declarations of 0.1.0 end with the delay. */
enum
{
	ARG_PAYLOAD = 1,
	ARG_KEY,
	ARG_DELAY,
	ARG_PRIORITY,
	ARG_UNIQUE_KEY, /* for an array of payloads, an array too */
	ARG_RUN_AT,
	ARG_KEYS /* only for an array of payloads */
};

typedef struct NewJob
{
	Datum payload;
	NullableDatum key;
	NullableDatum unique_key;
} NewJob;

typedef struct Sending
{
	Writer writer;
	Line line;
	TimestampTz due;
	int priority;
	int keyless_run;
	Batch *batch; /* NULL if each job is written by itself */
	List *arbiters;
	int sent;
} Sending;

PG_FUNCTION_INFO_V1(furrow_send);
PG_FUNCTION_INFO_V1(furrow_send_array);

static void
check_size(Datum value, const char *what, Size limit)
{
	Size size = toast_raw_datum_size(value) - VARHDRSZ;

	if (size > limit)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("%s of %zu bytes exceeds the limit of %zu", what, size, limit)));
}

static void
check_job(const Queue *queue, const NewJob *job)
{
	check_size(job->payload, "payload", MAX_PAYLOAD_BYTES);
	if (!job->key.isnull)
		check_size(job->key.value, "key", MAX_KEY_BYTES);
	if (!job->unique_key.isnull)
	{
		check_size(job->unique_key.value, "unique_key", MAX_KEY_BYTES);
		queue_needs_format_2(queue, "unique_key");
	}
}

/* Returns when the new jobs are due, from the argument "delay" or "run_at". */
static TimestampTz
due_time(FunctionCallInfo fcinfo, TimestampTz now)
{
	TimestampTz due = queue_arg_delay(fcinfo, ARG_DELAY, now);

	if (!queue_has_arg(fcinfo, ARG_RUN_AT))
		return due;
	if (due != now)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("delay and run_at cannot both be given")));
	if (TIMESTAMP_NOT_FINITE(PG_GETARG_TIMESTAMPTZ(ARG_RUN_AT)))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("run_at must be finite")));

	/* A time in the past would overtake other jobs, and set the lane's mark back that far. */
	return Max(PG_GETARG_TIMESTAMPTZ(ARG_RUN_AT), now);
}

/* Starts the writer's draft of a new job.  insert_job() adds the id, the slice and the place. */
static void
draft_job(Sending *sending, const NewJob *job)
{
	Writer *writer = &sending->writer;

	writer_draft(writer, NULL);
	writer_set(writer, JOB_SENT_AT, TimestampTzGetDatum(writer->now));
	writer_set(writer, JOB_DUE_AT, TimestampTzGetDatum(sending->due));
	writer_set(writer, JOB_ATTEMPTS, Int32GetDatum(0));
	writer_set(writer, JOB_PAYLOAD, job->payload);
	if (!job->key.isnull)
		writer_set(writer, JOB_KEY, job->key.value);
	if (!job->unique_key.isnull)
		writer_set(writer, JOB_UNIQUE_KEY, job->unique_key.value);
	if (writer->queue.options.format > 1)
	{
		writer_set(writer, JOB_PRIORITY, Int16GetDatum(sending->priority));
		writer_set(writer, JOB_HAS_TURN, BoolGetDatum(false));
	}
}

/*
 * Completes and inserts the draft, and sets *id.  Returns false if another
 * transaction has just inserted the same unique key.
 */
static bool
insert_job(Sending *sending, const NewJob *job, int64 *id)
{
	Writer *writer = &sending->writer;
	const Queue *queue = &writer->queue;
	bool joins_line = queue->options.ordered && !job->key.isnull;
	bool inserted = true;

	if (joins_line)
		writer_set(writer, JOB_PLACE, Int64GetDatum(line_lock_end(&sending->line, job->key.value)));

	/* As for any identity column, the right to insert is enough. */
	*id = nextval_internal(queue->sequence, false);

	int slice = job->key.isnull
					? (int) ((uint64) *id / sending->keyless_run % queue->options.slices)
					: queue_slice_of_key(queue, job->key.value);

	writer_set(writer, JOB_ID, Int64GetDatum(*id));
	writer_set(writer, JOB_SLICE, Int16GetDatum(slice));
	if (!job->unique_key.isnull)
		inserted = writer_insert_speculatively(writer, sending->arbiters);
	else if (sending->batch != NULL)
		batch_add_draft(sending->batch);
	else
		writer_insert(writer);

	if (joins_line)
		line_unlock(&sending->line);
	sending->sent += inserted;
	return inserted;
}

/* Sends one job.  Returns its id, or that of the job that already has its unique key. */
static int64
send_job(Sending *sending, const NewJob *job)
{
	int64 id;

	do
	{
		CHECK_FOR_INTERRUPTS();
		draft_job(sending, job);
		if (!job->unique_key.isnull)
		{
			if (sending->arbiters == NIL)
				sending->arbiters = unique_arbiters(&sending->writer);

			/* This may wait for a transaction, so it must come before the line is locked. */
			if (unique_find_holder(&sending->writer, sending->arbiters, &id))
				break;
		}
	} while (!insert_job(sending, job, &id));
	return id;
}

/* The common part of all forms of send().  Stores each job's id in "ids". */
static void
send_jobs(FunctionCallInfo fcinfo, const NewJob *jobs, int count, Datum *ids)
{
	Sending sending = {0};
	Writer *writer = &sending.writer;
	const Queue *queue = &writer->queue;

	queue_check_old_declaration(fcinfo, ARG_PRIORITY);
	if (PG_NARGS() > ARG_PRIORITY)
		sending.priority = queue_arg_int(fcinfo, ARG_PRIORITY, "priority", -QUEUE_MAX_PRIORITY,
										 QUEUE_MAX_PRIORITY);
	writer_open(writer, fcinfo, CMD_INSERT);
	if (sending.priority != 0)
		queue_needs_format_2(queue, "priority");
	for (int i = 0; i < count; i++)
		check_job(queue, &jobs[i]);

	writer_start(writer, CMD_INSERT, 0);
	sending.due = due_time(fcinfo, writer->now);
	sending.keyless_run = Max(count / queue->options.slices, MIN_KEYLESS_RUN);

	/* A place or a unique key has to be in its index before the next job is written. */
	if (count > 1 && !queue->options.ordered && !queue_has_arg(fcinfo, ARG_UNIQUE_KEY))
		sending.batch = batch_begin(writer);
	line_init(&sending.line, queue);
	for (int i = 0; i < count; i++)
		ids[i] = Int64GetDatum(send_job(&sending, &jobs[i]));
	line_close(&sending.line);
	if (sending.batch != NULL)
		batch_end(sending.batch);
	board_count(queue->key, JOBS_SENT, sending.sent);
	writer_end(writer);
}

static NullableDatum
optional_arg(FunctionCallInfo fcinfo, int n)
{
	return n < PG_NARGS() ? fcinfo->args[n] : (NullableDatum){.isnull = true};
}

Datum
furrow_send(PG_FUNCTION_ARGS)
{
	NewJob job = {queue_arg(fcinfo, ARG_PAYLOAD, "payload"), optional_arg(fcinfo, ARG_KEY),
				  optional_arg(fcinfo, ARG_UNIQUE_KEY)};
	Datum id;

	send_jobs(fcinfo, &job, 1, &id);
	return id;
}

/*
 * Unpacks an array of keys, which must have "count" elements.  Returns NULL if it is
 * not given.
 */
static NullableDatum *
key_array(FunctionCallInfo fcinfo, int n, const char *what, int count)
{
	if (!queue_has_arg(fcinfo, n))
		return NULL;

	ArrayType *array = PG_GETARG_ARRAYTYPE_P(n);

	if (ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) != count)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("%s must have as many elements as payloads", what)));

	NullableDatum *keys = palloc(count * sizeof(NullableDatum));
	ArrayIterator elements = array_create_iterator(array, 0, NULL);

	for (int i = 0; i < count; i++)
		array_iterate(elements, &keys[i].value, &keys[i].isnull);
	array_free_iterator(elements);
	return keys;
}

Datum
furrow_send_array(PG_FUNCTION_ARGS)
{
	int count;
	Datum *payloads = queue_arg_array(fcinfo, ARG_PAYLOAD, "payloads", &count);
	NullableDatum *keys = key_array(fcinfo, ARG_KEYS, "keys", count);
	NullableDatum *unique_keys = key_array(fcinfo, ARG_UNIQUE_KEY, "unique_keys", count);
	NewJob *jobs = palloc(count * sizeof(NewJob));
	Datum *ids = palloc(count * sizeof(Datum));

	if (keys != NULL && queue_has_arg(fcinfo, ARG_KEY))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("key and keys cannot both be given")));
	for (int i = 0; i < count; i++)
		jobs[i] = (NewJob){payloads[i], keys != NULL ? keys[i] : optional_arg(fcinfo, ARG_KEY),
						   unique_keys != NULL ? unique_keys[i] : (NullableDatum){.isnull = true}};

	send_jobs(fcinfo, jobs, count, ids);
	PG_RETURN_ARRAYTYPE_P(
		construct_array(ids, count, INT8OID, sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
}
