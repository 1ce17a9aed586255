/*
 * leaf_watch.c
 *	  Reads leaves ahead of an index-only scan that has no need of its table.
 *
 * A Lookahead is driven by table fetches, of which such a scan makes none.
 * This follows the scan from leaf to leaf instead, by the same policy.  Its
 * scout goes no further than the scan's own leaf, and only names the next.
 */
#include "postgres.h"

#include "prefetch/leaf_watch.h"
#include "prefetch/prefetch.h"
#include "prefetch/stalls.h"
#include "readahead/readahead.h"
#include "utils/memutils.h"

typedef struct LeafRun
{
	Scout *scout;
	Leaves *leaves;
	int depth;
	Tally tally;
	MemoryContextCallback cleanup;
} LeafRun;

static void
go_dormant(LeafWatch *watch, int64 reads_to_ignore)
{
	watch->watching = false;
	watch->wake_at = prefetch_forced ? 0 : *watch->reads + 1 + reads_to_ignore;
}

void
leaf_watch_init(LeafWatch *watch, const int64 *reads)
{
	watch->reads = reads;
	policy_init(&watch->policy);
	go_dormant(watch, 0);
}

static void
cleanup(void *arg)
{
	LeafRun *run = arg;

	tally_end_run(&run->tally);
	leaves_end(run->leaves);
}

/* Returns NULL if this scan cannot be helped, as when parallel workers share its leaves. */
static LeafRun *
begin_run(IndexScanDesc scan)
{
	Relation index = scan->indexRelation;
	MemoryContext context = GetMemoryChunkContext(scan);
	MemoryContext caller = MemoryContextSwitchTo(context);
	LeafRun *run = NULL;

	if (prefetch_depth > 0 && scan->parallel_scan == NULL && readahead_possible(index) &&
		scout_can_trust(scan))
	{
		run = palloc0(sizeof(LeafRun));
		run->scout = scout_begin_native(scan);
		run->depth = Min(prefetch_depth, readahead_max_blocks(index));
		run->leaves = leaves_begin(index, run->depth, &run->tally.counts);
		run->cleanup = (MemoryContextCallback){.func = cleanup, .arg = run};
		MemoryContextRegisterResetCallback(context, &run->cleanup);
	}
	MemoryContextSwitchTo(caller);
	return run;
}

/* "missed" says that the scan has had to read a leaf that was not requested. */
static void
request_leaves(LeafWatch *watch, IndexScanDesc scan, ScanDirection direction, bool missed)
{
	LeafRun *run = watch->run;
	int window = policy_window(&watch->policy, run->depth);
	int64 requested = run->tally.counts.requested;

	if (missed)
	{
		ScanPlace place = {.tid = scan->xs_heaptid, .direction = direction};

		policy_spend(&watch->policy, COST_REPOSITION);
		run->scout->methods->settle(run->scout, &place);
	}
	leaves_request(run->leaves, run->scout, missed, window, window);
	policy_spend(&watch->policy, (run->tally.counts.requested - requested) * COST_REQUEST);
	tally_publish(&run->tally);
}

static void
arrive(LeafWatch *watch, IndexScanDesc scan, ScanDirection direction, BlockNumber leaf, bool read)
{
	Policy *policy = &watch->policy;
	bool requested = watch->run != NULL && leaves_arrive(watch->run->leaves, leaf);

	policy->useful += requested;
	if (read && !requested)
		stalls_judge(policy, (int64) leaf - watch->leaf, watch->arrived_ns);
	else
		policy_spend(policy, COST_WATCHED_LEAF);
	if (prefetch_forced)
		policy_force(policy);
	if (watch->run != NULL && policy_is_broke(policy))
		policy_earn(policy, leaves_waits_saved(watch->run->leaves));

	if (policy_is_broke(policy))
	{
		if (watch->run == NULL || counts_ahead(&watch->run->tally.counts) == 0)
			go_dormant(watch, policy_rest(policy));
	}
	else if (policy_wants_prefetch(policy) && !readahead_would_hide_damage())
	{
		if (watch->run == NULL)
			watch->run = begin_run(scan);
		if (watch->run != NULL)
			request_leaves(watch, scan, direction, read && !requested);
		else
			watch->wake_at = PG_INT64_MAX;
	}
}

/* Gets the scan's next entry through "next".  Call this instead of that, unless dormant. */
bool
leaf_watch_next(LeafWatch *watch, IndexScanDesc scan, ScanDirection direction,
				amgettuple_function next)
{
	if (!watch->watching)
	{
		watch->watching = true;
		watch->wake_at = 0;
		watch->leaf = InvalidBlockNumber;
		watch->arrived_ns = clock_ns();
		policy_probe(&watch->policy);
	}

	int64 reads = pages_read();

	if (!next(scan, direction))
		return false;

	BlockNumber leaf = scout_scan_leaf(scan);

	if (leaf != watch->leaf)
	{
		arrive(watch, scan, direction, leaf, pages_read() != reads);
		watch->leaf = leaf;
		watch->arrived_ns = clock_ns();
	}
	return true;
}

/* The scan has run out of entries, or is about to be rescanned or restored. */
void
leaf_watch_reset(LeafWatch *watch)
{
	PrefetchCounts run = {0};

	if (watch->run != NULL)
	{
		leaves_discard(watch->run->leaves);
		watch->run->scout->methods->forget_keys(watch->run->scout);
		run = tally_end_run(&watch->run->tally);
	}
	policy_end_run(&watch->policy, run.used, run.wasted);
	if (watch->wake_at != PG_INT64_MAX)
		go_dormant(watch, 0);
}

void
leaf_watch_count(const LeafWatch *watch, PrefetchCounts *sum)
{
	if (watch->run != NULL)
		counts_add(sum, &watch->run->tally);
}
