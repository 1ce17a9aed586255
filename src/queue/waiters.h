/*
 * waiters.h
 *	  The claims that are waiting for a job, and which of them is to look next.
 */
#ifndef FURROW_QUEUE_WAITERS_H
#define FURROW_QUEUE_WAITERS_H

#include "datatype/timestamp.h"

/*
 * How soon to look again, in microseconds, while a due job is in the hands of a
 * transaction.  Nothing tells us when a prepared one ends or a row lock goes.
 */
#define WAITERS_RECHECK (USECS_PER_SEC / 10)

extern void waiters_join(const char *queue);
extern bool waiters_sleep(TimestampTz look_again, TimestampTz deadline);
extern void waiters_leave(TimestampTz look_again);
extern void waiters_alert_at_commit(const char *queue, TimestampTz due);
extern int waiters_count(const char *queue);

#endif /* FURROW_QUEUE_WAITERS_H */
