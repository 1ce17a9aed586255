/*
 * untimed.h
 *	  Estimates the waits of a query whose reads nobody times.
 */
#ifndef FURROW_PREFETCH_UNTIMED_H
#define FURROW_PREFETCH_UNTIMED_H

#include "prefetch/report/counts.h"

/* The process's running totals at some moment. */
typedef struct WaitMeter
{
	int64 idle_ns; /* in which it has not had a processor */
	int64 timed_ns;
	int64 sleeps;
	int64 device_blocks;
	int64 reads;
} WaitMeter;

extern WaitMeter wait_meter_start(void);
extern bool wait_meter_saw_device(const WaitMeter *start);
extern void untimed_follow(const PlanState *node, WorkKind kind, Relation table, Relation index);

#endif /* FURROW_PREFETCH_UNTIMED_H */
