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
#define ADVICE_SLOTS 2048

/*
 * A rough model of Linux's own read-ahead, for saves_a_wait().  It starts at a block
 * that follows a cached one, and reads KERNEL_WINDOW blocks from there.  It works
 * only upward, so we expect it only within KERNEL_REACH blocks of the highest block
 * requested so far.
 */
#define KERNEL_WINDOW 32
#define KERNEL_REACH 128

/* From this many blocks on, the time of a read depends on its size as well as on the latency. */
#define LARGE_READ_BLOCKS 4

/*
 * Up to this many reads of one process hardly queue behind each other, as when each
 * of a statement's readers has one in flight.  See ReadTicket.crowded.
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

/* A block that has been requested, and whose read has not been started yet. */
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
static uint64 recent_advice[ADVICE_SLOTS];
static TimestampTz recent_statement;

/* Identifies a block among those of all files.  Keys sort by file and then by block. */
static inline uint64
advice_key(Oid filenode, BlockNumber block)
{
	return (uint64) filenode << 32 | block;
}

/* Returns the one entry of recent_advice in which this block can be. */
static inline uint64 *
advice_slot(Oid filenode, BlockNumber block)
{
	/* The odd factor keeps the first blocks of files with consecutive numbers apart. */
	return &recent_advice[(filenode * 613 + block) % ADVICE_SLOTS];
}

/* Has this statement requested the block lately?  A collision can make us forget that. */
static inline bool
was_advised(Oid filenode, BlockNumber block)
{
	return *advice_slot(filenode, block) == advice_key(filenode, block);
}

/*
 * Returns true under buffered I/O, where reads go through the kernel's page cache,
 * and false under direct I/O.
 */
bool
readahead_kernel_caches(void)
{
	return !compat_direct_io();
}

/*
 * Returns false if the relation's effective_io_concurrency is 0, or under direct I/O
 * on a server without AIO.  If "rel" is NULL, only the second is tested.
 */
bool
readahead_possible(Relation rel)
{
	if (rel != NULL && get_tablespace_io_concurrency(rel->rd_rel->reltablespace) == 0)
		return false;
	return readahead_kernel_caches() || HAVE_AIO;
}

/*
 * Returns true if zero_damaged_pages or ignore_checksum_failure is on.  A read then
 * lets a damaged page into the buffer pool, which must happen only to pages that a
 * query really asks for.  So while this is true, callers must make no request and
 * read no page early themselves.
 */
bool
readahead_would_hide_damage(void)
{
	return zero_damaged_pages || ignore_checksum_failure;
}

/*
 * Returns how many blocks a reader may have read ahead and not yet used, before they
 * would evict each other.  "rel" may be NULL, which stands for any relation in shared
 * buffers.
 */
int
readahead_max_blocks(Relation rel)
{
	return readahead_kernel_caches() ? INT_MAX : pool_max_blocks(rel);
}

/*
 * Makes a reader in the current memory context.  The caller must see to it that
 * readahead_end() is called, also after an error.
 */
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

/*
 * Under direct I/O, makes the reader's reads go through a ring of about this many
 * buffers, so that a pass over a large table does not evict the rest of the pool.
 */
void
readahead_use_ring(Readahead *ra, int blocks)
{
	if (ra->into_pool)
		ra->ring = pool_make_ring(blocks);
}

/*
 * Makes the reader take its share of furrow.max_prefetch_reads instead of the
 * measured depth.  This is for furrow.debug_force_prefetch.
 */
void
readahead_use_max_depth(Readahead *ra)
{
	ra->at_max_depth = true;
}

/*
 * Declares that on a device with at least this unloaded latency, the reader will stay
 * ahead of the kernel's own read-ahead.  Its requests for ascending blocks then count
 * as saving a wait, where they would otherwise count as REQUEST_DUPLICATES_KERNEL.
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

/*
 * Returns true if the kernel's own read-ahead would serve a run of ascending blocks
 * as well as this reader, so that the caller need not request them.
 */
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

/* Renews the reader's share of one device, within what the io_method can use. */
static void
update_share(const Readahead *ra, DeviceQueue *queue)
{
	governor_update_share(&queue->share);
	if (ra->at_max_depth)
		queue->share.reads = Max(governor_max_depth / queue->share.readers, 1);
	else if (ra->into_pool)
		queue->share.reads = Min(queue->share.reads, pool_max_reads(queue->share.readers));
}

/*
 * Returns the reader's DeviceQueue for the relation's tablespace.  A new one is made
 * in the current memory context, which must be the reader's.
 */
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

/* Returns the reader's ReadFile for the relation, and makes it if there is none. */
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

/*
 * Returns true if the caller would have had to wait for this block without our
 * request, and false if the kernel's read-ahead would probably have brought it in
 * time.  Of the blocks that the kernel would bring, one in each KERNEL_WINDOW still
 * counts as a wait.  Call this once for each request, since it advances the model.
 */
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

/*
 * Inserts a block into the sorted batch, which must have room, and updates the number
 * of reads that the batch will make.  Returns false if the block is there already.
 */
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
 * Requests a block of the relation's main fork, and returns what came of that.  A
 * block beyond the end of the file is ignored, and reported as REQUEST_IN_POOL.
 *
 * The read starts once the batch is full, or at readahead_submit(), and then fills in
 * *ticket unless that is NULL.  Until then the caller must keep "rel" open, and must
 * not move or free the ticket.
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

/* Starts the reads of all pending blocks, merging each run of consecutive ones. */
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

/*
 * Requests "count" consecutive blocks and starts their reads.  Returns how many of
 * them come from the device, and not from the buffer pool or the kernel's cache.
 */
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

/*
 * Returns how many of "wanted" blocks can be requested now, in reads of full size,
 * without waiting for earlier reads to release their pins.  Under buffered I/O that
 * is all of them.
 */
int
readahead_room(Relation rel, int wanted)
{
	return readahead_kernel_caches() ? wanted : pool_room(rel, wanted);
}

/*
 * Returns the reader's share of the relation's device, and leaves it to the caller to
 * renew that with governor_update_group_share().  This is for the members of a
 * convoy, which count as one reader together.  Call it before any request.
 */
DeviceShare *
readahead_group_share(Readahead *ra, Relation rel)
{
	ra->in_group = true;
	return &find_file(ra, rel)->queue->share;
}

/* The part of the share that no read in flight or pending takes up.  It can be negative. */
static inline int64
free_reads(const DeviceQueue *queue)
{
	return queue->share.reads - (int64) (queue->started - queue->arrived) - queue->pending;
}

/*
 * Renews the reader's shares, and returns true if enough of each is free to make a
 * batch of requests.  Call it before each batch.  We wait until a quarter of the
 * share is free, because only blocks of the same batch can be merged into one read.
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

/* Returns true if one more request would keep the reader within its share of each device. */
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

/*
 * Returns true if the ticket's read is known to be complete, or has been in flight
 * for the device's unloaded latency.  The caller can then read the block with little
 * or no wait.
 */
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

/*
 * Under direct I/O, waits for our read of a requested block, and counts the wait as
 * I/O time.  Call it just before reading the block.
 */
void
readahead_await(Readahead *ra, BlockNumber block)
{
	if (ra->into_pool)
		pool_await(ra, block);
}

/*
 * Reports that the caller has just read the ticket's block.  That read and the
 * reader's earlier ones on the device no longer count against its share, and the
 * governor may get a sample.  "waited" says that the caller had to wait for the
 * block, so that the read has taken from its start until now.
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

	/* It queued behind our other readers, but the governor would take it for an unloaded read. */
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

/*
 * Reports that the caller will not read the blocks that it has requested, as after a
 * rescan.  Their reads no longer count against its share.
 */
void
readahead_forget(Readahead *ra)
{
	ListCell *cell;

	/*
	 * Another process of a parallel query may be asleep on one of our reads, and we may soon
	 * wait for that process.  See others_sleep_on() in pool.c.
	 */
	if (ra->into_pool && IsInParallelMode())
		pool_await_all(ra);
	foreach(cell, ra->queues)
		((DeviceQueue *) lfirst(cell))->arrived = ((DeviceQueue *) lfirst(cell))->started;
}

/*
 * Returns how many waits for the device the requests since the last call have saved.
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
 * The process has just waited "ns" for that many blocks, which it had not requested.
 * Returns how much of that time they spent queued behind its own read-ahead.  All its
 * earlier reads count as complete afterwards.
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

/* Returns how many reads PostgreSQL's own bitmap heap scan of this table keeps in flight. */
int
readahead_stock_depth(Relation rel)
{
	return compat_bitmap_reads_in_flight(get_tablespace_io_concurrency(rel->rd_rel->reltablespace));
}
