/*
 * history.h
 *	  The acknowledged jobs that a queue keeps for a while.
 */
#ifndef FURROW_QUEUE_HISTORY_H
#define FURROW_QUEUE_HISTORY_H

#include "queue/writer.h"

/* What history_retire() sets. */
#define HISTORY_COLUMNS (LEASE_COLUMNS | COLUMN_BIT(JOB_PLACE) | COLUMN_BIT(JOB_FINISHED_AT))

extern TM_Result history_retire(Writer *writer, TupleTableSlot *job);
extern void history_prune(const Queue *queue, int retired);

#endif /* FURROW_QUEUE_HISTORY_H */
