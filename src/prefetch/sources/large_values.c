/*
 * large_values.c
 *	  Reads the chunks of out-of-line values ahead, for the present row and the coming ones.
 *
 * When the server fetches a value, we look for its pointer in the node's present
 * row, and from then on expect that column in the rows to come.
 *
 * The consumer's steps are its arrivals at a block of chunks.  Each coming value
 * is a chain: pages of the TOAST index, and then those blocks.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "common/compat.h"
#include "exec/relay.h"
#include "prefetch/index/btree_parent.h"
#include "prefetch/prefetch.h"
#include "prefetch/rows/coming_rows.h"
#include "prefetch/rows/opened_columns.h"
#include "prefetch/sources/large_values.h"
#include "prefetch/sources/sources.h"
#include "readahead/residence.h"

/* Each mention of a column in a statement fetches its value again, which is not a step. */
#define RECENT_VALUES 4

/* Rows that a condition which we cannot compute rejects, or that a parent node does */
#define MAX_SKIPPED_BLOCKS 256

/* What a Target's data holds */
enum
{
	DATA_NEXT_CHUNK,
	DATA_LAST_CHUNK,
	DATA_LAST_BLOCK, /* of the chunk before the next */
	DATA_STAGES
};

struct ValueReader
{
	Prefetcher prefetcher;
	HeapScanDesc copy_scan;
	TupleTableSlot *copy_slot;
	ComingRows *coming; /* NULL if we see only the present row */
	OpenedColumns *columns;
	Oid recent[RECENT_VALUES];

	/* The present value */
	const ValueFetch *fetch; /* valid only within value_reader_enter() */
	bool repeated;
	int column;		   /* in "columns", or -1 */
	int32 size;		   /* 0 if it is not known */
	BlockNumber block; /* of the last step */
	int64 blocks_on;
	Oid step_value;

	BriefLocks locks;
};

static inline uint64
step_of(Oid value, BlockNumber block)
{
	return (uint64) value << 32 | block;
}

/* The column in which a row, which may be NULL, has the value being fetched.  0 if it has not. */
static int
find_value(TupleTableSlot *row, const ValueFetch *fetch, varatt_external *pointer)
{
	for (int column = 1; !TupIsNull(row) && column <= row->tts_tupleDescriptor->natts; column++)
	{
		if (row_has_large_value(row, column, pointer) &&
			pointer->va_valueid == fetch->wanted.value &&
			pointer->va_toastrelid == RelationGetRelid(fetch->scan->heapRelation))
			return column;
	}
	return 0;
}

/* The row that a node is on, or NULL unless it is a kind of node whose coming rows we can see. */
static TupleTableSlot *
present_row_of(PlanState *node)
{
	if (IsA(node, SortState))
		return probes_may_drive(node) ? NULL : sort_present_row((SortState *) node);
	if (!IsA(node, SeqScanState) && !IsA(node, IndexScanState) && !IsA(node, BitmapHeapScanState))
		return NULL;

	ScanState *scan = (ScanState *) node;

	return scan->ss_currentRelation->rd_tableam == GetHeapamTableAmRoutine()
			   ? scan->ss_ScanTupleSlot
			   : NULL;
}

static TupleTableSlot *
present_row(ValueReader *reader)
{
	HeapScanDesc scan = reader->copy_scan;

	if (reader->prefetcher.node != NULL)
		return present_row_of(reader->prefetcher.node);
	if (scan == NULL || !scan->rs_inited || scan->rs_ctup.t_data == NULL)
		return NULL;
	return ExecStoreHeapTuple(&scan->rs_ctup, reader->copy_slot, false);
}

/* Is the value being fetched in the node's present row? */
bool
node_has_value(PlanState *node, const ValueFetch *fetch)
{
	varatt_external pointer;

	return find_value(present_row_of(node), fetch, &pointer) != 0;
}

/*
 * Call this at the start of each fetch.  Returns true if the value is this
 * reader's to deal with, as every value is for one with neither a node nor a COPY.
 */
bool
value_reader_claim(ValueReader *reader, const ValueFetch *fetch)
{
	varatt_external pointer;
	int column = find_value(present_row(reader), fetch, &pointer);

	if (column == 0 && (reader->prefetcher.node != NULL || reader->copy_scan != NULL))
		return false;

	/* Another part of the same value counts as a new one. */
	reader->repeated = false;
	for (int i = 0; i < RECENT_VALUES && fetch->wanted.next == 0; i++)
		reader->repeated |= reader->recent[i] == fetch->wanted.value;
	if (reader->repeated)
		return true;

	reader->recent[reader->columns->nvalues++ % RECENT_VALUES] =
		fetch->wanted.last == PG_INT32_MAX ? fetch->wanted.value : InvalidOid;

	int known = reader->columns->ncolumns;

	reader->column =
		column != 0 ? opened_columns_learn(reader->columns, (AttrNumber) column, &fetch->wanted)
					: -1;

	/* The queue has none of a new column's values. */
	if (reader->columns->ncolumns > known)
		prefetcher_forget(&reader->prefetcher);
	reader->size = column != 0 ? (int32) VARATT_EXTERNAL_GET_EXTSIZE(pointer) : 0;
	reader->step_value = InvalidOid;
	return true;
}

/*
 * The server has the present value's TOAST table and index open.  Others we
 * open until the step has begun, if we can do so without waiting for a lock.
 */
static Relation
values_open_relation(Prefetcher *prefetcher, Oid relid)
{
	ValueReader *reader = (ValueReader *) prefetcher;
	IndexScanDesc scan = reader->fetch->scan;

	if (relid == RelationGetRelid(scan->heapRelation))
		return scan->heapRelation;
	if (relid == RelationGetRelid(scan->indexRelation))
		return scan->indexRelation;
	return toast_open(&reader->locks, relid);
}

/* The index of a TOAST table, or InvalidOid. */
static Oid
index_of(ValueReader *reader, Oid toast_table)
{
	IndexScanDesc scan = reader->fetch->scan;

	if (toast_table == RelationGetRelid(scan->heapRelation))
		return RelationGetRelid(scan->indexRelation);

	Relation table = values_open_relation(&reader->prefetcher, toast_table);

	return table != NULL && readahead_possible(table) ? toast_sole_index(table) : InvalidOid;
}

static void advance_value(Prefetcher *prefetcher, const Target *target);

/* Starts or continues the chain for some chunks, at "page" of their index if that is valid. */
static Target *
add_chunks(Prefetcher *prefetcher, Oid index, BlockNumber page, const ChunkRange *chunks,
		   BlockNumber last_block, int expected)
{
	Target *target = prefetcher_add_chain(prefetcher, step_of(chunks->value, UNKNOWN_STEP), NULL,
										  page, advance_value, expected);

	target->relid = index;
	target->data[DATA_NEXT_CHUNK] = chunks->next;
	target->data[DATA_LAST_CHUNK] = chunks->last;
	target->data[DATA_LAST_BLOCK] = last_block;
	return target;
}

/* About how many blocks the chunks lie in. */
static int
blocks_of(const ChunkRange *chunks)
{
	return (chunks->last - chunks->next) / EXTERN_TUPLES_PER_PAGE + 1;
}

/*
 * Goes down the index as far as its pages are in the pool, and from a leaf to
 * the chunks' blocks.
 */
static void
advance_value(Prefetcher *prefetcher, const Target *target)
{
	Relation index = values_open_relation(prefetcher, target->relid);
	ChunkRange chunks = {(Oid) (target->step >> 32), (int32) target->data[DATA_NEXT_CHUNK],
						 (int32) target->data[DATA_LAST_CHUNK]};
	BlockNumber last_block = target->data[DATA_LAST_BLOCK];
	BlockNumber blocks[MaxIndexTuplesPerPage];
	bool is_leaf;

	if (index == NULL)
		return;
	policy_spend(&prefetcher->policy, COST_DESCENT);

	BlockNumber page = toast_index_next_page(index, &chunks, target->block, &is_leaf);

	if (!BlockNumberIsValid(page))
		return;
	if (!is_leaf || (page != target->block && residence_of(index, page) != BLOCK_PRESENT))
	{
		if (target->data[DATA_STAGES] < BTREE_MAX_STAGES)
			add_chunks(prefetcher, target->relid, page, &chunks, last_block, blocks_of(&chunks))
				->data[DATA_STAGES] = target->data[DATA_STAGES] + 1;
		return;
	}

	int count = toast_index_blocks(index, page, &chunks, blocks);

	for (int i = 0; i < count; last_block = blocks[i++])
	{
		if (blocks[i] == last_block)
			continue;
		prefetcher_add(prefetcher, step_of(chunks.value, blocks[i]), NULL, blocks[i])->relid =
			index->rd_index->indrelid;

		/* The server is going to read the rest of the value that it is fetching. */
		prefetcher->policy.useful +=
			chunks.value == ((ValueReader *) prefetcher)->fetch->wanted.value;
	}

	if (chunks.next <= chunks.last)
		add_chunks(prefetcher, target->relid, InvalidBlockNumber, &chunks, last_block,
				   blocks_of(&chunks));
}

/* Starts a chain for each value of a row that is likely to be opened, from a known column on. */
static void
add_values(ValueReader *reader, TupleTableSlot *row, int first_column)
{
	ExpectedValue values[MAX_OPENED_COLUMNS];
	int count = opened_columns_expect(reader->columns, row, first_column, true, values);

	for (const ExpectedValue *value = values; value < values + count; value++)
	{
		Oid index = index_of(reader, value->toast_table);

		if (!OidIsValid(index))
			continue;
		prefetcher_count_row(&reader->prefetcher);
		add_chunks(&reader->prefetcher, index, InvalidBlockNumber, &value->chunks,
				   InvalidBlockNumber, blocks_of(&value->chunks));
	}
}

static ComingRows *
coming_rows_of(PlanState *node, PlanState *root)
{
	if (IsA(node, SortState))
		return coming_rows_of_sort((SortState *) node, root, 2 * prefetch_depth);
	if (!IsMVCCSnapshot(node->state->es_snapshot))
		return NULL;
	if (IsA(node, IndexScanState))
	{
		const uint32 *resets = index_scan_resets(((IndexScanState *) node)->iss_ScanDesc);

		return resets != NULL ? coming_rows_of_index_scan((IndexScanState *) node, resets) : NULL;
	}

	HeapScanDesc scan = relay_heap_scan(((ScanState *) node)->ss_currentScanDesc);

	if (scan == NULL || !(scan->rs_base.rs_flags & SO_ALLOW_PAGEMODE))
		return NULL;
	return IsA(node, SeqScanState) ? coming_rows_of_heap_scan(scan)
								   : coming_rows_of_bitmap_scan((BitmapHeapScanState *) node, scan);
}

static bool
values_begin(Prefetcher *prefetcher)
{
	ValueReader *reader = (ValueReader *) prefetcher;
	PlanState *node = prefetcher->node;

	if (node != NULL)
		reader->coming = coming_rows_of(node, prefetcher->root);
	else if (reader->copy_scan != NULL)
		reader->coming = coming_rows_of_heap_scan(reader->copy_scan);
	return true;
}

static void
values_seek(Prefetcher *prefetcher)
{
	ValueReader *reader = (ValueReader *) prefetcher;
	const ValueFetch *fetch = reader->fetch;
	ChunkRange rest = {fetch->wanted.value, fetch->chunk + 1, fetch->wanted.last};

	if (reader->size > 0)
		toast_fit_to_size(&rest, reader->size);
	if (rest.next <= rest.last)
		add_chunks(prefetcher, RelationGetRelid(fetch->scan->indexRelation), InvalidBlockNumber,
				   &rest, reader->block, blocks_of(&rest));
	if (reader->column >= 0)
		add_values(reader, present_row(reader), reader->column + 1);
	if (reader->coming != NULL)
		reader->coming->seek(reader->coming);
}

static bool
values_produce(Prefetcher *prefetcher)
{
	ValueReader *reader = (ValueReader *) prefetcher;
	PlanState *node = prefetcher->node;
	TupleTableSlot *row;

	/* A node whose rows are being taken early has its values read ahead with its probes. */
	if (reader->coming == NULL ||
		(node != NULL && (!ScanDirectionIsForward(node->state->es_direction) ||
						  probes_rows_taken_early(node) > 0)) ||
		!reader->coming->next(reader->coming, prefetcher, &row))
		return false;
	policy_spend(&prefetcher->policy, COST_STEP);
	if (row != NULL)
		add_values(reader, row, 0);
	return true;
}

static BlockNumber
values_foresee_page(Prefetcher *prefetcher, bool afresh, Relation *rel)
{
	ComingRows *coming = ((ValueReader *) prefetcher)->coming;

	return coming->foresee_guide(coming, afresh, rel);
}

static const PrefetchSource values_source = {
	.kind = WORK_LARGE_VALUES,
	.begin = values_begin,
	.seek = values_seek,
	.produce = values_produce,
	.foresee_guide = values_foresee_page,
	.open_relation = values_open_relation,
	.patience = 1,
	.credit = USUAL_PATIENCE,
	.outruns_kernel = true,
	.max_skip = MAX_SKIPPED_BLOCKS,
	.step_cost_ns = COST_STEP,
};

/*
 * Makes a reader for a node, for a COPY, or with neither for values whose rows
 * we cannot see.  All the functions here must be called in a memory context
 * that lasts as long as the statement.
 */
ValueReader *
value_reader_begin(PlanState *node, PlanState *root, HeapScanDesc copy_scan,
				   const ValueFetch *fetch)
{
	ValueReader *reader = palloc0(sizeof(ValueReader));

	prefetcher_init(&reader->prefetcher, &values_source, fetch->scan->heapRelation, node, root);
	prefetcher_watch_now(&reader->prefetcher);
	reader->locks.context = CurrentMemoryContext;
	reader->columns = opened_columns_begin(node);
	reader->copy_scan = copy_scan;
	reader->block = InvalidBlockNumber;
	if (copy_scan != NULL)
		reader->copy_slot = MakeSingleTupleTableSlot(
			CreateTupleDescCopyConstr(RelationGetDescr(copy_scan->rs_base.rs_rd)),
			&TTSOpsHeapTuple);
	return reader;
}

/* The server has found a chunk of the value last claimed in the index, and is about to read it. */
void
value_reader_enter(ValueReader *reader, const ValueFetch *fetch)
{
	Prefetcher *prefetcher = &reader->prefetcher;
	BlockNumber block = ItemPointerGetBlockNumberNoCheck(&fetch->scan->xs_heaptid);

	/* A fetch that failed has not left its step. */
	prefetcher_leave(prefetcher, reader->blocks_on);
	if (reader->repeated || (block == reader->block && reader->step_value == fetch->wanted.value))
		return;
	reader->blocks_on = (int64) block - reader->block;
	reader->block = block;
	reader->step_value = fetch->wanted.value;
	if (prefetcher_is_dormant(prefetcher))
		return;

	reader->fetch = fetch;
	prefetcher->rel = fetch->scan->heapRelation;
	prefetcher_enter(prefetcher, step_of(fetch->wanted.value, block), reader->columns->nvalues);
	reader->fetch = NULL;
	brief_close_all(&reader->locks);
}

/* The server has read the chunk.  Returns true if the reader needs to hear of the next values. */
bool
value_reader_leave(ValueReader *reader)
{
	static int64 reads_seen; /* by any reader */
	Prefetcher *prefetcher = &reader->prefetcher;
	bool reading = pages_read() != reads_seen;

	reads_seen = pages_read();
	prefetcher_leave(prefetcher, reader->blocks_on);
	return prefetcher->state != PREFETCHER_DORMANT &&
		   (reading || prefetcher_wants_help(prefetcher));
}
