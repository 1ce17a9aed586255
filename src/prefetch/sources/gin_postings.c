/*
 * gin_postings.c
 *	  Reads the leaves of posting trees ahead of a GIN search.
 *
 * A search merges the rows of all its keys in TID order, and asks the operator
 * class's consistent function about each candidate, with no page locked.  We
 * stand in front of that function, and so learn how far the search has come.
 *
 * The level above the leaves says from which TID on each leaf is needed.  We
 * merge those bounds for all the keys' trees, which gives the leaves in the
 * order in which the search comes to them.  A step is the passing of a bound.
 */
#include "postgres.h"

#include "prefetch/index/gin_page.h"
#include "prefetch/prefetch.h"
#include "prefetch/rows/bitmap_tids.h"
#include "prefetch/sources/sources.h"

/* A search that goes by a rare key jumps over most of a frequent one's leaves, so start small. */
#define POSTINGS_CREDIT 8

/* The next leaf of one posting tree */
typedef struct TreeCursor
{
	BlockNumber leaf;	   /* InvalidBlockNumber at the end */
	ItemPointerData bound; /* the search comes to it after this */
	BlockNumber parent;
	int child; /* the leaf's offset there */
} TreeCursor;

typedef struct ConsistentCall
{
	FmgrInfo function; /* the operator class's */
	struct GinPostings *postings;
} ConsistentCall;

struct GinPostings
{
	Prefetcher prefetcher;
	GinScanOpaque search;
	IndexFile file;
	int64 reads; /* pages_read() at the last step */

	TreeCursor *cursors;
	int ncursors;
	TidList bounds;	   /* of the leaves produced, from "next" on */
	uint64 first_step; /* that of bounds.tids[0] */
	ConsistentCall calls[FLEXIBLE_ARRAY_MEMBER];
};

/* Moves a cursor from one child to the next, which may be under the parent's right sibling. */
static void
move_cursor(GinPostings *postings, TreeCursor *cursor)
{
	Buffer buffer = gin_lock_page(&postings->file, cursor->parent, GIN_DATA);

	cursor->leaf = InvalidBlockNumber;
	if (!BufferIsValid(buffer))
		return;

	Page page = BufferGetPage(buffer);
	int count = gin_posting_children(page);

	if (cursor->child > 0 && cursor->child <= count)
		cursor->bound = GinDataPageGetPostingItem(page, cursor->child)->key;
	if (cursor->child < count)
	{
		cursor->child++;
		cursor->leaf = PostingItemGetBlockNumber(GinDataPageGetPostingItem(page, cursor->child));
	}
	else if (count > 0 && !GinPageRightMost(page))
	{
		cursor->bound = *GinDataPageGetRightBound(page);
		cursor->parent = GinPageGetOpaque(page)->rightlink;
		cursor->child = 0;
	}
	UnlockReleaseBuffer(buffer);

	if (cursor->child == 0 && count > 0)
		move_cursor(postings, cursor);
	else if (!index_file_has_block(&postings->file, cursor->leaf))
		cursor->leaf = InvalidBlockNumber;
}

/* Puts a cursor on the leaf after the entry's own.  The pages above that one are cached. */
static void
place_cursor(GinPostings *postings, GinScanEntry entry, TreeCursor *cursor)
{
	BlockNumber own_leaf = BufferGetBlockNumber(entry->buffer);
	BlockNumber block = entry->btree.rootBlkno;

	*cursor = (TreeCursor){.parent = InvalidBlockNumber};
	for (int descents = 0; descents < GIN_MAX_DESCENT && block != own_leaf; descents++)
	{
		Buffer buffer = gin_lock_page(&postings->file, block, GIN_DATA);

		if (!BufferIsValid(buffer))
			break;

		Page page = BufferGetPage(buffer);
		bool has_children = gin_posting_children(page) > 0;

		if (has_children)
		{
			cursor->parent = block;
			cursor->child = gin_posting_child_for(page, &entry->curItem);
			block = PostingItemGetBlockNumber(GinDataPageGetPostingItem(page, cursor->child));
		}
		UnlockReleaseBuffer(buffer);
		if (!has_children)
			break;
	}
	move_cursor(postings, cursor);
}

static void
postings_seek(Prefetcher *prefetcher)
{
	GinPostings *postings = (GinPostings *) prefetcher;
	GinScanOpaque search = postings->search;

	if (postings->cursors != NULL)
		pfree(postings->cursors);
	postings->cursors = palloc(sizeof(TreeCursor) * search->totalentries);
	postings->ncursors = 0;
	postings->first_step += postings->bounds.count;
	tid_list_clear(&postings->bounds);

	/* An entry has its leaf pinned only if there are more to the right. */
	for (uint32 i = 0; i < search->totalentries; i++)
	{
		if (!search->entries[i]->isFinished && BufferIsValid(search->entries[i]->buffer))
			place_cursor(postings, search->entries[i], &postings->cursors[postings->ncursors++]);
	}
}

static inline uint64
step_of(const GinPostings *postings, int bound)
{
	return (postings->first_step + bound) << 1;
}

static bool
postings_produce(Prefetcher *prefetcher)
{
	GinPostings *postings = (GinPostings *) prefetcher;
	TreeCursor *first = NULL;

	for (TreeCursor *cursor = postings->cursors; cursor < postings->cursors + postings->ncursors;
		 cursor++)
	{
		if (BlockNumberIsValid(cursor->leaf) &&
			(first == NULL || ginCompareItemPointers(&cursor->bound, &first->bound) < 0))
			first = cursor;
	}
	if (first == NULL)
		return false;

	prefetcher_add(prefetcher, step_of(postings, postings->bounds.count), postings->file.index,
				   first->leaf);
	tid_list_append(&postings->bounds, GinItemPointerGetBlockNumber(&first->bound),
					GinItemPointerGetOffsetNumber(&first->bound));
	move_cursor(postings, first);
	return true;
}

static const PrefetchSource postings_source = {
	.kind = WORK_GIN,
	.seek = postings_seek,
	.produce = postings_produce,
	.proof = PROOF_PIN,
	.patience = 1,
	.credit = POSTINGS_CREDIT,
	.max_skip = PREFETCH_MAX_DEPTH,
	.step_cost_ns = COST_STEP,
};

/* Reports a step if the search has passed a bound, or has read a leaf that we know nothing of. */
static pg_noinline void
follow_search(GinPostings *postings)
{
	ItemPointer position = &postings->search->keys[0].curItem;
	TidList *bounds = &postings->bounds;
	bool foreseeing =
		postings->prefetcher.state == PREFETCHER_AWAKE && bounds->next < bounds->count;
	int before = bounds->next;

	/* It is still in the pending list, with a page locked, or is getting ready. */
	if (ItemPointerIsMin(position))
		return;

	while (foreseeing && bounds->next < bounds->count &&
		   ginCompareItemPointers(position, &bounds->tids[bounds->next]) > 0)
		bounds->next++;
	if (foreseeing ? bounds->next == before : pages_read() == postings->reads)
		return;

	/* An odd step is none that we have produced. */
	prefetcher_arrive(&postings->prefetcher, foreseeing ? step_of(postings, bounds->next - 1) : 1,
					  0, 0);
	postings->reads = pages_read();
}

static Datum
call_consistent(PG_FUNCTION_ARGS)
{
	ConsistentCall *call = fcinfo->flinfo->fn_extra;

	if (unlikely(!prefetcher_is_dormant(&call->postings->prefetcher)))
		follow_search(call->postings);
	fcinfo->flinfo = &call->function;
	return call->function.fn_addr(fcinfo);
}

/* Changes only the scan's own copies of the consistent functions. */
GinPostings *
gin_postings_attach(IndexScanDesc scan, PlanState *node)
{
	GinScanOpaque search = scan->opaque;
	GinState *state = &search->ginstate;
	int ncolumns = state->origTupdesc->natts;
	GinPostings *postings =
		MemoryContextAllocZero(node->state->es_query_cxt,
							   offsetof(GinPostings, calls) + sizeof(ConsistentCall) * ncolumns);

	prefetcher_init(&postings->prefetcher, &postings_source, scan->indexRelation, node, NULL);
	postings->search = search;
	postings->file.index = scan->indexRelation;
	for (int i = 0; i < ncolumns; i++)
	{
		/* The search prefers the function with three values. */
		FmgrInfo *used = OidIsValid(state->triConsistentFn[i].fn_oid) ? &state->triConsistentFn[i]
																	  : &state->consistentFn[i];

		postings->calls[i] = (ConsistentCall){*used, postings};
		used->fn_addr = call_consistent;
		used->fn_extra = &postings->calls[i];
	}
	return postings;
}

/* Call this after each search. */
void
gin_postings_end_run(GinPostings *postings)
{
	if (postings->prefetcher.state == PREFETCHER_DORMANT)
		return;
	prefetcher_end_run(&postings->prefetcher);
	prefetcher_rest(&postings->prefetcher, 0);
}
