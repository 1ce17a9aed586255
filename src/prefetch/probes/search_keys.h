/*
 * search_keys.h
 *	  Searches the index of a scan node with the keys that a coming row will give it.
 */
#ifndef FURROW_PREFETCH_SEARCH_KEYS_H
#define FURROW_PREFETCH_SEARCH_KEYS_H

#include "prefetch/index/lookup.h"
#include "prefetch/probes/values.h"

typedef struct SearchKeys
{
	IndexLookup *lookup;
	bool complete; /* if not, the lookup finds rows that the node's own search does not */

	/* Private to search_keys.c */
	PlanState *node;
	IndexScanDescData scan;
	struct KeySource *sources; /* for its keys, and then its ordering */
	int nsources;
} SearchKeys;

extern SearchKeys *search_keys_begin(PlanState *plan, Relation table, Scope *scope,
									 const char **obstacle);
extern Knowledge search_keys_find(SearchKeys *keys, LookupResult *result, int *searches);

#endif /* FURROW_PREFETCH_SEARCH_KEYS_H */
