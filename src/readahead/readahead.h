/*
 * readahead.h
 *	  "Have these blocks in memory soon", for each I/O mode.
 *
 * A request is only a hint: the caller still reads every block with
 * ReadBuffer(), and holds no pin on account of this layer.  See README.md.
 */
#ifndef FURROW_READAHEAD_H
#define FURROW_READAHEAD_H

#include "storage/block.h"
#include "utils/relcache.h"

/* Requests are sorted and merged in batches of at most this many blocks. */
#define READAHEAD_BATCH 32

typedef struct Readahead Readahead;

typedef enum RequestResult
{
	REQUEST_NEEDLESS, /* in the pool, or asked for already */
	REQUEST_MADE,
	REQUEST_DUPLICATES_KERNEL /* made, though the kernel would probably have read it ahead itself */
} RequestResult;

extern bool readahead_possible(Relation rel);
extern bool readahead_would_hide_damage(void);
extern bool readahead_kernel_caches(void);
extern int readahead_max_blocks(Relation rel);

extern Readahead *readahead_begin(Relation rel);
extern void readahead_use_ring(Readahead *ra, int blocks);
extern int readahead_room(const Readahead *ra, int wanted);
extern int readahead_range(Readahead *ra, BlockNumber first, int count);
extern RequestResult readahead_request(Readahead *ra, BlockNumber block);
extern void readahead_submit(Readahead *ra);
extern void readahead_await(Readahead *ra, BlockNumber block);
extern int64 readahead_waits_saved(Readahead *ra);
extern void readahead_end(Readahead *ra);

#endif /* FURROW_READAHEAD_H */
