/*
 * lookup_btree.c
 *	  A lookup in a B-tree.
 *
 * It descends by the equalities on the leading columns, and by a bound on the
 * column after them.  From there it goes along the leaves in the scan's
 * direction, until an entry lies beyond those same columns' keys.
 */
#include "postgres.h"

#include "prefetch/index/btree_parent.h"
#include "prefetch/index/lookup.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

typedef struct BtreeLookup
{
	IndexLookup base;
	bool forward;
	int equal_columns; /* the leading ones that have an equality */
	bool ascending;	   /* the values of the next column rise along the way */
	BTScanInsert start;
	int key_numbers[INDEX_MAX_KEYS]; /* the key that each column of the descent goes by */
} BtreeLookup;

typedef enum Verdict
{
	ENTRY_MATCHES,
	ENTRY_FAILS,
	ENTRY_ENDS /* it fails, and so do all after it */
} Verdict;

/* Makes the descent go by one more column, if that has such a key. */
static bool
extend_start(BtreeLookup *lookup, StrategyNumber strategy)
{
	IndexScanDesc scan = lookup->base.scan;
	Relation index = scan->indexRelation;
	int column = lookup->start->keysz;
	int number = lookup_find_key(scan, column, strategy);

	if (number < 0)
		return false;

	ScanKey key = &lookup->start->scankeys[column];
	Oid type = scan->keyData[number].sk_subtype;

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

/*
 * Tests an entry or a high key against the lookup's keys.  A column that has been
 * truncated from a high key could have any value, and so passes.
 */
static Verdict
judge_entry(const BtreeLookup *lookup, IndexTuple entry)
{
	IndexScanDesc scan = lookup->base.scan;
	int ncolumns = BTreeTupleGetNAtts(entry, scan->indexRelation);
	Verdict verdict = ENTRY_MATCHES;

	for (ScanKey key = scan->keyData; key < scan->keyData + scan->numberOfKeys; key++)
	{
		bool isnull;

		if (key->sk_attno > ncolumns)
			continue;

		Datum value =
			index_getattr(entry, key->sk_attno, RelationGetDescr(scan->indexRelation), &isnull);

		if (!isnull && DatumGetBool(FunctionCall2Coll(&key->sk_func, key->sk_collation, value,
													  key->sk_argument)))
			continue;

		bool is_far_bound = (key->sk_strategy < BTEqualStrategyNumber) == lookup->ascending;

		if (key->sk_attno <= lookup->equal_columns ||
			(key->sk_attno == lookup->equal_columns + 1 && is_far_bound && !isnull))
			return ENTRY_ENDS;
		verdict = ENTRY_FAILS;
	}
	return verdict;
}

/* Adds an entry's rows to the result.  Returns false if there is no room for them all. */
static bool
add_rows(const BtreeLookup *lookup, IndexTuple entry, LookupResult *result)
{
	IndexTuple copy = lookup->base.scan->xs_want_itup ? CopyIndexTuple(entry) : NULL;

	for (int i = 0; i < btree_count_rows(entry); i++)
	{
		if (!lookup_add_row(result, btree_nth_row(entry, i, lookup->forward), copy))
			return false;
	}
	return true;
}

/* Finds the matches on a locked leaf.  Returns the next leaf to search, or P_NONE. */
static BlockNumber
search_leaf(const BtreeLookup *lookup, Page page, LookupResult *result)
{
	Relation index = lookup->base.file.index;
	BTPageOpaque opaque = BTPageGetOpaque(page);
	int first = P_FIRSTDATAKEY(opaque);
	int last = PageGetMaxOffsetNumber(page);
	int start = btree_first_at(index, lookup->start, page) - !lookup->forward;

	for (int i = start; i >= first && i <= last; i += lookup->forward ? 1 : -1)
	{
		IndexTuple entry = btree_sound_item(index, page, i);

		if (entry == NULL || BTreeTupleIsPivot(entry))
			return P_NONE;

		Verdict verdict = judge_entry(lookup, entry);
		bool dead = ItemIdIsDead(PageGetItemId(page, i)) && lookup->base.scan->ignore_killed_tuples;

		if (verdict == ENTRY_ENDS ||
			(verdict == ENTRY_MATCHES && !dead && !add_rows(lookup, entry, result)))
			return P_NONE;
	}
	if (!lookup->forward)
		return opaque->btpo_prev;

	IndexTuple high_key = P_RIGHTMOST(opaque) ? NULL : btree_sound_item(index, page, P_HIKEY);

	return high_key != NULL && judge_entry(lookup, high_key) != ENTRY_ENDS ? opaque->btpo_next
																		   : P_NONE;
}

static void
search_btree(IndexLookup *base, LookupResult *result)
{
	BtreeLookup *lookup = (BtreeLookup *) base;
	const BTMetaPageData *meta = base->file.index->rd_amcache;
	bool is_leaf;

	/* Each of many partitions has a root to wait for. */
	if (meta != NULL && !lookup_may_read(base, meta->btm_fastroot, result))
		return;

	for (int i = 0; i < lookup->start->keysz; i++)
		lookup->start->scankeys[i].sk_argument =
			base->scan->keyData[lookup->key_numbers[i]].sk_argument;

	BlockNumber block = btree_next_page(&base->file, lookup->start, InvalidBlockNumber, &is_leaf);

	for (int leaves = 0; leaves < LOOKUP_MAX_LEAVES; leaves++)
	{
		Buffer buffer = lookup_may_read(base, block, result) ? btree_lock_leaf(&base->file, block)
															 : InvalidBuffer;

		if (!BufferIsValid(buffer))
			return;
		block = search_leaf(lookup, BufferGetPage(buffer), result);
		_bt_relbuf(base->file.index, buffer);
	}
	result->cut_short |= block != P_NONE;
}

IndexLookup *
lookup_begin_btree(IndexScanDesc scan, ScanDirection direction)
{
	Relation index = scan->indexRelation;
	BtreeLookup *lookup = palloc0(sizeof(BtreeLookup));
	BTScanInsert start = lookup->start = _bt_mkscankey(index, NULL);
	bool strict = false;

	lookup->base = (IndexLookup){search_btree, scan, {.index = index}};
	lookup->forward = !ScanDirectionIsBackward(direction);
	_bt_metaversion(index, &start->heapkeyspace, &start->allequalimage);
	while (extend_start(lookup, BTEqualStrategyNumber))
		lookup->equal_columns++;

	if (start->keysz < IndexRelationGetNumberOfKeyAttributes(index))
	{
		bool ascending = lookup->ascending =
			((index->rd_indoption[start->keysz] & INDOPTION_DESC) == 0) == lookup->forward;

		strict = extend_start(lookup, ascending ? BTGreaterStrategyNumber : BTLessStrategyNumber);
		if (!strict)
			extend_start(lookup,
						 ascending ? BTGreaterEqualStrategyNumber : BTLessEqualStrategyNumber);
	}

	/* A backward scan starts just before the place that the descent finds. */
	start->nextkey = strict == lookup->forward;
	return start->keysz > 0 ? &lookup->base : NULL;
}
