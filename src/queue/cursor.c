/*
 * cursor.c
 *	  Steps through the index entries of a slice, whatever became of their rows.
 *
 * A mark is for all transactions, so it cannot rest on what one snapshot sees.
 * Rows are judged as VACUUM judges them, except that one whose deletion has
 * committed is finished at once: an older snapshot may read it, but can never
 * claim it.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/relscan.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "queue/cursor.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

/* The columns of the index. */
#define SLICE_COLUMN 1
#define DUE_COLUMN 2
#define ID_COLUMN 3

/* The index is opened by the first seek, which a claim on an idle queue never makes. */
void
cursor_init(Cursor *cursor, const Queue *queue)
{
	*cursor = (Cursor){.queue = queue, .slice = -1};
}

static void
open_index(Cursor *cursor)
{
	Relation table = cursor->queue->table;

	InitNonVacuumableSnapshot(cursor->unvacuumed, GlobalVisTestFor(table));
	cursor->index = index_open(cursor->queue->due_index, AccessShareLock);
	cursor->scan = compat_index_beginscan(table, cursor->index, &cursor->unvacuumed, NULL, 2, 0);
	cursor->scan->xs_want_itup = true;
	cursor->row = table_slot_create(table, NULL);
}

static void
set_bound(Cursor *cursor, AttrNumber column, int flags, Datum value)
{
	ScanKeyEntryInitializeWithInfo(&cursor->bound[column - DUE_COLUMN], SK_ROW_MEMBER | flags,
								   column, BTGreaterEqualStrategyNumber, InvalidOid, InvalidOid,
								   index_getprocinfo(cursor->index, column, BTORDER_PROC), value);
}

/* Goes to the first entry at or after a position.  Within a slice, it never goes back. */
void
cursor_seek(Cursor *cursor, int slice, Position position)
{
	if (cursor->slice == slice &&
		(cursor->at_end || !position_precedes(cursor->position, position)))
		return;
	if (cursor->scan == NULL)
		open_index(cursor);

	/* slice = $1 AND (due_at, id) >= ($2, $3) */
	ScanKeyData keys[2] = {[1] = {.sk_flags = SK_ROW_HEADER,
								  .sk_attno = DUE_COLUMN,
								  .sk_strategy = BTGreaterEqualStrategyNumber,
								  .sk_argument = PointerGetDatum(cursor->bound)}};

	ScanKeyInit(&keys[0], SLICE_COLUMN, BTEqualStrategyNumber, F_INT2EQ, Int16GetDatum(slice));
	set_bound(cursor, DUE_COLUMN, 0, TimestampTzGetDatum(position.due));
	set_bound(cursor, ID_COLUMN, SK_ROW_END, Int64GetDatum(position.id));
	index_rescan(cursor->scan, keys, lengthof(keys), NULL, 0);
	cursor->slice = slice;
	cursor_next(cursor);
}

void
cursor_next(Cursor *cursor)
{
	IndexScanDesc scan = cursor->scan;
	bool isnull;

	CHECK_FOR_INTERRUPTS();
	cursor->at_end = index_getnext_tid(scan, ForwardScanDirection) == NULL;
	if (cursor->at_end)
		return;

	/* The comparison lets no null time through, and the id is the primary key. */
	cursor->position.due =
		DatumGetTimestampTz(index_getattr(scan->xs_itup, DUE_COLUMN, scan->xs_itupdesc, &isnull));
	cursor->position.id =
		DatumGetInt64(index_getattr(scan->xs_itup, ID_COLUMN, scan->xs_itupdesc, &isnull));
}

static Fate
judge_version(Cursor *cursor, Snapshot snapshot)
{
	Buffer buffer = ((BufferHeapTupleTableSlot *) cursor->row)->buffer;
	HeapTuple tuple = ExecFetchSlotHeapTuple(cursor->row, false, NULL);
	TransactionId dead_after;
	Fate fate = FATE_FINISHED;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	switch (HeapTupleSatisfiesVacuumHorizon(tuple, buffer, &dead_after))
	{
		case HEAPTUPLE_DEAD:
		case HEAPTUPLE_RECENTLY_DEAD:
			break;
		case HEAPTUPLE_INSERT_IN_PROGRESS:
			fate = FATE_ARRIVING;
			cursor->writer = HeapTupleHeaderGetRawXmin(tuple->t_data);
			break;
		case HEAPTUPLE_DELETE_IN_PROGRESS:
			fate = FATE_LEAVING;
			cursor->writer = HeapTupleHeaderGetUpdateXid(tuple->t_data);
			break;
		case HEAPTUPLE_LIVE:
			fate = FATE_PRESENT;
			break;
	}
	cursor->visible = (fate == FATE_PRESENT || fate == FATE_ARRIVING) &&
					  HeapTupleSatisfiesVisibility(tuple, snapshot, buffer);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	return fate;
}

/* An entry leads to a chain of versions, and is finished only if they all are. */
Fate
cursor_fate(Cursor *cursor, Snapshot snapshot)
{
	Fate so_far = FATE_FINISHED;

	while (index_fetch_heap(cursor->scan, cursor->row))
	{
		Fate fate = judge_version(cursor, snapshot);

		/* If we have replaced this version ourselves, we may claim the next. */
		if (fate == FATE_LEAVING && TransactionIdIsCurrentTransactionId(cursor->writer))
			so_far = fate;
		else if (fate != FATE_FINISHED)
			return fate;
	}
	return so_far;
}

void
cursor_close(Cursor *cursor)
{
	if (cursor->scan == NULL)
		return;
	ExecDropSingleTupleTableSlot(cursor->row);
	index_endscan(cursor->scan);
	index_close(cursor->index, NoLock);
}
