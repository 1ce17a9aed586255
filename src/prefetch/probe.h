/*
 * probe.h
 *	  Tells which blocks the inner side of a nested loop will read for an outer row.
 */
#ifndef FURROW_PREFETCH_PROBE_H
#define FURROW_PREFETCH_PROBE_H

#include "access/genam.h"
#include "access/relscan.h"
#include "nodes/execnodes.h"

/* A probe that finds more rows than this soon starts to prefetch for itself. */
#define PROBE_MAX_ROWS 16

typedef struct Prober Prober;

extern PlanState *probe_inner_scan(NestLoopState *join);
extern Relation probe_table(NestLoopState *join);
extern IndexScanDesc probe_scan_of(PlanState *node);
extern Prober *probe_begin(NestLoopState *join);
extern BlockNumber probe_leaf(Prober *prober, TupleTableSlot *outer);
extern int probe_blocks(Prober *prober, TupleTableSlot *outer, BlockNumber *blocks);

#endif /* FURROW_PREFETCH_PROBE_H */
