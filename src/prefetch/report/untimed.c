/*
 * untimed.c
 *	  Estimates the waits of a query whose reads nobody times.
 *
 * Once a node cannot be helped, nothing stands between it and its blocks.  A DBA
 * should still see what it has waited, and why.  So at the query's end we look at how
 * long the process has slept, and take as many of those sleeps for waits as it has read blocks.
 */
#include "postgres.h"

#include <sys/resource.h>

#include "executor/executor.h"
#include "prefetch/core/brief_locks.h"
#include "prefetch/core/policy.h"
#include "prefetch/core/savings.h"
#include "prefetch/core/stalls.h"
#include "prefetch/report/reasons.h"
#include "prefetch/report/untimed.h"
#include "readahead/readahead.h"

typedef struct Untimed
{
	const PlanState *node;
	WorkKind kind;
	Oid table;
	Oid index;
	WaitMeter start;
	MemoryContextCallback forget;
} Untimed;

/* One for each query is enough, and that of the outermost covers the others. */
static const Untimed *followed;

static inline int64
to_ns(struct timeval time)
{
	return time.tv_sec * INT64CONST(1000000000) + time.tv_usec * INT64CONST(1000);
}

WaitMeter
wait_meter_start(void)
{
	struct rusage usage = {0};

	(void) getrusage(RUSAGE_SELF, &usage);
	return (WaitMeter){
		.idle_ns = clock_ns() - to_ns(usage.ru_utime) - to_ns(usage.ru_stime),
		.timed_ns = savings_waits_so_far(),
		.sleeps = usage.ru_nvcsw,
		.device_blocks = usage.ru_inblock,
		.reads = pages_read(),
	};
}

/*
 * Has the process waited for a device since "start"?  Many sleeps count as that too,
 * since the reads of I/O workers and parallel workers do not show in our own count of
 * blocks.
 */
bool
wait_meter_saw_device(const WaitMeter *start)
{
	WaitMeter now = wait_meter_start();

	return !readahead_kernel_caches() || now.device_blocks > start->device_blocks ||
		   now.sleeps - start->sleeps >= MIN_READS_FOR_REASON;
}

static void
forget_query(void *arg)
{
	followed = NULL;
}

static void
end_query(Datum arg)
{
	const Untimed *untimed = (Untimed *) DatumGetPointer(arg);
	int64 reads = pages_read() - untimed->start.reads;

	if (reads < MIN_READS_FOR_REASON || !wait_meter_saw_device(&untimed->start))
		return;

	WaitMeter now = wait_meter_start();
	int64 sleeps = Max(now.sleeps - untimed->start.sleeps, 1);
	int64 each_ns = Min((now.idle_ns - untimed->start.idle_ns) / sleeps, MAX_STALL_NS);
	PrefetchCounts counts = {.waited_ns = each_ns * Min(reads, sleeps) -
										  (now.timed_ns - untimed->start.timed_ns)};

	if (counts.waited_ns > 0)
		counts_publish(untimed->kind, untimed->node, &counts);

	/* The executor has closed them. */
	BriefLocks locks = {.context = CurrentMemoryContext};
	Relation table = brief_open(&locks, untimed->table);
	const char *reason =
		table != NULL ? reason_in_relations(table, brief_open(&locks, untimed->index)) : NULL;

	if (reason != NULL)
		counts_give_reason(untimed->node, reason);
	brief_close_all(&locks);
}

/*
 * Call this when a node is left to itself.  If no reason has been given for that, "table"
 * and perhaps "index" are where to look for one.  Otherwise they are NULL.
 */
void
untimed_follow(const PlanState *node, WorkKind kind, Relation table, Relation index)
{
	if (followed != NULL)
		return;

	Untimed *untimed = MemoryContextAlloc(node->state->es_query_cxt, sizeof(Untimed));

	*untimed = (Untimed){
		.node = node,
		.kind = kind,
		.table = table != NULL ? RelationGetRelid(table) : InvalidOid,
		.index = index != NULL ? RelationGetRelid(index) : InvalidOid,
		.start = wait_meter_start(),
		.forget.func = forget_query,
	};
	MemoryContextRegisterResetCallback(node->state->es_query_cxt, &untimed->forget);
	RegisterExprContextCallback(GetPerTupleExprContext(node->state), end_query,
								PointerGetDatum(untimed));
	followed = untimed;
}
