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

/* A key that does not pick a partition is looked up in all, unless they are more than this. */
#define MAX_PARTITIONS 64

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
 * Fetches a version that this transaction has made, replaced or deleted.  Returns
 * NULL if its block is awaited.  If that change has been rolled back, the result may
 * be any other row, but never one whose columns were rolled back with it.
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

/* How many of the index's leading keys are columns that are known. */
static int
count_known_columns(const WriteIndex *index, PartialRow *key)
{
	NullableDatum value;
	int count = 0;

	while (count < index->nkeys && row_get(key, index->keys[count]->column, &value) == COLUMN_KNOWN)
		count++;
	return count;
}

/* Takes the index that the planner is likely to: a unique one, or else the narrowest that fits. */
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

/* Finds the rows that agree with "key" in its known columns, as far as an index has those. */
void
find_by_key(WriteForecast *forecast, PartialRow *key, FoundRows *found)
{
	check_stack_depth();
	if (!write_table_is_partitioned(key->table))
	{
		find_in_heap(forecast, key, found);
		return;
	}

	/* Even listing the partitions may call the key's functions. */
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

/* Finds the row that ON CONFLICT will.  With no "arbiters", every unique index is one. */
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
