/*
 * cursor.h
 *	  Steps through the index entries of a slice, whatever became of their rows.
 */
#ifndef FURROW_QUEUE_CURSOR_H
#define FURROW_QUEUE_CURSOR_H

#include "access/genam.h"
#include "queue/table.h"
#include "utils/snapshot.h"

/* What has become of an entry's row, by now and not by any snapshot. */
typedef enum Fate
{
	FATE_FINISHED, /* removed by a commit, or added by an abort: no claim will ever want it */
	FATE_ARRIVING, /* added by a transaction that is still running */
	FATE_LEAVING,  /* updated or deleted by a transaction that is still running */
	FATE_PRESENT
} Fate;

typedef struct Cursor
{
	/* The current entry, unless the slice has no more. */
	int slice; /* negative if there has been no seek to remember */
	bool at_end;
	Position position;

	/* Set by cursor_fate(). */
	TupleTableSlot *row;
	TransactionId writer; /* of a row that is arriving or leaving */
	bool visible;

	/* Private. */
	const Queue *queue;
	Relation index;
	IndexScanDesc scan;
	SnapshotData unvacuumed;
	ScanKeyData bound[2];
} Cursor;

extern void cursor_init(Cursor *cursor, const Queue *queue);
extern void cursor_seek(Cursor *cursor, int slice, Position position);
extern void cursor_next(Cursor *cursor);
extern Fate cursor_fate(Cursor *cursor, Snapshot snapshot);
extern void cursor_close(Cursor *cursor);

/* Makes the next seek read the index again. */
static inline void
cursor_forget(Cursor *cursor)
{
	cursor->slice = -1;
}

#endif /* FURROW_QUEUE_CURSOR_H */
