/*
 * pace.h
 *	  Where a scan starts, whom it waits for and how long, as arithmetic.
 */
#ifndef FURROW_CONVOY_PACE_H
#define FURROW_CONVOY_PACE_H

#include "storage/block.h"

/* A scan reports and decides this often.  Stock starts scans at multiples of it too. */
#define STEP_BLOCKS 16

/* A scan that has not reported for this long is idle or blocked, and is ignored. */
#define IDLE_MS 200

#define NS_PER_MS INT64CONST(1000000)

/* What a scan tells the others.  They read it without a lock, one field at a time. */
typedef struct Report
{
	BlockNumber nblocks;
	BlockNumber position;
	BlockNumber remaining;
	BlockNumber requested; /* where its read-ahead has got to, or invalid */
	uint32 reported_ms;
	uint32 work_ns;	   /* for each block, apart from reading it and waiting */
	uint32 device_ns;  /* for each block, when the device set the pace; 0 if it has not */
	int32 query;	   /* the process that leads its query */
	uint64 counted_in; /* see fetch_renew_share(); a torn value miscounts one reader */
	bool cold;		   /* it has lately made reads that are worth sharing */
	bool hurried;	   /* it must not wait */
} Report;

/* The stretch of a table that stays in memory as a convoy passes, in blocks. */
typedef struct Window
{
	int size;
	int span;  /* from the front of the convoy back to its rear */
	int ahead; /* from the front on */
} Window;

/* What one scan makes of the others on its table. */
typedef struct Outlook
{
	int company;	   /* the scans of other queries */
	bool neighbours;   /* another scan is close by */
	bool strung_out;   /* its convoy's rear has fallen well behind the front */
	bool cold;		   /* it has company, and it or a neighbour is cold */
	int front;		   /* how far ahead the first of its convoy is */
	int requested;	   /* how far ahead the convoy has read */
	uint64 counted_in; /* the latest of its neighbours' */
	int64 wait_ns;	   /* how long those behind need to close up */
} Outlook;

/* What a scan may spend on waiting. */
typedef struct Budget
{
	int64 spare_ns;	  /* by how much it is ahead of a lone scan that waits for the device */
	int64 allowed_ns; /* its share of its running time */

	/* Since the device's speed was last judged. */
	int blocks;
	int64 busy_ns;
	int64 stalled_ns;
} Budget;

extern bool pace_is_crowd(int company, int processors);
extern Window pace_window(BlockNumber nblocks, int pool_blocks, bool kernel_caches);
extern int pace_request_end(BlockNumber position, int front, int reads, Window window);
extern const Report *pace_choose_rear(const Report *others, int count, int32 query, Window window);
extern Outlook pace_outlook(const Report *self, const Report *others, int count, Window window,
							double fraction);
extern void pace_account(Budget *budget, Report *self, int blocks, int64 busy_ns, int64 stalled_ns,
						 double fraction);
extern int pace_affordable_ms(const Budget *budget, int64 wanted_ns);
extern void pace_spend(Budget *budget, int64 waited_ns, double fraction);

/* How far a scan of "nblocks" blocks goes from one block to another. */
static inline int64
pace_distance(BlockNumber from, BlockNumber to, BlockNumber nblocks)
{
	if (to >= nblocks)
		return PG_UINT32_MAX; /* it never gets there */
	return to >= from ? to - from : (int64) nblocks - from + to;
}

#endif /* FURROW_CONVOY_PACE_H */
