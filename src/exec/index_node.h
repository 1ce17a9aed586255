/*
 * index_node.h
 *	  The three kinds of index scan node, which keep the same things under different names.
 */
#ifndef FURROW_EXEC_INDEX_NODE_H
#define FURROW_EXEC_INDEX_NODE_H

#include "access/genam.h"
#include "nodes/execnodes.h"

typedef struct IndexNode
{
	Relation index;
	IndexScanDesc scan; /* it may be NULL until the node has run */
	ScanKey keys;		/* the executor updates their arguments in place */
	int nkeys;
	IndexRuntimeKeyInfo *runtime_keys;
	int nruntime_keys;
	bool runtime_keys_ready;
} IndexNode;

#define INDEX_NODE(state, prefix)                                                                  \
	((IndexNode){(state)->prefix##_RelationDesc, (state)->prefix##_ScanDesc,                       \
				 (state)->prefix##_ScanKeys, (state)->prefix##_NumScanKeys,                        \
				 (state)->prefix##_RuntimeKeys, (state)->prefix##_NumRuntimeKeys,                  \
				 (state)->prefix##_RuntimeKeysReady})

static inline IndexNode
index_node(PlanState *node)
{
	if (IsA(node, IndexScanState))
		return INDEX_NODE((IndexScanState *) node, iss);
	if (IsA(node, IndexOnlyScanState))
		return INDEX_NODE((IndexOnlyScanState *) node, ioss);
	return INDEX_NODE(castNode(BitmapIndexScanState, node), biss);
}

/* The direction in which an index scan or an index-only scan is going through its index. */
static inline ScanDirection
index_node_direction(const PlanState *node)
{
	ScanDirection planned = IsA(node, IndexScanState)
								? ((IndexScan *) node->plan)->indexorderdir
								: ((IndexOnlyScan *) node->plan)->indexorderdir;

	return ScanDirectionIsBackward(planned) == ScanDirectionIsBackward(node->state->es_direction)
			   ? ForwardScanDirection
			   : BackwardScanDirection;
}

#endif /* FURROW_EXEC_INDEX_NODE_H */
