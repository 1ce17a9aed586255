/*
 * trigger.c
 *	  furrow.queue_trigger(): for plain SQL, COPY and logical replication, does
 *	  what the queue's functions do for themselves.
 *
 * Before an insert, it puts a job in its key's slice.  After an insert or an
 * update, it announces the job.
 *
 * A job can reach the second step in the wrong slice: a queue that 0.1.0 made has
 * no trigger for the first, and an UPDATE may change the key.  Such a job is moved
 * by an update, before any other transaction can see it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "commands/trigger.h"
#include "queue/writer.h"
#include "utils/snapmgr.h"

PG_FUNCTION_INFO_V1(furrow_queue_trigger);

/* Does the job's key belong to another slice than the job is in?  If so, gives that slice. */
static bool
is_misplaced(const Queue *queue, TupleTableSlot *job, Datum *slice)
{
	slot_getsomeattrs(job, JOB_KEY + 1);
	if (job->tts_isnull[JOB_KEY])
		return false;

	int wanted = queue_slice_of_key(queue, job->tts_values[JOB_KEY]);

	*slice = Int16GetDatum(wanted);
	return job->tts_isnull[JOB_SLICE] || DatumGetInt16(job->tts_values[JOB_SLICE]) != wanted;
}

/* Returns the row to insert. */
static HeapTuple
before_insert(const TriggerData *event)
{
	Queue queue;
	int column = JOB_SLICE + 1;
	Datum slice;
	bool isnull = false;

	/* If the table is still meant to be a queue, its AFTER trigger will complain. */
	if (queue_describe(&queue, event->tg_relation) != NULL ||
		!is_misplaced(&queue, event->tg_trigslot, &slice))
		return event->tg_trigtuple;
	return heap_modify_tuple_by_cols(event->tg_trigtuple, RelationGetDescr(event->tg_relation), 1,
									 &column, &slice, &isnull);
}

static void
move_job(const Queue *queue, TupleTableSlot *job, Datum slice)
{
	Writer writer;

	writer_begin_in_trigger(&writer, queue, COLUMN_BIT(JOB_SLICE));

	/* A trigger that fired earlier may have updated or deleted this version. */
	if (table_tuple_satisfies_snapshot(queue->table, job, SnapshotSelf))
	{
		job_set(writer_draft(&writer, job), JOB_SLICE, slice);
		if (writer_update(&writer, &job->tts_tid) != TM_Ok)
			elog(ERROR, "could not update a job that this transaction wrote");
	}
	writer_end(&writer);
}

static void
after_write(const TriggerData *event)
{
	TupleTableSlot *job =
		TRIGGER_FIRED_BY_UPDATE(event->tg_event) ? event->tg_newslot : event->tg_trigslot;
	Queue queue;
	Datum slice;

	queue_describe_or_fail(&queue, event->tg_relation);
	if (is_misplaced(&queue, job, &slice))
		move_job(&queue, job, slice);
	else
		writer_announce_row(&queue, job);
}

Datum
furrow_queue_trigger(PG_FUNCTION_ARGS)
{
	TriggerData *event = (TriggerData *) fcinfo->context;

	if (CALLED_AS_TRIGGER(fcinfo) && TRIGGER_FIRED_FOR_ROW(event->tg_event))
	{
		if (TRIGGER_FIRED_BEFORE(event->tg_event) && TRIGGER_FIRED_BY_INSERT(event->tg_event))
			return PointerGetDatum(before_insert(event));
		if (TRIGGER_FIRED_AFTER(event->tg_event))
		{
			after_write(event);
			return PointerGetDatum(NULL);
		}
	}
	ereport(
		ERROR,
		(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
		 errmsg(
			 "furrow.queue_trigger() must be fired after a row is written, or before one is inserted")));
}
