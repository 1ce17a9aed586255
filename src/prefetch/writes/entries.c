/*
 * entries.c
 *	  Names the index pages that a new row's entries go to, and the rows that unique checks visit.
 */
#include "postgres.h"

#include "access/hash.h"
#include "catalog/pg_am.h"
#include "common/compat.h"
#include "prefetch/index/btree_parent.h"
#include "prefetch/writes/tables.h"
#include "utils/lsyscache.h"

static inline bool
is_btree(const WriteIndex *index)
{
	return index->file.index->rd_rel->relam == BTREE_AM_OID;
}

/* Computes a row's keys, up to the first that cannot be had.  Returns how many it has. */
int
index_leading_keys(const WriteIndex *index, PartialRow *row, NullableDatum *keys)
{
	int count = 0;

	while (count < index->nkeys && row_compute(row, index->keys[count], &keys[count]))
		count++;
	return count;
}

/* Is the row known to get an entry? */
bool
index_takes_row(const WriteIndex *index, PartialRow *row)
{
	NullableDatum result;

	return index->predicate == NULL || (row_compute(row, index->predicate, &result) &&
										!result.isnull && DatumGetBool(result.value));
}

/*
 * Are the index's metapage, and a B-tree's root, in the pool?  If not, names the
 * missing one.  With many partitions there are many of those to wait for, and their
 * reads should overlap too.
 */
static bool
top_is_present(WriteForecast *forecast, const WriteIndex *index)
{
	Relation rel = index->file.index;
	bool ignored[2];

	if (rel->rd_amcache == NULL && !write_block_is_present(forecast, rel, 0, true))
		return false;
	if (!is_btree(index))
		return true;

	/* This keeps a copy of the metapage, unless the index is empty. */
	_bt_metaversion(rel, &ignored[0], &ignored[1]);
	return rel->rd_amcache == NULL ||
		   write_block_is_present(forecast, rel, ((BTMetaPageData *) rel->rd_amcache)->btm_fastroot,
								  true);
}

/* Makes a lookup by equalities on the leading columns.  Returns NULL if there can be none. */
static IndexLookup *
begin_lookup(Relation index, int nkeys)
{
	IndexScanDesc scan = palloc0(sizeof(IndexScanDescData));
	StrategyNumber equal =
		index->rd_rel->relam == HASH_AM_OID ? HTEqualStrategyNumber : BTEqualStrategyNumber;

	scan->indexRelation = index;
	scan->keyData = palloc(sizeof(ScanKeyData) * nkeys);
	scan->numberOfKeys = nkeys;
	scan->ignore_killed_tuples = true;
	for (int i = 0; i < nkeys; i++)
	{
		Oid type = index->rd_opcintype[i];
		Oid operator= get_opfamily_member(index->rd_opfamily[i], type, type, (int16) equal);

		if (!OidIsValid(operator))
			return NULL;
		ScanKeyEntryInitialize(&scan->keyData[i], 0, (AttrNumber) (i + 1), equal, type,
							   index->rd_indcollation[i], get_opcode(operator), (Datum) 0);
	}
	return lookup_begin(scan, ForwardScanDirection);
}

static IndexLookup *
lookup_by(WriteIndex *index, int nkeys)
{
	if (!bms_is_member(nkeys, index->lookups_tried))
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(index));

		index->lookups[nkeys - 1] = begin_lookup(index->file.index, nkeys);
		index->lookups_tried = bms_add_member(index->lookups_tried, nkeys);
		MemoryContextSwitchTo(caller);
	}
	return index->lookups[nkeys - 1];
}

/*
 * Finds the entries with some leading keys, and names the pages that are missing.
 * Returns false if there were any, so that the result may be incomplete.
 */
bool
index_search(WriteForecast *forecast, WriteIndex *index, const NullableDatum *keys, int nkeys,
			 bool awaited, LookupResult *result)
{
	result->nrows = result->nmissing = 0;
	result->cut_short = false;
	for (int i = 0; i < nkeys; i++)
	{
		if (keys[i].isnull)
			return true;
	}
	if (!write_index_open(forecast, index))
		return true;
	if (!top_is_present(forecast, index))
		return false;

	IndexLookup *lookup = lookup_by(index, nkeys);

	if (lookup == NULL)
		return true;
	for (int i = 0; i < nkeys; i++)
		lookup->scan->keyData[i].sk_argument = keys[i].value;
	lookup->search(lookup, result);
	forecast->searches++;
	for (int i = 0; i < result->nmissing; i++)
		forecast->name(forecast->arg, index->file.index, result->missing[i], awaited);
	return result->nmissing == 0;
}

/*
 * Equal keys are in the order of their rows' TIDs.  A column that is not known is
 * mostly a serial number or a time, and so comes after all that have the same prefix.
 */
static void
name_btree_leaf(WriteForecast *forecast, WriteIndex *index, const NullableDatum *keys, int nkeys,
				ItemPointer tid)
{
	Relation rel = index->file.index;

	if (index->descent == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(index));
		BTScanInsert descent = _bt_mkscankey(rel, NULL);

		_bt_metaversion(rel, &descent->heapkeyspace, &descent->allequalimage);
		index->descent = descent;
		MemoryContextSwitchTo(caller);
	}

	BTScanInsert descent = index->descent;
	bool is_leaf;

	for (int i = 0; i < nkeys; i++)
	{
		ScanKey key = &descent->scankeys[i];

		key->sk_argument = keys[i].value;
		key->sk_flags = (key->sk_flags & ~SK_ISNULL) | (keys[i].isnull ? SK_ISNULL : 0);
	}
	descent->keysz = nkeys;
	descent->nextkey = nkeys < index->nkeys;
	descent->scantid = descent->heapkeyspace && !descent->nextkey ? tid : NULL;

	BlockNumber page = btree_next_page(&index->file, descent, InvalidBlockNumber, &is_leaf);

	forecast->searches++;
	if (BlockNumberIsValid(page))
		write_block_is_present(forecast, rel, page, !is_leaf);
}

static void
foresee_entry(WriteForecast *forecast, WriteIndex *index, PartialRow *row, ItemPointer tid)
{
	NullableDatum keys[INDEX_MAX_KEYS];
	int nkeys = index_takes_row(index, row) ? index_leading_keys(index, row, keys) : 0;
	bool checks = index->is_unique && nkeys == index->nkeys;
	LookupResult duplicates;

	if (nkeys == 0 || !write_index_open(forecast, index))
		return;
	for (int i = 0; i < nkeys; i++)
		checks &= !keys[i].isnull;

	if (!checks && is_btree(index))
	{
		if (top_is_present(forecast, index))
			name_btree_leaf(forecast, index, keys, nkeys, tid);
		return;
	}

	index_search(forecast, index, keys, nkeys, checks, &duplicates);
	for (int i = 0; checks && i < duplicates.nrows; i++)
		write_block_is_present(forecast, row->table->rel,
							   ItemPointerGetBlockNumberNoCheck(&duplicates.rows[i].tid), false);
}

/* Takes a row of a heap. */
void
foresee_entries(WriteForecast *forecast, PartialRow *row)
{
	ItemPointerData tid = row->tid;
	ListCell *cell;

	/* The heap goes on filling the page that it used last.  If there is none, this is the end. */
	if (!ItemPointerIsValid(&tid))
		ItemPointerSet(&tid, RelationGetTargetBlock(row->table->rel), MaxHeapTuplesPerPage);
	foreach(cell, row->table->indexes)
		foresee_entry(forecast, lfirst(cell), row, &tid);
}
