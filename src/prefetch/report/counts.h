/*
 * counts.h
 *	  What prefetching has done, for each node, statement and kind of work.
 */
#ifndef FURROW_PREFETCH_COUNTS_H
#define FURROW_PREFETCH_COUNTS_H

#include "executor/execdesc.h"

/* A reason is cut to this many bytes where it is kept in shared memory. */
#define MAX_REASON_BYTES 160

/* The rows of furrow.prefetch_stats.  totals.c has their names. */
typedef enum WorkKind
{
	WORK_INDEX_SCANS,
	WORK_BITMAP_SCANS,
	WORK_INDEX_LEAVES,
	WORK_GIN,
	WORK_TREES,
	WORK_PROBES,
	WORK_SEQ_SCANS,
	WORK_LARGE_VALUES,
	WORK_WRITES,
	WORK_SINGLE_ROWS,
	WORK_COPY,
	WORK_FOREIGN_KEYS,
	WORK_APPLY,
	WORK_OTHER,
	WORK_KINDS
} WorkKind;

/* A block that is requested ends up as used if the consumer reads it, and otherwise as wasted. */
typedef struct PrefetchCounts
{
	int64 runs; /* in which a block was requested */
	int64 requested;
	int64 used;
	int64 wasted;
	int64 saved_ns;	 /* see core/savings.c; it can be negative */
	int64 waited_ns; /* for the device, whether or not the block was requested */
} PrefetchCounts;

/* What EXPLAIN shows of a node. */
typedef struct NodeReport
{
	PrefetchCounts counts;
	const char *reason; /* why it was not helped, or NULL */
} NodeReport;

/* counts.c */
extern bool counts_query_has_waited(const EState *estate);
extern bool counts_functions_were_helped(const EState *estate);
extern NodeReport *counts_of_node(const PlanState *node);
extern NodeReport *counts_for_node(const PlanState *node);
extern void counts_give_reason(const PlanState *node, const char *reason);
extern void counts_publish(WorkKind kind, const PlanState *node, PrefetchCounts *fresh);

/* totals.c */
extern void totals_shmem_request(void);
extern void totals_shmem_startup(void);
extern void totals_add(WorkKind kind, const PrefetchCounts *counts);
extern void totals_reset(void);
extern void counts_to_datums(const PrefetchCounts *counts, Datum *values);

/* counts_to_datums() gives those from "requested" on. */
#define COUNT_COLUMNS 5

static inline void
counts_add(PrefetchCounts *sum, PrefetchCounts more)
{
	sum->runs += more.runs;
	sum->requested += more.requested;
	sum->used += more.used;
	sum->wasted += more.wasted;
	sum->saved_ns += more.saved_ns;
	sum->waited_ns += more.waited_ns;
}

#endif /* FURROW_PREFETCH_COUNTS_H */
