/*
 * workers.h
 *	  Brings the counts of a parallel query's nodes from its workers to its leader.
 */
#ifndef FURROW_PREFETCH_WORKERS_H
#define FURROW_PREFETCH_WORKERS_H

#include "prefetch/report/counts.h"

extern bool workers_expect(void);
extern void workers_attach(void);
extern void workers_post(const NodeReport *nodes, int nnodes);
extern void workers_collect(NodeReport *nodes, int nnodes, MemoryContext context);

#endif /* FURROW_PREFETCH_WORKERS_H */
