/*
 * prefetch.h
 *	  Reads the table blocks that an index scan will want.  See README.md.
 */
#ifndef FURROW_PREFETCH_H
#define FURROW_PREFETCH_H

#include "nodes/execnodes.h"

/* 1 MB: enough single reads to fill a cloud volume, and eight of the largest. */
#define PREFETCH_DEFAULT_DEPTH 128
#define PREFETCH_MAX_DEPTH 1024

struct ExplainState;

extern bool prefetch_enabled;
extern int prefetch_depth;
extern bool prefetch_forced;

extern void prefetch_attach(PlanState *node);
extern void prefetch_explain(PlanState *node, struct ExplainState *es);

#endif /* FURROW_PREFETCH_H */
