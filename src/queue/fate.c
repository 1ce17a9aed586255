/*
 * fate.c
 *	  What has become of a row version, by now and not by any snapshot.
 *
 * A mark is for all transactions, so it cannot rest on what one snapshot sees.
 * Rows are judged as VACUUM judges them, except that one whose deletion has
 * committed is finished at once: an older snapshot may read it, but can never
 * claim it.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/relscan.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "queue/fate.h"
#include "storage/bufmgr.h"
#include "storage/procarray.h"

/*
 * Opens a scan of an index with "nkeys" scan keys, which the caller then sets with
 * index_rescan().  The scan points into *scan, so that must not be moved or copied.
 */
void
fate_scan_open(FateScan *scan, Relation table, Oid index, int nkeys)
{
	InitNonVacuumableSnapshot(scan->unvacuumed, GlobalVisTestFor(table));
	scan->index = index_open(index, AccessShareLock);
	scan->scan = compat_index_beginscan(table, scan->index, &scan->unvacuumed, nkeys);
	scan->scan->xs_want_itup = true;
	scan->row = table_slot_create(table, NULL);
}

/* Steps to the next index entry, without reading its row.  Returns false at the end. */
bool
fate_next_entry(FateScan *scan, ScanDirection direction)
{
	CHECK_FOR_INTERRUPTS();
	return index_getnext_tid(scan->scan, direction) != NULL;
}

/* Returns a column of the current index entry.  The scan's keys must exclude nulls in it. */
Datum
fate_entry_column(const FateScan *scan, AttrNumber column)
{
	bool isnull;
	Datum value = index_getattr(scan->scan->xs_itup, column, scan->scan->xs_itupdesc, &isnull);

	Assert(!isnull);
	return value;
}

/*
 * Tells what has become of a row version, and whether "snapshot" sees it.  The slot
 * must hold a pin on the row's buffer.
 */
static Verdict
judge(TupleTableSlot *row, Snapshot snapshot)
{
	Buffer buffer = ((BufferHeapTupleTableSlot *) row)->buffer;
	HeapTuple tuple = ExecFetchSlotHeapTuple(row, false, NULL);
	TransactionId dead_after;
	Verdict verdict = {.fate = FATE_FINISHED};

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	switch (HeapTupleSatisfiesVacuumHorizon(tuple, buffer, &dead_after))
	{
		case HEAPTUPLE_DEAD:
			break;
		case HEAPTUPLE_RECENTLY_DEAD:
			verdict.writer = dead_after;
			break;
		case HEAPTUPLE_INSERT_IN_PROGRESS:
			verdict.fate = FATE_ARRIVING;
			verdict.writer = HeapTupleHeaderGetRawXmin(tuple->t_data);
			break;
		case HEAPTUPLE_DELETE_IN_PROGRESS:
			verdict.fate = FATE_LEAVING;
			verdict.writer = HeapTupleHeaderGetUpdateXid(tuple->t_data);
			break;
		case HEAPTUPLE_LIVE:
			verdict.fate = FATE_PRESENT;
			break;
	}
	verdict.visible = (verdict.fate == FATE_PRESENT || verdict.fate == FATE_ARRIVING) &&
					  HeapTupleSatisfiesVisibility(tuple, snapshot, buffer);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	return verdict;
}

/*
 * Puts the next version of the current entry's HOT chain into scan->row, and
 * judges it.  Returns false if there are no more.
 */
bool
fate_next_version(FateScan *scan, Snapshot snapshot, Verdict *verdict)
{
	if (!index_fetch_heap(scan->scan, scan->row))
		return false;
	*verdict = judge(scan->row, snapshot);
	return true;
}

/* Does nothing to a scan that was never opened. */
void
fate_scan_close(FateScan *scan)
{
	if (scan->scan == NULL)
		return;
	ExecDropSingleTupleTableSlot(scan->row);
	index_endscan(scan->scan);
	index_close(scan->index, AccessShareLock);
}

/*
 * Returns the 64-bit form of a running transaction's XID, since a mark may outlast a
 * wraparound.
 */
FullTransactionId
fate_widen(TransactionId running)
{
	FullTransactionId next = ReadNextFullTransactionId();
	uint32 age = XidFromFullTransactionId(next) - running;

	return FullTransactionIdFromU64(U64FromFullTransactionId(next) - age);
}

/*
 * Returns true if a span's writer is still running, so that none of its jobs can be
 * claimed.  Our own transaction holds only the jobs that it is removing, since it may
 * claim those that it has added.
 */
static bool
span_is_held(const Span *span, Snapshot snapshot)
{
	TransactionId xid = XidFromFullTransactionId(span->writer);

	if (!TransactionIdIsValid(xid) || TransactionIdPrecedes(xid, snapshot->xmin))
		return false;
	if (TransactionIdIsCurrentTransactionId(xid) && !span->leaving)
		return false;

	uint64 age = U64FromFullTransactionId(ReadNextFullTransactionId()) -
				 U64FromFullTransactionId(span->writer);

	return age < PG_INT32_MAX && TransactionIdIsInProgress(xid);
}

/*
 * Has "visit" go through all that the mark "old" covers, in order, and so builds the
 * mark that follows it in *new.  A span whose writer is still running is carried over
 * unread.  Returns true if there was any such span.
 */
bool
fate_walk_mark(const Mark *old, Mark *new, Snapshot snapshot, SpanVisitor visit, void *arg)
{
	bool any_held = false;

	mark_reset(new);
	for (int i = 0; i < old->nspans; i++)
	{
		Span span = old->spans[i];
		bool is_held = span_is_held(&span, snapshot);

		if (is_held || visit(arg, &span, new))
			mark_append(new, span);
		any_held |= is_held;
	}

	Span rest = {.first = old->frontier, .last = POSITION_END};

	new->frontier = visit(arg, &rest, new) ? rest.first : POSITION_END;
	return any_held;
}
