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

/* Neighbouring blocks count as one read up to this many, which is the default io_combine_limit. */
#define BLOCKS_PER_READ 16

/* One reader: a scan or another consumer, with all the files that it reads ahead in. */
typedef struct Readahead Readahead;

typedef enum RequestResult
{
	REQUEST_IN_POOL,		  /* there is nothing to read */
	REQUEST_UNDER_WAY,		  /* somebody has asked for it already */
	REQUEST_MADE,			  /* its read starts at the next readahead_submit(), at the latest */
	REQUEST_DUPLICATES_KERNEL /* made, though the kernel would probably have read it ahead itself */
} RequestResult;

/* Identifies the read that brings a block.  It is filled in when that read starts. */
typedef struct ReadTicket
{
	struct DeviceQueue *queue; /* NULL if this reader has made no request for the block */
	uint64 number;			   /* of the read, among the reader's on that device */
	uint64 process_number;	   /* and among those of all the process's readers */
	int64 started_ns;
	int in_flight; /* the reader's reads at that time, this one included */
	bool large;	   /* it brings several blocks */
	bool crowded;  /* it was the reader's only one, but the process had many others in flight */
} ReadTicket;

extern bool readahead_possible(Relation rel);
extern bool readahead_would_hide_damage(void);
extern bool readahead_kernel_caches(void);
extern int readahead_max_blocks(Relation rel);

extern Readahead *readahead_begin(void);
extern void readahead_use_ring(Readahead *ra, int blocks);
extern void readahead_use_max_depth(Readahead *ra);
extern void readahead_outrun_kernel(Readahead *ra, int64 latency_ns);
extern bool readahead_kernel_suffices(const Readahead *ra);
extern void readahead_end(Readahead *ra);

/* Making requests */
extern RequestResult readahead_request(Readahead *ra, Relation rel, BlockNumber block,
									   ReadTicket *ticket);
extern void readahead_submit(Readahead *ra);
extern int readahead_range(Readahead *ra, Relation rel, BlockNumber first, int count);
extern int readahead_room(Relation rel, int wanted);

/* Keeping to the reader's share of each device */
extern struct DeviceShare *readahead_group_share(Readahead *ra, Relation rel);
extern bool readahead_start_batch(Readahead *ra);
extern bool readahead_has_room(const Readahead *ra);
extern bool readahead_is_due(const ReadTicket *ticket);
extern void readahead_await(Readahead *ra, BlockNumber block);
extern void readahead_arrived(const ReadTicket *ticket, bool waited);
extern void readahead_forget(Readahead *ra);

/* What the requests were worth */
extern int64 readahead_waits_saved(Readahead *ra);
extern int64 readahead_latency(const ReadTicket *ticket);
extern int64 readahead_time_in_queue(int64 ns, int64 blocks);
extern int64 readahead_device_blocks(void);
extern int readahead_stock_depth(Relation rel);

#endif /* FURROW_READAHEAD_H */
