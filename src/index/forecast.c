/*
 * forecast.c
 *	  Tells which leaves and rows a scan will come to, for reading ahead.
 *
 * A forecast is a second scan that can start where another is.  It is not
 * counted, takes no predicate lock, marks nothing, and keeps no pin.  Leaves
 * further on are named from the directory alone.
 */
#include "postgres.h"

#include "index/am.h"
#include "index/directory.h"
#include "index/scan.h"
#include "index/usable.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

struct IndexForecast
{
	IndexScanDesc scan;
	FurrowScan *fs;
	bool forward;
	ItemPointerData rows[MAX_SLOTS];
	int nrows;

	/* How far leaves have been named. */
	bool any_named; /* if not, the edge means nothing */
	Edge edge;
	BlockNumber named;
};

/*
 * Makes a forecast for the index of "scan".  It lives in the current memory context,
 * and needs no other cleanup.
 */
IndexForecast *
index_forecast_begin(IndexScanDesc scan)
{
	IndexForecast *forecast = palloc0(sizeof(IndexForecast));

	forecast->scan = scan_begin(scan->indexRelation, scan->numberOfKeys, 0);
	forecast->scan->heapRelation = scan->heapRelation;
	forecast->scan->xs_snapshot = SnapshotAny;
	forecast->fs = forecast->scan->opaque;
	return forecast;
}

static void
copy_edge(IndexForecast *forecast, Edge *to, const Edge *from)
{
	scan_clear_edge(to);
	*to = *from;
	if (from->key != NULL)
		to->key =
			memcpy(MemoryContextAlloc(GetMemoryChunkContext(forecast), IndexTupleSize(from->key)),
				   from->key, IndexTupleSize(from->key));
}

/* Notes a scan's matches in the forecast's direction, from the one numbered "first". */
static void
note_rows(IndexForecast *forecast, const FurrowScan *fs, int first)
{
	forecast->nrows = 0;
	for (int i = first; i >= 0 && i < fs->nmatches; i += forecast->forward ? 1 : -1)
		forecast->rows[forecast->nrows++] = fs->matches[i].tid;
}

/*
 * Puts the forecast at the current entry of a real scan.  It borrows the scan's
 * conditions, which last until that is rescanned.  So index_forecast_aim(), which
 * would overwrite them, must not be called on a forecast that has followed a scan.
 */
void
index_forecast_follow(IndexForecast *forecast, IndexScanDesc scan, bool forward)
{
	const FurrowScan *real = scan->opaque;
	FurrowScan *fs = forecast->fs;

	forecast->forward = forward;
	fs->conditions = real->conditions;
	fs->on_leaf = real->on_leaf;
	fs->leaf = real->leaf;
	copy_edge(forecast, &fs->lower, &real->lower);
	copy_edge(forecast, &fs->upper, &real->upper);
	note_rows(forecast, real, real->current + (forward ? 1 : -1));
}

/*
 * Puts the forecast before the first match of these scan keys, facing forward.
 * Returns false if nothing can match, or if the index must be rebuilt.
 */
bool
index_forecast_aim(IndexForecast *forecast, ScanKey keys, int nkeys)
{
	FurrowScan *fs = forecast->fs;

	forecast->forward = true;
	forecast->scan->numberOfKeys = nkeys;
	scan_rescan(forecast->scan, keys, nkeys, NULL, 0);
	fs->leaf = InvalidBlockNumber;

	/* The error is the real scan's to raise, if it comes to run. */
	fs->conditions.satisfiable = false;
	if (usable_now(fs->state))
		conditions_prepare(&fs->conditions, fs->state, forecast->scan);
	return fs->conditions.satisfiable;
}

/* Reads the next leaf and returns its number, or InvalidBlockNumber at the end. */
BlockNumber
index_forecast_step(IndexForecast *forecast)
{
	FurrowScan *fs = forecast->fs;
	bool found = scan_next_leaf(forecast->scan, forecast->forward);

	note_rows(forecast, fs, forecast->forward ? 0 : fs->nmatches - 1);
	return found ? fs->leaf : InvalidBlockNumber;
}

/*
 * Returns the TIDs of the matches that are still to come on the forecast's leaf, and
 * their *count.
 */
ItemPointer
index_forecast_rows(IndexForecast *forecast, int *count)
{
	*count = forecast->nrows;
	return forecast->rows;
}

/*
 * Returns the scan's first leaf, or the next that it reads beyond forecast->edge, and
 * moves that edge past it.  It reads only the directory.  Returns InvalidBlockNumber
 * at the end, or if our copy of the directory is too stale to lead onward.
 */
static BlockNumber
name_next_leaf(IndexForecast *forecast)
{
	FurrowScan *fs = forecast->fs;
	const Conditions *conditions = &fs->conditions;
	bool forward = forecast->forward;
	bool resume = forecast->any_named;
	Position near;

	if (resume ? !scan_seek_beyond(fs, &forecast->edge, forward, &near) : !conditions->satisfiable)
		return InvalidBlockNumber;
	if (!resume)
		near = forward ? conditions->start : conditions->stop;

	const Position *far = forward ? &conditions->stop : &conditions->start;
	PGAlignedBlock parent;
	int slot;
	BlockNumber leaf = directory_guess_leaf(fs->state, &near, !forward, &parent, &slot);
	const NodePage *node = (const NodePage *) parent.data;

	if (leaf == InvalidBlockNumber)
		return InvalidBlockNumber;

	bool last = slot + 1 == node->nsorted;
	const Slot *bound = !forward ? &node->slots[slot] : last ? &node->high : &node->slots[slot + 1];
	int sign = forward ? 1 : -1;
	bool bounded = !forward || !last || node_has_high(node);

	/* A stale copy may not lead onward. */
	if (bounded && resume && sign * position_compare(fs->state, &near, node, bound) >= 0)
		return InvalidBlockNumber;

	forecast->any_named = true;
	scan_clear_edge(&forecast->edge);
	if (bounded && sign * position_compare(fs->state, far, node, bound) > 0)
		scan_set_edge(fs, &forecast->edge, node, bound);
	return leaf;
}

/*
 * Returns the next leaf that the scan will read after the one last returned, without
 * reading it.  With "afresh" it starts again after the leaf that the forecast is on.
 * Returns InvalidBlockNumber if there is none.
 */
BlockNumber
index_forecast_leaf(IndexForecast *forecast, bool afresh)
{
	const FurrowScan *fs = forecast->fs;
	BlockNumber before = afresh ? fs->leaf : forecast->named;

	if (afresh)
	{
		forecast->any_named = fs->on_leaf;
		copy_edge(forecast, &forecast->edge, forecast->forward ? &fs->upper : &fs->lower);
	}

	/* Where our copy of the directory is stale, it can name the same leaf again. */
	do
	{
		CHECK_FOR_INTERRUPTS();
		forecast->named = name_next_leaf(forecast);
	} while (forecast->named == before && before != InvalidBlockNumber);
	return forecast->named;
}

/* The leaf of a scan's current entry. */
BlockNumber
index_scan_leaf(IndexScanDesc scan)
{
	return ((const FurrowScan *) scan->opaque)->leaf;
}
