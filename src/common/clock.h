/*
 * clock.h
 *	  A steady clock, the same in all processes.
 */
#ifndef FURROW_CLOCK_H
#define FURROW_CLOCK_H

#include "portability/instr_time.h"

static inline int64
clock_ns(void)
{
	instr_time now;

	INSTR_TIME_SET_CURRENT(now);
	return (int64) INSTR_TIME_GET_MICROSEC(now) * 1000;
}

#endif /* FURROW_CLOCK_H */
