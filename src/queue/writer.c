/*
 * writer.c
 *	  Writes jobs to a queue's table, and tells the board and whoever waits.
 *
 * Every new index entry has to be announced.  The queue's functions do that
 * here, and trigger.c does it for plain SQL, COPY and logical replication.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/xact.h"
#include "common/compat.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "queue/arguments.h"
#include "queue/notify.h"
#include "queue/waiters.h"
#include "queue/writer.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

/* Sets up the executor state for writing rows, opens the indexes, and makes the draft's slot. */
static void
open_result(Writer *writer)
{
	Relation table = writer->queue.table;
	bool has_extras = writer->queue.has_extras;

	writer->estate = CreateExecutorState();
	writer->result = makeNode(ResultRelInfo);

	/* Only extras need a range table, or the system columns that a virtual slot lacks. */
	InitResultRelInfo(writer->result, table, has_extras ? 1 : 0, NULL, 0);
	ExecOpenIndices(writer->result, false);
	writer->draft = MakeSingleTupleTableSlot(
		RelationGetDescr(table), has_extras ? table_slot_callbacks(table) : &TTSOpsVirtual);
}

/* The executor's form of a set of columns. */
static Bitmapset *
to_attribute_set(const Queue *queue, ColumnSet columns)
{
	Bitmapset *attributes = NULL;

	for (int i = 0; i < JOB_NCOLUMNS; i++)
	{
		if (columns & COLUMN_BIT(i))
			attributes = bms_add_member(attributes,
										queue->columns[i] + 1 - FirstLowInvalidHeapAttributeNumber);
	}
	return attributes;
}

/*
 * Starts the writer's statement: fires any BEFORE STATEMENT triggers, and pushes a
 * snapshot that sees this transaction's earlier work.  The queue must be open under
 * RowExclusiveLock.
 */
static void
start(Writer *writer, CmdType operation, ColumnSet columns, bool in_trigger)
{
	Assert(CheckRelationLockedByMe(writer->queue.table, RowExclusiveLock, true));
	CheckCmdReplicaIdentity(writer->queue.table, operation);

	/* This fires the BEFORE STATEMENT triggers, whose work the snapshot has to see. */
	if (writer->queue.has_extras)
	{
		open_result(writer);
		writer->extras = extras_begin(&writer->queue, writer->estate, writer->result, operation,
									  to_attribute_set(&writer->queue, columns), in_trigger);
	}

	CommandCounterIncrement();
	PushCopiedSnapshot(queue_snapshot(&writer->queue));
	UpdateActiveSnapshotCommandId();
	writer->snapshot = GetActiveSnapshot();
	writer->command = GetCurrentCommandId(true);
	writer->now = GetCurrentTimestamp();
}

/*
 * Opens the queue that the first argument names, with the rights that SQL would
 * need for this operation.  The caller goes on with writer_start().
 */
void
writer_open(Writer *writer, FunctionCallInfo fcinfo, CmdType operation)
{
	const char *name = queue_arg_name(fcinfo);
	AclMode rights = operation == CMD_INSERT   ? ACL_INSERT
					 : operation == CMD_UPDATE ? ACL_SELECT | ACL_UPDATE
											   : ACL_SELECT | ACL_DELETE;

	if (XactReadOnly)
		PreventCommandIfReadOnly(psprintf("furrow.%s()", get_func_name(fcinfo->flinfo->fn_oid)));
	PreventCommandIfParallelMode("a change to a queue");

	*writer = (Writer){0};
	queue_open(&writer->queue, name, rights);
}

/*
 * Starts the statement after writer_open().  "columns" are those that an update will
 * set, for triggers with UPDATE OF.  The caller must finish with writer_end().
 */
void
writer_start(Writer *writer, CmdType operation, ColumnSet columns)
{
	start(writer, operation, columns, false);
}

static void
reopen(Writer *writer, const Queue *queue)
{
	*writer = (Writer){.queue = *queue};
	writer->queue.table = table_open(RelationGetRelid(queue->table), RowExclusiveLock);
}

/*
 * Opens and starts a second writer on an open queue, for the upkeep of other rows
 * than the call's own.  It checks no rights, and is a statement of its own to
 * triggers.
 */
void
writer_begin_nested(Writer *writer, const Queue *queue, CmdType operation, ColumnSet columns)
{
	reopen(writer, queue);
	start(writer, operation, columns, false);
}

/*
 * Like writer_begin_nested(), for an AFTER trigger that updates the row that fired
 * it.  The update's own AFTER triggers join those of the outer statement.
 */
void
writer_begin_in_trigger(Writer *writer, const Queue *queue, ColumnSet columns)
{
	reopen(writer, queue);
	start(writer, CMD_UPDATE, columns, true);
}

/*
 * Returns the "draft", the row that the next insert or update will write, for the
 * caller to change with writer_set().  It starts with the values of "old", into which
 * it points, or with all nulls if that is NULL.
 */
TupleTableSlot *
writer_draft(Writer *writer, TupleTableSlot *old)
{
	if (writer->estate == NULL)
		open_result(writer);

	TupleTableSlot *draft = writer->draft;
	int ncolumns = draft->tts_tupleDescriptor->natts;

	ResetPerTupleExprContext(writer->estate);
	if (old == NULL)
		return ExecStoreAllNullTuple(draft);

	ExecClearTuple(draft);
	slot_getallattrs(old);
	memcpy(draft->tts_values, old->tts_values, ncolumns * sizeof(Datum));
	memcpy(draft->tts_isnull, old->tts_isnull, ncolumns * sizeof(bool));
	return ExecStoreVirtualTuple(draft);
}

/* Arranges that a waiting claim, and any listeners, hear of a job at the commit. */
static void
alert_workers(const Queue *queue, TimestampTz due, TimestampTz now)
{
	const char *name = RelationGetRelationName(queue->table);

	waiters_alert_at_commit(name, due);
	if (queue->options.notify && due <= now)
		notify_listeners(name);
}

static void
announce(const Queue *queue, Lane lane, Position position, TimestampTz now)
{
	board_announce(queue->key, lane, position);
	if (lane.slice >= 0)
		alert_workers(queue, position.due, now);
}

static void
flush_announcement(Writer *writer)
{
	if (writer->must_announce)
		announce(&writer->queue, writer->lane, writer->lowest, writer->now);
	writer->must_announce = false;
}

/*
 * Has a job announced, by writer_end() at the latest.  Its index entries must exist.
 * A run of jobs in one lane gets a single announcement, of its lowest position.
 */
void
writer_announce_soon(Writer *writer, Lane lane, Position position)
{
	if (lane.slice != writer->lane.slice || lane.priority != writer->lane.priority)
		flush_announcement(writer);
	if (!writer->must_announce || position_precedes(position, writer->lowest))
		writer->lowest = position;
	writer->lane = lane;
	writer->must_announce = true;
}

static void
announce_soon(Writer *writer, TupleTableSlot *job)
{
	Lane lane;
	Position position;

	if (queue_locate_job(&writer->queue, job, &lane, &position))
		writer_announce_soon(writer, lane, position);
}

/* Fills in the draft's added columns, and checks its constraints. */
static void
complete_draft(Writer *writer)
{
	if (writer->extras != NULL)
		extras_fill_columns(writer->extras, writer->draft);
	if (writer->queue.table->rd_att->constr != NULL)
		ExecConstraints(writer->result, writer->draft, writer->estate);
}

static void
after_insert(Writer *writer, TupleTableSlot *job, List *recheck)
{
	announce_soon(writer, job);
	if (writer->extras != NULL)
		extras_after_row(writer->extras, NULL, job, recheck);
}

/* Inserts the draft with its index entries, and has it announced. */
void
writer_insert(Writer *writer)
{
	complete_draft(writer);
	table_tuple_insert(writer->queue.table, writer->draft, writer->command, 0, NULL);
	after_insert(writer, writer->draft,
				 compat_insert_index_tuples(writer->result, writer->draft, writer->estate, false));
}

/*
 * Inserts the draft as ON CONFLICT does.  Returns false, without waiting, if one
 * of these unique indexes has or may be getting an equal entry.
 */
bool
writer_insert_speculatively(Writer *writer, List *arbiters)
{
	Relation table = writer->queue.table;
	bool conflict = false;

	complete_draft(writer);

	uint32 token = SpeculativeInsertionLockAcquire(GetCurrentTransactionId());

	table_tuple_insert_speculative(table, writer->draft, writer->command, 0, NULL, token);

	List *recheck = compat_insert_index_tuples_on_conflict(writer->result, writer->draft,
														   writer->estate, &conflict, arbiters);

	table_tuple_complete_speculative(table, writer->draft, token, !conflict);
	SpeculativeInsertionLockRelease(GetCurrentTransactionId());
	if (!conflict)
		after_insert(writer, writer->draft, recheck);
	return !conflict;
}

/*
 * Locks a row version that the snapshot sees, as FOR UPDATE SKIP LOCKED does.
 * Returns false if another transaction has locked or changed it.
 */
bool
writer_try_lock(Writer *writer, TupleTableSlot *row)
{
	ItemPointerData tid = row->tts_tid;
	TM_FailureData failure;

	return table_tuple_lock(writer->queue.table, &tid, writer->snapshot, row, writer->command,
							LockTupleExclusive, LockWaitSkip, 0, &failure) == TM_Ok;
}

/*
 * Replaces the row version "old" by the draft, and has that announced.  It waits for
 * any transaction that has the row locked, and returns the table AM's result.  The
 * draft's values can still be read afterwards.
 */
TM_Result
writer_update(Writer *writer, ItemPointer old)
{
	TM_FailureData failure;
	LockTupleMode mode;
	CompatUpdateIndexes indexes;
	List *recheck = NIL;

	complete_draft(writer);

	TM_Result result = compat_tuple_update(writer->queue.table, old, writer->draft, writer->command,
										   writer->snapshot, &failure, &mode, &indexes);

	if (result != TM_Ok)
		return result;
	if (indexes)
	{
		recheck = compat_insert_index_tuples(writer->result, writer->draft, writer->estate,
											 compat_only_summarizing(indexes));
		announce_soon(writer, writer->draft);
	}
	if (writer->extras != NULL)
		extras_after_row(writer->extras, old, writer->draft, recheck);
	slot_getallattrs(writer->draft);
	return TM_Ok;
}

/* Deletes a row version.  It waits and returns as writer_update() does. */
TM_Result
writer_delete(Writer *writer, ItemPointer old)
{
	TM_FailureData failure;
	TM_Result result =
		compat_tuple_delete(writer->queue.table, old, writer->command, writer->snapshot, &failure);

	if (result == TM_Ok && writer->extras != NULL)
	{
		ResetPerTupleExprContext(writer->estate);
		extras_after_row(writer->extras, old, NULL, NIL);
	}
	return result;
}

/*
 * Makes the last announcement, fires the AFTER triggers, and closes the table, but
 * keeps its lock.  The triggers may use the queue, so the caller must have published
 * its marks by now.
 */
void
writer_end(Writer *writer)
{
	flush_announcement(writer);
	if (writer->extras != NULL)
		extras_end(writer->extras);
	if (writer->estate != NULL)
	{
		ExecDropSingleTupleTableSlot(writer->draft);
		ExecCloseIndices(writer->result);
		FreeExecutorState(writer->estate);
	}
	PopActiveSnapshot();
	CommandCounterIncrement();
	table_close(writer->queue.table, NoLock);
}

/* Announces a row that plain SQL has written.  Its index entries must exist. */
void
writer_announce_row(const Queue *queue, TupleTableSlot *job)
{
	Lane lane;
	Position position;

	if (queue_locate_job(queue, job, &lane, &position))
		announce(queue, lane, position, GetCurrentTimestamp());
}

/* Announces again a job that marks may have passed while it waited for its key. */
void
writer_recall_row(const Queue *queue, TupleTableSlot *job)
{
	Lane lane;
	Position position;

	if (!queue_locate_job(queue, job, &lane, &position) || lane.slice < 0)
		return;
	board_recall(queue->key, lane, position);
	alert_workers(queue, position.due, GetCurrentTimestamp());
}
