/*
 * board.h
 *	  The marks in shared memory.
 */
#ifndef FURROW_QUEUE_BOARD_H
#define FURROW_QUEUE_BOARD_H

#include "queue/mark.h"
#include "queue/priorities.h"

/*
 * Identifies a queue on the board.  It changes whenever the queue's rows could have
 * changed without being announced, which orphans the old marks.
 */
typedef struct BoardKey
{
	Oid database;
	Oid filenode;
	TransactionId trigger_xmin;
} BoardKey;

/* What board_read() saw, so that board_publish() can tell what has happened since. */
typedef struct BoardStamp
{
	uint64 edition;
	uint64 arrivals;
	TimestampTz busy_until; /* till then, some search is probably on a long walk in the lane */
} BoardStamp;

/* The jobs of one priority in one slice. */
typedef struct Lane
{
	int16 priority;
	int16 slice;
} Lane;

/*
 * Pseudo-lanes for two further marks.  A priority's summary is only a frontier: the
 * lowest position that any of its lanes' marks covers.  The history's mark is over
 * the index on finished_at.
 */
#define SUMMARY_LANE(priority) ((Lane){(int16) (priority), -1})
#define HISTORY_LANE ((Lane){0, -2})

typedef enum JobEvent
{
	JOBS_SENT,
	JOBS_CLAIMED,
	JOBS_ACKED,
	JOBS_FAILED,
	JOBS_NEVENTS
} JobEvent;

/* What the board knows of a queue as a whole. */
typedef struct Overview
{
	uint32 turn;	  /* rises by one with each claim */
	bool is_complete; /* "priorities" has every one that was ever announced, except 0 */
	PrioritySet priorities;
	TimestampTz counted_since;
	int64 counts[JOBS_NEVENTS];
} Overview;

extern bool board_exists(void);
extern BoardStamp board_read(BoardKey queue, Lane lane, Mark *mark);
extern void board_publish(BoardKey queue, Lane lane, BoardStamp stamp, const Mark *mark);
extern bool board_can_recall_cheaply(BoardKey queue, Lane lane, Position position);
extern void board_set_busy(BoardKey queue, Lane lane, TimestampTz until);
extern void board_announce(BoardKey queue, Lane lane, Position position);
extern void board_recall(BoardKey queue, Lane lane, Position position);
extern uint64 board_read_overview(BoardKey queue, bool take_turn, Overview *overview);
extern void board_complete_overview(BoardKey queue, uint64 edition, const PrioritySet *found);
extern void board_count(BoardKey queue, JobEvent event, int jobs);

#endif /* FURROW_QUEUE_BOARD_H */
