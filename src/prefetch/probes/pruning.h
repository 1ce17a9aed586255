/*
 * pruning.h
 *	  Tells which partitions run-time pruning will leave for a coming row.
 */
#ifndef FURROW_PREFETCH_PRUNING_H
#define FURROW_PREFETCH_PRUNING_H

#include "executor/execPartition.h"
#include "prefetch/probes/values.h"

typedef struct Pruning Pruning;

extern bool pruning_begin(PartitionPruneState *state, Scope *scope, Pruning **result);
extern Knowledge pruning_run(const Pruning *pruning, Bitmapset **subplans);

#endif /* FURROW_PREFETCH_PRUNING_H */
