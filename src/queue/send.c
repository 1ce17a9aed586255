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
#include "queue/writer.h"
#include "utils/array.h"
#include "utils/timestamp.h"

/* A claim hands over whole payloads, so the largest batch should still fit a client's memory. */
#define MAX_PAYLOAD_BYTES (1024 * 1024)
#define MAX_KEY_BYTES 1024

/*
 * Jobs without a key go to the slices in turn, this many at a time.  A claim
 * then finds its batch on one or two pages of the table.
 */
#define KEYLESS_RUN 16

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
send_jobs(FunctionCallInfo fcinfo, const Datum *payloads, int count, Datum *ids)
{
	Writer writer;

	for (int i = 0; i < count; i++)
		check_size(payloads[i], "payload", MAX_PAYLOAD_BYTES);
	writer_begin(&writer, fcinfo, CMD_INSERT, 0);

	TimestampTz due = queue_arg_delay(fcinfo, 3, writer.now);
	int slices = writer.queue.slices;
	bool has_key = !PG_ARGISNULL(2);
	int slice = 0;

	if (has_key)
	{
		check_size(PG_GETARG_DATUM(2), "key", MAX_KEY_BYTES);
		slice = queue_slice_of_key(&writer.queue, PG_GETARG_DATUM(2));
	}

	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();

		/* As for any identity column, the right to insert is enough. */
		int64 id = nextval_internal(writer.queue.sequence, false);
		TupleTableSlot *job = writer_draft(&writer, NULL);

		if (has_key)
			job_set(job, JOB_KEY, PG_GETARG_DATUM(2));
		else
			slice = (int) ((uint64) id / KEYLESS_RUN % slices);
		ids[i] = Int64GetDatum(id);
		job_set(job, JOB_ID, ids[i]);
		job_set(job, JOB_SENT_AT, TimestampTzGetDatum(writer.now));
		job_set(job, JOB_DUE_AT, TimestampTzGetDatum(due));
		job_set(job, JOB_ATTEMPTS, Int32GetDatum(0));
		job_set(job, JOB_SLICE, Int16GetDatum(slice));
		job_set(job, JOB_PAYLOAD, payloads[i]);
		writer_insert(&writer);
	}
	writer_end(&writer);
}

Datum
furrow_send(PG_FUNCTION_ARGS)
{
	Datum payload = queue_arg(fcinfo, 1, "payload");
	Datum id;

	send_jobs(fcinfo, &payload, 1, &id);
	return id;
}

Datum
furrow_send_array(PG_FUNCTION_ARGS)
{
	int count;
	Datum *payloads = queue_arg_array(fcinfo, 1, "payloads", &count);
	Datum *ids = palloc(count * sizeof(Datum));

	send_jobs(fcinfo, payloads, count, ids);
	PG_RETURN_ARRAYTYPE_P(
		construct_array(ids, count, INT8OID, sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
}
