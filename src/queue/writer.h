/*
 * writer.h
 *	  Writes jobs to a queue's table, and tells the board and the listeners.
 */
#ifndef FURROW_QUEUE_WRITER_H
#define FURROW_QUEUE_WRITER_H

#include "access/tableam.h"
#include "nodes/execnodes.h"
#include "queue/table.h"

/* One call of a function that changes a queue. */
typedef struct Writer
{
	Queue queue;
	TimestampTz now;
	CommandId command;
	Snapshot snapshot; /* the statement's, with the work of the earlier calls in it */

	/* Made when the first row is written. */
	EState *estate;
	ResultRelInfo *result;
	TupleTableSlot *draft;

	/* The lowest position written but not yet announced, if "slice" is not negative. */
	int slice;
	Position lowest;
} Writer;

extern void writer_begin(Writer *writer, FunctionCallInfo fcinfo, CmdType operation);
extern TupleTableSlot *writer_draft(Writer *writer, TupleTableSlot *old);
extern void writer_insert(Writer *writer);
extern TM_Result writer_update(Writer *writer, ItemPointer old);
extern TM_Result writer_delete(Writer *writer, ItemPointer old);
extern void writer_end(Writer *writer);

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
