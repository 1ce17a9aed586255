/*
 * pipeline.h
 *	  Holds outer rows of a join while their probes' blocks are read.
 */
#ifndef FURROW_PREFETCH_PIPELINE_H
#define FURROW_PREFETCH_PIPELINE_H

#include "nodes/execnodes.h"
#include "prefetch/counts.h"
#include "prefetch/policy.h"

typedef struct Pipeline Pipeline;

extern Pipeline *pipeline_begin(NestLoopState *join, Policy *policy);
extern int pipeline_room(Pipeline *pipeline, int64 rows_wanted);
extern bool pipeline_put(Pipeline *pipeline, TupleTableSlot *slot);
extern void pipeline_advance(Pipeline *pipeline);
extern TupleTableSlot *pipeline_take(Pipeline *pipeline, bool *foreseen);
extern bool pipeline_is_empty(const Pipeline *pipeline);
extern bool pipeline_can_pay(Pipeline *pipeline);
extern int pipeline_rest(Pipeline *pipeline);
extern void pipeline_end_run(Pipeline *pipeline);
extern void pipeline_count(const Pipeline *pipeline, PrefetchCounts *sum);

#endif /* FURROW_PREFETCH_PIPELINE_H */
