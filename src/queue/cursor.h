/*
 * cursor.h
 *	  Steps through the index entries of a lane, whatever became of their rows.
 */
#ifndef FURROW_QUEUE_CURSOR_H
#define FURROW_QUEUE_CURSOR_H

#include "queue/fate.h"
#include "queue/table.h"

typedef struct Cursor
{
	/* The current entry, unless the lane has no more. */
	bool has_sought; /* since cursor_enter() */
	bool at_end;
	Position position;
	FateScan entries; /* cursor_judge() leaves the row here */

	/* Private. */
	const Queue *queue;
	Lane lane;
	ScanKeyData bound[2];
} Cursor;

extern void cursor_init(Cursor *cursor, const Queue *queue);
extern void cursor_enter(Cursor *cursor, Lane lane);
extern void cursor_seek(Cursor *cursor, Position position);
extern void cursor_next(Cursor *cursor);
extern Verdict cursor_judge(Cursor *cursor, Snapshot snapshot);
extern void cursor_close(Cursor *cursor);
extern void cursor_find_priorities(const Queue *queue, PrioritySet *priorities);

#endif /* FURROW_QUEUE_CURSOR_H */
