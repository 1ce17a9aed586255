/*
 * statements.h
 *	  The counts for each statement, behind furrow.statements.
 */
#ifndef FURROW_PREFETCH_STATEMENTS_H
#define FURROW_PREFETCH_STATEMENTS_H

#include "prefetch/report/counts.h"

extern void statements_shmem_request(void);
extern void statements_shmem_startup(void);
extern void statements_add(const PlanState *node, const PrefetchCounts *counts);
extern void statements_add_reason(const PlanState *node, const char *reason);
extern bool statements_note_stall(void);
extern void statements_reset(void);

#endif /* FURROW_PREFETCH_STATEMENTS_H */
