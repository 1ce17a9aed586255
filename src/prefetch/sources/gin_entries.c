/*
 * gin_entries.c
 *	  Descends to all the keys of a GIN search at once, before the search does.
 *
 * GIN looks its keys up one after another, with no moment between them at which
 * we could step in.  So we go first.  Each key is a step with a chain: down the
 * entry tree, and then down the key's posting tree to its first leaf.  A key
 * that matches a range of entries leads to all their leaves.
 *
 * On a cached index that would double the work of the descents.  So we do it
 * only until a few searches in a row have read nothing, and then again after
 * one that has.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "prefetch/index/gin_page.h"
#include "prefetch/prefetch.h"
#include "prefetch/sources/sources.h"
#include "utils/guc.h"
#include "utils/memutils.h"

/* Searches in a row that must find everything cached before we stop going first. */
#define CACHED_SEARCHES 3

/* The pages that we read must still be in the pool when the search comes to them. */
#define POOL_PER_SEARCH 4

/* Of an entry tree with some millions of keys. */
#define USUAL_LEVELS 4

/* What a Target's data holds */
enum
{
	DATA_DESCENTS,	/* the downlinks that were followed to reach this page */
	DATA_WHOLE_TREE /* in a posting tree: the search reads all of it at the start */
};

typedef struct SearchKey
{
	GinKey key;
	bool partial; /* it matches a range of entries, from "key" on */
	StrategyNumber strategy;
	Pointer extra_data;
} SearchKey;

typedef struct EntrySearch
{
	Prefetcher prefetcher;
	GinState *state;
	IndexFile file;
	List *keys; /* step n is for the nth, counting from 1 */
	int step;
	int last_produced;
	int pages_left;
	MemoryContext scratch; /* for what comparisons leave behind */
} EntrySearch;

static void
add_child(EntrySearch *search, const Target *parent, BlockNumber block, TargetAdvance advance,
		  bool whole_tree)
{
	if (parent->data[DATA_DESCENTS] == GIN_MAX_DESCENT || search->pages_left <= 0 ||
		!index_file_has_block(&search->file, block))
		return;
	search->pages_left--;

	Target *child = prefetcher_add_chain(&search->prefetcher, parent->step, search->file.index,
										 block, advance, 0);

	child->data[DATA_DESCENTS] = parent->data[DATA_DESCENTS] + 1;
	child->data[DATA_WHOLE_TREE] = whole_tree;
}

static void
advance_in_postings(Prefetcher *prefetcher, const Target *target)
{
	EntrySearch *search = (EntrySearch *) prefetcher;
	Buffer buffer = gin_lock_page(&search->file, target->block, GIN_DATA);
	bool whole_tree = target->data[DATA_WHOLE_TREE];

	if (!BufferIsValid(buffer))
		return;

	Page page = BufferGetPage(buffer);
	int count = gin_posting_children(page);

	/* A search goes down the left edge, and from there along the leaves. */
	for (int i = FirstOffsetNumber; i <= (whole_tree ? count : Min(count, 1)); i++)
		add_child(search, target, PostingItemGetBlockNumber(GinDataPageGetPostingItem(page, i)),
				  advance_in_postings, whole_tree);
	UnlockReleaseBuffer(buffer);
}

/*
 * Takes an entry that is not less than the key.  0 if it matches, and positive
 * if no later one can.
 */
static int
compare_entry(EntrySearch *search, const SearchKey *wanted, const GinKey *entry)
{
	GinState *state = search->state;
	int column = wanted->key.column - 1;

	if (!wanted->partial)
		return ginCompareAttEntries(state, entry->column, entry->value, entry->category,
									wanted->key.column, wanted->key.value, wanted->key.category);
	if (entry->column != wanted->key.column || entry->category != GIN_CAT_NORM_KEY)
		return 1;
	return DatumGetInt32(FunctionCall4Coll(
		&state->comparePartialFn[column], state->supportCollation[column], wanted->key.value,
		entry->value, UInt16GetDatum(wanted->strategy), PointerGetDatum(wanted->extra_data)));
}

static void
advance_in_entries(Prefetcher *prefetcher, const Target *target)
{
	EntrySearch *search = (EntrySearch *) prefetcher;
	const SearchKey *wanted = list_nth(search->keys, (int) target->step - 1);
	Buffer buffer = gin_lock_page(&search->file, target->block, 0);

	if (!BufferIsValid(buffer))
		return;

	MemoryContext caller = MemoryContextSwitchTo(search->scratch);
	Page page = BufferGetPage(buffer);
	int last = PageGetMaxOffsetNumber(page);

	for (int i = gin_first_entry_at(search->state, page, &wanted->key); i <= last; i++)
	{
		GinKey key;
		IndexTuple entry = gin_read_entry(search->state, page, i, &key);
		int order = entry != NULL ? compare_entry(search, wanted, &key) : 1;

		if (entry != NULL && !GinPageIsLeaf(page))
			add_child(search, target, GinGetDownlink(entry), advance_in_entries, false);
		else if (order == 0 && GinIsPostingTree(entry))
			add_child(search, target, GinGetPostingTree(entry), advance_in_postings,
					  wanted->partial);
		if (order > 0 || !wanted->partial)
			break;
	}
	UnlockReleaseBuffer(buffer);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(search->scratch);
}

static bool
entries_begin(Prefetcher *prefetcher)
{
	/* A whole window of keys may have to pass the upper levels before a read shows any gain. */
	policy_grant(&prefetcher->policy, (int64) prefetch_depth * USUAL_LEVELS * COST_STEP);
	((EntrySearch *) prefetcher)->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow GIN page", ALLOCSET_SMALL_SIZES);
	return true;
}

static void
entries_seek(Prefetcher *prefetcher)
{
	EntrySearch *search = (EntrySearch *) prefetcher;

	search->last_produced = search->step;
}

static bool
entries_produce(Prefetcher *prefetcher)
{
	EntrySearch *search = (EntrySearch *) prefetcher;

	if (search->last_produced == list_length(search->keys))
		return false;
	prefetcher_add_chain(prefetcher, ++search->last_produced, search->file.index, GIN_ROOT_BLKNO,
						 advance_in_entries, 0);
	return true;
}

/* GIN looks up every key before it returns anything, so nothing read for one can be wasted. */
static const PrefetchSource entries_source = {
	.kind = WORK_GIN,
	.begin = entries_begin,
	.seek = entries_seek,
	.produce = entries_produce,
	.proof = PROOF_LATER_PIN,
	.credit = PG_INT16_MAX,
	.step_cost_ns = COST_STEP,
};

/* Adds the keys that the operator class makes of a condition.  False if nothing can match. */
static bool
extract_keys(EntrySearch *search, ScanKey condition)
{
	GinState *state = search->state;
	int column = condition->sk_attno - 1;
	int32 count = 0;
	int32 mode = GIN_SEARCH_MODE_DEFAULT;
	bool *partial = NULL;
	bool *isnull = NULL;
	Pointer *extra_data = NULL;

	if (condition->sk_flags & SK_ISNULL)
		return false;

	Datum *values = (Datum *) DatumGetPointer(FunctionCall7Coll(
		&state->extractQueryFn[column], state->supportCollation[column], condition->sk_argument,
		PointerGetDatum(&count), UInt16GetDatum(condition->sk_strategy), PointerGetDatum(&partial),
		PointerGetDatum(&extra_data), PointerGetDatum(&isnull), PointerGetDatum(&mode)));

	for (int i = 0; values != NULL && i < count; i++)
	{
		SearchKey *key = palloc(sizeof(SearchKey));
		bool is_null = isnull != NULL && isnull[i];

		*key = (SearchKey){
			.key = {condition->sk_attno, is_null ? GIN_CAT_NULL_KEY : GIN_CAT_NORM_KEY, values[i]},
			.partial = !is_null && state->canPartialMatch[column] && partial != NULL && partial[i],
			.strategy = condition->sk_strategy,
			.extra_data = extra_data != NULL ? extra_data[i] : NULL,
		};
		search->keys = lappend(search->keys, key);
	}
	return (values != NULL && count > 0) || mode != GIN_SEARCH_MODE_DEFAULT;
}

/* Reads the pages that the search will begin with. */
static void
go_first(EntrySearch *search, IndexScanDesc scan)
{
	Prefetcher *prefetcher = &search->prefetcher;

	for (int i = 0; i < scan->numberOfKeys; i++)
	{
		if (!extract_keys(search, &scan->keyData[i]))
			return;
	}
	gin_pending_read(scan->indexRelation, prefetcher->node, search->pages_left);

	/* One descent has nothing to overlap with. */
	if (search->keys == NIL ||
		(list_length(search->keys) == 1 && !((SearchKey *) linitial(search->keys))->partial))
		return;

	prefetcher_watch_now(prefetcher);
	for (; search->step <= list_length(search->keys) && !prefetcher_is_dormant(prefetcher);
		 search->step++)
	{
		prefetcher_enter(prefetcher, search->step, 0);
		prefetcher_leave(prefetcher, 0);
	}
}

static int64
get_bitmap_after_us(IndexScanDesc scan, TIDBitmap *bitmap, PlanState *node)
{
	Relation index = scan->indexRelation;
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow GIN keys", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	EntrySearch search = {
		.state = &((GinScanOpaque) scan->opaque)->ginstate,
		.file.index = index,
		.pages_left =
			(RelationUsesLocalBuffers(index) ? num_temp_buffers : NBuffers) / POOL_PER_SEARCH,
	};

	prefetcher_init(&search.prefetcher, &entries_source, index, node, NULL);
	if (prefetcher_possible(index) && !readahead_would_hide_damage() && scout_can_trust(scan))
		go_first(&search, scan);
	MemoryContextSwitchTo(caller);

	prefetcher_note_pins(&search.prefetcher);
	int64 count = gingetbitmap(scan, bitmap);
	prefetcher_end(&search.prefetcher);

	MemoryContextDelete(context);
	return count;
}

/*
 * How many searches of the index in a row have read nothing in this backend.
 * GIN leaves rd_amcache unused.  The relcache frees it at any invalidation.
 */
static int *
cached_searches(Relation index)
{
	if (index->rd_amcache == NULL)
		index->rd_amcache = MemoryContextAllocZero(index->rd_indexcxt, sizeof(int));
	return index->rd_amcache;
}

/* Does what gingetbitmap() does. */
int64
gin_entries_get_bitmap(IndexScanDesc scan, TIDBitmap *bitmap, PlanState *node)
{
	int64 reads = pages_read();
	int64 count = *cached_searches(scan->indexRelation) < CACHED_SEARCHES || prefetch_forced
					  ? get_bitmap_after_us(scan, bitmap, node)
					  : gingetbitmap(scan, bitmap);
	int *cached = cached_searches(scan->indexRelation);

	*cached = pages_read() == reads ? Min(*cached + 1, CACHED_SEARCHES) : 0;
	return count;
}
