/*
 * methods.h
 *	  The two ways to start a read early.  Private to src/readahead.
 */
#ifndef FURROW_READAHEAD_METHODS_H
#define FURROW_READAHEAD_METHODS_H

#include "readahead/readahead.h"
#include "storage/buf.h"

typedef struct BlockRange
{
	BlockNumber first;
	int count;
} BlockRange;

/* advice.c: into the kernel's page cache, under buffered I/O */
extern void advice_give(Relation rel, BlockRange range);
extern int64 advice_device_reads(void);

/* pool.c: into PostgreSQL's buffer pool, under direct I/O */
extern int pool_max_blocks(Relation rel);
extern BufferAccessStrategy pool_make_ring(int blocks);
extern int pool_room(Relation rel, int wanted);
extern int pool_max_reads(int readers);
extern void pool_enter_batch(void);
extern void pool_start(const Readahead *owner, Relation rel, BufferAccessStrategy ring,
					   BlockRange range, bool foreground);
extern void pool_exit_batch(void);
extern void pool_await(const Readahead *owner, BlockNumber block);
extern void pool_await_all(const Readahead *owner);

#endif /* FURROW_READAHEAD_METHODS_H */
