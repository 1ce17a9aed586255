/*
 * large_values.h
 *	  Between toast_fetch.c, which sees large values being fetched, and large_values.c.
 */
#ifndef FURROW_PREFETCH_LARGE_VALUES_H
#define FURROW_PREFETCH_LARGE_VALUES_H

#include "access/heapam.h"
#include "nodes/execnodes.h"
#include "prefetch/index/toast_index.h"

/* Reads ahead for the large values in the rows of one node, or of one COPY. */
typedef struct ValueReader ValueReader;

/* The server's fetch of one value, which is a scan of its TOAST table's index. */
typedef struct ValueFetch
{
	IndexScanDesc scan;
	ChunkRange wanted; /* all that it fetches */
	int32 chunk;	   /* the one that it has come to */
} ValueFetch;

extern bool node_has_value(PlanState *node, const ValueFetch *fetch);
extern ValueReader *value_reader_begin(PlanState *node, PlanState *root, HeapScanDesc copy_scan,
									   const ValueFetch *fetch);
extern bool value_reader_claim(ValueReader *reader, const ValueFetch *fetch);
extern void value_reader_enter(ValueReader *reader, const ValueFetch *fetch);
extern bool value_reader_leave(ValueReader *reader);

#endif /* FURROW_PREFETCH_LARGE_VALUES_H */
