/*
 * lookup.c
 *	  Tells which pages and rows a search of a B-tree or furrow index for given keys will read.
 *
 * The keys are plain comparisons with values that are not null.  They stay the
 * caller's, who may change their arguments between calls.  We go as far as the
 * search's first leaf: one that needs more soon prefetches for itself.
 */
#include "postgres.h"

#include "prefetch/index/btree_parent.h"
#include "prefetch/index/lookup.h"
#include "prefetch/index/scout.h"
#include "utils/lsyscache.h"

struct IndexLookup
{
	IndexScanDesc scan;
	ScanKey keys;
	int nkeys;
	int equal_columns;				 /* the leading ones that have an equality */
	int key_numbers[INDEX_MAX_KEYS]; /* the key that each column of the descent goes by */

	IndexForecast *forecast; /* for a furrow index; the rest is for a B-tree */
	BTScanInsert start;
	bool starts_after; /* the last key of "start" is a strict lower bound */
	IndexFile file;
};

/* The number of a key with this strategy on a column, or -1. */
static int
find_key(const IndexLookup *lookup, int column, StrategyNumber strategy)
{
	for (int i = 0; i < lookup->nkeys; i++)
	{
		if (lookup->keys[i].sk_attno == column + 1 && lookup->keys[i].sk_strategy == strategy)
			return i;
	}
	return -1;
}

/* Makes the descent go by one more column, if that has such a key. */
static bool
extend_start(IndexLookup *lookup, StrategyNumber strategy)
{
	Relation index = lookup->scan->indexRelation;
	int column = lookup->start->keysz;
	int number = find_key(lookup, column, strategy);

	if (number < 0)
		return false;

	ScanKey key = &lookup->start->scankeys[column];
	Oid type = lookup->keys[number].sk_subtype;

	if (OidIsValid(type) && type != index->rd_opcintype[column])
	{
		Oid order = get_opfamily_proc(index->rd_opfamily[column], index->rd_opcintype[column], type,
									  BTORDER_PROC);

		if (!OidIsValid(order))
			return false;
		fmgr_info(order, &key->sk_func);
	}
	key->sk_flags &= ~SK_ISNULL;
	lookup->key_numbers[lookup->start->keysz++] = number;
	return true;
}

/* Descends by the equalities on the leading columns, and by a bound on the column after them. */
static void
begin_btree(IndexLookup *lookup)
{
	Relation index = lookup->scan->indexRelation;
	BTScanInsert start = lookup->start = _bt_mkscankey(index, NULL);

	lookup->file.index = index;
	_bt_metaversion(index, &start->heapkeyspace, &start->allequalimage);
	while (extend_start(lookup, BTEqualStrategyNumber))
		lookup->equal_columns++;

	if (start->keysz < IndexRelationGetNumberOfKeyAttributes(index))
	{
		bool descending = index->rd_indoption[start->keysz] & INDOPTION_DESC;

		lookup->starts_after =
			extend_start(lookup, descending ? BTLessStrategyNumber : BTGreaterStrategyNumber);
		if (!lookup->starts_after)
			extend_start(lookup,
						 descending ? BTLessEqualStrategyNumber : BTGreaterEqualStrategyNumber);
	}
	start->nextkey = lookup->starts_after;
}

/* Returns NULL unless the keys lead to one place in the scan's index. */
IndexLookup *
lookup_begin(IndexScanDesc scan, ScanKey keys, int nkeys)
{
	IndexLookup *lookup = palloc0(sizeof(IndexLookup));

	Assert(scout_is_native(scan));
	lookup->scan = scan;
	lookup->keys = keys;
	lookup->nkeys = nkeys;
	if (!index_is_furrow(scan->indexRelation))
	{
		begin_btree(lookup);
		return lookup->equal_columns > 0 ? lookup : NULL;
	}

	for (; lookup->equal_columns < index_hash_columns(scan->indexRelation); lookup->equal_columns++)
	{
		int number = find_key(lookup, lookup->equal_columns, BTEqualStrategyNumber);

		if (number < 0)
			return NULL;
		lookup->key_numbers[lookup->equal_columns] = number;
	}
	lookup->forecast = index_forecast_begin(scan);
	return lookup;
}

/* Does another argument for this key lead to another place? */
bool
lookup_is_led_by(const IndexLookup *lookup, int key_number)
{
	for (int i = 0; i < lookup->equal_columns; i++)
	{
		if (lookup->key_numbers[i] == key_number)
			return true;
	}
	return false;
}

/* Takes in the keys' present arguments.  Returns false if nothing can match them. */
static bool
aim(IndexLookup *lookup)
{
	if (lookup->forecast != NULL)
		return index_forecast_aim(lookup->forecast, lookup->keys, lookup->nkeys);
	for (int i = 0; i < lookup->start->keysz; i++)
		lookup->start->scankeys[i].sk_argument = lookup->keys[lookup->key_numbers[i]].sk_argument;
	return true;
}

/* Names the search's first leaf or a page on the way there, as btree_next_page() does. */
BlockNumber
lookup_next_page(IndexLookup *lookup, BlockNumber arrived, bool *is_leaf)
{
	*is_leaf = true;
	if (!aim(lookup))
		return InvalidBlockNumber;
	if (lookup->forecast != NULL)
		return index_forecast_leaf(lookup->forecast, true);
	return btree_next_page(&lookup->file, lookup->start, arrived, is_leaf);
}

/* Returns the column of a key that the entry fails, the first one if there are several, or 0. */
static int
failed_column(const IndexLookup *lookup, IndexTuple entry)
{
	TupleDesc desc = RelationGetDescr(lookup->scan->indexRelation);

	for (ScanKey key = lookup->keys; key < lookup->keys + lookup->nkeys; key++)
	{
		bool isnull;
		Datum value = index_getattr(entry, key->sk_attno, desc, &isnull);

		if (isnull || !DatumGetBool(FunctionCall2Coll(&key->sk_func, key->sk_collation, value,
													  key->sk_argument)))
			return key->sk_attno;
	}
	return 0;
}

/* Finds the matches on a locked leaf. */
static int
btree_rows(IndexLookup *lookup, Page page, ItemPointer rows, int max_rows)
{
	Relation index = lookup->scan->indexRelation;
	int count = 0;

	for (int i = btree_first_at(index, lookup->start, page); count < max_rows; i++)
	{
		IndexTuple entry = btree_sound_item(index, page, i);

		if (entry == NULL || BTreeTupleIsPivot(entry))
			break;

		int failed = failed_column(lookup, entry);

		if (failed > 0 && failed <= lookup->equal_columns)
			break;
		if (failed > 0 ||
			(ItemIdIsDead(PageGetItemId(page, i)) && lookup->scan->ignore_killed_tuples))
			continue;
		if (!BTreeTupleIsPosting(entry))
			rows[count++] = entry->t_tid;
		for (int n = 0;
			 BTreeTupleIsPosting(entry) && n < BTreeTupleGetNPosting(entry) && count < max_rows;
			 n++)
			rows[count++] = *BTreeTupleGetPostingN(entry, n);
	}
	return count;
}

/* Reads the leaf that lookup_next_page() has named, and returns the number of matches found. */
int
lookup_rows(IndexLookup *lookup, BlockNumber leaf, ItemPointer rows, int max_rows)
{
	int count = 0;

	if (!aim(lookup))
		return 0;
	if (lookup->forecast != NULL)
	{
		if (index_forecast_step(lookup->forecast) == InvalidBlockNumber)
			return 0;

		ItemPointer found = index_forecast_rows(lookup->forecast, &count);

		count = Min(count, max_rows);
		memcpy(rows, found, sizeof(ItemPointerData) * count);
		return count;
	}

	Buffer buffer = btree_lock_leaf(&lookup->file, leaf);

	if (BufferIsValid(buffer))
	{
		count = btree_rows(lookup, BufferGetPage(buffer), rows, max_rows);
		_bt_relbuf(lookup->file.index, buffer);
	}
	return count;
}
