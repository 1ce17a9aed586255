/*
 * finding.c
 *	  Finds the stored rows that a coming change is about, and names the blocks on the way.
 *
 * A change acts on a row's latest version, whatever the statement's snapshot is.
 * So we look with SnapshotSelf, which also needs no snapshot to be taken.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "partitioning/partdesc.h"
#include "prefetch/rows/heap_page.h"
#include "prefetch/writes/tables.h"
#include "utils/snapmgr.h"

/*
 * A key that does not determine its partition is looked up in all of them, unless
 * there are more than this.  That bounds the work of a pass, which also stops at
 * twice as many searches in all.
 */
#define MAX_PARTITIONS 64

/*
 * Names the table block of "tid" and sets found->pending, if the block is not in the
 * buffer pool.  Otherwise, if found->fetch is set, adds the row to found->rows.
 */
void
find_by_tid(WriteForecast *forecast, WriteTable *table, const ItemPointerData *tid,
			FoundRows *found)
{
	if (write_table_is_partitioned(table))
		return;
	if (!write_block_is_present(forecast, table->rel, ItemPointerGetBlockNumberNoCheck(tid),
								found->fetch))
	{
		found->pending = true;
		return;
	}

	HeapTuple tuple = found->fetch ? heap_page_row(table->rel, SnapshotSelf, tid) : NULL;

	if (tuple != NULL)
		found->rows = lappend(found->rows, row_from_tuple(table, tuple));
}

/*
 * Fetches a row version that this transaction has inserted, updated or deleted.
 * Returns NULL if there is none, or if its block is not in the buffer pool, which is
 * then named.
 *
 * If that change has been rolled back, the TID may hold any other row by now.  We
 * never return a version whose own insertion was rolled back, since its columns may
 * have been rolled back with it.
 */
PartialRow *
find_own_version(WriteForecast *forecast, Oid relid, const ItemPointerData *tid)
{
	WriteTable *table = write_table_open(forecast, relid);

	if (table == NULL || write_table_is_partitioned(table) ||
		!write_block_is_present(forecast, table->rel, ItemPointerGetBlockNumber(tid), true))
		return NULL;

	HeapTuple tuple = heap_page_row(table->rel, SnapshotAny, tid);

	if (tuple == NULL ||
		!(HeapTupleHeaderXminCommitted(tuple->t_data) ||
		  TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetRawXmin(tuple->t_data))))
		tuple = heap_page_row(table->rel, SnapshotSelf, tid);
	return tuple != NULL ? row_from_tuple(table, tuple) : NULL;
}

/*
 * Searches the index by the first "nkeys" keys of "row", and does find_by_tid() for
 * each match.  Does nothing if those keys cannot be computed early.
 */
static void
find_in_index(WriteForecast *forecast, WriteIndex *index, PartialRow *row, int nkeys,
			  FoundRows *found)
{
	NullableDatum keys[INDEX_MAX_KEYS];
	LookupResult result;

	if (index_leading_keys(index, row, keys) < nkeys)
		return;
	found->pending |= !index_search(forecast, index, keys, nkeys, true, &result);
	for (int i = 0; i < result.nrows; i++)
		find_by_tid(forecast, row->table, &result.rows[i].tid, found);
}

/* How many of the index's leading keys are plain columns whose values "key" has. */
static int
count_known_columns(const WriteIndex *index, PartialRow *key)
{
	NullableDatum value;
	int count = 0;

	while (count < index->nkeys && row_get(key, index->keys[count]->column, &value) == COLUMN_KNOWN)
		count++;
	return count;
}

/*
 * find_by_key() for a table that is not partitioned.  It searches the index that the
 * planner is likely to choose: a unique one whose columns are all known, or else the
 * one with the most known leading columns, and of those the narrowest.
 */
static void
find_in_heap(WriteForecast *forecast, PartialRow *key, FoundRows *found)
{
	WriteIndex *best = NULL;
	int best_score = 0;
	ListCell *cell;

	foreach(cell, key->table->indexes)
	{
		WriteIndex *index = lfirst(cell);
		int known = count_known_columns(index, key);
		int worth = index->is_unique && known == index->nkeys ? INDEX_MAX_KEYS + 1 : known;
		int score = worth * (INDEX_MAX_KEYS + 1) - index->nkeys;

		if (index->is_valid && index->predicate == NULL && score > best_score)
		{
			best = index;
			best_score = score;
		}
	}
	if (best != NULL)
		find_in_index(forecast, best, key, count_known_columns(best, key), found);
}

/*
 * Finds the stored rows that match "key", as find_by_tid() does for one row.  Only
 * those known columns of "key" are compared that lead the chosen index, so there may
 * be too many rows.  Without a suitable index there are none.
 */
void
find_by_key(WriteForecast *forecast, PartialRow *key, FoundRows *found)
{
	check_stack_depth();
	if (!write_table_is_partitioned(key->table))
	{
		find_in_heap(forecast, key, found);
		return;
	}

	/* Building the PartitionDesc sorts the bounds, with functions that we may not call early. */
	if (key->table->partition_keys == NULL)
		return;

	Oid routed;
	const Oid *partitions = &routed;
	int count = 1;

	if (!route_once(key, &routed))
	{
		PartitionDesc all = partitions_of(key->table);

		partitions = all->oids;
		count = all->nparts <= MAX_PARTITIONS ? all->nparts : 0;
	}
	for (int i = 0; i < count && forecast->searches < 2 * MAX_PARTITIONS; i++)
	{
		WriteTable *partition = write_table_open(forecast, partitions[i]);

		if (partition != NULL)
			find_by_key(forecast, row_convert(key, partition), found);
	}
}

/* Is the index, or a partitioned index above it, one of ON CONFLICT's arbiters? */
static bool
is_arbiter(const WriteIndex *index, const List *arbiters)
{
	ListCell *cell;

	foreach(cell, arbiters)
	{
		if (list_member_oid(index->lineage, lfirst_oid(cell)))
			return true;
	}
	return arbiters == NIL && index->is_unique;
}

/*
 * Finds the stored row with which an INSERT ...  ON CONFLICT of "row" will conflict,
 * as find_by_tid() does.  "arbiters" lists the OIDs of the arbiter indexes.  If it is
 * empty, every unique index is one.
 */
void
find_conflict(WriteForecast *forecast, PartialRow *row, const List *arbiters, FoundRows *found)
{
	ListCell *cell;

	row = route_to_leaf(forecast, row);
	if (row == NULL)
		return;

	/* The first conflict ends the search. */
	foreach(cell, row->table->indexes)
	{
		WriteIndex *index = lfirst(cell);

		if (!found->pending && found->rows == NIL && is_arbiter(index, arbiters) &&
			index_takes_row(index, row))
			find_in_index(forecast, index, row, index->nkeys, found);
	}
}
