/*
 * lookup_gin.c
 *	  A lookup in a GIN index.
 *
 * It descends to each entry that the operator class makes of the keys.  If the
 * entries have few rows, so that those lie in the leaves, it also tells which of
 * them match.  The pending list is left out.
 *
 * An operator class may refuse a key, and that error is the real scan's to raise.
 * So it is never called with a page locked, other than to compare entries.
 */
#include "postgres.h"

#include "index/index.h"
#include "prefetch/index/gin_page.h"
#include "prefetch/index/lookup.h"
#include "prefetch/rows/early_expr.h"

/* A search with more entries than this has enough to read ahead by itself. */
#define MAX_ENTRIES 32

typedef struct GinLookup
{
	IndexLookup base;
	GinState state;
} GinLookup;

/* What the operator class has made of one key, and the rows of each entry. */
typedef struct Entries
{
	ScanKey key;
	int32 count;
	Datum *values;
	bool *isnull;
	Pointer *extra_data;
	ItemPointer rows[MAX_ENTRIES];
	int nrows[MAX_ENTRIES];
} Entries;

static void
extract_entries(GinLookup *lookup, Entries *entries, LookupResult *result)
{
	int column = entries->key->sk_attno - 1;
	int32 mode = GIN_SEARCH_MODE_DEFAULT;
	bool *partial = NULL;

	entries->values = (Datum *) DatumGetPointer(FunctionCall7Coll(
		&lookup->state.extractQueryFn[column], lookup->state.supportCollation[column],
		entries->key->sk_argument, PointerGetDatum(&entries->count),
		UInt16GetDatum(entries->key->sk_strategy), PointerGetDatum(&partial),
		PointerGetDatum(&entries->extra_data), PointerGetDatum(&entries->isnull),
		PointerGetDatum(&mode)));

	/* A search for a range of entries, or for rows that have none of them, is not for us. */
	if (entries->values == NULL || mode != GIN_SEARCH_MODE_DEFAULT || entries->count > MAX_ENTRIES)
		entries->count = 0;
	for (int i = 0; i < entries->count; i++)
	{
		if ((partial != NULL && partial[i]) || (entries->isnull != NULL && entries->isnull[i]))
			entries->count = 0;
	}
}

/* Takes a leaf's tuple with no posting tree.  NULL if its list is damaged or not compressed. */
static ItemPointer
read_rows(IndexTuple tuple, int *count)
{
	Size start = GinGetPostingOffset(tuple);
	GinPostingList *list = (GinPostingList *) GinGetPosting(tuple);

	if (!GinItupIsCompressed(tuple) || GinGetNPosting(tuple) == 0 || start != SHORTALIGN(start) ||
		start + offsetof(GinPostingList, bytes) > IndexTupleSize(tuple) ||
		start + SizeOfGinPostingList(list) > IndexTupleSize(tuple) ||
		!index_tid_is_possible(&list->first) ||
		(list->nbytes > 0 && (list->bytes[list->nbytes - 1] & 0x80) != 0))
		return NULL;
	return ginPostingListDecode(list, count);
}

/* Finds the rows of one entry.  Returns false if they cannot be had. */
static bool
find_entry(GinLookup *lookup, Entries *entries, int number, LookupResult *result)
{
	GinState *state = &lookup->state;
	GinKey wanted = {entries->key->sk_attno, GIN_CAT_NORM_KEY, entries->values[number]};
	BlockNumber block = GIN_ROOT_BLKNO;

	for (int descents = 0;
		 descents < GIN_MAX_DESCENT && lookup_may_read(&lookup->base, block, result); descents++)
	{
		Buffer buffer = gin_lock_page(&lookup->base.file, block, 0);

		if (!BufferIsValid(buffer))
			return false;

		Page page = BufferGetPage(buffer);
		bool is_leaf = GinPageIsLeaf(page);
		GinKey key;
		IndexTuple tuple =
			gin_read_entry(state, page, gin_first_entry_at(state, page, &wanted), &key);
		bool absent =
			is_leaf && (tuple == NULL ||
						ginCompareAttEntries(state, key.column, key.value, key.category,
											 wanted.column, wanted.value, wanted.category) != 0);

		if (tuple != NULL && !is_leaf)
			block = GinGetDownlink(tuple);
		else if (is_leaf && !absent && !GinIsPostingTree(tuple))
			entries->rows[number] = read_rows(tuple, &entries->nrows[number]);
		UnlockReleaseBuffer(buffer);
		if (is_leaf || tuple == NULL)
			return absent || entries->rows[number] != NULL;
	}
	return false;
}

static bool
is_consistent(GinLookup *lookup, const Entries *entries, GinTernaryValue *has_entry)
{
	int column = entries->key->sk_attno - 1;
	GinNullCategory categories[MAX_ENTRIES] = {GIN_CAT_NORM_KEY};

	return DatumGetGinTernaryValue(FunctionCall7Coll(
			   &lookup->state.triConsistentFn[column], lookup->state.supportCollation[column],
			   PointerGetDatum(has_entry), UInt16GetDatum(entries->key->sk_strategy),
			   entries->key->sk_argument, UInt32GetDatum(entries->count),
			   PointerGetDatum(entries->extra_data), PointerGetDatum(entries->values),
			   PointerGetDatum(categories))) != GIN_FALSE;
}

/* The TID at place "number" in an entry's list of rows, or NULL beyond its end. */
static inline ItemPointer
row_of(const Entries *entries, int entry, int number)
{
	return number < entries->nrows[entry] ? &entries->rows[entry][number] : NULL;
}

/* Merges the entries' rows, and adds those that the operator class accepts. */
static void
add_matches(GinLookup *lookup, Entries *entries, LookupResult *result)
{
	int next[MAX_ENTRIES] = {0};

	for (;;)
	{
		GinTernaryValue has_entry[MAX_ENTRIES];
		ItemPointer least = NULL;

		for (int i = 0; i < entries->count; i++)
		{
			ItemPointer row = row_of(entries, i, next[i]);

			if (row != NULL && (least == NULL || ginCompareItemPointers(row, least) < 0))
				least = row;
		}
		if (least == NULL)
			return;
		for (int i = 0; i < entries->count; i++)
		{
			ItemPointer row = row_of(entries, i, next[i]);
			bool has = row != NULL && ginCompareItemPointers(row, least) == 0;

			has_entry[i] = has ? GIN_TRUE : GIN_FALSE;
			next[i] += has;
		}
		if (is_consistent(lookup, entries, has_entry) && !lookup_add_row(result, least, NULL))
			return;
	}
}

/*
 * Runs a part of the lookup that calls the operator class.  If that raises an error,
 * drops the error and returns false.
 */
static bool
try_step(void (*step)(GinLookup *, Entries *, LookupResult *), GinLookup *lookup, Entries *entries,
		 LookupResult *result)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool succeeded = true;

	PG_TRY();
	{
		step(lookup, entries, result);
	}
	PG_CATCH();
	{
		early_error_drop(caller);
		succeeded = false;
	}
	PG_END_TRY();
	return succeeded;
}

static void
search_gin(IndexLookup *base, LookupResult *result)
{
	GinLookup *lookup = (GinLookup *) base;
	int missing = result->nmissing;
	bool known = early_error_can_be_dropped();

	for (int i = 0; i < base->scan->numberOfKeys && early_error_can_be_dropped(); i++)
	{
		Entries entries = {.key = &base->scan->keyData[i]};

		if (!try_step(extract_entries, lookup, &entries, result))
			entries.count = 0;
		known &= entries.count > 0;
		for (int number = 0; number < entries.count; number++)
			known &= find_entry(lookup, &entries, number, result);

		/* With several keys, we stop at the leaves. */
		known = known && base->scan->numberOfKeys == 1 &&
				OidIsValid(lookup->state.triConsistentFn[entries.key->sk_attno - 1].fn_oid) &&
				try_step(add_matches, lookup, &entries, result);
	}
	result->cut_short |= !known && result->nmissing == missing;
}

IndexLookup *
lookup_begin_gin(IndexScanDesc scan)
{
	if (scan->numberOfKeys == 0)
		return NULL;

	GinLookup *lookup = palloc(sizeof(GinLookup));

	lookup->base = (IndexLookup){search_gin, scan, {.index = scan->indexRelation}};
	initGinState(&lookup->state, scan->indexRelation);
	return &lookup->base;
}
