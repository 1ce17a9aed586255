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

/*
 * Computes the index's key columns for a row into "keys", and stops at the first that
 * cannot be computed early.  Returns how many it has computed.
 */
int
index_leading_keys(const WriteIndex *index, PartialRow *row, NullableDatum *keys)
{
	int count = 0;

	while (count < index->nkeys && row_compute(row, index->keys[count], &keys[count]))
		count++;
	return count;
}

/*
 * Returns true if the row certainly gets an entry: the index is not partial, or its
 * predicate can be computed early and is true.
 */
bool
index_takes_row(const WriteIndex *index, PartialRow *row)
{
	NullableDatum result;

	return index->predicate == NULL || (row_compute(row, index->predicate, &result) &&
										!result.isnull && DatumGetBool(result.value));
}

/*
 * Returns true if the index's metapage, and a B-tree's root, can be used without a
 * read.  Otherwise names the missing page.  A table with many partitions has many
 * such pages, so their reads are worth overlapping too.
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

	/* We call this to have the metapage cached in rd_amcache.  It is not for an empty index. */
	_bt_metaversion(rel, &ignored[0], &ignored[1]);
	return rel->rd_amcache == NULL ||
		   write_block_is_present(forecast, rel, ((BTMetaPageData *) rel->rd_amcache)->btm_fastroot,
								  true);
}

/*
 * Makes an IndexLookup for equality on the first "nkeys" columns, whose values the
 * caller fills in before each search.  Returns NULL if a column has no equality
 * operator, or if lookup_begin() refuses the index.
 */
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

/* Like begin_lookup(), but keeps the result in the index's description, even if it is NULL. */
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
 * Searches the index for the entries whose first "nkeys" columns equal "keys", as far
 * as its pages are in the buffer pool, and fills in *result.  Names the pages that
 * are missing, and passes "awaited" on with them.
 *
 * Returns false if a page was missing, so that a later pass may find more.  A null
 * key, or an index that we cannot search, gives no rows and true.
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
 * Descends a B-tree towards the place of a new entry, and names the first page on the
 * way that is not in the buffer pool.
 *
 * "tid" is the row's expected TID, which decides the place among equal keys.  If only
 * the first "nkeys" columns are known, we go to the end of the entries with that
 * prefix, since an unknown column is usually a serial number or a time.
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

/*
 * Names the pages that inserting the row's entry into one index will read.  If there
 * will be a uniqueness check, also names the table blocks of the entries with the
 * same key, which that check visits.
 */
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

/*
 * Does foresee_entry() for every index.  The row must be of a heap, not of a
 * partitioned table.
 */
void
foresee_entries(WriteForecast *forecast, PartialRow *row)
{
	ItemPointerData tid = row->tid;
	ListCell *cell;

	/*
	 * Guess the new row's TID.  The heap goes on filling the page that it used last.  If
	 * there is none, InvalidBlockNumber puts the entry after all others with its key.
	 */
	if (!ItemPointerIsValid(&tid))
		ItemPointerSet(&tid, RelationGetTargetBlock(row->table->rel), MaxHeapTuplesPerPage);
	foreach(cell, row->table->indexes)
		foresee_entry(forecast, lfirst(cell), row, &tid);
}
