/*
 * savings.c
 *	  Estimates the waiting that reading ahead has saved, and adds up what is left.
 *
 * A block that was used has saved the device's unloaded latency, less whatever we
 * then waited for it.  Three things would have spared stock PostgreSQL that wait too:
 * the kernel's cache, the kernel's read-ahead, and a bitmap scan's own.  Nothing here
 * affects what is read.
 */
#include "postgres.h"

#include "common/compat.h"
#include "common/hashfn.h"
#include "prefetch/core/savings.h"

/* The share of cold requests is worked out once for this many, since it takes a system call. */
#define REQUESTS_PER_SAMPLE 32

/* The blocks that the kernel would have on stock are a hashed set, emptied before it fills. */
#define MODEL_BITS (1 << 18)
#define MAX_MODEL_BLOCKS (MODEL_BITS / 16)

/*
 * Linux reads ahead of a block that follows this many cached ones, as far again, and marks
 * the first block of that.  When a marked block is read, it goes on in larger steps.
 */
#define MIN_HISTORY 2
#define MAX_KERNEL_READAHEAD 16

/* It also reads one block ahead of a block that follows the file's last read. */
#define RECENT_FILES 32

/* A statement's last stalls may be paid for by the next one, but no more than this. */
#define MAX_DEBT_NS (10 * (int64) MAX_STALL_NS)

static uint8 cached[MODEL_BITS / 8];
static uint8 marked[MODEL_BITS / 8];
static int model_blocks;
static uint32 last_read[RECENT_FILES];
static int64 waits_ns;

/* What other reads have lost by queueing behind ours.  The next blocks' savings pay for it. */
static int64 debt_ns;

static inline bool
has_bit(const uint8 *set, uint32 bit)
{
	return set[bit % MODEL_BITS / 8] & (1 << bit % 8);
}

static inline void
put_bit(uint8 *set, uint32 bit, bool value)
{
	set[bit % MODEL_BITS / 8] &= ~(1 << bit % 8);
	set[bit % MODEL_BITS / 8] |= value << bit % 8;
}

/* How many blocks in a row the kernel would have, next to this one. */
static uint32
cached_run(uint32 bit, int direction)
{
	int count = 0;

	while (count < MAX_KERNEL_READAHEAD && has_bit(cached, bit + (count + 1) * direction))
		count++;
	return count;
}

static void
read_window(uint32 first, uint32 blocks)
{
	if (blocks > 0 && !has_bit(cached, first))
		put_bit(marked, first, true);
	for (uint32 i = 0; i < Min(blocks, MAX_KERNEL_READAHEAD); i++)
		put_bit(cached, first + i, true);
	model_blocks += (int) blocks;
}

static bool
kernel_would_miss(Relation rel, BlockNumber block)
{
	uint32 file = murmurhash32(compat_filenode(rel));
	uint32 bit = file + block;
	bool follows = bit == last_read[file % RECENT_FILES] + 1;

	last_read[file % RECENT_FILES] = bit;
	if (model_blocks > MAX_MODEL_BLOCKS)
	{
		memset(cached, 0, sizeof(cached));
		memset(marked, 0, sizeof(marked));
		model_blocks = 0;
	}
	if (has_bit(cached, bit))
	{
		uint32 run = has_bit(marked, bit) ? cached_run(bit, 1) + 1 : 0;

		put_bit(marked, bit, false);
		read_window(bit + run, 2 * run);
		return false;
	}

	uint32 history = cached_run(bit, -1);

	put_bit(cached, bit, true);
	model_blocks++;
	read_window(bit + 1, history >= MIN_HISTORY ? 2 * history : follows);
	return true;
}

void
savings_begin(ColdShare *reads)
{
	*reads = (ColdShare){.device_blocks = readahead_device_blocks()};
}

/* Returns false if the kernel would have read the block ahead by itself. */
bool
savings_note_request(ColdShare *reads, Relation rel, BlockNumber block)
{
	reads->requested++;
	return !readahead_kernel_caches() || kernel_would_miss(rel, block);
}

static double
cold_share(ColdShare *reads)
{
	if (!readahead_kernel_caches())
		return 1;
	if (reads->requested >= (reads->known ? REQUESTS_PER_SAMPLE : 1))
	{
		int64 blocks = readahead_device_blocks();

		*reads = (ColdShare){
			.share = Min((double) (blocks - reads->device_blocks) / reads->requested, 1.0),
			.known = true,
			.device_blocks = blocks,
		};
	}
	return reads->share;
}

/* What stock PostgreSQL would have waited for a block that was requested and has been used. */
int64
savings_of_block(const Prefetcher *prefetcher, ColdShare *reads, const Target *target)
{
	int64 latency_ns = readahead_latency(&target->ticket);
	int64 stall_ns = prefetcher->policy.stall_ns;
	int overlap =
		prefetcher->kind == WORK_BITMAP_SCANS ? readahead_stock_depth(prefetcher->rel) : 1;

	if (!target->stock_waits)
		return 0;

	/* Both are from a few reads, and a busy moment can only have made those slower. */
	if (latency_ns == 0 || (stall_ns < latency_ns && 2 * stall_ns > latency_ns))
		latency_ns = stall_ns;

	int64 saved_ns = (int64) ((double) latency_ns * cold_share(reads) / overlap);
	int64 paid_ns = Min(debt_ns, saved_ns);

	debt_ns -= paid_ns;
	return saved_ns - paid_ns;
}

/* The total that savings_note_wait() has returned. */
int64
savings_waits_so_far(void)
{
	return waits_ns;
}

/*
 * Takes something that has waited for "ns", and began when savings_waits_so_far() was
 * "waits_before".  Returns the part that no prefetcher within it has counted.
 */
int64
savings_note_wait(int64 ns, int64 waits_before)
{
	ns = Max(ns - (waits_ns - waits_before), 0);
	waits_ns += ns;
	return ns;
}

/*
 * Like savings_note_wait(), for a step of "step_ns" that has waited "wait_ns" for blocks
 * that nobody requested.  The time that those spent behind our requests is a debt.
 */
int64
savings_note_stall(int64 step_ns, int64 wait_ns, int64 blocks, int64 waits_before)
{
	int64 own_ns = Min(step_ns - (waits_ns - waits_before), blocks * MAX_STALL_NS);

	debt_ns = Min(debt_ns + readahead_time_in_queue(own_ns, blocks), MAX_DEBT_NS);
	return savings_note_wait(wait_ns, waits_before);
}
