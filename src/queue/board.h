/*
 * board.h
 *	  The marks in shared memory.
 */
#ifndef FURROW_QUEUE_BOARD_H
#define FURROW_QUEUE_BOARD_H

#include "queue/mark.h"

/* Changes whenever a queue's rows could have changed without a word to the board. */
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
} BoardStamp;

extern bool board_exists(void);
extern uint32 board_next_turn(BoardKey queue);
extern BoardStamp board_read(BoardKey queue, int slice, Mark *mark);
extern void board_publish(BoardKey queue, int slice, BoardStamp stamp, const Mark *mark);
extern void board_announce(BoardKey queue, int slice, Position position);

#endif /* FURROW_QUEUE_BOARD_H */
