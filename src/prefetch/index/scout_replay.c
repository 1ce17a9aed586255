/*
 * scout_replay.c
 *	  A scout for hash indexes: a second scan with the same keys.
 *
 * The interface has no way to start in the middle, so this scout reaches the
 * scan's place by passing over everything before it.  It never reports an
 * entry as dead, and so changes nothing in the index.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/xact.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "prefetch/index/scout.h"
#include "utils/memutils.h"

typedef struct ReplayScout
{
	Scout base;
	IndexScanDesc scan;
	ScanKey keys; /* the executor's, which it updates in place */
	MemoryContext context;
	IndexScanDesc second; /* NULL when there is none to continue */
	ScanDirection direction;
	int64 entries; /* that the second scan has returned */
} ReplayScout;

/*
 * Ends the second scan.  This is also needed when the real scan's keys change, since
 * the second scan points into them.
 */
static void
replay_end(Scout *base)
{
	ReplayScout *scout = (ReplayScout *) base;

	if (scout->second != NULL)
		index_endscan(scout->second);
	scout->second = NULL;
	MemoryContextReset(scout->context);
	base->done = true;
}

static bool
rescan_second(ReplayScout *scout)
{
	IndexScanDesc second = scout->second;

	index_rescan(second, scout->keys, second->numberOfKeys, NULL, 0);
	return true;
}

static bool
advance_second(ReplayScout *scout)
{
	return scout->second->indexRelation->rd_indam->amgettuple(scout->second, scout->direction);
}

static inline void
restore_scan_count(PgStat_TableStatus *stats, PgStat_Counter scans)
{
	if (stats != NULL)
		compat_stat_scans(stats) = scans;
}

/*
 * Calls on the index method in the scout's memory, and keeps the call out of
 * idx_scan.
 */
static bool
call_uncounted(ReplayScout *scout, bool (*call)(ReplayScout *scout))
{
	PgStat_TableStatus *stats = scout->scan->indexRelation->pgstat_info;
	volatile PgStat_Counter scans = stats != NULL ? compat_stat_scans(stats) : 0;
	MemoryContext caller = MemoryContextSwitchTo(scout->context);
	volatile bool result = false;

	/* Not PG_FINALLY, whose own flag draws -Wclobbered from gcc -Og here. */
	PG_TRY();
	{
		result = call(scout);
	}
	PG_CATCH();
	{
		restore_scan_count(stats, scans);
		PG_RE_THROW();
	}
	PG_END_TRY();

	restore_scan_count(stats, scans);
	MemoryContextSwitchTo(caller);
	return result;
}

static void
replay_start(ReplayScout *scout, ScanDirection direction)
{
	IndexScanDesc scan = scout->scan;

	replay_end(&scout->base);

	MemoryContext caller = MemoryContextSwitchTo(scout->context);

	scout->second = compat_index_beginscan(scan->heapRelation, scan->indexRelation,
										   scan->xs_snapshot, scan->numberOfKeys);
	MemoryContextSwitchTo(caller);

	call_uncounted(scout, rescan_second);
	scout->direction = direction;
	scout->entries = 0;
}

/* Moves the second scan to its next entry, or ends it. */
static bool
replay_next(ReplayScout *scout)
{
	scout->entries++;
	if (call_uncounted(scout, advance_second))
		return true;
	replay_end(&scout->base);
	return false;
}

static bool
can_catch_up(ReplayScout *scout, const ScanPlace *place)
{
	return scout->second != NULL && scout->direction == place->direction &&
		   scout->entries <= place->entries;
}

static int64
replay_seek_distance(Scout *base, const ScanPlace *place)
{
	ReplayScout *scout = (ReplayScout *) base;

	return place->entries - (can_catch_up(scout, place) ? scout->entries : 0);
}

static void
replay_seek(Scout *base, const ScanPlace *place)
{
	ReplayScout *scout = (ReplayScout *) base;
	ItemPointerData tid = place->tid;

	/* Entries come and go while we run, and the one that we look for may be gone. */
	int64 give_up_at = place->entries + place->entries / 8 + 32;

	base->nfound = 0;
	if (!can_catch_up(scout, place))
		replay_start(scout, place->direction);

	while (scout->entries == 0 || !ItemPointerEquals(&scout->second->xs_heaptid, &tid))
	{
		CHECK_FOR_INTERRUPTS();
		if (scout->entries >= give_up_at)
			replay_end(base);
		if (scout->second == NULL || !replay_next(scout))
			return;
	}
	scout->entries = place->entries;
	base->done = false;
}

static void
replay_step(Scout *base, int max_pages)
{
	ReplayScout *scout = (ReplayScout *) base;

	base->nfound = 0;
	if (replay_next(scout))
		base->found[base->nfound++] = scout->second->xs_heaptid;
}

/*
 * A second scan would take predicate locks of its own, could not tell which
 * pages are this worker's, and could find its snapshot too old for a page that
 * the first has long left.
 */
bool
scout_replay_possible(IndexScanDesc scan)
{
	return !IsolationIsSerializable() && scan->parallel_scan == NULL && !compat_snapshots_expire();
}

Scout *
scout_replay_begin(IndexScanDesc scan, ScanKey keys)
{
	static const ScoutMethods methods = {
		.seek_distance = replay_seek_distance,
		.seek = replay_seek,
		.step = replay_step,
		.forget_keys = replay_end,
		.end = replay_end,
	};
	ReplayScout *scout = palloc0(sizeof(ReplayScout));

	scout->base =
		(Scout){.methods = &methods, .found = palloc(sizeof(ItemPointerData)), .done = true};
	scout->scan = scan;
	scout->keys = keys;
	scout->context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow scout scan", ALLOCSET_SMALL_MINSIZE,
							  ALLOCSET_SMALL_INITSIZE, ALLOCSET_DEFAULT_INITSIZE * 8);
	return &scout->base;
}
