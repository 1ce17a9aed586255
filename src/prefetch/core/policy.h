/*
 * policy.h
 *	  When to prefetch and how far, as plain arithmetic.
 *
 * README.md explains "consumer", "run", "step", "stall" and "guide".
 */
#ifndef FURROW_PREFETCH_POLICY_H
#define FURROW_PREFETCH_POLICY_H

/* Rough processor time that prefetching adds, in nanoseconds. */
#define COST_STEP 200		/* following the consumer to a block, or looking one up in the pool */
#define COST_REQUEST 1500	/* asking for a block that the kernel turns out to have */
#define COST_LONE_READ 8000 /* reading by itself a block that would have come with others */
#define COST_SEEK 1000		/* sending a source to where its consumer is */
#define COST_DESCENT 1500	/* searching an index for one key */

/* No device answers faster than this, and a copy from the kernel's cache is seldom slower. */
#define MIN_STALL_NS 15000

/* One hiccup of the device must not pay for a long cached stretch. */
#define MAX_STALL_NS 10000000

/* The kernel's read-ahead, or a few I/O workers, keep up with a device that is faster than this. */
#define SLOW_DEVICE_NS 400000

/* With this patience, a scan that ends within four blocks reads nothing extra. */
#define USUAL_PATIENCE 4

/* Only an error keeps a write from needing its coming rows, so it starts with this many blocks. */
#define WRITE_CREDIT 32

typedef struct Policy
{
	int stalls;		   /* in this run, since it last looked cached */
	int patience;	   /* stalls that it takes to start */
	int min_patience;  /* what that falls back to after runs that went well */
	int reads_to_skip; /* before the next look, the next time that it looks cached */
	int net_waste;	   /* blocks wasted lately, less those used */
	int waste_pause;   /* reads to skip the next time that the forecasts prove wrong */
	int64 stall_ns;	   /* how long a stall typically lasts */
	int64 stalled_ns;  /* their total, less what has been spent on replays */
	int64 budget_ns;   /* processor time that we may still spend */
	int64 useful;	   /* reads that the consumer has proved to need */
	int64 guide_pages; /* guides that it is known to have passed */
	int64 guide_reads; /* those of them that had to be read */
} Policy;

extern void policy_force(Policy *policy);
extern void policy_start_watching(Policy *policy);
extern void policy_stalled(Policy *policy, int64 ns, int64 blocks);
extern void policy_quick_read(Policy *policy, int64 blocks_on);
extern void policy_earn(Policy *policy, int64 waits_saved);
extern void policy_count_outcome(Policy *policy, bool used);
extern void policy_count_seek(Policy *policy, int blocks_dropped);
extern bool policy_device_may_be_slow(const Policy *policy);
extern bool policy_is_wasteful(const Policy *policy);
extern int policy_rest(Policy *policy);
extern void policy_end_run(Policy *policy, int64 used, int64 wasted);

extern int policy_window(const Policy *policy, int credit, int max_ahead);
extern int policy_page_limit(const Policy *policy, int max_ahead);
extern int policy_guide_window(const Policy *policy, int max_ahead, int guide_reads_ahead);
extern int64 policy_time_ahead(const Policy *policy, int max_ahead);
extern int64 policy_rows_wanted(int64 rows_in, int64 rows_out, int64 rows_left);
extern bool policy_buy_replay(Policy *policy, int64 entries);

static inline bool
policy_wants_prefetch(const Policy *policy)
{
	return policy->stalls >= policy->patience;
}

static inline void
policy_spend(Policy *policy, int64 ns)
{
	policy->budget_ns -= ns;
}

static inline void
policy_grant(Policy *policy, int64 ns)
{
	policy->budget_ns += ns;
}

static inline bool
policy_over_budget(const Policy *policy)
{
	return policy->budget_ns <= 0;
}

#endif /* FURROW_PREFETCH_POLICY_H */
