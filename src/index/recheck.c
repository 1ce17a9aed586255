/*
 * recheck.c
 *	  Tests the row of an entry that lacks its key, where we cannot leave that to the server.
 *
 * The executor goes through an array from its start for each row that it rechecks,
 * unless the array is a constant.  A long one would make the time quadratic, so
 * then the scan fetches the rows and applies its own lists to them.
 */
#include "postgres.h"

#include "access/table.h"
#include "executor/executor.h"
#include "index/scan.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* With this many array elements, a recheck costs more than fetching the row a second time. */
#define MANY_ELEMENTS 64

/*
 * The same threshold for a bitmap scan.  It is higher because our recheck is then a
 * second pass over the table, which may have to read the blocks again.
 */
#define MANY_ELEMENTS_FOR_BITMAP 1000

/* That pass asks for the blocks of this many rows ahead. */
#define PREFETCH_ROWS 64

#define ST_SORT sort_rows
#define ST_ELEMENT_TYPE ItemPointerData
#define ST_COMPARE(a, b) ItemPointerCompare(a, b)
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Applies the scan's keys to the row that the reader has just fetched. */
static bool
row_matches(const FurrowScan *fs, RowReader *reader)
{
	rows_compute_values(reader);

	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(reader->estate));
	bool matches = conditions_match_row(&fs->conditions, reader->values, reader->isnull);

	MemoryContextSwitchTo(caller);
	return matches;
}

/*
 * Rechecks the current entry of a search with a dirty snapshot, and returns false if
 * its row has another key.
 *
 * The server searches a unique index in that way for ON CONFLICT and for logical
 * replication.  The first rechecks a null wrongly, and the second does not recheck at
 * all.
 */
static bool
recheck_for_server(IndexScanDesc scan)
{
	RowReader *reader = scan_row_reader(scan);
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	scan->xs_recheck = false;

	/* An undecided upsert can lose its TOAST at any moment.  Neither caller is in one itself. */
	while (rows_fetch(reader, scan->xs_heaptid, &dirty, NULL))
	{
		if (dirty.speculativeToken == 0)
			return row_matches(scan->opaque, reader);
		SpeculativeInsertionWait(dirty.xmin, dirty.speculativeToken);
		CHECK_FOR_INTERRUPTS();
	}

	/* The caller will find it dead too, and have it marked. */
	return true;
}

/*
 * Rechecks the current entry in the executor's place.  Returns false if its row is
 * visible and does not match.
 */
static bool
recheck_for_executor(IndexScanDesc scan)
{
	RowReader *reader = scan_row_reader(scan);
	ItemPointerData tid = scan->xs_heaptid;
	bool call_again = false;

	/* Prefetching watches the scan's own fetches, of which an index-only scan should have few. */
	IndexFetchTableData *fetch = scan->xs_want_itup ? reader->fetch : scan->xs_heapfetch;

	if (!table_index_fetch_tuple(fetch, &tid, scan->xs_snapshot, reader->slot, &call_again, NULL))
		return true; /* the caller will not see it either, and may have it marked */
	scan->xs_recheck = false;
	return row_matches(scan->opaque, reader);
}

/*
 * Do the scan's arrays have at least "many" elements, and may we do the recheck
 * ourselves?  Only an MVCC snapshot is sure to show the executor the same row version
 * as it shows us.
 */
static bool
has_long_arrays(IndexScanDesc scan, int64 many)
{
	const FurrowScan *fs = scan->opaque;

	return fs->conditions.keys.nelements >= many && IsMVCCSnapshot(scan->xs_snapshot);
}

/*
 * Called when a scan is about to return an entry with xs_recheck set.  If we have to
 * recheck its row ourselves, does so and clears the flag.  Returns false if the row
 * does not match.
 */
bool
recheck_entry(IndexScanDesc scan)
{
	if (scan->xs_snapshot->snapshot_type == SNAPSHOT_DIRTY)
		return !scan->indexRelation->rd_index->indisunique || recheck_for_server(scan);
	return !has_long_arrays(scan, MANY_ELEMENTS) || recheck_for_executor(scan);
}

/* Rechecks the rows that recheck_add_to_bitmap() has put off, and adds those that match. */
void
recheck_pending_rows(IndexScanDesc scan, TIDBitmap *bitmap)
{
	FurrowScan *fs = scan->opaque;
	PendingRows pending = fs->pending;

	if (pending.count == 0)
		return;
	fs->pending = (PendingRows){0};

	/* The bitmap heap scan above us has locked it. */
	Relation table = table_open(scan->indexRelation->rd_index->indrelid, NoLock);
	RowReader *reader = rows_begin(table, scan->indexRelation);

	sort_rows(pending.rows, pending.count);
	for (Size i = 0, ahead = 1; i < pending.count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		for (; ahead < Min(i + PREFETCH_ROWS, pending.count); ahead++)
		{
			if (effective_io_concurrency > 0 &&
				ItemPointerGetBlockNumber(&pending.rows[ahead]) !=
					ItemPointerGetBlockNumber(&pending.rows[ahead - 1]))
				rows_prefetch(table, &pending.rows[ahead]);
		}
		if (rows_fetch(reader, pending.rows[i], scan->xs_snapshot, NULL) && row_matches(fs, reader))
			tbm_add_tuples(bitmap, &pending.rows[i], 1, false);
	}
	rows_end(reader);
	table_close(table, NoLock);
	pfree(pending.rows);
}

/* Adds a row that needs a recheck to a bitmap, or puts it off to be tested in the table's order. */
void
recheck_add_to_bitmap(IndexScanDesc scan, TIDBitmap *bitmap, ItemPointer row)
{
	FurrowScan *fs = scan->opaque;
	PendingRows *pending = &fs->pending;

	if (!has_long_arrays(scan, MANY_ELEMENTS_FOR_BITMAP))
	{
		tbm_add_tuples(bitmap, row, 1, true);
		return;
	}

	if (pending->count == pending->room)
	{
		pending->room = Max(2 * pending->room, MAX_SLOTS);

		Size size = sizeof(ItemPointerData) * pending->room;

		pending->rows = pending->rows != NULL ? repalloc_huge(pending->rows, size)
											  : MemoryContextAlloc(GetMemoryChunkContext(fs), size);
	}
	pending->rows[pending->count++] = *row;
	if (sizeof(ItemPointerData) * pending->count >= (Size) work_mem * 1024)
		recheck_pending_rows(scan, bitmap);
}
