/*
 * stats.c
 *	  The server-wide counters behind furrow.stats.
 *
 * Each counter is an atomic of its own, so a reader may see one a moment
 * ahead of another.  They start at zero with the server.
 */
#include "postgres.h"

#include "common/result.h"
#include "common/stats.h"
#include "port/atomics.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

/* Where release 0.1.0 declares stats_reset.  Counters added since then come after it. */
#define RESET_TIME_COLUMN 8

typedef struct SharedStats
{
	pg_atomic_uint64 counters[STATS_NCOUNTERS];
	pg_atomic_uint64 reset_time;
} SharedStats;

/* NULL unless the library is preloaded. */
static SharedStats *shared;

PG_FUNCTION_INFO_V1(furrow_get_stats);

void
stats_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(SharedStats));
}

void
stats_shmem_startup(void)
{
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shared = ShmemInitStruct("pg_furrow stats", sizeof(SharedStats), &found);
	if (!found)
	{
		for (int i = 0; i < STATS_NCOUNTERS; i++)
			pg_atomic_init_u64(&shared->counters[i], 0);
		pg_atomic_init_u64(&shared->reset_time, GetCurrentTimestamp());
	}
	LWLockRelease(AddinShmemInitLock);
}

void
stats_add(StatsCounter counter, int64 amount)
{
	if (amount != 0 && shared != NULL)
		pg_atomic_fetch_add_u64(&shared->counters[counter], amount);
}

void
stats_require_preload(void)
{
	if (shared == NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("pg_furrow keeps no statistics because it is not preloaded"),
						errhint(PRELOAD_HINT)));
}

Datum
furrow_get_stats(PG_FUNCTION_ARGS)
{
	Datum values[STATS_NCOUNTERS + 1];
	bool nulls[lengthof(values)] = {0};

	stats_require_preload();
	for (int i = 0; i < STATS_NCOUNTERS; i++)
		values[i < RESET_TIME_COLUMN ? i : i + 1] =
			Int64GetDatum((int64) pg_atomic_read_u64(&shared->counters[i]));
	values[RESET_TIME_COLUMN] =
		TimestampTzGetDatum((int64) pg_atomic_read_u64(&shared->reset_time));

	return result_row(fcinfo, values, nulls, lengthof(values));
}

void
stats_reset(void)
{
	stats_require_preload();
	for (int i = 0; i < STATS_NCOUNTERS; i++)
		pg_atomic_write_u64(&shared->counters[i], 0);
	pg_atomic_write_u64(&shared->reset_time, GetCurrentTimestamp());
}
