/*
 * readahead.c
 *	  Turns a stream of wanted blocks into few, large reads.
 *
 * Blocks that are cached or were just asked for are dropped.  The rest are
 * collected, sorted and merged into ranges, so that descending and nearly
 * sorted streams get reads as large as an ascending one.
 *
 * The kernel does not tell us when advice has been carried out.  So reads are
 * numbered as they start, and once the caller has had the block of one, all
 * those before it count as complete.  The rest are the reader's reads in
 * flight, which it keeps within the share that the governor gives it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/clock.h"
#include "common/compat.h"
#include "readahead/governor.h"
#include "readahead/methods.h"
#include "readahead/residence.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "utils/spccache.h"

/* Size of the table of recent advice.  It is twice the greatest furrow.prefetch_depth. */
#define RECENT_BLOCKS 2048

/*
 * A rough model of the kernel's own read-ahead: it starts at a block that
 * follows a cached one, takes this many with it, and works only upward, near
 * the highest block so far.
 */
#define KERNEL_WINDOW 32
#define KERNEL_REACH 128

/* From this many blocks on, the time of a read depends on its size as well as on the latency. */
#define LARGE_READ_BLOCKS 4

/* So many reads of one process hardly queue behind each other, as when each of its readers has one.
 */
#define FEW_READS 4

/*
 * A statement can have several readers, and each numbers only its own reads.  These number
 * all the process's.  A read that was waited for shows that the earlier ones have arrived.
 */
static uint64 process_started;
static uint64 process_arrived;
static int64 process_latency_ns; /* the unloaded latency where the last one went */

/* A reader's reads on one device. */
typedef struct DeviceQueue
{
	DeviceShare share;
	uint64 started; /* the number of the last read */
	uint64 arrived; /* that of the last one known to be complete */
	int pending;	/* reads that the blocks waiting for readahead_submit() will make */
} DeviceQueue;

/* What a reader knows of one relation's main fork. */
typedef struct ReadFile
{
	Oid filenode;
	Relation rel; /* valid only while the file has pending blocks */
	DeviceQueue *queue;
	BlockNumber nblocks;	  /* it has at least this many */
	BlockNumber last;		  /* the block last requested */
	BlockNumber highest;	  /* of the blocks requested */
	BlockNumber kernel_start; /* where the kernel would last have started to read ahead */
	int kernel_blocks;		  /* requests that it would have met, since one counted as a wait */
} ReadFile;

typedef struct PendingBlock
{
	ReadFile *file;
	BlockNumber block;
	ReadTicket *ticket; /* may be NULL */
} PendingBlock;

struct Readahead
{
	bool into_pool;
	bool at_max_depth;
	int64 outrun_from_ns; /* see readahead_outrun_kernel(); 0 for never */
	bool in_group;		  /* see readahead_group_share() */
	BufferAccessStrategy ring;
	List *files;
	List *queues;
	bool merging;		 /* the last request was for a neighbour of the one before */
	int64 waits_saved;	 /* at most, since the last readahead_waits_saved() */
	int64 process_reads; /* advice_device_reads() at that time */
	int npending;
	PendingBlock pending[READAHEAD_BATCH]; /* ascending within each file */
};

/*
 * The advice that this statement has given lately, direct-mapped.  The
 * kernel's cache is invisible to us, so nothing else stops a repeat, by the
 * same reader or by another that wants the same block.  Under direct I/O we
 * ask the pool instead, which also knows what it has evicted since.
 */
static uint64 recent_advice[RECENT_BLOCKS];
static TimestampTz recent_statement;

static inline uint64
advice_key(Oid filenode, BlockNumber block)
{
	return (uint64) filenode << 32 | block;
}

static inline uint64 *
advice_slot(Oid filenode, BlockNumber block)
{
	/* The odd factor keeps the first blocks of files with consecutive numbers apart. */
	return &recent_advice[(filenode * 613 + block) % RECENT_BLOCKS];
}

static inline bool
was_advised(Oid filenode, BlockNumber block)
{
	return *advice_slot(filenode, block) == advice_key(filenode, block);
}

/* Does a block that is not in the buffer pool come through the kernel's cache? */
bool
readahead_kernel_caches(void)
{
	return !compat_direct_io();
}

/* Can and may this relation be read ahead, under the present settings?  NULL stands for any. */
bool
readahead_possible(Relation rel)
{
	if (rel != NULL && get_tablespace_io_concurrency(rel->rd_rel->reltablespace) == 0)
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

/* How many blocks can be read ahead without pushing each other out of memory.  "rel" may be NULL.
 */
int
readahead_max_blocks(Relation rel)
{
	return readahead_kernel_caches() ? INT_MAX : pool_max_blocks(rel);
}

/* Makes a reader in the current memory context. */
Readahead *
readahead_begin(void)
{
	Readahead *ra = palloc0(sizeof(Readahead));

	ra->into_pool = !readahead_kernel_caches();
	ra->process_reads = ra->into_pool ? 0 : advice_device_reads();
	if (recent_statement != GetCurrentStatementStartTimestamp())
		memset(recent_advice, 0, sizeof(recent_advice));
	recent_statement = GetCurrentStatementStartTimestamp();
	return ra;
}

/* Makes the reads recycle about this many buffers, and leave the rest of the pool alone. */
void
readahead_use_ring(Readahead *ra, int blocks)
{
	if (ra->into_pool)
		ra->ring = pool_make_ring(blocks);
}

/* For tests: gives the reader its share of the server's bound, whatever the device can use. */
void
readahead_use_max_depth(Readahead *ra)
{
	ra->at_max_depth = true;
}

/*
 * On a device with at least this latency, the reader is going to take the place of
 * the kernel's read-ahead.  So each of its requests saves a wait, ascending or not.
 */
void
readahead_outrun_kernel(Readahead *ra, int64 latency_ns)
{
	ra->outrun_from_ns = latency_ns;
}

static inline bool
outruns_kernel(const Readahead *ra, const DeviceQueue *queue)
{
	return ra->outrun_from_ns > 0 && queue->share.latency_ns >= ra->outrun_from_ns;
}

/* Would the kernel read ahead of an ascending run as well as this reader? */
bool
readahead_kernel_suffices(const Readahead *ra)
{
	ListCell *cell;

	foreach(cell, ra->queues)
	{
		if (outruns_kernel(ra, lfirst(cell)))
			return false;
	}
	return !ra->into_pool;
}

/* Waits for reads in flight and frees "ra".  Safe during abort, with the relations closed. */
void
readahead_end(Readahead *ra)
{
	if (ra->into_pool)
		pool_await_all(ra);
	FreeAccessStrategy(ra->ring);
	list_free_deep(ra->files);
	list_free_deep(ra->queues);
	pfree(ra);
}

static void
update_share(const Readahead *ra, DeviceQueue *queue)
{
	governor_update_share(&queue->share);
	if (ra->at_max_depth)
		queue->share.reads = Max(governor_max_depth / queue->share.readers, 1);
	else if (ra->into_pool)
		queue->share.reads = Min(queue->share.reads, pool_max_reads(queue->share.readers));
}

static DeviceQueue *
find_queue(Readahead *ra, Relation rel)
{
	Device *device = governor_find_device(compat_tablespace(rel));
	ListCell *cell;

	foreach(cell, ra->queues)
	{
		if (((DeviceQueue *) lfirst(cell))->share.device == device)
			return lfirst(cell);
	}

	DeviceQueue *queue = palloc0(sizeof(DeviceQueue));

	queue->share.device = device;
	if (!ra->in_group)
		update_share(ra, queue);
	ra->queues = lappend(ra->queues, queue);
	return queue;
}

static ReadFile *
find_file(Readahead *ra, Relation rel)
{
	ListCell *cell;

	foreach(cell, ra->files)
	{
		if (((ReadFile *) lfirst(cell))->filenode == compat_filenode(rel))
			return lfirst(cell);
	}

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(ra));
	ReadFile *file = palloc0(sizeof(ReadFile));

	file->filenode = compat_filenode(rel);
	file->queue = find_queue(ra, rel);
	file->last = MaxBlockNumber;
	ra->files = lcons(file, ra->files);
	MemoryContextSwitchTo(caller);
	return file;
}

/* Would the caller have waited for this block, had it not asked? */
static bool
saves_a_wait(const Readahead *ra, ReadFile *file, BlockNumber block)
{
	if (ra->into_pool || outruns_kernel(ra, file->queue))
		return true;

	file->highest = Max(file->highest, block);
	if (file->highest - block > KERNEL_REACH)
		return true;
	if (was_advised(file->filenode, block - 1))
		file->kernel_start = block;
	if (block - file->kernel_start >= KERNEL_WINDOW)
		return true;

	file->kernel_blocks = (file->kernel_blocks + 1) % KERNEL_WINDOW;
	return file->kernel_blocks == 0;
}

static inline bool
is_pending_at(const Readahead *ra, int position, const ReadFile *file, BlockNumber block)
{
	return position >= 0 && position < ra->npending && ra->pending[position].file == file &&
		   ra->pending[position].block == block;
}

/* Puts a block into the batch.  Returns false if it is there already. */
static bool
add_pending(Readahead *ra, ReadFile *file, BlockNumber block, ReadTicket *ticket)
{
	uint64 key = advice_key(file->filenode, block);
	int position = ra->npending;

	while (position > 0 && advice_key(ra->pending[position - 1].file->filenode,
									  ra->pending[position - 1].block) > key)
		position--;
	if (is_pending_at(ra, position - 1, file, block))
		return false;

	int neighbours = is_pending_at(ra, position - 1, file, block - 1) +
					 is_pending_at(ra, position, file, block + 1);

	memmove(&ra->pending[position + 1], &ra->pending[position],
			sizeof(PendingBlock) * (ra->npending - position));
	ra->pending[position] = (PendingBlock){file, block, ticket};
	ra->npending++;

	file->queue->pending += 1 - neighbours;
	ra->merging = neighbours > 0 || block == file->last + 1 || block == file->last - 1;
	file->last = block;
	return true;
}

/*
 * Asks for a block.  Its read starts once the batch is full, or at
 * readahead_submit().  Until then the caller must keep "rel" open and
 * "ticket", which may be NULL, in place.
 */
RequestResult
readahead_request(Readahead *ra, Relation rel, BlockNumber block, ReadTicket *ticket)
{
	ReadFile *file = find_file(ra, rel);

	Assert(!readahead_would_hide_damage());
	Assert(BlockNumberIsValid(block));
	if (ticket != NULL)
		ticket->queue = NULL;

	/* A damaged index can name any block, and one in a missing segment would raise an error. */
	if (block >= file->nblocks)
		file->nblocks = RelationGetNumberOfBlocks(rel);
	if (block >= file->nblocks)
		return REQUEST_IN_POOL;

	Residence residence = residence_of(rel, block);

	if (residence == BLOCK_PRESENT)
		return REQUEST_IN_POOL;
	if (residence == BLOCK_ARRIVING || (!ra->into_pool && was_advised(compat_filenode(rel), block)))
		return REQUEST_UNDER_WAY;
	if (!add_pending(ra, file, block, ticket))
		return REQUEST_UNDER_WAY;
	file->rel = rel;
	*advice_slot(file->filenode, block) = advice_key(file->filenode, block);
	if (ra->npending == READAHEAD_BATCH)
		readahead_submit(ra);

	if (!saves_a_wait(ra, file, block))
		return REQUEST_DUPLICATES_KERNEL;
	ra->waits_saved++;
	return REQUEST_MADE;
}

/* Starts reading "count" consecutive blocks of the batch, and fills in their tickets. */
static void
start_range(Readahead *ra, const PendingBlock *blocks, int count)
{
	ReadFile *file = blocks[0].file;
	DeviceQueue *queue = file->queue;
	BlockRange range = {blocks[0].block, count};
	int64 now_ns = clock_ns();

	/* With one read at a time, there is nothing to gain from leaving it to another process. */
	if (ra->into_pool)
		pool_start(ra, file->rel, ra->ring, range, queue->share.reads == 1);
	else
		advice_give(file->rel, range);

	for (int i = 0; i < count; i++)
	{
		queue->started += i % BLOCKS_PER_READ == 0;
		process_started += i % BLOCKS_PER_READ == 0;
		if (blocks[i].ticket != NULL)
			*blocks[i].ticket = (ReadTicket){
				.queue = queue,
				.number = queue->started,
				.process_number = process_started,
				.started_ns = now_ns,
				.in_flight = (int) Min(queue->started - queue->arrived, GOVERNOR_MAX_DEPTH),
				.large = count >= LARGE_READ_BLOCKS,
				.crowded = queue->started - queue->arrived == 1 &&
						   process_started - process_arrived > FEW_READS,
			};
	}
	process_latency_ns = queue->share.latency_ns;
	queue->pending = 0;
}

/* Starts reading all that has been requested. */
void
readahead_submit(Readahead *ra)
{
	int npending = ra->npending;
	const PendingBlock *pending = ra->pending;

	if (npending == 0)
		return;
	ra->npending = 0;

	if (ra->into_pool)
		pool_enter_batch();
	for (int first = 0, end = 1; first < npending; end++)
	{
		if (end == npending || pending[end].file != pending[first].file ||
			pending[end].block != pending[end - 1].block + 1)
		{
			start_range(ra, &pending[first], end - first);
			first = end;
		}
	}
	if (ra->into_pool)
		pool_exit_batch();
}

/* Starts reading a run of blocks, and returns how many of them come from the device. */
int
readahead_range(Readahead *ra, Relation rel, BlockNumber first, int count)
{
	int64 before = ra->into_pool ? 0 : advice_device_reads();
	int requested = 0;

	for (int i = 0; i < count; i++)
		requested += readahead_request(ra, rel, first + i, NULL) >= REQUEST_MADE;
	readahead_submit(ra);
	return ra->into_pool ? requested : (int) Min(requested, advice_device_reads() - before);
}

/* How many of "wanted" blocks can be started now, in large reads and without waiting for pins. */
int
readahead_room(Relation rel, int wanted)
{
	return readahead_kernel_caches() ? wanted : pool_room(rel, wanted);
}

/*
 * The share of the relation's device, for a reader that is one of a group and
 * keeps it with governor_update_group_share().  Call this before any request.
 */
DeviceShare *
readahead_group_share(Readahead *ra, Relation rel)
{
	ra->in_group = true;
	return &find_file(ra, rel)->queue->share;
}

static inline int64
free_reads(const DeviceQueue *queue)
{
	return queue->share.reads - (int64) (queue->started - queue->arrived) - queue->pending;
}

/*
 * Is enough of the reader's share free to start a batch of requests?  Waiting
 * for a quarter of it gives neighbouring blocks a chance to merge.  This also
 * renews the share, so call it before each batch.
 */
bool
readahead_start_batch(Readahead *ra)
{
	bool enough = true;
	ListCell *cell;

	foreach(cell, ra->queues)
	{
		DeviceQueue *queue = lfirst(cell);

		update_share(ra, queue);
		enough &= free_reads(queue) >= Min(Max(queue->share.reads / 4, 1), BLOCKS_PER_READ);
	}
	return enough;
}

/* May the reader request another block? */
bool
readahead_has_room(const Readahead *ra)
{
	ListCell *cell;

	/* The next block is likely to join a read that is counted already. */
	if (ra->merging && ra->npending % BLOCKS_PER_READ != 0)
		return true;

	foreach(cell, ra->queues)
	{
		if (free_reads(lfirst(cell)) <= 0)
			return false;
	}
	return true;
}

/* Has the read been started, and for long enough that it is complete or soon will be? */
bool
readahead_is_due(const ReadTicket *ticket)
{
	const DeviceQueue *queue = ticket->queue;

	if (queue == NULL)
		return false;
	return ticket->number <= queue->arrived ||
		   (queue->share.latency_ns > 0 &&
			clock_ns() - ticket->started_ns >= queue->share.latency_ns);
}

/* Call this before reading a requested block, so that the wait is timed as I/O. */
void
readahead_await(Readahead *ra, BlockNumber block)
{
	if (ra->into_pool)
		pool_await(ra, block);
}

/*
 * The caller has just read the ticket's block.  "waited" says that it had to
 * wait for it, so that the read has taken from its start until now.
 */
void
readahead_arrived(const ReadTicket *ticket, bool waited)
{
	DeviceQueue *queue = ticket->queue;

	if (queue != NULL && waited)
		process_arrived = Max(process_arrived, ticket->process_number);
	if (queue == NULL || ticket->number <= queue->arrived)
		return;
	queue->arrived = ticket->number;

	/* The governor would take it for a read that had the device to itself. */
	if (ticket->crowded)
		return;

	/* Without a wait, all that a read can show is that the share is too small. */
	if (waited || 2 * ticket->in_flight > queue->share.reads)
		governor_report(queue->share.device,
						&(ReadSample){.latency_ns = Max(clock_ns() - ticket->started_ns, 1),
									  .in_flight = ticket->in_flight,
									  .large = ticket->large,
									  .waited = waited});
}

/* The caller will not read the blocks that it has requested, so they no longer hold it back. */
void
readahead_forget(Readahead *ra)
{
	ListCell *cell;

	/* The other processes of a parallel query may be waiting for them, and we soon for those. */
	if (ra->into_pool && IsInParallelMode())
		pool_await_all(ra);
	foreach(cell, ra->queues)
		((DeviceQueue *) lfirst(cell))->arrived = ((DeviceQueue *) lfirst(cell))->started;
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

/* The unloaded latency of the ticket's device, or 0 if that is not known. */
int64
readahead_latency(const ReadTicket *ticket)
{
	return ticket->queue != NULL ? ticket->queue->share.latency_ns : 0;
}

/*
 * The process has waited "ns" for some blocks that it had not requested.  Returns how much
 * of that it has spent behind its own requests.
 */
int64
readahead_time_in_queue(int64 ns, int64 blocks)
{
	bool had_company = process_started > process_arrived && process_latency_ns > 0;

	process_arrived = process_started;
	return had_company ? Max(ns - blocks * process_latency_ns, 0) : 0;
}

/* The blocks that the kernel has read from devices for this process so far. */
int64
readahead_device_blocks(void)
{
	return advice_device_reads();
}

/* How many reads the server's own bitmap scan of a table has in flight. */
int
readahead_stock_depth(Relation rel)
{
	return compat_bitmap_reads_in_flight(get_tablespace_io_concurrency(rel->rd_rel->reltablespace));
}
