/*
 * table.h
 *	  A queue's table: its format, and how to find and open it.
 */
#ifndef FURROW_QUEUE_TABLE_H
#define FURROW_QUEUE_TABLE_H

#include "executor/tuptable.h"
#include "queue/board.h"
#include "queue/options.h"
#include "utils/acl.h"
#include "utils/rel.h"

#define QUEUE_SCHEMA "furrow_queues"
#define QUEUE_TRIGGER "furrow_queue"
#define QUEUE_SLICE_TRIGGER "furrow_queue_slice"

/* The partial indexes of format 2, as CREATE INDEX has them. */
#define QUEUE_UNIQUE_INDEX "(unique_key) WHERE unique_key IS NOT NULL"
#define QUEUE_LINE_INDEX "(key COLLATE pg_catalog.\"C\", place) WHERE place IS NOT NULL"
#define QUEUE_HISTORY_INDEX "(finished_at) WHERE finished_at IS NOT NULL"

/*
 * The columns before JOB_NFIXED begin every queue's table, and are indexes into
 * a slot's values.  Format 2 adds the rest.  A migration puts those after any
 * that the owner has added, so job_get() and writer_set() look up where they are.
 */
typedef enum JobColumn
{
	JOB_ID,
	JOB_SENT_AT,
	JOB_DUE_AT,
	JOB_LEASED_UNTIL,
	JOB_LEASE_TOKEN,
	JOB_ATTEMPTS,
	JOB_SLICE,
	JOB_KEY,
	JOB_PAYLOAD,
	JOB_PRIORITY,
	JOB_UNIQUE_KEY,
	JOB_LAST_ERROR,
	JOB_PLACE,
	JOB_HAS_TURN,
	JOB_FINISHED_AT,
	JOB_NCOLUMNS
} JobColumn;

#define JOB_NFIXED JOB_PRIORITY

typedef enum JobState
{
	JOB_READY,
	JOB_LEASED,
	JOB_DELAYED,
	JOB_DEAD,
	JOB_DONE,
	JOB_NSTATES
} JobState;

typedef struct Queue
{
	Relation table;
	QueueOptions options;
	int columns[JOB_NCOLUMNS]; /* indexes into a slot's values, or -1 if the format lacks one */
	bool always_announced;	   /* the trigger fires in every session */
	bool has_extras;		   /* the table has further columns or triggers: see extras.c */
	Oid trigger_function;	   /* furrow.queue_trigger() */
	Oid id_index;
	Oid due_index;
	Oid unique_index;  /* in format 2 */
	Oid line_index;	   /* if ordered */
	Oid history_index; /* if it keeps a history */
	Oid sequence;
	BoardKey key;
} Queue;

extern void queue_must_exist(const char *name);
extern void queue_open(Queue *queue, const char *name, AclMode rights);
extern void queue_open_as_owner(Queue *queue, const char *name);
extern Snapshot queue_snapshot(const Queue *queue);
extern const char *queue_describe(Queue *queue, Relation table);
extern void queue_describe_or_fail(Queue *queue, Relation table);
extern void queue_needs_format_2(const Queue *queue, const char *feature);
extern bool queue_has_marks(const Queue *queue);
extern bool queue_owns_column(const Queue *queue, int column);
extern int queue_slice_of_key(const Queue *queue, Datum key);
extern JobState queue_job_state(const Queue *queue, TupleTableSlot *job, TimestampTz now);
extern bool queue_locate_job(const Queue *queue, TupleTableSlot *job, Lane *lane,
							 Position *position);

/* Is a job's column null?  One that the queue's format lacks counts as null. */
static inline bool
job_is_null(const Queue *queue, TupleTableSlot *job, JobColumn column)
{
	return queue->columns[column] < 0 || slot_attisnull(job, queue->columns[column] + 1);
}

/* Returns a job's column, or 0 if it is null. */
static inline Datum
job_get(const Queue *queue, TupleTableSlot *job, JobColumn column)
{
	return job_is_null(queue, job, column) ? (Datum) 0 : job->tts_values[queue->columns[column]];
}

#endif /* FURROW_QUEUE_TABLE_H */
