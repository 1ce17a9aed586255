/*
 * member.c
 *	  One scan's part in a convoy.
 *
 * At each step a member reports where it is, and looks at the others.  If it
 * has company and the table is not cached, it reads ahead for all and then
 * waits for those who have fallen behind, as far as its budget allows.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xact.h"
#include "common/compat.h"
#include "convoy/convoy.h"
#include "convoy/member.h"
#include "miscadmin.h"
#include "common/stats.h"
#include "storage/latch.h"
#include "storage/proc.h"

/* With nothing to read, a scan looks at the others only this often. */
#define WARM_LOOK_BLOCKS 128

/* Tests of the kernel's cache get rarer, up to this, for as long as they find the blocks there. */
#define MAX_PROBE_INTERVAL 1024

/* A scan that EXISTS or the like ends within this many blocks has never waited. */
#define BLOCKS_BEFORE_WAITING 128

bool convoy_enabled = true;
double convoy_wait_fraction = CONVOY_DEFAULT_WAIT_FRACTION;

static uint32
milliseconds(int64 ns)
{
	return (uint32) (ns / NS_PER_MS);
}

static int32
query_leader(void)
{
	return MyProc->lockGroupLeader != NULL ? MyProc->lockGroupLeader->pid : MyProcPid;
}

/* Where another query's scans of the table are now, or InvalidBlockNumber. */
BlockNumber
member_choose_start(Member *member, BlockNumber nblocks)
{
	Report others[ROSTER_SIZE];
	int count =
		roster_read(RelationGetRelid(member->table), NULL, milliseconds(clock_ns()), others);
	const Report *rear =
		pace_choose_rear(others, count, query_leader(), pace_window(nblocks, NBuffers, false));

	if (rear == NULL || rear->position >= nblocks)
		return InvalidBlockNumber;
	member->report.device_ns = rear->device_ns;
	return rear->position - rear->position % STEP_BLOCKS;
}

void
member_join(Member *member, BlockNumber position, BlockNumber remaining, BlockNumber nblocks)
{
	member->stepped_at_ns = clock_ns();
	member->report = (Report){
		.nblocks = nblocks,
		.position = position,
		.remaining = remaining,
		.requested = InvalidBlockNumber,
		.reported_ms = milliseconds(member->stepped_at_ns),
		.device_ns = member->report.device_ns,
		.query = query_leader(),
		.hurried = !member->may_wait,
	};
	member->window = pace_window(nblocks, NBuffers, readahead_kernel_caches());
	member->outlook = (Outlook){0};
	member->budget = (Budget){0};
	member->stalled_ns = member->misses = 0;
	member->cold_until = member->next_look = member->next_probe = nblocks;
	member->probe_interval = STEP_BLOCKS;
	member->place = roster_enter(RelationGetRelid(member->table), &member->report);
}

/* Safe during abort. */
void
member_leave(Member *member)
{
	if (member->place != NULL)
		roster_leave(member->place);
	member->place = NULL;
	if (member->readahead != NULL)
		readahead_end(member->readahead);
	member->readahead = NULL;
}

static void
publish(Member *member, int64 now_ns)
{
	member->report.reported_ms = milliseconds(now_ns);
	member->report.cold = member->report.remaining > member->cold_until;
	member->place->report = member->report;
}

/* Is a block that is not in the pool worth sharing, even if the kernel has it? */
static bool
shares_through_pool(const Member *member)
{
	static int processors;

	if (processors == 0)
		processors = (int) sysconf(_SC_NPROCESSORS_ONLN);
	return !readahead_kernel_caches() || pace_is_crowd(member->outlook.company, processors);
}

static void
look_around(Member *member)
{
	Report others[ROSTER_SIZE];
	int count = roster_read(RelationGetRelid(member->table), member->place,
							member->report.reported_ms, others);

	member->outlook =
		pace_outlook(&member->report, others, count, member->window, convoy_wait_fraction);
	member->outlook.cold &= member->outlook.company > 0;
}

static void
note_reading(Member *member)
{
	member->cold_until = (int64) member->report.remaining - member->window.size;
	member->probe_interval = STEP_BLOCKS;
}

/* Gets the member ready to read ahead, if it may. */
static bool
can_read_ahead(Member *member)
{
	if (!member->may_read_ahead || readahead_would_hide_damage())
		return false;
	if (member->readahead == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(member->context);

		member->readahead = readahead_begin();
		readahead_use_ring(member->readahead, member->window.size);
		MemoryContextSwitchTo(caller);
	}
	return true;
}

/* Asks for blocks that begin "offset" ahead of the scan, and that the scan itself will reach. */
static void
request(Member *member, int offset, int count)
{
	const Report *report = &member->report;

	for (int64 end = Min((int64) offset + count, report->remaining); offset < end; offset += count)
	{
		BlockNumber first = ((int64) report->position + offset) % report->nblocks;

		count = (int) Min(end - offset, report->nblocks - first);

		int read = readahead_range(member->readahead, member->table, first, count);

		stats_add(STATS_CONVOY_BLOCKS_READ, read);
		if (read > 0)
			note_reading(member);
	}
}

/* Takes on as much of the convoy's reading as it can start without waiting. */
static void
read_ahead(Member *member)
{
	Report *report = &member->report;
	const Outlook *outlook = &member->outlook;
	int from = Max(outlook->requested, outlook->front + 1);
	int to = Min(outlook->front + member->window.ahead + 1, member->window.size);

	to = (int) Min((BlockNumber) to, report->remaining);
	if (to - from < Min(READAHEAD_BATCH, member->window.ahead / 2) || !can_read_ahead(member))
		return;

	int count = readahead_room(member->table, to - from);

	if (count > 0)
	{
		/* Said first, so that nobody else starts on the same blocks. */
		report->requested = ((int64) report->position + from + count) % report->nblocks;
		member->place->report.requested = report->requested;
		request(member, from, count);
	}
}

/* A miss in the pool may be a hit in the kernel's cache.  Only asking for blocks tells. */
static void
probe_kernel(Member *member)
{
	if (member->report.remaining > member->next_probe || !can_read_ahead(member))
		return;
	member->probe_interval = Min(member->probe_interval * 2, MAX_PROBE_INTERVAL);
	member->next_probe = (int64) member->report.remaining - member->probe_interval;
	request(member, member->outlook.front + member->window.ahead, STEP_BLOCKS);
}

/* A transaction that has changed or locked rows may be keeping others waiting itself. */
static int
time_to_wait_ms(const Member *member)
{
	if (!member->outlook.cold || convoy_wait_fraction == 0 ||
		member->report.nblocks - member->report.remaining < BLOCKS_BEFORE_WAITING ||
		TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return 0;
	return pace_affordable_ms(&member->budget, member->outlook.wait_ns);
}

static void
wait_for_followers(Member *member)
{
	int64 waited_ns = 0;

	for (int ms; (ms = time_to_wait_ms(member)) > 0;)
	{
		int64 start = clock_ns();

		member->place->waiting = true;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, ms,
						 compat_wait_event("FurrowConvoy"));
		ResetLatch(MyLatch);
		member->place->waiting = false;
		CHECK_FOR_INTERRUPTS();

		int64 now = clock_ns();

		pace_spend(&member->budget, now - start, convoy_wait_fraction);
		waited_ns += now - start;
		publish(member, now);
		look_around(member);
	}

	if (waited_ns > 0)
	{
		member->stepped_at_ns += waited_ns;
		pg_atomic_fetch_add_u64(&member->place->waited_ns, waited_ns);
		stats_add(STATS_CONVOY_WAITS, 1);
		stats_add(STATS_CONVOY_WAIT_NS, waited_ns);
	}
}

/* Call this every STEP_BLOCKS blocks or so, between pages. */
void
member_step(Member *member, BlockNumber position, BlockNumber remaining)
{
	Report *report = &member->report;
	int64 now = clock_ns();
	bool missed = member->misses > 0;

	Assert(remaining < report->remaining);
	pace_account(&member->budget, report, (int) Min(report->remaining - remaining, PG_INT16_MAX),
				 now - member->stepped_at_ns, member->stalled_ns, convoy_wait_fraction);
	member->stepped_at_ns = now;
	member->stalled_ns = member->misses = 0;
	report->position = position;
	report->remaining = remaining;
	if (missed && shares_through_pool(member))
		note_reading(member);
	publish(member, now);

	if (!member->outlook.cold && remaining > member->next_look)
		return;
	look_around(member);
	member->next_look = (int64) remaining - WARM_LOOK_BLOCKS;

	if (member->outlook.cold)
	{
		/* One backend's share of the pool is better spent on its own stream. */
		if (member->outlook.neighbours || readahead_kernel_caches())
			read_ahead(member);
		member->stalled_ns = clock_ns() - now;
		wait_for_followers(member);
	}
	else if (missed && member->outlook.company > 0)
		probe_kernel(member);
}
