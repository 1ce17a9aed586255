/*
 * writer.h
 *	  Writes jobs to a queue's table, and tells the board and whoever waits.
 */
#ifndef FURROW_QUEUE_WRITER_H
#define FURROW_QUEUE_WRITER_H

#include "access/tableam.h"
#include "nodes/execnodes.h"
#include "queue/extras.h"
#include "queue/table.h"

/* The columns that an update sets, which is what a trigger's UPDATE OF goes by. */
typedef uint32 ColumnSet;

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

	/* The lowest position in a lane that is written but not yet announced. */
	bool must_announce;
	Lane lane;
	Position lowest;
} Writer;

extern void writer_open(Writer *writer, FunctionCallInfo fcinfo, CmdType operation);
extern void writer_start(Writer *writer, CmdType operation, ColumnSet columns);
extern void writer_begin_nested(Writer *writer, const Queue *queue, CmdType operation,
								ColumnSet columns);
extern void writer_begin_in_trigger(Writer *writer, const Queue *queue, ColumnSet columns);
extern TupleTableSlot *writer_draft(Writer *writer, TupleTableSlot *old);
extern void writer_insert(Writer *writer);
extern bool writer_insert_speculatively(Writer *writer, List *arbiters);
extern bool writer_try_lock(Writer *writer, TupleTableSlot *row);
extern TM_Result writer_update(Writer *writer, ItemPointer old);
extern TM_Result writer_delete(Writer *writer, ItemPointer old);
extern void writer_announce_soon(Writer *writer, Lane lane, Position position);
extern void writer_end(Writer *writer);
extern void writer_announce_row(const Queue *queue, TupleTableSlot *job);
extern void writer_recall_row(const Queue *queue, TupleTableSlot *job);

/* Sets a column of the draft.  The queue's format must have it. */
static inline void
writer_set(Writer *writer, JobColumn column, Datum value)
{
	Assert(writer->queue.columns[column] >= 0);
	writer->draft->tts_values[writer->queue.columns[column]] = value;
	writer->draft->tts_isnull[writer->queue.columns[column]] = false;
}

static inline void
writer_set_null(Writer *writer, JobColumn column)
{
	writer_set(writer, column, (Datum) 0);
	writer->draft->tts_isnull[writer->queue.columns[column]] = true;
}

#endif /* FURROW_QUEUE_WRITER_H */
