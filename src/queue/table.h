/*
 * table.h
 *	  A queue's table: its format, and how to find and open it.
 */
#ifndef FURROW_QUEUE_TABLE_H
#define FURROW_QUEUE_TABLE_H

#include "executor/tuptable.h"
#include "queue/board.h"
#include "utils/acl.h"
#include "utils/rel.h"

#define QUEUE_SCHEMA "furrow_queues"
#define QUEUE_TRIGGER "furrow_queue"
#define QUEUE_SLICE_TRIGGER "furrow_queue_slice"
#define QUEUE_FORMAT 1

/* A claim that finds nothing has looked at the mark of every slice. */
#define QUEUE_MAX_SLICES 1024

/* Indexes into a slot's values.  The table may have further columns after these. */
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
	JOB_NCOLUMNS
} JobColumn;

typedef enum JobState
{
	JOB_READY,
	JOB_LEASED,
	JOB_DELAYED,
	JOB_DEAD,
	JOB_NSTATES
} JobState;

typedef struct Queue
{
	Relation table;
	int slices;
	int max_attempts;
	bool notify;
	bool always_announced; /* the trigger fires in every session */
	bool has_extras;	   /* the table has further columns or triggers: see extras.c */
	Oid trigger_function;  /* furrow.queue_trigger() */
	Oid id_index;
	Oid due_index;
	Oid sequence;
	BoardKey key;
} Queue;

extern void queue_must_exist(const char *name);
extern void queue_open(Queue *queue, const char *name, AclMode rights);
extern const char *queue_describe(Queue *queue, Relation table);
extern void queue_describe_or_fail(Queue *queue, Relation table);
extern int queue_slice_of_key(const Queue *queue, Datum key);
extern JobState queue_job_state(TupleTableSlot *job, TimestampTz now);

#endif /* FURROW_QUEUE_TABLE_H */
