/*
 * convoy.h
 *	  Keeps concurrent sequential scans of a table together.  See README.md.
 */
#ifndef FURROW_CONVOY_H
#define FURROW_CONVOY_H

#include "access/heapam.h"
#include "nodes/execnodes.h"

#define CONVOY_DEFAULT_WAIT_FRACTION 0.2
#define CONVOY_MAX_WAIT_FRACTION 0.9

extern bool convoy_enabled;
extern double convoy_wait_fraction;

/* roster.c */
extern void convoy_shmem_request(void);
extern void convoy_shmem_startup(void);
extern bool convoy_is_available(void);

/* seqscan.c */
extern void convoy_attach(SeqScanState *node, PlanState *root);
extern TableScanDesc convoy_attach_copy(HeapScanDesc scan);

#endif /* FURROW_CONVOY_H */
