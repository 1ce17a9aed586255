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

extern bool readahead_possible(Relation rel);
extern bool readahead_would_hide_damage(void);
extern bool readahead_kernel_caches(void);
extern int readahead_max_blocks(Relation rel);

extern Readahead *readahead_begin(Relation rel);
extern bool readahead_request(Readahead *ra, BlockNumber block);
extern void readahead_submit(Readahead *ra);
extern void readahead_await(Readahead *ra, BlockNumber block);
extern int64 readahead_device_reads(Readahead *ra);
extern void readahead_end(Readahead *ra);

#endif /* FURROW_READAHEAD_H */
