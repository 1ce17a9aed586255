/*
 * rows.c
 *	  Gets from the table what an entry does not say.
 */
#include "postgres.h"

#include "catalog/index.h"
#include "common/compat.h"
#include "executor/executor.h"
#include "index/rows.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"

/* Makes a reader in the current memory context.  It can hold a pin, so it needs rows_end(). */
RowReader *
rows_begin(Relation table, Relation index)
{
	RowReader *reader = palloc0(sizeof(RowReader));

	reader->index = index;
	reader->fetch = compat_index_fetch_begin(table);
	reader->slot = table_slot_create(table, NULL);
	return reader;
}

/*
 * Prefetches a row's block.  Only for the heap do we know that a TID names a block of
 * the file.
 */
void
rows_prefetch(Relation table, ItemPointer tid)
{
	if (table->rd_tableam == GetHeapamTableAmRoutine())
		PrefetchBuffer(table, MAIN_FORKNUM, ItemPointerGetBlockNumber(tid));
}

/*
 * Fetches into reader->slot the version of an entry's row that the snapshot sees, and
 * returns false if there is none.  "all_dead" is as for table_index_fetch_tuple().
 * This is safe under a leaf's lock.
 */
bool
rows_fetch(RowReader *reader, ItemPointerData tid, Snapshot snapshot, bool *all_dead)
{
	bool call_again = false;

	return table_index_fetch_tuple(reader->fetch, &tid, snapshot, reader->slot, &call_again,
								   all_dead);
}

/*
 * Computes the index's columns for the row just fetched into reader->values and
 * reader->isnull, which last until the next call.  This runs the index's expressions,
 * so no buffer may be locked.
 */
void
rows_compute_values(RowReader *reader)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(reader));

	if (reader->estate == NULL)
	{
		reader->info = BuildIndexInfo(reader->index);
		reader->estate = CreateExecutorState();
	}
	ResetPerTupleExprContext(reader->estate);
	GetPerTupleExprContext(reader->estate)->ecxt_scantuple = reader->slot;
	FormIndexDatum(reader->info, reader->slot, reader->estate, reader->values, reader->isnull);
	MemoryContextSwitchTo(caller);
}

void
rows_end(RowReader *reader)
{
	ExecDropSingleTupleTableSlot(reader->slot);
	table_index_fetch_end(reader->fetch);
	if (reader->estate != NULL)
		FreeExecutorState(reader->estate);
	pfree(reader);
}
