/*
 * scan.c
 *	  Reads the ranges of a scan, a leaf at a time, in either direction.
 *
 * All the matches on a leaf are copied out under one lock.  The scan keeps the
 * bounds of what it has read, and no link: the next leaf is whichever owns the
 * bound by then.
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "index/am.h"
#include "index/directory.h"
#include "index/scan.h"
#include "index/usable.h"
#include "index/wal.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/predicate.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

IndexScanDesc
scan_begin(Relation index, int nkeys, int norderbys)
{
	IndexScanDesc scan = RelationGetIndexScan(index, nkeys, norderbys);
	FurrowScan *fs = palloc(sizeof(FurrowScan));

	memset(fs, 0, offsetof(FurrowScan, conditions));
	fs->conditions.context = NULL;
	fs->state = state_get(index);
	fs->range = -1;
	fs->matches = fs->few_matches;
	fs->tuples = (char *) fs->few_tuples;

	scan->xs_itupdesc = scan->xs_hitupdesc = RelationGetDescr(index);
	scan->opaque = fs;
	return scan;
}

/* If the leaf has been rewritten, our slot numbers mean nothing, and the marks are lost. */
static void
mark_killed(FurrowScan *fs)
{
	Buffer buffer = directory_lock_block(fs->state, fs->leaf, BUFFER_LOCK_EXCLUSIVE, NULL);
	NodePage *node = buffer_node(buffer);
	uint16 slots[MAX_SLOTS];
	int nslots = 0;

	for (int i = 0; node->rewrites == fs->rewrites && i < fs->nmatches; i++)
	{
		if (fs->matches[i].killed && !(node->slots[fs->matches[i].slot].place & SLOT_DEAD))
			slots[nslots++] = fs->matches[i].slot;
	}
	if (nslots > 0)
		wal_mark_dead(fs->state->index, buffer, slots, nslots);
	UnlockReleaseBuffer(buffer);
}

static inline void
leave_leaf(FurrowScan *fs)
{
	if (fs->any_killed)
		mark_killed(fs);
	if (BufferIsValid(fs->pin))
		ReleaseBuffer(fs->pin);
	fs->pin = InvalidBuffer;
	fs->any_killed = false;
	fs->nmatches = 0;
	fs->tuple_bytes = 0;
}

void
scan_rescan(IndexScanDesc scan, ScanKey keys, int nkeys, ScanKey orderbys, int norderbys)
{
	FurrowScan *fs = scan->opaque;

	leave_leaf(fs);
	fs->range = -1;
	fs->prepared = false;
	if (keys != NULL && scan->numberOfKeys > 0)
		memmove(scan->keyData, keys, sizeof(ScanKeyData) * scan->numberOfKeys);
}

void
scan_end(IndexScanDesc scan)
{
	FurrowScan *fs = scan->opaque;

	leave_leaf(fs);
	scan_clear_edge(&fs->lower);
	scan_clear_edge(&fs->upper);
	if (fs->reader != NULL)
		rows_end(fs->reader);
	if (BufferIsValid(fs->map))
		ReleaseBuffer(fs->map);
	if (fs->conditions.context != NULL)
		MemoryContextDelete(fs->conditions.context);
	if (fs->matches != fs->few_matches)
		pfree(fs->matches);
	if (fs->tuples != (char *) fs->few_tuples)
		pfree(fs->tuples);
	if (scan->xs_hitup != NULL)
		pfree(scan->xs_hitup);
	pfree(fs);
}

/* Moves from the small buffer inside the scan to one that any leaf fits in. */
static void *
enlarge(FurrowScan *fs, const void *few, Size used, Size size)
{
	return memcpy(MemoryContextAlloc(GetMemoryChunkContext(fs), size), few, used);
}

static void
keep_tuple(IndexScanDesc scan, Match *match, IndexTuple entry)
{
	FurrowScan *fs = scan->opaque;
	int size = (int) IndexTupleSize(entry);

	if (fs->tuple_bytes + size > FEW_TUPLE_BYTES && fs->tuples == (char *) fs->few_tuples)
		fs->tuples = enlarge(fs, fs->tuples, fs->tuple_bytes, BLCKSZ);
	if (fs->tuple_bytes + size > BLCKSZ)
		page_damaged(scan->indexRelation, fs->leaf, "the tuples on a page overlap");

	match->copy = fs->tuple_bytes;
	memcpy(fs->tuples + fs->tuple_bytes, entry, size);
	fs->tuple_bytes += size;

	match->unproven =
		scan->xactStartedInRecovery &&
		!VM_ALL_VISIBLE(scan->heapRelation, ItemPointerGetBlockNumber(&match->tid), &fs->map);
}

static inline void
consider_slot(IndexScanDesc scan, const NodePage *node, int slot)
{
	FurrowScan *fs = scan->opaque;
	NodeItem entry = node_item(fs->state, node, &node->slots[slot]);
	bool recheck = false;

	if ((entry.dead && scan->ignore_killed_tuples) ||
		!conditions_match(&fs->conditions, entry.tuple, &recheck))
		return;

	if (fs->nmatches == FEW_MATCHES && fs->matches == fs->few_matches)
		fs->matches = enlarge(fs, fs->matches, sizeof(fs->few_matches), sizeof(Match) * MAX_SLOTS);

	Match *match = &fs->matches[fs->nmatches++];

	*match = (Match){.tid = entry.tuple->t_tid, .slot = slot, .recheck = recheck};
	if (scan->xs_want_itup)
		keep_tuple(scan, match, entry.tuple);
}

typedef struct SlotOrder
{
	const IndexState *state;
	const NodePage *node;
} SlotOrder;

static inline int
compare_matches(const Match *a, const Match *b, const SlotOrder *order)
{
	const NodePage *node = order->node;

	if (a->slot < node->nsorted && b->slot < node->nsorted)
		return a->slot - b->slot;
	if (slot_hash(&node->slots[a->slot]) != slot_hash(&node->slots[b->slot]))
		return slot_hash(&node->slots[a->slot]) < slot_hash(&node->slots[b->slot]) ? -1 : 1;

	NodeItem first = node_item(order->state, node, &node->slots[a->slot]);
	NodeItem second = node_item(order->state, node, &node->slots[b->slot]);

	return entry_compare(order->state, &first, &second);
}

#define ST_SORT sort_matches
#define ST_ELEMENT_TYPE Match
#define ST_COMPARE(a, b, order) compare_matches(a, b, order)
#define ST_COMPARE_ARG_TYPE const SlotOrder
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Collects the matches from "from" to just before "to", in order. */
static void
collect_matches(IndexScanDesc scan, const NodePage *node, const Position *from, const Position *to)
{
	FurrowScan *fs = scan->opaque;
	const IndexState *state = fs->state;
	int nslots = node_nslots(node);

	for (int i = node_count_before(state, node, from, false);
		 i < node->nsorted && position_compare(state, to, node, &node->slots[i]) > 0; i++)
		consider_slot(scan, node, i);

	int in_order = fs->nmatches;
	uint32 first = from->hash;
	uint32 span = to->hash - first;

	for (int i = node->nsorted; i < nslots; i++)
	{
		const Slot *slot = &node->slots[i];

		if (slot_hash(slot) - first <= span && position_compare(state, from, node, slot) <= 0 &&
			position_compare(state, to, node, slot) > 0)
			consider_slot(scan, node, i);
	}

	/* A bitmap scan has no table here, and no use for order. */
	if (fs->nmatches > Max(in_order, 1) && scan->heapRelation != NULL)
		sort_matches(fs->matches, fs->nmatches, &(SlotOrder){state, node});
}

void
scan_set_edge(FurrowScan *fs, Edge *edge, const NodePage *node, const Slot *bound)
{
	NodeItem pivot = node_item(fs->state, node, bound);
	IndexTuple key = pivot_key(&pivot);
	Size size = IndexTupleSize(pivot.tuple) - BARE_SIZE;

	edge->more = true;
	edge->hash = pivot.hash;
	if (key != NULL)
		edge->key = enlarge(fs, key, size, size);
}

/* Reads the leaf beyond the edge ahead if "resume", and otherwise the range's first. */
static void
read_leaf(IndexScanDesc scan, bool forward, bool resume)
{
	FurrowScan *fs = scan->opaque;
	IndexState *state = fs->state;
	Edge *ahead = forward ? &fs->upper : &fs->lower;
	Edge *behind = forward ? &fs->lower : &fs->upper;
	const Position *from = &fs->conditions.start;
	const Position *to = &fs->conditions.stop;
	Position edge;

	scan_clear_edge(behind);
	if (resume)
	{
		*behind = *ahead;
		ahead->key = NULL;
		position_at(state, &edge, behind->hash, behind->key);
		*(forward ? &from : &to) = &edge;
	}
	scan_clear_edge(ahead);

	Buffer buffer =
		directory_find_leaf(state, forward ? from : to, resume && !forward, BUFFER_LOCK_SHARE);
	NodePage *node = buffer_node(buffer);

	fs->leaf = BufferGetBlockNumber(buffer);
	fs->rewrites = node->rewrites;
	PredicateLockPage(state->index, fs->leaf, scan->xs_snapshot);
	compat_test_for_old_snapshot(scan->xs_snapshot, state->index, (Page) node);
	collect_matches(scan, node, from, to);

	if (forward ? node_has_high(node) && position_compare(state, to, node, &node->high) > 0
				: position_compare(state, from, node, &node->low) < 0)
		scan_set_edge(fs, ahead, node, forward ? &node->high : &node->low);

	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	if (fs->keep_pin && fs->nmatches > 0)
		fs->pin = buffer;
	else
		ReleaseBuffer(buffer);
}

/* Returns false after the last leaf.  The scan then starts over from either end. */
bool
scan_next_leaf(IndexScanDesc scan, bool forward)
{
	FurrowScan *fs = scan->opaque;
	bool resume = fs->range >= 0 && (forward ? fs->upper.more : fs->lower.more);

	leave_leaf(fs);
	CHECK_FOR_INTERRUPTS();
	if (!resume)
	{
		if (fs->range < 0 && !forward)
			fs->range = fs->conditions.nranges;
		fs->range += forward ? 1 : -1;
		if (fs->range < 0 || fs->range >= fs->conditions.nranges)
		{
			fs->range = -1;
			return false;
		}
		conditions_choose_range(&fs->conditions, fs->range);
	}
	read_leaf(scan, forward, resume);
	return true;
}

/* Moves to the next leaf that has matches. */
static bool
next_matches(IndexScanDesc scan, bool forward)
{
	FurrowScan *fs = scan->opaque;

	if (!fs->prepared)
	{
		/*
		 * The server heeds dead marks unless this process's transaction began in
		 * recovery.  After a promotion, a parallel worker or SET TRANSACTION
		 * SNAPSHOT can still have a snapshot that the old primary knew nothing of.
		 */
		if (IsMVCCSnapshot(scan->xs_snapshot) && scan->xs_snapshot->takenDuringRecovery)
			scan->ignore_killed_tuples = false;

		usable_require(fs->state);
		conditions_prepare(&fs->conditions, fs->state, scan);
		fs->prepared = true;
		fs->keep_pin = scan->xs_want_itup || !IsMVCCSnapshot(scan->xs_snapshot);
		pgstat_count_index_scan(scan->indexRelation);
		compat_count_index_search(scan);
	}

	do
	{
		if (!scan_next_leaf(scan, forward))
			return false;
	} while (fs->nmatches == 0);

	fs->current = forward ? 0 : fs->nmatches - 1;
	return true;
}

static RowReader *
row_reader(IndexScanDesc scan)
{
	FurrowScan *fs = scan->opaque;
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(fs));

	if (fs->reader == NULL)
		fs->reader = rows_begin(scan->heapRelation, scan->indexRelation);
	MemoryContextSwitchTo(caller);
	return fs->reader;
}

/*
 * The server searches a unique index with a dirty snapshot, for upserts and
 * for logical replication.  The one rechecks a null wrongly and the other does
 * not recheck, so we do it.  Returns false if the row has another key.
 */
static bool
recheck_for_server(IndexScanDesc scan)
{
	FurrowScan *fs = scan->opaque;
	RowReader *reader = row_reader(scan);
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	scan->xs_recheck = false;

	/* An undecided upsert can lose its TOAST at any moment.  Neither caller is in one itself. */
	while (rows_fetch(reader, scan->xs_heaptid, &dirty, NULL))
	{
		if (dirty.speculativeToken == 0)
		{
			rows_compute_values(reader);
			return conditions_match_row(&fs->conditions, reader->values, reader->isnull);
		}
		SpeculativeInsertionWait(dirty.xmin, dirty.speculativeToken);
		CHECK_FOR_INTERRUPTS();
	}

	/* The caller will find it dead too, and have it marked. */
	return true;
}

/* Supplies an index-only scan's columns.  Returns false if the row turns out to be invisible. */
static bool
supply_columns(IndexScanDesc scan, const Match *match)
{
	FurrowScan *fs = scan->opaque;
	IndexTuple entry = (IndexTuple) (fs->tuples + match->copy);
	bool needs_key = !entry_has_key(entry) && fs->state->store_keys;

	if (scan->xs_hitup != NULL)
		pfree(scan->xs_hitup);
	scan->xs_hitup = NULL;
	scan->xs_itup = entry;
	if (likely(!needs_key && !match->unproven && IndexTupleSize(entry) > BARE_SIZE))
		return true;

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(fs));
	bool visible = true;

	row_reader(scan);
	if (needs_key || match->unproven)
		visible = rows_fetch(fs->reader, match->tid, scan->xs_snapshot, NULL);

	if (visible && (needs_key || IndexTupleSize(entry) == BARE_SIZE))
	{
		/* A bare entry has no null bitmap to say that it has nothing. */
		if (needs_key)
			rows_compute_values(fs->reader);
		else
			memset(fs->reader->isnull, true, sizeof(fs->reader->isnull));
		scan->xs_hitup =
			heap_form_tuple(scan->xs_hitupdesc, fs->reader->values, fs->reader->isnull);
	}
	MemoryContextSwitchTo(caller);
	return visible;
}

bool
scan_get_tuple(IndexScanDesc scan, ScanDirection direction)
{
	FurrowScan *fs = scan->opaque;
	bool forward = !ScanDirectionIsBackward(direction);

	if (scan->kill_prior_tuple && fs->nmatches > 0)
		fs->any_killed = fs->matches[fs->current].killed = true;

	for (;;)
	{
		fs->current += forward ? 1 : -1;
		if ((fs->current < 0 || fs->current >= fs->nmatches) && !next_matches(scan, forward))
			return false;

		const Match *match = &fs->matches[fs->current];

		scan->xs_heaptid = match->tid;
		scan->xs_recheck = match->recheck;
		if (unlikely(match->recheck) && scan->xs_snapshot->snapshot_type == SNAPSHOT_DIRTY &&
			scan->indexRelation->rd_index->indisunique && !recheck_for_server(scan))
			continue;
		if (!scan->xs_want_itup || supply_columns(scan, match))
			return true;
	}
}

/* Adds the matches of the next leaf that has any, and returns how many.  0 is the end. */
int
index_add_leaf_to_bitmap(IndexScanDesc scan, TIDBitmap *bitmap)
{
	FurrowScan *fs = scan->opaque;

	if (!next_matches(scan, true))
		return 0;
	for (int i = 0; i < fs->nmatches; i++)
		tbm_add_tuples(bitmap, &fs->matches[i].tid, 1, fs->matches[i].recheck);
	return fs->nmatches;
}

int64
scan_get_bitmap(IndexScanDesc scan, TIDBitmap *bitmap)
{
	int64 count = 0;

	for (int added; (added = index_add_leaf_to_bitmap(scan, bitmap)) > 0;)
		count += added;
	return count;
}
