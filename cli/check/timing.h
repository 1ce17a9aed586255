/*
 * timing.h
 *	  Has the server read blocks, and time each read.
 */
#ifndef FURROW_CLI_TIMING_H
#define FURROW_CLI_TIMING_H

#include "check/sample.h"

/* How long check waits for a lock that was free a moment ago, before it chooses again. */
#define LOCK_WAIT_MS 1000

typedef struct Timing
{
	int connections; /* the most that were reading at one moment */
	int reads;
	int waits;		/* the reads that were too slow to have come from memory */
	double latency; /* the median of those on the last connection, in seconds */
	double seconds; /* from the start of the first read to the end of the last */
} Timing;

extern Timing timing_run(Db **dbs, int ndbs, const Sample *sample, int first, int count,
						 double seconds);

#endif /* FURROW_CLI_TIMING_H */
