/*
 * scan.c
 *	  Reads the leaves on which a scan can have matches, in either direction.
 *
 * All the matches on a leaf are copied out under one lock.  The scan keeps the
 * bounds of what it has read, and no link: the next leaf is whichever by then
 * owns the first place beyond that bound where an entry could match.
 */
#include "postgres.h"

#include "index/am.h"
#include "index/directory.h"
#include "index/scan.h"
#include "index/usable.h"
#include "index/wal.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

IndexScanDesc
scan_begin(Relation index, int nkeys, int norderbys)
{
	IndexScanDesc scan = RelationGetIndexScan(index, nkeys, norderbys);
	FurrowScan *fs = palloc(sizeof(FurrowScan));

	memset(fs, 0, offsetof(FurrowScan, conditions));
	conditions_init(&fs->conditions);
	fs->state = state_get(index);
	fs->matches = fs->few_matches;
	fs->tuples = (char *) fs->few_tuples;

	scan->xs_itupdesc = scan->xs_hitupdesc = RelationGetDescr(index);
	scan->opaque = fs;
	return scan;
}

/*
 * Marks as dead the entries of the current leaf that the executor has reported
 * through kill_prior_tuple.  If the leaf has been rewritten since we read it, our
 * slot numbers are out of date, and nothing is marked.
 */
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

/* Marks the current leaf's killed entries, drops any pin on it, and forgets its matches. */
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
	fs->on_leaf = false;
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
	conditions_end(&fs->conditions);
	if (fs->matches != fs->few_matches)
		pfree(fs->matches);
	if (fs->tuples != (char *) fs->few_tuples)
		pfree(fs->tuples);
	if (scan->xs_hitup != NULL)
		pfree(scan->xs_hitup);
	pfree(fs);
}

/* Sets a cleared edge to a copy of one of a page's pivots. */
void
scan_set_edge(FurrowScan *fs, Edge *edge, const NodePage *node, const Slot *bound)
{
	NodeItem pivot = node_item(fs->state, node, bound);
	IndexTuple key = pivot_key(&pivot);
	Size size = IndexTupleSize(pivot.tuple) - BARE_SIZE;

	edge->more = true;
	edge->hash = pivot.hash;
	if (key != NULL)
		edge->key = scan_copy(fs, key, size, size);
}

/*
 * Collects the matches between "from" and "to" on the leaf that owns "from", or going
 * backward the place just before "to".  If the range goes on beyond that leaf, sets
 * the scan's edge in the direction of travel.
 */
static void
read_leaf(IndexScanDesc scan, const Position *from, const Position *to, bool forward)
{
	FurrowScan *fs = scan->opaque;
	IndexState *state = fs->state;
	Edge *ahead = forward ? &fs->upper : &fs->lower;
	Buffer buffer = directory_find_leaf(state, forward ? from : to, !forward, BUFFER_LOCK_SHARE);
	NodePage *node = buffer_node(buffer);

	fs->leaf = BufferGetBlockNumber(buffer);
	fs->rewrites = node->rewrites;
	PredicateLockPage(state->index, fs->leaf, scan->xs_snapshot);
	compat_test_for_old_snapshot(scan->xs_snapshot, state->index, (Page) node);
	matches_collect(scan, node, from, to);

	if (forward ? node_has_high(node) && position_compare(state, to, node, &node->high) > 0
				: position_compare(state, from, node, &node->low) < 0)
		scan_set_edge(fs, ahead, node, forward ? &node->high : &node->low);

	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	if (fs->keep_pin && fs->nmatches > 0)
		fs->pin = buffer;
	else
		ReleaseBuffer(buffer);
}

/*
 * Reads the next leaf that can have matches, though it may turn out to have none.
 * Returns false after the last leaf.  A further call then starts over, from either
 * end.
 */
bool
scan_next_leaf(IndexScanDesc scan, bool forward)
{
	FurrowScan *fs = scan->opaque;
	const Conditions *conditions = &fs->conditions;
	Edge *ahead = forward ? &fs->upper : &fs->lower;
	Edge *behind = forward ? &fs->lower : &fs->upper;
	const Position *from = &conditions->start;
	const Position *to = &conditions->stop;
	Position next;
	bool resume = fs->on_leaf;

	leave_leaf(fs);
	CHECK_FOR_INTERRUPTS();
	fs->on_leaf = resume ? scan_seek_beyond(fs, ahead, forward, &next) : conditions->satisfiable;
	if (!fs->on_leaf)
		return false;

	/* Nothing between the edge and "next" matches, so the edge will do for turning round. */
	scan_clear_edge(behind);
	if (resume)
	{
		*behind = *ahead;
		ahead->key = NULL;
		*(forward ? &from : &to) = &next;
	}
	scan_clear_edge(ahead);
	read_leaf(scan, from, to, forward);
	return true;
}

/*
 * Moves to the first match on the next leaf that has any, and returns false at the
 * end.  The first call after a rescan also prepares the conditions.
 */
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

/* Returns the scan's RowReader, and makes it at the first call. */
RowReader *
scan_row_reader(IndexScanDesc scan)
{
	FurrowScan *fs = scan->opaque;
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(fs));

	if (fs->reader == NULL)
		fs->reader = rows_begin(scan->heapRelation, scan->indexRelation);
	MemoryContextSwitchTo(caller);
	return fs->reader;
}

/*
 * Sets xs_itup or xs_hitup for an index-only scan.  It visits the table for a key
 * that was too long to store, and for a match that is "unproven".  Returns false if
 * the row turns out to be invisible.
 */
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

	scan_row_reader(scan);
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
		if (unlikely(match->recheck) && !recheck_entry(scan))
			continue;
		if (!scan->xs_want_itup || supply_columns(scan, match))
			return true;
	}
}

/*
 * Adds to the bitmap the matches of the next leaf that has any, and returns how many.
 * The result is 0 at the end.  Only then is the bitmap complete, since rechecks can
 * be put off.
 */
int
index_add_leaf_to_bitmap(IndexScanDesc scan, TIDBitmap *bitmap)
{
	FurrowScan *fs = scan->opaque;

	if (!next_matches(scan, true))
	{
		recheck_pending_rows(scan, bitmap);
		return 0;
	}
	for (int i = 0; i < fs->nmatches; i++)
	{
		if (fs->matches[i].recheck)
			recheck_add_to_bitmap(scan, bitmap, &fs->matches[i].tid);
		else
			tbm_add_tuples(bitmap, &fs->matches[i].tid, 1, false);
	}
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
