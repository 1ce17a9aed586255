/*
 * policy.c
 *	  When to prefetch and how far, as plain arithmetic.
 *
 * Two accounts keep prefetching from costing more than it saves.  Processor
 * time is paid for by reads from the device: each earns part of its latency,
 * and we stop when the balance is gone.  Reads ahead are paid for by reads
 * that proved useful, one for one, so an abandoned scan at most doubles its
 * I/O.
 */
#include "postgres.h"

#include "prefetch/policy.h"

/* A scan that ends within four blocks reads nothing extra. */
#define MIN_PATIENCE 4
#define MAX_PATIENCE 64

/* One hiccup of the device must not pay for a long cached stretch. */
#define MAX_STALL_NS 10000000

/* The kernel's read-ahead covers steps this long, and keeps up with devices faster than this. */
#define KERNEL_STEP 16
#define SLOW_DEVICE_NS 400000

/* The balance is capped in stalls' worth and in time, so that cached data soon empties it. */
#define MAX_SAVED_STALLS 4
#define MAX_BALANCE_NS 1000000

/* What a look at a scan that has read something may cost before it finds a stall. */
#define PROBE_NS 32000

/* A scan that turns cold waits for at most this many reads before we notice. */
#define MAX_SNOOZE 64

/* Time to fetch one entry from an index of unknown kind, and the entries that are free. */
#define COST_REPLAY_ENTRY 250
#define FREE_REPLAY_ENTRIES 64

/* The scout may pass this many cached index pages for each block of depth. */
#define PAGES_PER_BLOCK 8

void
policy_init(Policy *policy)
{
	*policy = (Policy){.patience = MIN_PATIENCE};
}

/* For tests: as if the scan had stalled for ever. */
void
policy_force(Policy *policy)
{
	policy->stalls = MAX_PATIENCE;
	policy->stalled_ns = policy->balance_ns = policy->useful = PG_INT32_MAX;
	policy->pages = policy->page_reads = PG_INT32_MAX;
}

/* Something has been read: find out whether the scan stalls. */
void
policy_probe(Policy *policy)
{
	policy->balance_ns = PROBE_NS;
}

void
policy_stalled(Policy *policy, int64 ns)
{
	ns = Min(ns, MAX_STALL_NS);

	policy->stall_ns = policy->stall_ns == 0 ? ns : (3 * policy->stall_ns + ns) / 4;
	policy->stalled_ns += ns;
	policy->stalls = Min(policy->stalls + 1, MAX_PATIENCE);
	policy->useful++;
	policy->snooze = 0;
	policy_earn(policy, 1);
}

/*
 * A read came from the kernel's cache, "blocks_on" blocks after the last.  If
 * that is a short step upward, the kernel is probably reading ahead.  On a fast
 * device we cannot do better than that, and would get in its way.
 */
void
policy_quick_read(Policy *policy, int64 blocks_on)
{
	policy_spend(policy, COST_REQUEST);
	if (blocks_on > 0 && blocks_on <= KERNEL_STEP && policy->stall_ns < SLOW_DEVICE_NS)
		policy->stalls = 0;
}

/* Overlapping reads saves at least half of their latency on any device worth the trouble. */
void
policy_earn(Policy *policy, int64 waits_saved)
{
	int64 cap = Max(Min(MAX_SAVED_STALLS * policy->stall_ns, MAX_BALANCE_NS), PROBE_NS);
	int64 earned = Min(waits_saved, PG_INT32_MAX) * (policy->stall_ns / 2);

	policy->balance_ns = Min(policy->balance_ns + earned, cap);
}

/* The scan looks cached.  Returns how many reads to let pass before the next probe. */
int
policy_rest(Policy *policy)
{
	int reads = policy->snooze;

	policy->stalls = 0;
	policy->snooze = Min(2 * reads + 1, MAX_SNOOZE);
	return reads;
}

/*
 * A run that took all that it was given is likely to be followed by another,
 * as on the inner side of a join, so the next one starts at full speed.  After
 * any other run we start afresh, and later if it threw away more than it took.
 */
void
policy_end_run(Policy *policy, int64 used, int64 wasted)
{
	if (wasted > used)
		policy->patience = Min(policy->patience * 2, MAX_PATIENCE);
	else if (used > 0)
		policy->patience = Max(policy->patience / 2, MIN_PATIENCE);

	if (wasted > 0 || !policy_wants_prefetch(policy))
	{
		policy->stalls = 0;
		policy->stalled_ns = 0;
		policy->useful = 0;
		policy->pages = 0;
		policy->page_reads = 0;
	}
}

/* How many reads may be ahead of the scan.  It doubles with each round trip. */
int
policy_window(const Policy *policy, int depth)
{
	return (int) Min(policy->useful, depth);
}

/*
 * How many index pages the scout may be ahead.  This stops it in a stretch
 * that needs no table block.  Two let it finish one leaf and start the next.
 */
int
policy_page_limit(const Policy *policy, int depth)
{
	return (int) Min(Max(policy->pages, 2), (int64) PAGES_PER_BLOCK * depth);
}

/*
 * How many leaves may be requested ahead of the scout.  They come out of the
 * same depth as table blocks, in about the proportion in which they are needed.
 */
int
policy_leaf_window(const Policy *policy, int depth, int page_reads_ahead)
{
	int64 share = depth * policy->page_reads / (policy->page_reads + policy->useful + 1);

	return (int) Min(policy->page_reads - page_reads_ahead, Max(share, depth / 4));
}

/*
 * How many outer rows of a join may be held, if "rows" probes have needed "reads"
 * reads.  Half of them have yet to ask for their table blocks.
 */
int
policy_rows_ahead(const Policy *policy, int depth, int64 rows, int64 reads)
{
	int64 window = policy_window(policy, depth);

	return (int) Min(Max(window * rows / (reads + 1), window / 2), window * MAX_ROWS_PER_READ);
}

/* How long a join may look for outer rows that it may never need: half of the waits to be saved. */
int64
policy_time_ahead(const Policy *policy, int depth)
{
	return policy_window(policy, depth) * Max(policy->stall_ns, MIN_STALL_NS) / 2;
}

/*
 * How many more fetches a scan under a LIMIT is likely to make, given that it
 * is making fetch number "fetches" and the LIMIT has had "rows_out" of
 * "rows_wanted" rows.  This is exact where each fetch gives a row.
 */
int64
policy_fetch_limit(int64 fetches, int64 rows_out, int64 rows_wanted)
{
	if (rows_out >= rows_wanted)
		return PG_INT32_MAX; /* WITH TIES */

	double per_row = Max((double) fetches / (double) (rows_out + 1), 1.0);

	return (int64) Min(per_row * (double) (rows_wanted - rows_out) - 1, PG_INT32_MAX);
}

/* A replay is allowed once the scan has stalled for as long as it would take. */
bool
policy_buy_replay(Policy *policy, int64 entries)
{
	int64 cost = Max(entries - FREE_REPLAY_ENTRIES, 0) * COST_REPLAY_ENTRY;

	if (cost > policy->stalled_ns)
		return false;
	policy->stalled_ns -= cost;
	return true;
}
