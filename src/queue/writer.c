/*
 * writer.c
 *	  Writes jobs to a queue's table, and tells the board and the listeners.
 *
 * Every new index entry has to be announced.  The queue's functions do that
 * here, and the trigger at the end of this file does it for plain SQL, COPY and
 * logical replication.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/async.h"
#include "commands/trigger.h"
#include "common/compat.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "queue/arguments.h"
#include "queue/writer.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

PG_FUNCTION_INFO_V1(furrow_queue_trigger);

/* Opens the queue that the first argument names, with the rights that SQL would need. */
void
writer_begin(Writer *writer, FunctionCallInfo fcinfo, CmdType operation)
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
	CheckCmdReplicaIdentity(writer->queue.table, operation);

	CommandCounterIncrement();
	PushCopiedSnapshot(GetActiveSnapshot());
	UpdateActiveSnapshotCommandId();
	writer->snapshot = GetActiveSnapshot();
	writer->command = GetCurrentCommandId(true);
	writer->now = GetCurrentTimestamp();
}

/* The row that the next insert or update writes: a copy of "old", or else all nulls. */
TupleTableSlot *
writer_draft(Writer *writer, TupleTableSlot *old)
{
	if (writer->estate == NULL)
	{
		Relation table = writer->queue.table;

		writer->estate = CreateExecutorState();
		writer->result = makeNode(ResultRelInfo);
		InitResultRelInfo(writer->result, table, 0, NULL, 0);
		ExecOpenIndices(writer->result, false);
		writer->draft = MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsVirtual);
	}

	TupleTableSlot *draft = writer->draft;

	ResetPerTupleExprContext(writer->estate);
	if (old == NULL)
		return ExecStoreAllNullTuple(draft);

	ExecClearTuple(draft);
	slot_getallattrs(old);
	memcpy(draft->tts_values, old->tts_values, JOB_NCOLUMNS * sizeof(Datum));
	memcpy(draft->tts_isnull, old->tts_isnull, JOB_NCOLUMNS * sizeof(bool));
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
		Async_Notify(RelationGetRelationName(queue->table), "");
}

static void
flush_announcement(Writer *writer)
{
	if (writer->slice >= 0)
		announce(&writer->queue, writer->slice, writer->lowest, writer->now);
	writer->slice = -1;
}

/* A run of jobs in one slice needs only one announcement, after the last. */
static void
index_draft(Writer *writer, bool only_summarizing)
{
	int slice;
	Position position;

	compat_insert_index_tuples(writer->result, writer->draft, writer->estate, only_summarizing);
	if (!locate(writer->draft, &slice, &position))
		return;

	if (slice != writer->slice)
		flush_announcement(writer);
	if (writer->slice < 0 || position_precedes(position, writer->lowest))
		writer->lowest = position;
	writer->slice = slice;
}

static void
check_draft(Writer *writer)
{
	if (writer->queue.table->rd_att->constr != NULL)
		ExecConstraints(writer->result, writer->draft, writer->estate);
}

void
writer_insert(Writer *writer)
{
	check_draft(writer);
	table_tuple_insert(writer->queue.table, writer->draft, writer->command, 0, NULL);
	index_draft(writer, false);
}

/* Like writer_delete(), this waits for whoever has the row locked. */
TM_Result
writer_update(Writer *writer, ItemPointer old)
{
	TM_FailureData failure;
	LockTupleMode mode;
	CompatUpdateIndexes indexes;

	check_draft(writer);

	TM_Result result =
		table_tuple_update(writer->queue.table, old, writer->draft, writer->command,
						   writer->snapshot, InvalidSnapshot, true, &failure, &mode, &indexes);

	if (result == TM_Ok && indexes)
		index_draft(writer, compat_only_summarizing(indexes));
	return result;
}

TM_Result
writer_delete(Writer *writer, ItemPointer old)
{
	TM_FailureData failure;

	return table_tuple_delete(writer->queue.table, old, writer->command, writer->snapshot,
							  InvalidSnapshot, true, &failure, false);
}

void
writer_end(Writer *writer)
{
	flush_announcement(writer);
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

Datum
furrow_queue_trigger(PG_FUNCTION_ARGS)
{
	TriggerData *event = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_AFTER(event->tg_event) ||
		!TRIGGER_FIRED_FOR_ROW(event->tg_event))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("furrow.queue_trigger() must be fired after a row is written")));

	Queue queue;

	queue_describe_or_fail(&queue, event->tg_relation);

	TupleTableSlot *job =
		TRIGGER_FIRED_BY_UPDATE(event->tg_event) ? event->tg_newslot : event->tg_trigslot;
	int slice;
	Position position;

	if (!locate(job, &slice, &position))
		return PointerGetDatum(NULL);
	if (slice < 0 || slice >= queue.slices)
		ereport(ERROR, (errcode(ERRCODE_CHECK_VIOLATION),
						errmsg("queue \"%s\" has no slice %d", RelationGetRelationName(queue.table),
							   slice),
						errdetail("Its slices are numbered from 0 to %d.", queue.slices - 1)));
	announce(&queue, slice, position, GetCurrentTimestamp());
	return PointerGetDatum(NULL);
}
