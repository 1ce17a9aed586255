/*
 * readahead.c
 *	  Turns a stream of wanted blocks into few, large reads.
 *
 * Blocks that are cached or were just asked for are dropped.  The rest are
 * collected, sorted and merged into ranges, so that descending and nearly
 * sorted streams get reads as large as an ascending one.
 */
#include "postgres.h"

#include "common/compat.h"
#include "readahead/methods.h"
#include "storage/bufmgr.h"
#include "utils/spccache.h"

/*
 * Size of the direct-mapped table of recent requests.  The kernel's cache is
 * invisible to us, so under buffered I/O nothing else stops a repeat.  Under
 * direct I/O we ask the pool, which also knows what it has evicted since.
 */
#define RECENT_BLOCKS 2048

/*
 * A rough model of the kernel's own read-ahead: it starts at a block that
 * follows a cached one, takes this many with it, and works only upward, near
 * the highest block so far.
 */
#define KERNEL_WINDOW 32
#define KERNEL_REACH 128

struct Readahead
{
	Relation rel;
	bool into_pool;
	BufferAccessStrategy ring;
	int64 waits_saved;		  /* at most, since the last readahead_waits_saved() */
	int64 process_reads;	  /* advice_device_reads() at that time */
	BlockNumber highest;	  /* of the blocks requested */
	BlockNumber kernel_start; /* where the kernel would last have started to read ahead */
	int kernel_blocks;		  /* requests that it would have met, since one counted as a wait */
	int npending;
	BlockNumber pending[READAHEAD_BATCH]; /* ascending */
	BlockNumber recent[RECENT_BLOCKS];
};

/* Does a block that is not in the buffer pool come through the kernel's cache? */
bool
readahead_kernel_caches(void)
{
	return !compat_direct_io();
}

/* Can and may this table be read ahead, under the present settings? */
bool
readahead_possible(Relation rel)
{
	if (get_tablespace_io_concurrency(rel->rd_rel->reltablespace) == 0)
		return false;
	return readahead_kernel_caches() || HAVE_AIO;
}

/*
 * Under these settings a read lets a damaged page into the pool, zeroed or as
 * it is.  That is only for pages that a query really asks for, so callers make
 * no request and read nothing ahead themselves while this is true.
 */
bool
readahead_would_hide_damage(void)
{
	return zero_damaged_pages || ignore_checksum_failure;
}

/* How many blocks can be read ahead without pushing each other out of memory. */
int
readahead_max_blocks(Relation rel)
{
	return readahead_kernel_caches() ? INT_MAX : pool_max_blocks(rel);
}

/* The caller keeps the table open for as long as it makes requests. */
Readahead *
readahead_begin(Relation rel)
{
	Readahead *ra = palloc(sizeof(Readahead));

	ra->rel = rel;
	ra->into_pool = !readahead_kernel_caches();
	ra->ring = NULL;
	ra->waits_saved = 0;
	ra->process_reads = ra->into_pool ? 0 : advice_device_reads();
	ra->highest = ra->kernel_start = ra->kernel_blocks = 0;
	ra->npending = 0;
	for (int i = 0; i < RECENT_BLOCKS; i++)
		ra->recent[i] = InvalidBlockNumber;
	return ra;
}

/* Makes the reads recycle about this many buffers, and leave the rest of the pool alone. */
void
readahead_use_ring(Readahead *ra, int blocks)
{
	if (ra->into_pool)
		ra->ring = pool_make_ring(blocks);
}

/* How many of "wanted" blocks can be started now, in large reads and without waiting. */
int
readahead_room(const Readahead *ra, int wanted)
{
	return ra->into_pool ? pool_room(ra->rel, wanted) : wanted;
}

/* Is the block in the buffer pool or on its way?  Neither pins nor counts it. */
static bool
block_is_in_pool(Relation rel, BlockNumber block)
{
	/*
	 * The table of local buffers is private to the server.  This looks in
	 * it, and under buffered I/O gives advice that we shall repeat.
	 */
	if (RelationUsesLocalBuffers(rel))
		return BufferIsValid(PrefetchBuffer(rel, MAIN_FORKNUM, block).recent_buffer);

	BufferTag tag;

	compat_init_buffer_tag(tag, rel, block);

	uint32 hash = BufTableHashCode(&tag);
	LWLock *partition = BufMappingPartitionLock(hash);

	LWLockAcquire(partition, LW_SHARED);
	bool found = BufTableLookup(&tag, hash) >= 0;
	LWLockRelease(partition);

	return found;
}

/* Would the caller have waited for this block, had it not asked? */
static bool
saves_a_wait(Readahead *ra, BlockNumber block)
{
	if (ra->into_pool)
		return true;

	ra->highest = Max(ra->highest, block);
	if (ra->highest - block > KERNEL_REACH)
		return true;
	if (ra->recent[(block - 1) % RECENT_BLOCKS] == block - 1)
		ra->kernel_start = block;
	if (block - ra->kernel_start >= KERNEL_WINDOW)
		return true;

	ra->kernel_blocks = (ra->kernel_blocks + 1) % KERNEL_WINDOW;
	return ra->kernel_blocks == 0;
}

/* Asks for a block.  Its read starts once the batch is full, or at readahead_submit(). */
RequestResult
readahead_request(Readahead *ra, BlockNumber block)
{
	BlockNumber *recent = &ra->recent[block % RECENT_BLOCKS];

	Assert(!readahead_would_hide_damage());

	if (*recent == block && !ra->into_pool)
		return REQUEST_NEEDLESS;
	*recent = block;
	if (block_is_in_pool(ra->rel, block))
		return REQUEST_NEEDLESS;

	int place = ra->npending;

	while (place > 0 && ra->pending[place - 1] > block)
		place--;
	if (place > 0 && ra->pending[place - 1] == block)
		return REQUEST_NEEDLESS;
	memmove(&ra->pending[place + 1], &ra->pending[place],
			sizeof(BlockNumber) * (ra->npending - place));
	ra->pending[place] = block;

	if (++ra->npending == READAHEAD_BATCH)
		readahead_submit(ra);

	if (!saves_a_wait(ra, block))
		return REQUEST_DUPLICATES_KERNEL;
	ra->waits_saved++;
	return REQUEST_MADE;
}

/* Starts reading all that has been requested. */
void
readahead_submit(Readahead *ra)
{
	BlockRange ranges[READAHEAD_BATCH];
	int nranges = 0;

	if (ra->npending == 0)
		return;

	for (int i = 0; i < ra->npending; i++)
	{
		BlockNumber block = ra->pending[i];

		if (i == 0 || block != ra->pending[i - 1] + 1)
			ranges[nranges++].first = block;
		ranges[nranges - 1].count = (int) (block - ranges[nranges - 1].first) + 1;
	}
	ra->npending = 0;

	if (ra->into_pool)
		pool_start(ra, ra->rel, ra->ring, ranges, nranges);
	else
		advice_give(ra->rel, ranges, nranges);
}

/* Starts reading a run of blocks, and returns how many of them come from the device. */
int
readahead_range(Readahead *ra, BlockNumber first, int count)
{
	int64 before = ra->into_pool ? 0 : advice_device_reads();
	int requested = 0;

	for (int i = 0; i < count; i++)
		requested += readahead_request(ra, first + i) != REQUEST_NEEDLESS;
	readahead_submit(ra);
	return ra->into_pool ? requested : (int) Min(requested, advice_device_reads() - before);
}

/* Call this before reading a requested block, so that the wait is timed as I/O. */
void
readahead_await(Readahead *ra, BlockNumber block)
{
	if (ra->into_pool)
		pool_await(ra, block);
}

/*
 * How many waits for the device the requests since the last call have saved.
 * Under buffered I/O this is an estimate, and takes a system call.
 */
int64
readahead_waits_saved(Readahead *ra)
{
	int64 reads = ra->waits_saved;

	ra->waits_saved = 0;
	if (reads > 0 && !ra->into_pool)
	{
		int64 before = ra->process_reads;

		ra->process_reads = advice_device_reads();
		reads = Min(reads, ra->process_reads - before);
	}
	return reads;
}

/* Waits for reads in flight and frees "ra".  Safe during abort, with the table closed. */
void
readahead_end(Readahead *ra)
{
	if (ra->into_pool)
		pool_await_all(ra);
	FreeAccessStrategy(ra->ring);
	pfree(ra);
}
