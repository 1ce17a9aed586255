/*
 * batch.h
 *	  Inserts many new jobs at a time, as COPY does.
 */
#ifndef FURROW_QUEUE_BATCH_H
#define FURROW_QUEUE_BATCH_H

#include "queue/writer.h"

typedef struct Batch Batch;

extern Batch *batch_begin(Writer *writer);
extern void batch_add_draft(Batch *batch);
extern void batch_end(Batch *batch);

#endif /* FURROW_QUEUE_BATCH_H */
