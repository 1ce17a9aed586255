/*
 * cursor.c
 *	  Steps through the index entries of a lane, whatever became of their rows.
 *
 * The index is on (priority, slice, due_at, id), and in format 1 it lacks the
 * first of these.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "common/compat.h"
#include "queue/cursor.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#define PRIORITY_COLUMN 1

/* The index column of due_at.  The slice's comes before it, and the id's after. */
static AttrNumber
due_column(const Cursor *cursor)
{
	return cursor->queue->options.format == 1 ? 2 : 3;
}

/*
 * Initializes a cursor.  The index is opened by the first seek, which on an idle
 * queue never comes.
 */
void
cursor_init(Cursor *cursor, const Queue *queue)
{
	*cursor = (Cursor){.queue = queue};
}

/* Makes the next seek read the index afresh, in this lane. */
void
cursor_enter(Cursor *cursor, Lane lane)
{
	cursor->lane = lane;
	cursor->has_sought = false;
}

static void
set_bound(Cursor *cursor, int n, int flags, Datum value)
{
	AttrNumber column = (AttrNumber) (due_column(cursor) + n);

	ScanKeyEntryInitializeWithInfo(
		&cursor->bound[n], SK_ROW_MEMBER | flags, column, BTGreaterEqualStrategyNumber, InvalidOid,
		InvalidOid, index_getprocinfo(cursor->entries.index, column, BTORDER_PROC), value);
}

/*
 * Moves to the first entry at or after a position, or sets at_end.  It never moves
 * back: if the cursor is there or beyond already, it stays.
 */
void
cursor_seek(Cursor *cursor, Position position)
{
	AttrNumber due = due_column(cursor);

	if (cursor->has_sought && (cursor->at_end || !position_precedes(cursor->position, position)))
		return;
	if (cursor->entries.scan == NULL)
		fate_scan_open(&cursor->entries, cursor->queue->table, cursor->queue->due_index, due);

	/* priority = $1 AND slice = $2 AND (due_at, id) >= ($3, $4) */
	ScanKeyData keys[3];

	for (AttrNumber column = 1; column < due; column++)
		ScanKeyInit(&keys[column - 1], column, BTEqualStrategyNumber, F_INT2EQ,
					Int16GetDatum(column == due - 1 ? cursor->lane.slice : cursor->lane.priority));
	keys[due - 1] = (ScanKeyData){.sk_flags = SK_ROW_HEADER,
								  .sk_attno = due,
								  .sk_strategy = BTGreaterEqualStrategyNumber,
								  .sk_argument = PointerGetDatum(cursor->bound)};
	set_bound(cursor, 0, 0, TimestampTzGetDatum(position.due));
	set_bound(cursor, 1, SK_ROW_END, Int64GetDatum(position.id));
	index_rescan(cursor->entries.scan, keys, due, NULL, 0);
	cursor->has_sought = true;
	cursor_next(cursor);
}

void
cursor_next(Cursor *cursor)
{
	AttrNumber due = due_column(cursor);

	cursor->at_end = !fate_next_entry(&cursor->entries, ForwardScanDirection);
	if (cursor->at_end)
		return;

	/* The comparison lets no null time through, and the id is the primary key. */
	cursor->position.due = DatumGetTimestampTz(fate_entry_column(&cursor->entries, due));
	cursor->position.id =
		DatumGetInt64(fate_entry_column(&cursor->entries, (AttrNumber) (due + 1)));
}

/*
 * Returns the verdict on the current entry, and leaves the row version that decided
 * it in cursor->entries.row.  An entry leads to a HOT chain, and is finished only if
 * all its versions are.
 */
Verdict
cursor_judge(Cursor *cursor, Snapshot snapshot)
{
	Verdict so_far = {.fate = FATE_FINISHED};
	Verdict verdict;

	while (fate_next_version(&cursor->entries, snapshot, &verdict))
	{
		/* If we have replaced this version ourselves, we may claim the next. */
		if (fate_is_own_removal(verdict))
			so_far = verdict;
		else if (verdict.fate != FATE_FINISHED)
			return verdict;
	}
	return so_far;
}

void
cursor_close(Cursor *cursor)
{
	fate_scan_close(&cursor->entries);
}

/* Adds every priority that has an entry in the index, at the cost of one descent for each. */
void
cursor_find_priorities(const Queue *queue, PrioritySet *priorities)
{
	FateScan entries;
	int priority = -QUEUE_MAX_PRIORITY - 1;

	Assert(queue->options.format > 1);
	fate_scan_open(&entries, queue->table, queue->due_index, 1);
	for (;;)
	{
		ScanKeyData key;

		ScanKeyInit(&key, PRIORITY_COLUMN, BTGreaterStrategyNumber, F_INT2GT,
					Int16GetDatum(priority));
		index_rescan(entries.scan, &key, 1, NULL, 0);
		if (!fate_next_entry(&entries, ForwardScanDirection))
			break;
		priority = DatumGetInt16(fate_entry_column(&entries, PRIORITY_COLUMN));
		if (priority > QUEUE_MAX_PRIORITY)
			break;
		priorities_add(priorities, priority);
	}
	fate_scan_close(&entries);
}
