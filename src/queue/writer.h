/*
 * writer.h
 *	  Writes jobs to a queue's table, and tells the board and the listeners.
 */
#ifndef FURROW_QUEUE_WRITER_H
#define FURROW_QUEUE_WRITER_H

#include "access/tableam.h"
#include "nodes/execnodes.h"
#include "queue/extras.h"
#include "queue/table.h"

/* The columns that an update sets, which is what a trigger's UPDATE OF goes by. */
typedef bits32 ColumnSet;

#define COLUMN_BIT(column) ((ColumnSet) 1 << (column))
#define LEASE_COLUMNS                                                                              \
	(COLUMN_BIT(JOB_DUE_AT) | COLUMN_BIT(JOB_LEASED_UNTIL) | COLUMN_BIT(JOB_LEASE_TOKEN))

/* One call of a function that changes a queue.  To the table's triggers it is one statement. */
typedef struct Writer
{
	Queue queue;
	TimestampTz now;
	CommandId command;
	Snapshot snapshot; /* the statement's, with the work of the earlier calls in it */

	Extras *extras; /* NULL unless the queue has any */

	/* Made when the first row is written, or at once if there are extras. */
	EState *estate;
	ResultRelInfo *result;
	TupleTableSlot *draft;

	/* The lowest position written but not yet announced, if "slice" is not negative. */
	int slice;
	Position lowest;
} Writer;

extern void writer_begin(Writer *writer, FunctionCallInfo fcinfo, CmdType operation,
						 ColumnSet columns);
extern void writer_begin_in_trigger(Writer *writer, const Queue *queue, ColumnSet columns);
extern TupleTableSlot *writer_draft(Writer *writer, TupleTableSlot *old);
extern void writer_insert(Writer *writer);
extern TM_Result writer_update(Writer *writer, ItemPointer old);
extern TM_Result writer_delete(Writer *writer, ItemPointer old);
extern void writer_end(Writer *writer);
extern void writer_announce_row(const Queue *queue, TupleTableSlot *job);

static inline void
job_set(TupleTableSlot *job, JobColumn column, Datum value)
{
	job->tts_values[column] = value;
	job->tts_isnull[column] = false;
}

static inline void
job_set_null(TupleTableSlot *job, JobColumn column)
{
	job->tts_values[column] = (Datum) 0;
	job->tts_isnull[column] = true;
}

#endif /* FURROW_QUEUE_WRITER_H */
