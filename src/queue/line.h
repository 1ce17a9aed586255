/*
 * line.h
 *	  The order among the jobs of one key, in an ordered queue.
 */
#ifndef FURROW_QUEUE_LINE_H
#define FURROW_QUEUE_LINE_H

#include "queue/fate.h"
#include "queue/table.h"
#include "utils/hsearch.h"

/* May a job be claimed, as far as its key goes? */
typedef enum Turn
{
	TURN_NOW,
	TURN_LATER, /* no, and whoever removes the job before it will announce it again */
	TURN_UNSURE /* no, but that may change without an announcement */
} Turn;

/* Looks at the lines of one queue.  All is private. */
typedef struct Line
{
	const Queue *queue;
	FateScan entries;
	uint16 locked;		  /* the hash of the key, after line_lock_end() */
	HTAB *seen;			  /* for each key, the last job that line_turn() found present */
	MemoryContext memory; /* of "seen" */
} Line;

/* A job that this transaction has taken out of its line. */
typedef struct Departure
{
	Datum key;
	int64 id;
	int64 place;
	bool had_turn;
} Departure;

extern void line_init(Line *line, const Queue *queue);
extern void line_close(Line *line);
extern int64 line_lock_end(Line *line, Datum key);
extern void line_unlock(Line *line);
extern Turn line_turn(Line *line, TupleTableSlot *job, Fate fate, Snapshot snapshot,
					  TransactionId *blocker);
extern void line_forget(Line *line);
extern bool line_admits(const Queue *queue, TupleTableSlot *job);
extern Departure *line_departure(const Queue *queue, TupleTableSlot *job);
extern void line_announce_next(const Queue *queue, const Departure *departure);
extern void line_promote_next(const Queue *queue, List *departures);

#endif /* FURROW_QUEUE_LINE_H */
