/*
 * convoy.h
 *	  Keeps concurrent sequential scans of a table together.  See README.md.
 */
#ifndef FURROW_CONVOY_H
#define FURROW_CONVOY_H

#include "nodes/execnodes.h"

#define CONVOY_DEFAULT_WAIT_FRACTION 0.2
#define CONVOY_MAX_WAIT_FRACTION 0.9

extern bool convoy_enabled;
extern double convoy_wait_fraction;

/* roster.c */
extern void convoy_shmem_request(void);
extern void convoy_shmem_startup(void);

/* seqscan.c */
extern void convoy_attach(SeqScanState *node);

#endif /* FURROW_CONVOY_H */
