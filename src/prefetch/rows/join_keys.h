/*
 * join_keys.h
 *	  Works out the keys by which a nested loop will search its inner index for an outer row.
 */
#ifndef FURROW_PREFETCH_JOIN_KEYS_H
#define FURROW_PREFETCH_JOIN_KEYS_H

#include "nodes/execnodes.h"
#include "prefetch/index/lookup.h"

typedef struct JoinKeys
{
	IndexLookup *lookup;
	bool complete; /* if not, the lookup finds rows that the join's own search does not */

	/* Private to join_keys.c */
	int nkeys;
	ScanKey keys;
	struct KeySource *sources;
} JoinKeys;

extern PlanState *join_inner_scan(NestLoopState *join);
extern Relation join_inner_table(NestLoopState *join);
extern bool join_keys_begin(JoinKeys *keys, NestLoopState *join);
extern bool join_keys_compute(JoinKeys *keys, TupleTableSlot *outer);

#endif /* FURROW_PREFETCH_JOIN_KEYS_H */
