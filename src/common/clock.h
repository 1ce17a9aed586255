/*
 * clock.h
 *	  A steady clock, the same in all processes.
 */
#ifndef FURROW_CLOCK_H
#define FURROW_CLOCK_H

#include <time.h>

/*
 * In whole microseconds.  instr_time will not do: from PostgreSQL 19, each session
 * may choose its own source for it, and change that at any moment.
 */
static inline int64
clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return ((int64) now.tv_sec * 1000000 + now.tv_nsec / 1000) * 1000;
}

#endif /* FURROW_CLOCK_H */
