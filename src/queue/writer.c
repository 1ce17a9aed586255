/*
 * writer.c
 *	  Writes jobs to a queue's table, and tells the board and the listeners.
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
#include "queue/writer.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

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
to_attribute_set(ColumnSet columns)
{
	Bitmapset *attributes = NULL;

	for (int i = 0; i < JOB_NCOLUMNS; i++)
	{
		if (columns & COLUMN_BIT(i))
			attributes = bms_add_member(attributes, i + 1 - FirstLowInvalidHeapAttributeNumber);
	}
	return attributes;
}

/* The queue is open, and locked against changes to its definition. */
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
									  to_attribute_set(columns), in_trigger);
	}

	CommandCounterIncrement();
	PushCopiedSnapshot(GetActiveSnapshot());
	UpdateActiveSnapshotCommandId();
	writer->snapshot = GetActiveSnapshot();
	writer->command = GetCurrentCommandId(true);
	writer->now = GetCurrentTimestamp();
}

/* Opens the queue that the first argument names, with the rights that SQL would need. */
void
writer_begin(Writer *writer, FunctionCallInfo fcinfo, CmdType operation, ColumnSet columns)
{
	const char *name = queue_arg_name(fcinfo);
	AclMode rights = operation == CMD_INSERT   ? ACL_INSERT
					 : operation == CMD_UPDATE ? ACL_SELECT | ACL_UPDATE
											   : ACL_SELECT | ACL_DELETE;

	if (XactReadOnly)
		PreventCommandIfReadOnly(psprintf("furrow.%s()", get_func_name(fcinfo->flinfo->fn_oid)));
	PreventCommandIfParallelMode("a change to a queue");

	*writer = (Writer){.slice = -1};
	queue_open(&writer->queue, name, rights);
	start(writer, operation, columns, false);
}

/* For an AFTER trigger that updates the row that fired it, which needs no further rights. */
void
writer_begin_in_trigger(Writer *writer, const Queue *queue, ColumnSet columns)
{
	*writer = (Writer){.queue = *queue, .slice = -1};
	writer->queue.table = table_open(RelationGetRelid(queue->table), RowExclusiveLock);
	start(writer, CMD_UPDATE, columns, true);
}

/* The row that the next insert or update writes: a copy of "old", or else all nulls. */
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

/* Returns false for a job that no claim will take. */
static bool
locate(TupleTableSlot *job, int *slice, Position *position)
{
	slot_getsomeattrs(job, JOB_SLICE + 1);
	if (job->tts_isnull[JOB_DUE_AT])
		return false;
	*slice = DatumGetInt16(job->tts_values[JOB_SLICE]);
	position->due = DatumGetTimestampTz(job->tts_values[JOB_DUE_AT]);
	position->id = DatumGetInt64(job->tts_values[JOB_ID]);
	return true;
}

static void
announce(const Queue *queue, int slice, Position position, TimestampTz now)
{
	board_announce(queue->key, slice, position);
	if (queue->notify && position.due <= now)
		notify_listeners(RelationGetRelationName(queue->table));
}

static void
flush_announcement(Writer *writer)
{
	if (writer->slice >= 0)
		announce(&writer->queue, writer->slice, writer->lowest, writer->now);
	writer->slice = -1;
}

/*
 * Announces the draft, whose index entries exist.  A run of jobs in one slice
 * needs only one announcement, after the last.
 */
static void
announce_draft(Writer *writer)
{
	int slice;
	Position position;

	if (!locate(writer->draft, &slice, &position))
		return;

	if (slice != writer->slice)
		flush_announcement(writer);
	if (writer->slice < 0 || position_precedes(position, writer->lowest))
		writer->lowest = position;
	writer->slice = slice;
}

static void
complete_draft(Writer *writer)
{
	if (writer->extras != NULL)
		extras_fill_columns(writer->extras, writer->draft);
	if (writer->queue.table->rd_att->constr != NULL)
		ExecConstraints(writer->result, writer->draft, writer->estate);
}

void
writer_insert(Writer *writer)
{
	complete_draft(writer);
	table_tuple_insert(writer->queue.table, writer->draft, writer->command, 0, NULL);

	List *recheck =
		compat_insert_index_tuples(writer->result, writer->draft, writer->estate, false);

	announce_draft(writer);
	if (writer->extras != NULL)
		extras_after_row(writer->extras, NULL, writer->draft, recheck);
}

/*
 * Like writer_delete(), this waits for whoever has the row locked.  Afterwards
 * the draft's values can still be read.
 */
TM_Result
writer_update(Writer *writer, ItemPointer old)
{
	TM_FailureData failure;
	LockTupleMode mode;
	CompatUpdateIndexes indexes;
	List *recheck = NIL;

	complete_draft(writer);

	TM_Result result =
		table_tuple_update(writer->queue.table, old, writer->draft, writer->command,
						   writer->snapshot, InvalidSnapshot, true, &failure, &mode, &indexes);

	if (result != TM_Ok)
		return result;
	if (indexes)
	{
		recheck = compat_insert_index_tuples(writer->result, writer->draft, writer->estate,
											 compat_only_summarizing(indexes));
		announce_draft(writer);
	}
	if (writer->extras != NULL)
		extras_after_row(writer->extras, old, writer->draft, recheck);
	slot_getallattrs(writer->draft);
	return TM_Ok;
}

TM_Result
writer_delete(Writer *writer, ItemPointer old)
{
	TM_FailureData failure;
	TM_Result result = table_tuple_delete(writer->queue.table, old, writer->command,
										  writer->snapshot, InvalidSnapshot, true, &failure, false);

	if (result == TM_Ok && writer->extras != NULL)
	{
		ResetPerTupleExprContext(writer->estate);
		extras_after_row(writer->extras, old, NULL, NIL);
	}
	return result;
}

/* Fires the AFTER triggers, so the caller must be done with the table and the board. */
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

/* Announces a row that the executor has written and indexed. */
void
writer_announce_row(const Queue *queue, TupleTableSlot *job)
{
	int slice;
	Position position;

	if (!locate(job, &slice, &position))
		return;
	if (slice < 0 || slice >= queue->slices)
		ereport(ERROR, (errcode(ERRCODE_CHECK_VIOLATION),
						errmsg("queue \"%s\" has no slice %d",
							   RelationGetRelationName(queue->table), slice),
						errdetail("Its slices are numbered from 0 to %d.", queue->slices - 1)));
	announce(queue, slice, position, GetCurrentTimestamp());
}
