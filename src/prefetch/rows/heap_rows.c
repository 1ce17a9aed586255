/*
 * heap_rows.c
 *	  The coming rows of a sequential, bitmap or index scan.
 *
 * Each kind of scan lists the TIDs that it will come to in its own way.  From
 * there on they are alike: the table's pages are read as guides, and the rows
 * on them copied.  No pin is kept between calls.
 */
#include "postgres.h"

#include "exec/index_node.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/index/scout.h"
#include "prefetch/rows/bitmap_tids.h"
#include "prefetch/rows/coming_rows.h"
#include "prefetch/rows/heap_page.h"
#include "utils/lsyscache.h"

/* A sequential scan's blocks are listed this many at a time. */
#define BLOCKS_LISTED 256

typedef struct HeapRows HeapRows;

struct HeapRows
{
	ComingRows base;
	Relation table;
	Snapshot snapshot;
	BufferAccessStrategy ring; /* if the scan has one */

	/* Appends the TIDs that follow the list's last, if it can.  Returns false at the end. */
	bool (*list_more)(HeapRows *rows);
	TidList list;
	int foreseen;			/* in the list: the first TID whose block has not been named */
	BlockNumber last_block; /* of the last TID listed */
	BlockNumber nblocks;

	List *copies; /* of rows on the page last read */
	int next_copy;
	TupleTableSlot *slot;

	/* What the kinds of scan need */
	HeapScanDesc scan;
	BitmapHeapScanState *bitmap;
	IndexScanState *index;
	Scout *scout;
	bool scout_may_step;
	const uint32 *resets; /* of the index scan, which end the life of its keys */
	uint32 resets_at_seek;
};

static void
forget_copies(HeapRows *rows)
{
	ExecClearTuple(rows->slot);
	list_free_deep(rows->copies);
	rows->copies = NIL;
	rows->next_copy = 0;
}

static void
start_list(HeapRows *rows)
{
	forget_copies(rows);
	tid_list_clear(&rows->list);
	rows->foreseen = 0;
}

/* Drops the TIDs that have been dealt with, and lists more.  Returns false at the end. */
static bool
extend_list(HeapRows *rows)
{
	TidList *list = &rows->list;

	if (!list->more)
		return false;
	if (list->next > 0)
		memmove(list->tids, list->tids + list->next,
				sizeof(ItemPointerData) * (list->count - list->next));
	list->count -= list->next;
	rows->foreseen = Max(rows->foreseen - list->next, 0);
	list->next = 0;
	list->more = rows->list_more(rows);
	return true;
}

/* Where the TIDs end that share the block of the one at "first". */
static int
end_of_block(const TidList *list, int first)
{
	BlockNumber block = ItemPointerGetBlockNumberNoCheck(&list->tids[first]);
	int end = first + 1;

	while (end < list->count && ItemPointerGetBlockNumberNoCheck(&list->tids[end]) == block)
		end++;
	return end;
}

/* Is the block within the table?  A damaged index may point past its end. */
static bool
has_block(HeapRows *rows, BlockNumber block)
{
	if (block >= rows->nblocks)
		rows->nblocks = RelationGetNumberOfBlocks(rows->table);
	return block < rows->nblocks;
}

static void
read_next_block(HeapRows *rows, Prefetcher *prefetcher)
{
	TidList *list = &rows->list;
	int first = list->next;
	BlockNumber block = ItemPointerGetBlockNumberNoCheck(&list->tids[first]);

	forget_copies(rows);
	list->next = end_of_block(list, first);
	if (has_block(rows, block))
	{
		Buffer buffer =
			ReadBufferExtended(rows->table, MAIN_FORKNUM, block, RBM_NORMAL, rows->ring);

		rows->copies = heap_page_rows(rows->table, buffer, rows->snapshot, &list->tids[first],
									  list->next - first);
		ReleaseBuffer(buffer);
	}
	prefetcher_end_guide(prefetcher, block);
}

static bool
heap_rows_next(ComingRows *base, Prefetcher *prefetcher, TupleTableSlot **row)
{
	HeapRows *rows = (HeapRows *) base;

	*row = NULL;
	if (rows->next_copy < list_length(rows->copies))
	{
		*row = ExecStoreHeapTuple(list_nth(rows->copies, rows->next_copy++), rows->slot, false);
		return true;
	}
	if ((rows->list.next == rows->list.count && !rows->list.more) ||
		prefetcher_begin_guide(prefetcher) == 0)
		return false;

	/* Listing reads an index scan's leaves, which count against the same limit. */
	if (rows->list.next < rows->list.count)
		read_next_block(rows, prefetcher);
	else
	{
		extend_list(rows);
		prefetcher_end_guide(prefetcher, InvalidBlockNumber);
	}
	return true;
}

static BlockNumber
heap_rows_foresee(ComingRows *base, bool afresh, Relation *rel)
{
	HeapRows *rows = (HeapRows *) base;

	rows->foreseen = afresh ? rows->list.next : Max(rows->foreseen, rows->list.next);
	if (rows->foreseen == rows->list.count)
		extend_list(rows);
	if (rows->foreseen == rows->list.count)
		return InvalidBlockNumber;

	BlockNumber block = ItemPointerGetBlockNumberNoCheck(&rows->list.tids[rows->foreseen]);

	rows->foreseen = end_of_block(&rows->list, rows->foreseen);
	*rel = rows->table;
	return has_block(rows, block) ? block : InvalidBlockNumber;
}

static HeapRows *
heap_rows_begin(Relation table, Snapshot snapshot, void (*seek)(ComingRows *rows),
				bool (*list_more)(HeapRows *rows))
{
	HeapRows *rows = palloc0(sizeof(HeapRows));

	rows->base = (ComingRows){seek, heap_rows_next, heap_rows_foresee};
	rows->table = table;
	rows->snapshot = snapshot;
	rows->list_more = list_more;

	/* A copy of the descriptor has no reference count, so the slot needs no clean-up. */
	rows->slot = MakeSingleTupleTableSlot(CreateTupleDescCopyConstr(RelationGetDescr(table)),
										  &TTSOpsHeapTuple);
	return rows;
}

/*
 * Lists what is left of the page that a sequential or bitmap scan is on.  In a
 * parallel scan that is all, since the next block may go to anyone.
 */
static void
seek_on_page(HeapRows *rows, int next_row, bool parallel)
{
	HeapScanDesc scan = rows->scan;

	start_list(rows);
	if (!BufferIsValid(scan->rs_cbuf))
		return;
	for (int i = next_row; i < (int) scan->rs_ntuples; i++)
		tid_list_append(&rows->list, scan->rs_cblock, scan->rs_vistuples[i]);
	rows->last_block = scan->rs_cblock;
	rows->list.more = !parallel;
}

static void
sequential_seek(ComingRows *base)
{
	HeapRows *rows = (HeapRows *) base;

	seek_on_page(rows, (int) rows->scan->rs_cindex + 1, rows->scan->rs_base.rs_parallel != NULL);
}

static bool
sequential_list_more(HeapRows *rows)
{
	HeapScanDesc scan = rows->scan;

	for (int i = 0; i < BLOCKS_LISTED; i++)
	{
		/* A scan that began in the middle goes round to where it began. */
		BlockNumber block = rows->last_block + 1 < scan->rs_nblocks ? rows->last_block + 1 : 0;

		if (block == scan->rs_startblock)
			return false;
		tid_list_append(&rows->list, block, InvalidOffsetNumber);
		rows->last_block = block;
	}
	return true;
}

/* Takes a forward sequential scan that goes a page at a time. */
ComingRows *
coming_rows_of_heap_scan(HeapScanDesc scan)
{
	HeapRows *rows = heap_rows_begin(scan->rs_base.rs_rd, scan->rs_base.rs_snapshot,
									 sequential_seek, sequential_list_more);

	Assert(scan->rs_base.rs_flags & SO_ALLOW_PAGEMODE);
	rows->scan = scan;
	rows->ring = scan->rs_strategy != NULL ? GetAccessStrategy(BAS_BULKREAD) : NULL;
	return &rows->base;
}

static void
bitmap_seek(ComingRows *base)
{
	HeapRows *rows = (HeapRows *) base;

	/* Unlike a sequential scan, this has moved on from the row that it returned. */
	seek_on_page(rows, (int) rows->scan->rs_cindex, rows->bitmap->pstate != NULL);
}

static bool
bitmap_list_more(HeapRows *rows)
{
	bool more = bitmap_list_tids(rows->bitmap, rows->last_block + 1, true, &rows->list);

	if (more)
		rows->last_block = ItemPointerGetBlockNumberNoCheck(&rows->list.tids[rows->list.count - 1]);
	return more;
}

ComingRows *
coming_rows_of_bitmap_scan(BitmapHeapScanState *node, HeapScanDesc scan)
{
	HeapRows *rows = heap_rows_begin(scan->rs_base.rs_rd, scan->rs_base.rs_snapshot, bitmap_seek,
									 bitmap_list_more);

	rows->scan = scan;
	rows->bitmap = node;
	return &rows->base;
}

static bool
list_scouts_finds(HeapRows *rows)
{
	Scout *scout = rows->scout;

	for (int i = 0; i < scout->nfound; i++)
		tid_list_append(&rows->list, ItemPointerGetBlockNumberNoCheck(&scout->found[i]),
						ItemPointerGetOffsetNumberNoCheck(&scout->found[i]));
	return rows->scout_may_step && !scout->done;
}

static void
index_seek(ComingRows *base)
{
	HeapRows *rows = (HeapRows *) base;
	ScanPlace place = {.tid = rows->index->iss_ScanDesc->xs_heaptid,
					   .direction = index_node_direction(&rows->index->ss.ps)};

	start_list(rows);
	if (!scout_scan_is_on_entry(rows->index->iss_ScanDesc))
		return;
	rows->resets_at_seek = *rows->resets;
	rows->scout->exact = true;
	rows->scout->methods->seek(rows->scout, &place);
	rows->list.more = list_scouts_finds(rows);
}

static bool
index_list_more(HeapRows *rows)
{
	if (*rows->resets != rows->resets_at_seek)
		return false;
	rows->scout->methods->step(rows->scout, 1);
	return list_scouts_finds(rows);
}

/*
 * A scout borrows the scan's keys, and we can be called at any moment.  A key
 * that is passed by reference may by then have gone with an outer row, or with
 * the memory that it was computed in, unless it is the statement's own parameter.
 */
static bool
keys_stay_put(IndexScanState *node)
{
	for (int i = 0; i < node->iss_NumRuntimeKeys; i++)
	{
		Node *key = (Node *) node->iss_RuntimeKeys[i].key_expr->expr;
		Oid type = exprType(key);

		if (node->iss_RuntimeKeys[i].scan_key->sk_flags & SK_SEARCHARRAY)
			type = get_base_element_type(type);
		if (!get_typbyval(type) &&
			!(IsA(key, Param) && ((Param *) key)->paramkind == PARAM_EXTERN &&
			  !node->iss_RuntimeKeys[i].key_toastable))
			return false;
	}
	return true;
}

/*
 * "resets" must change whenever the scan ends or is rescanned.  Returns NULL
 * unless the index has a native scout.
 */
ComingRows *
coming_rows_of_index_scan(IndexScanState *node, const uint32 *resets)
{
	IndexScanDesc scan = node->iss_ScanDesc;

	if (!scout_is_native(scan) || !scout_can_trust(scan))
		return NULL;

	HeapRows *rows =
		heap_rows_begin(scan->heapRelation, scan->xs_snapshot, index_seek, index_list_more);

	rows->index = node;
	rows->scout = scout_begin_native(scan);
	rows->scout_may_step = keys_stay_put(node);
	rows->resets = resets;
	return &rows->base;
}
