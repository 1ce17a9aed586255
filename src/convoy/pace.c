/*
 * pace.c
 *	  Where a scan starts, whom it waits for and how long, as arithmetic.
 *
 *		   rear						 front				requested
 *		-----|-------|--|--------------|--------------------|------->  blocks
 *			 <---------- span ---------><------ ahead ------>
 *		<------------------------ window ------------------->
 *
 * There is no convoy object.  Each scan looks at the others' reports and
 * works out who is near it, so groups split and merge by themselves.
 */
#include "postgres.h"

#include "convoy/pace.h"

/* 32 MB is about ten milliseconds of the fastest devices, enough to ride out the scheduler. */
#define MAX_CONVOY_WINDOW (32 * 1024 * 1024 / BLCKSZ)

/* The server gives a ring of buffers no more than this part of the pool. */
#define POOL_PER_WINDOW 8

/* Saved time beyond this is lost, so that a scan never pauses for long. */
#define MAX_SAVED_NS (IDLE_MS * NS_PER_MS)

/* Reads arrive in bursts, so a scan may owe this much without being called slow. */
#define MAX_OWED_NS (MAX_SAVED_NS / 8)

/* A sleeper looks again this soon, since nobody wakes it. */
#define MAX_SLEEP_MS 10

/* The device's speed is judged over this many blocks. */
#define SAMPLE_BLOCKS 256

/* More than a simple query spends on a block. */
#define USUAL_WORK_NS 50000

/* Scans that all wait for the device stay within a few steps, since reports lag by one. */
#define TIGHT_BLOCKS (8 * STEP_BLOCKS)

/* A scan up to this many windows behind may still find our pages in the kernel's cache. */
#define LAGGARD_WINDOWS 4

/* Speeds are noisy.  A close follower is given up only if it seems this much too slow. */
#define SPEED_TOLERANCE 1.5

/*
 * With this many scans for each processor, one that waits leaves none idle.
 * Then it pays to share even the copying of blocks from the kernel's cache.
 */
bool
pace_is_crowd(int company, int processors)
{
	return company >= 8 * Max(processors, 2);
}

/* The window for a table of "nblocks", with "pool_blocks" of shared buffers. */
Window
pace_window(BlockNumber nblocks, int pool_blocks, bool kernel_caches)
{
	/* Any longer, and a scan could be both ahead of another and behind it. */
	int longest = (int) Min(nblocks / 2, MAX_CONVOY_WINDOW);
	int in_pool = Min(pool_blocks / POOL_PER_WINDOW, longest);
	int size = kernel_caches ? longest : in_pool;

	/* Members that are close enough to share the pool also save copying from the kernel. */
	return (Window){.size = size, .span = in_pool / 2, .ahead = size / 4};
}

/*
 * How far ahead of a scan at "position" its convoy's requests may reach, with
 * "reads" of them in flight.  Reads begin at multiples of STEP_BLOCKS, and the
 * one that the first member is in, "front" blocks ahead, has arrived.
 */
int
pace_request_end(BlockNumber position, int front, int reads, Window window)
{
	int end = Min(front + Min((reads + 1) * STEP_BLOCKS, window.ahead + 1), window.size);

	/* A window too small for whole reads is used as it is. */
	return window.ahead < 2 * STEP_BLOCKS ? end : end - (int) ((position + end) % STEP_BLOCKS);
}

/*
 * Returns the rearmost member of the largest convoy, or NULL if no other query is
 * scanning the table.  A scan that starts there finds the most blocks in memory.
 */
const Report *
pace_choose_rear(const Report *others, int count, int32 query, Window window)
{
	const Report *best = NULL;
	int best_size = 0;

	for (const Report *rear = others; rear < others + count; rear++)
	{
		int size = 0;

		if (rear->query == query)
			continue;
		for (const Report *other = others; other < others + count; other++)
			size += pace_distance(rear->position, other->position, rear->nblocks) <= window.span;
		if (best == NULL || size > best_size ||
			(size == best_size && rear->work_ns < best->work_ns))
		{
			best = rear;
			best_size = size;
		}
	}
	return best;
}

/* Would holding back let a scan that is "gap" blocks behind share our reads? */
static bool
worth_waiting_for(const Report *self, const Report *other, int64 gap, Window window,
				  double fraction)
{
	double slowest_ns = Max(self->work_ns, self->device_ns) / (1 - fraction);
	int64 in_common = Min(self->remaining, other->remaining - gap);

	if (gap <= window.size)
		return in_common > window.span && other->work_ns <= slowest_ns * SPEED_TOLERANCE;

	/* It is reading for itself.  Our budget must be enough to let it catch up. */
	return other->cold && other->work_ns <= slowest_ns && gap < self->nblocks / 2 &&
		   (double) gap <= (double) in_common * fraction;
}

/* Sums up the other scans of the table.  "fraction" is furrow.convoy_wait_fraction. */
Outlook
pace_outlook(const Report *self, const Report *others, int count, Window window, double fraction)
{
	Outlook outlook = {.cold = self->cold};
	bool hurried = self->hurried;
	int64 rear = 0; /* how far behind the last of the other queries' scans is */
	int64 requested = pace_distance(self->position, self->requested, self->nblocks);

	if (requested <= window.size)
		outlook.requested = (int) requested;

	for (const Report *other = others; other < others + count; other++)
	{
		int64 ahead = pace_distance(self->position, other->position, self->nblocks);
		int64 behind = pace_distance(other->position, self->position, other->nblocks);

		if (ahead <= window.size)
			outlook.front = Max(outlook.front, (int) ahead);
		if (Min(ahead, behind) <= window.size)
		{
			outlook.neighbours = true;
			outlook.cold |= other->cold;
			outlook.counted_in = Max(outlook.counted_in, other->counted_in);
			requested = pace_distance(self->position, other->requested, self->nblocks);
			if (requested <= window.size)
				outlook.requested = Max(outlook.requested, (int) requested);
		}

		/* Of a parallel scan's processes, only the leader knows of a LIMIT. */
		hurried |= other->query == self->query && other->hurried;
		if (other->query == self->query)
			continue;
		outlook.company++;
		if (behind < ahead && behind <= LAGGARD_WINDOWS * window.size)
			rear = Max(rear, behind);
		if (behind > window.span && worth_waiting_for(self, other, behind, window, fraction))
			outlook.wait_ns = Max(outlook.wait_ns, (behind - window.span) * other->work_ns + 1);
	}
	outlook.strung_out = outlook.front + rear > TIGHT_BLOCKS;
	if (hurried)
		outlook.wait_ns = 0;
	return outlook;
}

/*
 * While a scan spends most of its time stalled, it goes as fast as the device.
 * Otherwise the figure fades, until the scan goes fast enough to test it again.
 */
static void
judge_device(Budget *budget, Report *self)
{
	if (budget->stalled_ns * 2 >= budget->busy_ns)
	{
		int64 sample = Min(budget->busy_ns / budget->blocks, PG_INT32_MAX);

		self->device_ns = self->device_ns == 0 ? sample : (self->device_ns + sample) / 2;
	}
	else
		self->device_ns -= self->device_ns / 64;
	budget->blocks = 0;
	budget->busy_ns = budget->stalled_ns = 0;
}

/* Adds the waiting that "running_ns" of running time pays for. */
static void
earn(Budget *budget, int64 running_ns, double fraction)
{
	int64 share = (int64) ((double) running_ns * fraction / (1 - fraction));

	budget->allowed_ns = Min(budget->allowed_ns + share, MAX_SAVED_NS);
}

/*
 * Updates a scan's speed and its budget for waiting.  Its last "blocks" took "busy_ns",
 * not counting its sleeps for other scans, and "stalled_ns" of that was spent reading.
 */
void
pace_account(Budget *budget, Report *self, int blocks, int64 busy_ns, int64 stalled_ns,
			 double fraction)
{
	/* One pause, for the scheduler or between a cursor's fetches, does not make a scan slow. */
	int64 credible_ns = Min((int64) self->work_ns * 4 + USUAL_WORK_NS, PG_INT32_MAX);
	int64 work_ns = Min((busy_ns - stalled_ns) / blocks, credible_ns);
	int64 spare_ns = budget->spare_ns + (int64) self->device_ns * blocks - busy_ns;

	self->work_ns = ((int64) self->work_ns * 15 + work_ns) / 16;
	budget->spare_ns = Max(Min(spare_ns, MAX_SAVED_NS), -MAX_OWED_NS);
	earn(budget, busy_ns, fraction);

	budget->blocks += blocks;
	budget->busy_ns += busy_ns;
	budget->stalled_ns += stalled_ns;
	if (budget->blocks >= SAMPLE_BLOCKS)
		judge_device(budget, self);
}

/* How long to sleep.  0 if there is no need, or no budget. */
int
pace_affordable_ms(const Budget *budget, int64 wanted_ns)
{
	int64 wanted_ms = (wanted_ns + NS_PER_MS - 1) / NS_PER_MS;
	int64 saved_ms = (Max(budget->spare_ns, 0) + budget->allowed_ns) / NS_PER_MS;

	return (int) Max(Min(Min(wanted_ms, saved_ms), MAX_SLEEP_MS), 0);
}

/*
 * Charges a sleep to the budget.  Spare time is used first.  A lone scan would have
 * spent that waiting for the device, so it counts as running time, and earns its
 * fraction.
 */
void
pace_spend(Budget *budget, int64 waited_ns, double fraction)
{
	int64 free_ns = Min(waited_ns, Max(budget->spare_ns, 0));

	budget->spare_ns -= free_ns;
	budget->allowed_ns -= waited_ns - free_ns;
	earn(budget, free_ns, fraction);
}
