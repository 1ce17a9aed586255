/*
 * gain.h
 *	  Measures what prefetch would gain on the database's disk.
 */
#ifndef FURROW_CLI_GAIN_H
#define FURROW_CLI_GAIN_H

#include "check/timing.h"

typedef enum Outcome
{
	GAIN_SKIPPED,
	GAIN_MEASURED,
	GAIN_CACHED,
	GAIN_TOO_SMALL,		/* the tables that we can read */
	GAIN_TOO_FEW_READS, /* in the time allowed */
	GAIN_NO_CONNECTIONS
} Outcome;

typedef struct Gain
{
	Outcome outcome;
	Sample sample;
	Timing single;	/* one read at a time */
	Timing several; /* one for each connection */

	/* Only for GAIN_MEASURED. */
	double rate; /* reads a second from the device, with several in flight */
	double factor;
	bool is_lower_bound; /* the device kept up with all our connections */
} Gain;

extern Gain gain_measure(const char *avoided_tables);

#endif /* FURROW_CLI_GAIN_H */
