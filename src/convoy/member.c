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
#define MAX_CACHE_TEST_INTERVAL 1024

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

/* Enters the roster, for a scan that has just read its first block. */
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
	member->stalled_ns = member->longest_stall_ns = member->misses = 0;
	member->cold_until = member->next_look = member->next_cache_test = nblocks;
	member->cache_test_interval = STEP_BLOCKS;
	member->entry = roster_enter(RelationGetRelid(member->table), &member->report);
}

/* Leaves the roster and waits for reads in flight.  Safe during abort, and to call twice. */
void
member_leave(Member *member)
{
	if (member->entry != NULL)
		roster_leave(member->entry);
	member->entry = NULL;
	fetch_end(&member->fetcher);
}

/* Shows the member's report to the other scans. */
static void
publish(Member *member, int64 now_ns)
{
	Assert(member->entry != NULL && member->entry->pid == MyProcPid);
	member->report.reported_ms = milliseconds(now_ns);
	member->report.cold = member->report.remaining > member->cold_until;
	member->entry->report = member->report;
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

/* Renews the outlook from the other scans' reports. */
static void
look_around(Member *member)
{
	Report others[ROSTER_SIZE];
	int count = roster_read(RelationGetRelid(member->table), member->entry,
							member->report.reported_ms, others);

	member->outlook =
		pace_outlook(&member->report, others, count, member->window, convoy_wait_fraction);
	member->outlook.cold &= member->outlook.company > 0;
}

/* The member has made a read that is worth sharing, and is cold for the next window. */
static void
note_reading(Member *member)
{
	member->cold_until = (int64) member->report.remaining - member->window.size;
	member->cache_test_interval = STEP_BLOCKS;
}

/* Gets the member ready to read ahead, if it may. */
static bool
can_read_ahead(Member *member)
{
	if (!member->may_read_ahead || readahead_would_hide_damage())
		return false;
	if (member->fetcher.readahead == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(member->context);

		fetch_begin(&member->fetcher, member->table, member->window);
		MemoryContextSwitchTo(caller);
	}
	return true;
}

/*
 * Extends the convoy's requests as far as its share of the device allows, and
 * as this backend can without waiting for pins.
 */
static void
read_ahead(Member *member)
{
	Report *report = &member->report;
	const Outlook *outlook = &member->outlook;

	if (!can_read_ahead(member))
		return;

	int reads = fetch_renew_share(&member->fetcher, report, outlook);
	int from = Max(outlook->requested, outlook->front + 1);
	int to = pace_request_end(report->position, outlook->front, reads, member->window);

	member->entry->report.counted_in = report->counted_in;
	to = (int) Min((BlockNumber) to, report->remaining);
	if (to - from < Min(BLOCKS_PER_READ, member->window.ahead / 2))
		return;

	int count = readahead_room(member->table, to - from);

	if (count <= 0)
		return;

	/* Publish this first, so that nobody else starts on the same blocks. */
	report->requested = ((int64) report->position + from + count) % report->nblocks;
	member->entry->report.requested = report->requested;

	if (fetch_extend(&member->fetcher, report, outlook->front, from, count) > 0)
		note_reading(member);
}

/*
 * Under direct I/O a scan with no neighbour leaves the reading to its own read
 * stream, which makes better use of one backend's pins.
 *
 * Under buffered I/O a convoy that is strung out leaves it to the kernel.  Its
 * rear is short of processor time, not of blocks.  Reading ahead would only free
 * the front to run on, until its pages are evicted before the rear gets to them.
 */
static bool
should_read_ahead(const Member *member)
{
	return readahead_kernel_caches() ? !member->outlook.strung_out : member->outlook.neighbours;
}

/*
 * A miss in the pool may be a hit in the kernel's cache.  To find out, advise
 * one read well ahead, and see whether the kernel goes to the device for it.
 */
static void
test_kernel_cache(Member *member)
{
	if (member->report.remaining > member->next_cache_test || !can_read_ahead(member))
		return;
	member->cache_test_interval = Min(member->cache_test_interval * 2, MAX_CACHE_TEST_INTERVAL);
	member->next_cache_test = (int64) member->report.remaining - member->cache_test_interval;
	if (fetch_blocks(&member->fetcher, &member->report,
					 member->outlook.front + member->window.ahead, STEP_BLOCKS) > 0)
		note_reading(member);
}

/*
 * How long to sleep now for the scans behind, or 0.  A transaction that has an XID
 * never sleeps, since others may be waiting for the rows that it has changed or locked.
 */
static int
time_to_wait_ms(const Member *member)
{
	if (!member->outlook.cold || convoy_wait_fraction == 0 ||
		member->report.nblocks - member->report.remaining < BLOCKS_BEFORE_WAITING ||
		TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return 0;
	return pace_affordable_ms(&member->budget, member->outlook.wait_ns);
}

/* Sleeps until those behind have closed up, or the budget is spent. */
static void
wait_for_followers(Member *member)
{
	int64 waited_ns = 0;

	for (int ms; (ms = time_to_wait_ms(member)) > 0;)
	{
		int64 start = clock_ns();

		member->entry->waiting = true;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, ms,
						 compat_wait_event("FurrowConvoy"));
		ResetLatch(MyLatch);
		member->entry->waiting = false;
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
		pg_atomic_fetch_add_u64(&member->entry->waited_ns, waited_ns);
		stats_add(STATS_CONVOY_WAITS, 1);
		stats_add(STATS_CONVOY_WAIT_NS, waited_ns);
	}
}

/* Accounts for a move to the next page that began at "start_ns" and has just ended. */
void
member_page_turned(Member *member, int64 start_ns)
{
	int64 now_ns = clock_ns();

	member->stalled_ns += now_ns - start_ns;
	if (now_ns - start_ns > member->longest_stall_ns)
	{
		member->longest_stall_ns = now_ns - start_ns;
		member->stall_ended_ns = now_ns;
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

	/* A shorter stall may be no more than a copy from the kernel, or a wait for an I/O worker. */
	bool waited = 2 * member->longest_stall_ns > now - member->stepped_at_ns;

	fetch_reached(&member->fetcher, remaining, waited ? member->stall_ended_ns : now, waited);
	member->stepped_at_ns = now;
	member->stalled_ns = member->longest_stall_ns = member->misses = 0;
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
		if (should_read_ahead(member))
			read_ahead(member);
		member->stalled_ns = clock_ns() - now;
		wait_for_followers(member);
	}
	else if (missed && member->outlook.company > 0)
		test_kernel_cache(member);
}
