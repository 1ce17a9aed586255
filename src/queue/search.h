/*
 * search.h
 *	  Finds the jobs that could be claimed, and keeps the marks up to date.
 */
#ifndef FURROW_QUEUE_SEARCH_H
#define FURROW_QUEUE_SEARCH_H

#include "queue/cursor.h"
#include "queue/line.h"

typedef struct Search Search;

/* Is shown a job that is due, visible and next of its key.  Returns whether it leased the job. */
typedef bool (*JobOffer)(Search *search, TupleTableSlot *job);

struct Search
{
	/* The caller sets these, and zeroes the rest. */
	const Queue *queue;
	Snapshot snapshot;
	TimestampTz now;
	bool takes_turn;	/* makes the next search start one slice further */
	bool ignores_order; /* offers jobs that wait for their key too, and so never walks over them */
	JobOffer offer;
	void *arg;

	/* The offer sets these, to see no more jobs at all or no more of this lane. */
	bool is_done;
	bool is_done_with_lane;

	/* Unless "is_done": the earliest time at which a search could find more without a commit. */
	TimestampTz look_again;

	/* Private. */
	Cursor cursor;
	Line line;
	bool use_marks;
	int64 stride;  /* how many more entries this pass may leave out of the mark */
	int64 backlog; /* how many waiting jobs may lie between the last job taken and the cursor */
};

extern void search_queue(Search *search);

#endif /* FURROW_QUEUE_SEARCH_H */
