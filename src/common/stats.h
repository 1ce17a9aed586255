/*
 * stats.h
 *	  The server-wide counters behind furrow.stats.
 */
#ifndef FURROW_STATS_H
#define FURROW_STATS_H

#define PRELOAD_HINT "Add pg_furrow to \"shared_preload_libraries\" and restart the server."

/* In the order of the columns of furrow.get_stats(), so a new one goes last: see result.c. */
typedef enum StatsCounter
{
	STATS_SCANS_HELPED,
	STATS_BLOCKS_REQUESTED,
	STATS_BLOCKS_USED,
	STATS_BLOCKS_WASTED,
	STATS_CONVOY_JOINS,
	STATS_CONVOY_BLOCKS_READ,
	STATS_CONVOY_WAITS,
	STATS_CONVOY_WAIT_NS,
	STATS_NCOUNTERS
} StatsCounter;

extern void stats_shmem_request(void);
extern void stats_shmem_startup(void);
extern void stats_require_preload(void);
extern void stats_reset(void);
extern void stats_add(StatsCounter counter, int64 amount);

#endif /* FURROW_STATS_H */
