/*
 * trigger.c
 *	  furrow.queue_trigger(): for plain SQL, COPY and logical replication, does
 *	  what the queue's functions do for themselves.
 *
 * Before an insert, it puts a job in its key's slice.  After an insert or an
 * update, it announces the job.  In an ordered queue it also puts a new job at the
 * end of its key's line, and announces the job behind one that is deleted.
 *
 * A job can reach the second step in the wrong slice: a queue that 0.1.0 made has
 * no trigger for the first, and an UPDATE may change the key.  Such a job is moved
 * by an update, before any other transaction can see it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "commands/trigger.h"
#include "queue/line.h"
#include "queue/writer.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

PG_FUNCTION_INFO_V1(furrow_queue_trigger);

/*
 * Is a job with a key in another slice than its key's?  If it has a key, sets *slice
 * to the right one.
 */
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

/* The BEFORE INSERT trigger.  Returns the row to insert, with its slice corrected. */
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

static bool
needs_place(const Queue *queue, TupleTableSlot *job)
{
	return queue->options.ordered && !job_is_null(queue, job, JOB_KEY) &&
		   job_is_null(queue, job, JOB_PLACE) && job_is_null(queue, job, JOB_FINISHED_AT);
}

/* Updates a job so that it is in this slice, and has a place if it needs one. */
static void
move_job(const Queue *queue, TupleTableSlot *job, Datum slice)
{
	bool joins_line = needs_place(queue, job);
	Writer writer;
	Line line;

	writer_begin_in_trigger(
		&writer, queue,
		COLUMN_BIT(JOB_SLICE) |
			(joins_line ? COLUMN_BIT(JOB_PLACE) | COLUMN_BIT(JOB_HAS_TURN) : 0));
	line_init(&line, queue);

	/* A trigger that fired earlier may have updated or deleted this version. */
	if (table_tuple_satisfies_snapshot(queue->table, job, SnapshotSelf))
	{
		writer_draft(&writer, job);
		writer_set(&writer, JOB_SLICE, slice);
		if (joins_line)
		{
			int64 place = line_lock_end(&line, job_get(queue, job, JOB_KEY));

			writer_set(&writer, JOB_PLACE, Int64GetDatum(place));
			writer_set(&writer, JOB_HAS_TURN, BoolGetDatum(false));
		}
		if (writer_update(&writer, &job->tts_tid) != TM_Ok)
			elog(ERROR, "could not update a job that this transaction wrote");
		if (joins_line)
			line_unlock(&line);
	}
	line_close(&line);
	writer_end(&writer);
}

/*
 * Raises an error if a job's slice or priority is out of range, where no claim would
 * look for it.
 */
static void
check_lane(const Queue *queue, TupleTableSlot *job, int slice)
{
	const char *name = RelationGetRelationName(queue->table);

	if (job_is_null(queue, job, JOB_DUE_AT))
		return;
	if (slice < 0 || slice >= queue->options.slices)
		ereport(ERROR,
				(errcode(ERRCODE_CHECK_VIOLATION),
				 errmsg("queue \"%s\" has no slice %d", name, slice),
				 errdetail("Its slices are numbered from 0 to %d.", queue->options.slices - 1)));
	if (abs(DatumGetInt16(job_get(queue, job, JOB_PRIORITY))) > QUEUE_MAX_PRIORITY)
		ereport(ERROR, (errcode(ERRCODE_CHECK_VIOLATION),
						errmsg("priority must be between %d and %d", -QUEUE_MAX_PRIORITY,
							   QUEUE_MAX_PRIORITY)));
}

/*
 * Announces a job that plain SQL has written, or moves it if its slice or place needs
 * correcting.
 */
static void
after_write(const Queue *queue, TupleTableSlot *job)
{
	Datum slice = job_get(queue, job, JOB_SLICE);
	bool misplaced = is_misplaced(queue, job, &slice);

	check_lane(queue, job, DatumGetInt16(slice));
	if (misplaced || needs_place(queue, job))
		move_job(queue, job, slice);
	else
		writer_announce_row(queue, job);
}

/*
 * Handles an UPDATE or DELETE in an ordered queue.  If the job has left its place,
 * announces its successor.  Raises an error if its key or place was changed, other
 * than by setting the place to null.  "new" is NULL for a deletion.
 */
static void
after_change_in_line(const Queue *queue, TupleTableSlot *old, TupleTableSlot *new)
{
	Departure *departure = line_departure(queue, old);

	if (departure == NULL)
		return;
	if (new != NULL && !job_is_null(queue, new, JOB_PLACE))
	{
		if (DatumGetInt64(job_get(queue, new, JOB_PLACE)) == departure->place &&
			!job_is_null(queue, new, JOB_KEY) &&
			datum_image_eq(job_get(queue, new, JOB_KEY), departure->key, false, -1))
			return;

		/* A publisher's trigger may have chosen another place than ours did. */
		if (SessionReplicationRole != SESSION_REPLICATION_ROLE_REPLICA)
			ereport(ERROR,
					(errcode(ERRCODE_CHECK_VIOLATION),
					 errmsg("cannot change the key or the place of a job in ordered queue \"%s\"",
							RelationGetRelationName(queue->table)),
					 errhint("Also set \"place\" to null, which makes the job its key's last.")));
	}
	line_announce_next(queue, departure);
}

/*
 * Raises an error if an inserted job has a place that line_admits() refuses.  A
 * subscriber accepts any, so that its rows stay like its publisher's.
 */
static void
check_given_place(const Queue *queue, TupleTableSlot *job)
{
	if (!queue->options.ordered || job_is_null(queue, job, JOB_KEY) ||
		job_is_null(queue, job, JOB_PLACE) ||
		SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA || line_admits(queue, job))
		return;
	ereport(ERROR,
			(errcode(ERRCODE_CHECK_VIOLATION),
			 errmsg("new job's place conflicts with other jobs of its key in ordered queue \"%s\"",
					RelationGetRelationName(queue->table)),
			 errhint("Leave out \"place\", which makes the job its key's last.")));
}

static void
after_row(const TriggerData *event)
{
	Queue queue;

	queue_describe_or_fail(&queue, event->tg_relation);
	if (TRIGGER_FIRED_BY_INSERT(event->tg_event))
	{
		check_given_place(&queue, event->tg_trigslot);
		board_count(queue.key, JOBS_SENT, 1);
		after_write(&queue, event->tg_trigslot);
	}
	else if (TRIGGER_FIRED_BY_UPDATE(event->tg_event))
	{
		after_change_in_line(&queue, event->tg_trigslot, event->tg_newslot);
		after_write(&queue, event->tg_newslot);
	}
	else
		after_change_in_line(&queue, event->tg_trigslot, NULL);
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
			after_row(event);
			return PointerGetDatum(NULL);
		}
	}
	ereport(
		ERROR,
		(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
		 errmsg(
			 "furrow.queue_trigger() must be fired after a row is written, or before one is inserted")));
}
