/*
 * policy.h
 *	  When to prefetch and how far, as plain arithmetic.
 *
 * A "run" is one scan from its start or rescan to the next.  A "visit" is the
 * scan's arrival at a table block other than the one it was on.  A "stall" is
 * a visit that waited for the device.
 */
#ifndef FURROW_PREFETCH_POLICY_H
#define FURROW_PREFETCH_POLICY_H

/* Rough processor time that prefetching adds, in nanoseconds. */
#define COST_VISIT 200		   /* following the scan to a block, or looking one up */
#define COST_REQUEST 1500	   /* asking for a block that the kernel turns out to have */
#define COST_LONE_READ 8000	   /* reading by itself a block that would have come with others */
#define COST_REPOSITION 1000   /* sending the scout to where the scan is */
#define COST_WATCHED_LEAF 4000 /* following an index-only scan through a leaf */
#define COST_PROBE 1500		   /* one descent for a coming probe of a join */

/* No device answers faster than this, and a copy from the kernel's cache is seldom slower. */
#define MIN_STALL_NS 15000

/* Outer rows of a join that may be held for each block of depth. */
#define MAX_ROWS_PER_READ 8

typedef struct Policy
{
	int stalls;		  /* in this run, since it last looked cached */
	int patience;	  /* stalls that it takes to start */
	int64 stall_ns;	  /* how long one typically lasts */
	int64 stalled_ns; /* their total, less what has been spent on replays */
	int64 balance_ns; /* processor time that we may still spend */
	int64 useful;	  /* reads that the scan has proved to need */
	int64 pages;	  /* index pages that it is known to have passed */
	int64 page_reads; /* those of them that had to be read */
	int snooze;		  /* reads to ignore the next time that it looks cached */
	int64 waits;	  /* of the whole process, when a read was last judged */
} Policy;

extern void policy_init(Policy *policy);
extern void policy_force(Policy *policy);
extern void policy_probe(Policy *policy);
extern void policy_stalled(Policy *policy, int64 ns);
extern void policy_quick_read(Policy *policy, int64 blocks_on);
extern void policy_earn(Policy *policy, int64 waits_saved);
extern int policy_rest(Policy *policy);
extern void policy_end_run(Policy *policy, int64 used, int64 wasted);

extern int policy_window(const Policy *policy, int depth);
extern int policy_page_limit(const Policy *policy, int depth);
extern int policy_leaf_window(const Policy *policy, int depth, int page_reads_ahead);
extern int policy_rows_ahead(const Policy *policy, int depth, int64 rows, int64 reads);
extern int64 policy_time_ahead(const Policy *policy, int depth);
extern int64 policy_fetch_limit(int64 fetches, int64 rows_out, int64 rows_wanted);
extern bool policy_buy_replay(Policy *policy, int64 entries);

static inline bool
policy_wants_prefetch(const Policy *policy)
{
	return policy->stalls >= policy->patience;
}

static inline void
policy_spend(Policy *policy, int64 ns)
{
	policy->balance_ns -= ns;
}

static inline bool
policy_is_broke(const Policy *policy)
{
	return policy->balance_ns <= 0;
}

#endif /* FURROW_PREFETCH_POLICY_H */
