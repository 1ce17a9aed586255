/*
 * policy.c
 *	  When to prefetch and how far, as plain arithmetic.
 *
 * Two accounts keep prefetching from costing more than it saves.  Processor
 * time is paid for by reads from the device: each earns part of its latency,
 * and we stop when the budget is gone.  Reads ahead are paid for by reads
 * that proved useful, one for one, so an abandoned scan at most doubles its
 * I/O.
 *
 * How many of those reads may be in flight together is not decided here, but
 * for the whole server in src/readahead.
 */
#include "postgres.h"

#include "prefetch/core/policy.h"

/* Even a consumer whose runs keep ending early is helped once a run has stalled this often. */
#define MAX_PATIENCE 64

/* The kernel's read-ahead covers steps this long. */
#define KERNEL_STEP 16

/* The budget is capped in stalls' worth and in time, so that cached data soon empties it. */
#define MAX_SAVED_STALLS 4
#define MAX_BUDGET_NS 1000000

/* What watching a consumer that has read something may cost before it finds a stall. */
#define WATCH_BUDGET_NS 32000

/* A consumer that turns cold waits for at most this many reads before we notice. */
#define MAX_READS_TO_SKIP 64

/* We give up on forecasts that have wasted this many more blocks than were used. */
#define SOURCE_WASTE_LIMIT 16

/*
 * And try again after this many reads, four times as many each time, so that
 * trying costs little.
 */
#define MIN_WASTE_PAUSE 256
#define MAX_WASTE_PAUSE 65536

/* Time to fetch one entry from an index with a second scan, and the entries that are free. */
#define COST_REPLAY_ENTRY 250
#define FREE_REPLAY_ENTRIES 64

/* A source may pass this many cached guides for each block that it may have ahead. */
#define PAGES_PER_BLOCK 8

/* For tests: makes the policy behave as if the consumer had stalled for ever. */
void
policy_force(Policy *policy)
{
	policy->stalls = MAX_PATIENCE;
	policy->net_waste = 0;
	policy->stalled_ns = policy->budget_ns = policy->useful = PG_INT32_MAX;
	policy->guide_pages = policy->guide_reads = PG_INT32_MAX;
}

/* The backend has read something.  Grants the budget to find out whether this consumer stalls. */
void
policy_start_watching(Policy *policy)
{
	policy->budget_ns = WATCH_BUDGET_NS;
}

/* In one step, the consumer has waited "ns" for each of some blocks that nobody had asked for. */
void
policy_stalled(Policy *policy, int64 ns, int64 blocks)
{
	ns = Min(ns, MAX_STALL_NS);

	policy->stall_ns = policy->stall_ns == 0 ? ns : (3 * policy->stall_ns + ns) / 4;
	policy->stalled_ns += ns;
	policy->stalls = Min(policy->stalls + 1, MAX_PATIENCE);
	policy->useful += blocks;
	policy->reads_to_skip = 0;
	policy_earn(policy, blocks);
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

/* Is the device too slow for the kernel's read-ahead to keep it busy, for all that we know? */
bool
policy_device_may_be_slow(const Policy *policy)
{
	return policy->stall_ns == 0 || policy->stall_ns >= SLOW_DEVICE_NS;
}

/*
 * Adds to the budget of processor time, for reads that waited or would have.  Each
 * earns half of a typical stall, which is the least that overlapping reads is expected
 * to save.
 */
void
policy_earn(Policy *policy, int64 waits_saved)
{
	int64 cap = Max(Min(MAX_SAVED_STALLS * policy->stall_ns, MAX_BUDGET_NS), WATCH_BUDGET_NS);
	int64 earned = Min(waits_saved, PG_INT32_MAX) * (Max(policy->stall_ns, MIN_STALL_NS) / 2);

	policy->budget_ns = Min(policy->budget_ns + earned, cap);
}

/* The consumer has read a block that we requested, or has gone past without it. */
void
policy_count_outcome(Policy *policy, bool used)
{
	policy->useful += used;
	policy->net_waste = Max(policy->net_waste + (used ? -1 : 1), 0);
}

/*
 * Charges for sending the source back to its consumer's position.  The blocks that this
 * drops count as waste only up to a small number, since they all come from one wrong
 * forecast.
 */
void
policy_count_seek(Policy *policy, int blocks_dropped)
{
	policy_spend(policy, COST_SEEK);
	policy->net_waste += Min(blocks_dropped, SOURCE_WASTE_LIMIT / 4);
}

/* Are most of the forecasts wrong? */
bool
policy_is_wasteful(const Policy *policy)
{
	return policy->net_waste >= SOURCE_WASTE_LIMIT;
}

/* Takes back the credit for reading ahead, which then has to be earned again. */
static void
start_afresh(Policy *policy)
{
	policy->stalls = 0;
	policy->stalled_ns = 0;
	policy->useful = 0;
	policy->guide_pages = 0;
	policy->guide_reads = 0;
}

/*
 * Prefetching stops, because the data looks cached or the forecasts are wrong.
 * Returns how many reads to let pass before watching the consumer again.
 */
int
policy_rest(Policy *policy)
{
	int reads = policy->reads_to_skip;

	policy->stalls = 0;
	policy->reads_to_skip = Min(2 * reads + 1, MAX_READS_TO_SKIP);
	if (policy_is_wasteful(policy))
	{
		reads = Max(policy->waste_pause, MIN_WASTE_PAUSE);
		policy->waste_pause = Min(4 * reads, MAX_WASTE_PAUSE);
		policy->net_waste = 0;
		start_afresh(policy);
	}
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
		policy->patience = Min(Max(policy->patience * 2, USUAL_PATIENCE), MAX_PATIENCE);
	else if (used > 0)
		policy->patience = Max(policy->patience / 2, policy->min_patience);

	if (wasted > 0 || !policy_wants_prefetch(policy))
		start_afresh(policy);
}

/* How many blocks may be requested and not yet used.  It doubles with each round trip. */
int
policy_window(const Policy *policy, int credit, int max_ahead)
{
	return (int) Min(credit + policy->useful, max_ahead);
}

/*
 * How many guides a source may have read ahead of its consumer.  This stops it
 * in a stretch that leads to no block.  Two let it finish one and start the next.
 */
int
policy_page_limit(const Policy *policy, int max_ahead)
{
	return (int) Min(Max(policy->guide_pages, 2), (int64) PAGES_PER_BLOCK * max_ahead);
}

/*
 * How many guides may be requested before the source reads them.  They come
 * out of the same "max_ahead" as other blocks, in about the proportion in which they
 * are needed.
 */
int
policy_guide_window(const Policy *policy, int max_ahead, int guide_reads_ahead)
{
	int64 share = max_ahead * policy->guide_reads / (policy->guide_reads + policy->useful + 1);

	return (int) Min(policy->guide_reads - guide_reads_ahead, Max(share, max_ahead / 4));
}

/* How long a join may look for outer rows that it may never need: half of the waits to be saved. */
int64
policy_time_ahead(const Policy *policy, int max_ahead)
{
	return policy_window(policy, 0, max_ahead) * Max(policy->stall_ns, MIN_STALL_NS) / 2;
}

/*
 * How many more rows a consumer under a LIMIT is likely to take, given that it
 * is taking row number "rows_in" and the LIMIT has had "rows_out" rows, with
 * "rows_left" to go.  This is exact where each row that it takes reaches the LIMIT.
 */
int64
policy_rows_wanted(int64 rows_in, int64 rows_out, int64 rows_left)
{
	double per_row = Max((double) rows_in / (double) (rows_out + 1), 1.0);

	return (int64) Min(per_row * (double) rows_left - 1, PG_INT32_MAX);
}

/* A second scan may pass "entries" once the consumer has stalled for as long as that would take. */
bool
policy_buy_replay(Policy *policy, int64 entries)
{
	int64 cost = Max(entries - FREE_REPLAY_ENTRIES, 0) * COST_REPLAY_ENTRY;

	if (cost > policy->stalled_ns)
		return false;
	policy->stalled_ns -= cost;
	return true;
}
