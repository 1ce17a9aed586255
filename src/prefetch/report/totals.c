/*
 * totals.c
 *	  The counts for each kind of work, behind furrow.prefetch_stats.
 */
#include "postgres.h"

#include "common/result.h"
#include "common/stats.h"
#include "prefetch/report/counts.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/builtins.h"

static const char *const kind_names[WORK_KINDS] = {
	[WORK_INDEX_SCANS] = "index scans",
	[WORK_BITMAP_SCANS] = "bitmap scans",
	[WORK_INDEX_LEAVES] = "index leaves",
	[WORK_GIN] = "GIN searches",
	[WORK_TREES] = "GiST searches",
	[WORK_PROBES] = "probes",
	[WORK_SEQ_SCANS] = "sequential scans",
	[WORK_LARGE_VALUES] = "large values",
	[WORK_WRITES] = "writes",
	[WORK_SINGLE_ROWS] = "single rows",
	[WORK_COPY] = "COPY FROM",
	[WORK_FOREIGN_KEYS] = "foreign keys",
	[WORK_APPLY] = "logical apply",
	[WORK_OTHER] = "other",
};

typedef struct KindTotals
{
	slock_t mutex;
	PrefetchCounts counts;
} KindTotals;

/* NULL unless the library is preloaded. */
static KindTotals *totals;

PG_FUNCTION_INFO_V1(furrow_get_prefetch_stats);

void
totals_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(KindTotals) * WORK_KINDS);
}

void
totals_shmem_startup(void)
{
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	totals = ShmemInitStruct("pg_furrow kinds", sizeof(KindTotals) * WORK_KINDS, &found);
	for (int kind = 0; !found && kind < WORK_KINDS; kind++)
	{
		SpinLockInit(&totals[kind].mutex);
		totals[kind].counts = (PrefetchCounts){0};
	}
	LWLockRelease(AddinShmemInitLock);
}

void
totals_add(WorkKind kind, const PrefetchCounts *counts)
{
	if (totals == NULL)
		return;
	SpinLockAcquire(&totals[kind].mutex);
	counts_add(&totals[kind].counts, *counts);
	SpinLockRelease(&totals[kind].mutex);
}

void
totals_reset(void)
{
	for (int kind = 0; kind < WORK_KINDS; kind++)
	{
		SpinLockAcquire(&totals[kind].mutex);
		totals[kind].counts = (PrefetchCounts){0};
		SpinLockRelease(&totals[kind].mutex);
	}
}

/* Fills in COUNT_COLUMNS values, with the times in milliseconds. */
void
counts_to_datums(const PrefetchCounts *counts, Datum *values)
{
	values[0] = Int64GetDatum(counts->requested);
	values[1] = Int64GetDatum(counts->used);
	values[2] = Int64GetDatum(counts->wasted);
	values[3] = Float8GetDatum((double) Max(counts->saved_ns, 0) / 1e6);
	values[4] = Float8GetDatum((double) counts->waited_ns / 1e6);
}

Datum
furrow_get_prefetch_stats(PG_FUNCTION_ARGS)
{
	stats_require_preload();
	InitMaterializedSRF(fcinfo, 0);
	for (int kind = 0; kind < WORK_KINDS; kind++)
	{
		SpinLockAcquire(&totals[kind].mutex);
		PrefetchCounts counts = totals[kind].counts;
		SpinLockRelease(&totals[kind].mutex);

		Datum values[2 + COUNT_COLUMNS] = {CStringGetTextDatum(kind_names[kind]),
										   Int64GetDatum(counts.runs)};
		bool nulls[lengthof(values)] = {0};

		counts_to_datums(&counts, values + 2);
		result_add_row((ReturnSetInfo *) fcinfo->resultinfo, values, nulls, lengthof(values));
	}
	return (Datum) 0;
}
