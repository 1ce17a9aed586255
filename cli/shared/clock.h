/*
 * clock.h
 *	  A steady clock.
 */
#ifndef FURROW_CLI_CLOCK_H
#define FURROW_CLI_CLOCK_H

#include <time.h>

/* Seconds since some moment in the past. */
static inline double
clock_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + (double) now.tv_nsec / 1e9;
}

#endif /* FURROW_CLI_CLOCK_H */
