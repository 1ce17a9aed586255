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

/*
 * An ack may delete this many more expired jobs than it adds to the history, so that
 * a backlog of them shrinks while no single ack does much extra work.
 */
#define PRUNE_SURPLUS 100

typedef struct Pruning
{
	Writer writer;
	FateScan entries;
	TimestampTz cutoff; /* jobs that finished by then have expired */
	int limit;			/* how many more to delete */
} Pruning;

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
 * Deletes the job of the current entry, unless another transaction has it.  Either
 * way the new mark keeps the entry, since the deletion may roll back.
 */
static void
delete_entry(Pruning *work, Position position, Mark *new)
{
	Writer *writer = &work->writer;
	TupleTableSlot *job = work->entries.row;
	Verdict verdict;

	while (fate_next_version(&work->entries, writer->snapshot, &verdict))
	{
		Span span = {.first = position, .last = position};

		if (verdict.fate == FATE_FINISHED)
			continue;
		if (verdict.visible && queue_job_state(&writer->queue, job, writer->now) == JOB_DONE &&
			writer_try_lock(writer, job))
		{
			(void) writer_delete(writer, &job->tts_tid);
			verdict = (Verdict){.fate = FATE_LEAVING, .writer = GetCurrentTransactionId()};
			work->limit--;
		}
		else if (verdict.fate == FATE_PRESENT)
		{
			/* A mark cannot step around locked rows, so this bounds how many we read. */
			work->limit--;
		}

		if (verdict.fate != FATE_PRESENT)
		{
			span.writer = fate_widen(verdict.writer);
			span.leaving = verdict.fate == FATE_LEAVING;
		}
		mark_append(new, span);
	}
}

/* SpanVisitor that deletes the expired jobs in a span, up to the limit. */
static bool
delete_expired(void *arg, Span *span, Mark *new)
{
	Pruning *work = arg;
	ScanKeyData key;

	ScanKeyInit(&key, FINISHED_AT_COLUMN, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(span->first.due));
	index_rescan(work->entries.scan, &key, 1, NULL, 0);
	while (fate_next_entry(&work->entries, ForwardScanDirection))
	{
		Position position = {
			DatumGetTimestampTz(fate_entry_column(&work->entries, FINISHED_AT_COLUMN)), 0};

		if (position_precedes(span->last, position))
			break;
		if (work->limit <= 0 || position.due > work->cutoff)
		{
			span->first = position;
			return true;
		}
		delete_entry(work, position, new);
	}
	return false;
}

/*
 * Deletes some expired jobs, after an ack has added "retired" jobs to the history.
 * To triggers this is a DELETE statement of its own.
 */
void
history_prune(const Queue *queue, int retired)
{
	Pruning work = {.cutoff = GetCurrentTimestamp() - queue->options.history,
					.limit = retired + PRUNE_SURPLUS};
	bool use_marks = queue_has_marks(queue);
	BoardStamp stamp = {0};
	Mark mark;
	Mark new;

	mark_reset(&mark);
	if (use_marks)
		stamp = board_read(queue->key, HISTORY_LANE, &mark);
	if (mark_lowest(&mark).due > work.cutoff)
		return;

	writer_begin_nested(&work.writer, queue, CMD_DELETE, 0);
	fate_scan_open(&work.entries, queue->table, queue->history_index, 1);
	(void) fate_walk_mark(&mark, &new, work.writer.snapshot, delete_expired, &work);
	fate_scan_close(&work.entries);
	if (use_marks)
		board_publish(queue->key, HISTORY_LANE, stamp, &new);
	writer_end(&work.writer);
}
