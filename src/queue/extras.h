/*
 * extras.h
 *	  The columns and triggers that an owner has added to a queue's table.
 */
#ifndef FURROW_QUEUE_EXTRAS_H
#define FURROW_QUEUE_EXTRAS_H

#include "nodes/execnodes.h"
#include "queue/table.h"

typedef struct Extras Extras;

extern Extras *extras_begin(const Queue *queue, EState *estate, ResultRelInfo *result,
							CmdType operation, Bitmapset *updated_columns, bool in_trigger);
extern void extras_fill_columns(Extras *extras, TupleTableSlot *row);
extern void extras_after_row(Extras *extras, ItemPointer old, TupleTableSlot *row, List *recheck);
extern void extras_end(Extras *extras);

#endif /* FURROW_QUEUE_EXTRAS_H */
