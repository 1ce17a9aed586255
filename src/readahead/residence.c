/*
 * residence.c
 *	  Looks a block up in the buffer pool, without pinning or counting it.
 *
 * Every answer may be out of date by the time that the caller has it.
 */
#include "postgres.h"

#include "common/compat.h"
#include "readahead/residence.h"
#include "storage/bufmgr.h"

/* Returns the state word of the block's buffer, or 0 if it has none. */
static uint64
buffer_state(Relation rel, BlockNumber block)
{
	/*
	 * The table of local buffers is private to the server.  This looks in it,
	 * and for a block that is not there also advises the kernel.
	 */
	if (RelationUsesLocalBuffers(rel))
	{
		Buffer buffer = PrefetchBuffer(rel, MAIN_FORKNUM, block).recent_buffer;

		return BufferIsValid(buffer) ? compat_buffer_state(GetLocalBufferDescriptor(-buffer - 1))
									 : 0;
	}

	BufferTag tag;

	compat_init_buffer_tag(tag, rel, block);

	uint32 hash = BufTableHashCode(&tag);
	LWLock *partition = BufMappingPartitionLock(hash);

	LWLockAcquire(partition, LW_SHARED);
	int id = BufTableLookup(&tag, hash);
	uint64 state = id >= 0 ? compat_buffer_state(GetBufferDescriptor(id)) : 0;
	LWLockRelease(partition);

	return state;
}

/*
 * Tells whether a block of the relation's main fork is in the buffer pool.  Takes a
 * buffer mapping lock for a moment.
 */
Residence
residence_of(Relation rel, BlockNumber block)
{
	uint64 state = buffer_state(rel, block);

	if (state & BM_VALID)
		return BLOCK_PRESENT;
	return state & BM_TAG_VALID ? BLOCK_ARRIVING : BLOCK_ABSENT;
}

/* The usage count of the block's buffer, or 0 if it has none. */
int
residence_usage(Relation rel, BlockNumber block)
{
	return (int) BUF_STATE_GET_USAGECOUNT(buffer_state(rel, block));
}

/*
 * Returns true if anyone has pinned the block since residence_usage() returned
 * "usage_before".  Each pin raises the usage count.  At its maximum we cannot tell,
 * and say yes, since only a block that is in demand gets there.
 */
bool
residence_was_pinned(Relation rel, BlockNumber block, int usage_before)
{
	int usage = residence_usage(rel, block);

	return usage > usage_before || usage == BM_MAX_USAGE_COUNT;
}
