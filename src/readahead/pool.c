/*
 * pool.c
 *	  Read-ahead under direct I/O: start reads into the buffer pool.
 *
 * We start each read and drop our pins at once.  The AIO subsystem keeps a
 * pin of its own until the read completes, after which the page is simply in
 * the pool.  So a finished read cannot hold up VACUUM or pruning, and a failed
 * one leaves an invalid buffer, which whoever needs it reads again and
 * reports in the usual way.
 *
 * Reads in flight are listed for the backend as a whole, because the limit on
 * pins is the backend's.  The list also outlives any query, as it must: the
 * server writes each read's result into it.
 */
#include "postgres.h"

#include "common/compat.h"
#include "readahead/methods.h"

#if HAVE_AIO

#include "lib/ilist.h"
#include "miscadmin.h"
#include "storage/aio_internal.h"
#include "storage/buf_internals.h"
#include "storage/io_worker.h"
#include "storage/proclist.h"
#include "utils/memutils.h"

/* One read, from its start until pool_finish().  The struct is then kept for reuse. */
typedef struct PoolRead
{
	dlist_node link;
	const Readahead *owner;
	ReadBuffersOperation operation;
	bool in_batch;						  /* it was started since pool_enter_batch() */
	Buffer buffers[MAX_IO_COMBINE_LIMIT]; /* not pinned by us */
} PoolRead;

static dlist_head in_flight = DLIST_STATIC_INIT(in_flight); /* oldest first */
static dlist_head spare = DLIST_STATIC_INIT(spare);
static int reads_in_flight;
static int blocks_in_flight;

/*
 * Returns how many blocks a reader may have read ahead and not yet used.  "rel" may
 * be NULL, which stands for any relation in shared buffers.
 *
 * An unpinned page survives about one turn of the clock sweep.  If each busy backend
 * is ahead by twice its share of the pool, few pages are evicted before use.  The
 * result is 0 if the pool is so small that this backend may pin no more buffers.
 */
int
pool_max_blocks(Relation rel)
{
	if (rel != NULL && RelationUsesLocalBuffers(rel))
		return (int) GetLocalPinLimit() / 2;
	return GetAdditionalPinLimit() > 0 ? (int) GetPinLimit() * 2 : 0;
}

/*
 * Returns the most reads that each of "readers" should have in flight under this
 * io_method.
 *
 * Only io_method = worker sets a limit.  An I/O worker makes one read at a time, so
 * two reads for each keep them all busy.  With as many readers as workers, the
 * readers do better by making one read each themselves.
 */
int
pool_max_reads(int readers)
{
	if (io_method != IOMETHOD_WORKER)
		return INT_MAX;
	return readers < compat_io_workers() ? 2 * compat_io_workers() / readers : 1;
}

/* Makes a buffer access strategy whose ring has about this many buffers. */
BufferAccessStrategy
pool_make_ring(int blocks)
{
	return GetAccessStrategyWithSize(BAS_BULKREAD, blocks * (BLCKSZ / 1024));
}

/* The blocks that this backend may have in flight. */
static int
pool_share(Relation rel)
{
	return (int) (RelationUsesLocalBuffers(rel) ? GetLocalPinLimit() / 2 : GetAdditionalPinLimit());
}

/*
 * Waits for a read unless it has completed, and takes it off the list of reads in
 * flight.  The wait is counted as read time in the I/O statistics.
 */
static void
pool_finish(PoolRead *read)
{
	ReadBuffersOperation *operation = &read->operation;

	if (!pgaio_wref_check_done(&operation->io_wref))
	{
		instr_time start = pgstat_prepare_io_time(track_io_timing);
		bool temp = operation->persistence == RELPERSISTENCE_TEMP;

		pgaio_submit_staged();
		pgaio_wref_wait(&operation->io_wref);
		pgstat_count_io_op_time(temp ? IOOBJECT_TEMP_RELATION : IOOBJECT_RELATION,
								IOContextForStrategy(operation->strategy), IOOP_READ, start, 0, 0);
	}

	reads_in_flight--;
	blocks_in_flight -= operation->nblocks;
	dlist_delete(&read->link);
	dlist_push_head(&spare, &read->link);
}

/*
 * Returns how many of "wanted" blocks can be started now, in reads of full size,
 * without waiting for an earlier read.  Removes the completed reads from the list
 * first.
 */
int
pool_room(Relation rel, int wanted)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &in_flight)
	{
		PoolRead *read = dlist_container(PoolRead, link, iter.cur);

		if (pgaio_wref_check_done(&read->operation.io_wref))
			pool_finish(read);
	}

	int share = pool_share(rel);
	int size = Min(Min(io_combine_limit, share), wanted);

	if (size == 0)
		return 0;

	int reads =
		Min(Min(share - blocks_in_flight, wanted) / size, io_max_concurrency - reads_in_flight);

	return Max(reads, 0) * size;
}

/*
 * Waits for the oldest reads until another fits within this backend's limits on pins
 * and on concurrent I/O.  Returns how many of "wanted" blocks that read may have.
 */
static int
pool_make_room(Relation rel, int wanted)
{
	int share = pool_share(rel);
	int count = Min(Min(wanted, io_combine_limit), Max(share, 1));

	while (reads_in_flight > 0 &&
		   (reads_in_flight >= io_max_concurrency || blocks_in_flight + count > share))
		pool_finish(dlist_head_element(PoolRead, link, &in_flight));
	return count;
}

/*
 * Starts one read of up to "count" blocks from "first", and keeps no pin.  Returns
 * how many blocks StartReadBuffers() has accepted, which is fewer if it meets one
 * that is in the pool.
 */
static int
pool_start_one(const Readahead *owner, Relation rel, BufferAccessStrategy ring, BlockNumber first,
			   int count, int flags)
{
	if (dlist_is_empty(&spare))
	{
		PoolRead *fresh = MemoryContextAlloc(TopMemoryContext, sizeof(PoolRead));

		dlist_push_head(&spare, &fresh->link);
	}

	/* It stays on the spare list until the read has started, so that an error cannot leak it. */
	PoolRead *read = dlist_head_element(PoolRead, link, &spare);
	Buffer buffers[MAX_IO_COMBINE_LIMIT] = {InvalidBuffer};
	int accepted = count;

	read->operation = (ReadBuffersOperation){
		.rel = rel,
		.smgr = RelationGetSmgr(rel),
		.persistence = rel->rd_rel->relpersistence,
		.forknum = MAIN_FORKNUM,
		.strategy = ring,
	};

	/* A read that another backend has started is left to that backend. */
	if (StartReadBuffers(&read->operation, buffers, first, &accepted, flags) &&
		!compat_read_is_foreign(&read->operation))
	{
		/* io_method = sync reads only now.  We still gain one large read for many small. */
		if (io_method == IOMETHOD_SYNC)
			WaitReadBuffers(&read->operation);
		else
		{
			read->owner = owner;
			read->in_batch = true;
			memcpy(read->buffers, buffers, sizeof(Buffer) * read->operation.nblocks);
			dlist_delete(&read->link);
			dlist_push_tail(&in_flight, &read->link);
			reads_in_flight++;
			blocks_in_flight += read->operation.nblocks;
		}
	}

	/* A read that was cut short leaves pins beyond the accepted blocks too. */
	for (int i = 0; i < count && BufferIsValid(buffers[i]); i++)
		ReleaseBuffer(buffers[i]);
	read->operation.buffers = NULL;
	return accepted;
}

/*
 * Enters AIO's batch mode, which pool_start() needs.  Until pool_exit_batch(), reads
 * are only staged, so any code that waits must submit them first, as pool_finish()
 * does.
 */
void
pool_enter_batch(void)
{
	pgaio_enter_batchmode();
}

/* Is any process waiting on the condition variable? */
static bool
has_sleepers(ConditionVariable *variable)
{
	SpinLockAcquire(&variable->mutex);
	bool any = !proclist_is_empty(&variable->wakeup);
	SpinLockRelease(&variable->mutex);

	return any;
}

/*
 * Returns true if another process is asleep on one of the read's buffers or on its
 * I/O handle.  The caller must then wait for the read.
 *
 * A process that needs a block of a submitted read completes the read itself.  One
 * that came before the read was submitted sleeps instead, and under io_uring nothing
 * wakes it until we wait for the read.  We might never do so: the leader of a
 * parallel scan may be about to wait for that very process.
 */
static bool
others_sleep_on(PoolRead *read)
{
	if (io_method == IOMETHOD_WORKER || BufferIsLocal(read->buffers[0]))
		return false;
	for (int i = 0; i < read->operation.nblocks; i++)
	{
		if (has_sleepers(BufferDescriptorGetIOCV(GetBufferDescriptor(read->buffers[i] - 1))))
			return true;
	}
	return has_sleepers(&pgaio_ctl->io_handles[pgaio_wref_get_id(&read->operation.io_wref)].cv);
}

/*
 * Leaves batch mode, which submits the staged reads, and completes those of them that
 * another process is already waiting for.
 */
void
pool_exit_batch(void)
{
	dlist_mutable_iter iter;

	pgaio_exit_batchmode();
	dlist_foreach_modify(iter, &in_flight)
	{
		PoolRead *read = dlist_container(PoolRead, link, iter.cur);
		bool is_new = read->in_batch;

		read->in_batch = false;
		if (is_new && others_sleep_on(read))
			pool_finish(read);
	}
}

/*
 * Starts reading a range of blocks on behalf of "owner".  The caller must have called
 * pool_enter_batch().  "ring" may be NULL.  With "foreground", this backend makes the
 * reads itself instead of leaving them to an I/O worker.
 */
void
pool_start(const Readahead *owner, Relation rel, BufferAccessStrategy ring, BlockRange range,
		   bool foreground)
{
	int flags = foreground && io_method == IOMETHOD_WORKER ? READ_BUFFERS_SYNCHRONOUSLY : 0;

	for (int done = 0; done < range.count;)
		done += pool_start_one(owner, rel, ring, range.first + done,
							   pool_make_room(rel, range.count - done), flags);
}

/* Waits for the read of "owner" that includes this block number, if one is in flight. */
void
pool_await(const Readahead *owner, BlockNumber block)
{
	dlist_iter iter;

	dlist_foreach(iter, &in_flight)
	{
		PoolRead *read = dlist_container(PoolRead, link, iter.cur);

		if (read->owner == owner &&
			block - read->operation.blocknum < (BlockNumber) read->operation.nblocks)
		{
			pool_finish(read);
			return;
		}
	}
}

/*
 * Waits for all reads of "owner".  Every owner must call this in the end: io_uring
 * completes a read only when someone waits for it, so a forgotten one would keep its
 * buffers pinned.
 */
void
pool_await_all(const Readahead *owner)
{
	dlist_mutable_iter iter;

	/* This runs while an error is being cleaned up, too. */
	HOLD_INTERRUPTS();
	dlist_foreach_modify(iter, &in_flight)
	{
		PoolRead *read = dlist_container(PoolRead, link, iter.cur);

		if (read->owner == owner)
			pool_finish(read);
	}
	RESUME_INTERRUPTS();
}

#else /* !HAVE_AIO */

/* Such a server reads into its pool only by waiting, so these are never called. */
int
pool_max_blocks(Relation rel)
{
	pg_unreachable();
}

BufferAccessStrategy
pool_make_ring(int blocks)
{
	pg_unreachable();
}

int
pool_room(Relation rel, int wanted)
{
	pg_unreachable();
}

int
pool_max_reads(int readers)
{
	pg_unreachable();
}

void
pool_enter_batch(void)
{
	pg_unreachable();
}

void
pool_exit_batch(void)
{
	pg_unreachable();
}

void
pool_start(const Readahead *owner, Relation rel, BufferAccessStrategy ring, BlockRange range,
		   bool foreground)
{
	pg_unreachable();
}

void
pool_await(const Readahead *owner, BlockNumber block)
{
	pg_unreachable();
}

void
pool_await_all(const Readahead *owner)
{
	pg_unreachable();
}

#endif /* !HAVE_AIO */
