/*
 * reasons.h
 *	  Says in plain words why something is not read ahead.
 */
#ifndef FURROW_PREFETCH_REASONS_H
#define FURROW_PREFETCH_REASONS_H

#include "access/genam.h"
#include "nodes/execnodes.h"

/* Fewer reads than this are hardly read ahead in any case, and call for no explanation. */
#define MIN_READS_FOR_REASON 8

/* The results are constants, or in the current memory context. */
extern const char *reason_in_relations(Relation table, Relation index);
extern const char *reason_for_scan_keys(IndexScanDesc scan);
extern const char *reason_for_obstacle(PlanState *node);
extern const char *reason_for_node(PlanState *node, bool functions_helped);
extern const char *reason_for_small_queries(const PlanState *top);

#endif /* FURROW_PREFETCH_REASONS_H */
