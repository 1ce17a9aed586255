/*
 * history.c
 *	  The acknowledged jobs that a queue keeps for a while.
 *
 * They stay in the queue's table, so they have its rights, and are dumped,
 * replicated and dropped with it.  There is no background worker: each ack
 * deletes some of those whose time is up.  A mark says where they begin, so that
 * an old snapshot does not make it walk over all that earlier acks have deleted.
 */
#include "postgres.h"

#include "common/compat.h"
#include "queue/fate.h"
#include "queue/history.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#define FINISHED_AT_COLUMN 1

/* An ack may delete this many more jobs than it adds, so that any surplus goes. */
#define PRUNE_SURPLUS 100

/* Moves a leased job into the history.  It waits for the row as writer_update() does. */
TM_Result
history_retire(Writer *writer, TupleTableSlot *job)
{
	writer_draft(writer, job);
	writer_set_null(writer, JOB_DUE_AT);
	writer_set_null(writer, JOB_LEASED_UNTIL);
	writer_set_null(writer, JOB_LEASE_TOKEN);
	writer_set_null(writer, JOB_PLACE);
	writer_set(writer, JOB_FINISHED_AT, TimestampTzGetDatum(writer->now));
	return writer_update(writer, &job->tts_tid);
}

/*
 * Deletes up to "limit" expired jobs that nobody has locked, from a time on.
 * Returns the time of the first entry that is not finished, or DT_NOEND.
 */
static TimestampTz
delete_expired(Writer *writer, TimestampTz start, int limit)
{
	const Queue *queue = &writer->queue;
	TimestampTz first = DT_NOEND;
	FateScan entries;
	ScanKeyData key;
	Verdict verdict;

	fate_scan_open(&entries, queue->table, queue->history_index, 1);
	ScanKeyInit(&key, FINISHED_AT_COLUMN, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(start));
	index_rescan(entries.scan, &key, 1, NULL, 0);
	while (fate_next_entry(&entries, ForwardScanDirection))
	{
		TimestampTz time = DatumGetTimestampTz(fate_entry_column(&entries, FINISHED_AT_COLUMN));

		if (limit <= 0 || time > writer->now - queue->options.history)
		{
			first = Min(first, time);
			break;
		}
		while (fate_next_version(&entries, writer->snapshot, &verdict))
		{
			if (verdict.fate == FATE_FINISHED)
				continue;

			/* Jobs that others are deleting count too, or a long transaction would slow us. */
			first = Min(first, time);
			limit--;
			if (verdict.visible && queue_job_state(queue, entries.row, writer->now) == JOB_DONE &&
				writer_try_lock(writer, entries.row))
				(void) writer_delete(writer, &entries.row->tts_tid);
		}
	}
	fate_scan_close(&entries);
	return first;
}

/* For an ack that has added this many jobs.  To triggers it is a DELETE of its own. */
void
history_prune(const Queue *queue, int retired)
{
	bool use_marks = queue_has_marks(queue);
	BoardStamp stamp = {0};
	Mark mark;
	Writer writer;

	mark_reset(&mark);
	if (use_marks)
		stamp = board_read(queue->key, HISTORY_LANE, &mark);
	if (mark.frontier.due > GetCurrentTimestamp() - queue->options.history)
		return;

	writer_begin_nested(&writer, queue, CMD_DELETE, 0);
	mark.frontier.due = delete_expired(&writer, mark.frontier.due, retired + PRUNE_SURPLUS);
	if (use_marks)
		board_publish(queue->key, HISTORY_LANE, stamp, &mark);
	writer_end(&writer);
}
