/*
 * options.h
 *	  A queue's format version and options, which are the arguments of its trigger.
 */
#ifndef FURROW_QUEUE_OPTIONS_H
#define FURROW_QUEUE_OPTIONS_H

#include "datatype/timestamp.h"
#include "utils/reltrigger.h"

/* The latest format.  Every earlier one is served too. */
#define QUEUE_FORMAT 2

/* A claim that finds nothing may have looked at the mark of every slice. */
#define QUEUE_MAX_SLICES 1024

/* Longer than anyone waits, and too short to overflow a timestamp. */
#define QUEUE_MAX_YEARS 100
#define QUEUE_MAX_DURATION ((int64) QUEUE_MAX_YEARS * SECS_PER_YEAR * USECS_PER_SEC)

/* Durations are in microseconds. */
typedef struct QueueOptions
{
	int format;
	int slices;
	int max_attempts;
	bool notify;

	/* Format 1 stores none of these. */
	bool ordered;
	int64 retry_delay;
	int64 max_retry_delay;
	int64 history; /* 0 if an ack deletes the job */
} QueueOptions;

/* The declaration of create_queue() has the same defaults. */
#define QUEUE_DEFAULT_OPTIONS                                                                      \
	((QueueOptions){.retry_delay = USECS_PER_SEC, .max_retry_delay = USECS_PER_HOUR})

extern const char *options_parse(QueueOptions *options, const Trigger *trigger);
extern char *options_print(const QueueOptions *options);

#endif /* FURROW_QUEUE_OPTIONS_H */
