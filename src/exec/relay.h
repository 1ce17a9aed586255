/*
 * relay.h
 *	  Stands between a table scan and the heap.
 *
 * Whoever scans a table reaches it through a scan descriptor, by way of the
 * access method of the relation named there.  A ScanRelay is a descriptor that
 * names a dummy relation, whose callbacks are ours and pass each call on to the
 * heap's own descriptor.  This changes nothing outside the one scan, and also
 * sees the rows that a filter rejects.
 */
#ifndef FURROW_EXEC_RELAY_H
#define FURROW_EXEC_RELAY_H

#include "access/heapam.h"
#include "access/tableam.h"

typedef struct ScanRelay
{
	TableScanDescData base;
	HeapScanDesc heap;
	bool shared; /* it reads ahead together with other queries that scan the table now */
} ScanRelay;

/* The scan_begin of every relay's access method, by which a relay can be told.  Never called. */
extern TableScanDesc relay_cannot_begin(Relation rel, Snapshot snapshot, int nkeys, ScanKey keys,
										ParallelTableScanDesc parallel, uint32 flags);

extern HeapScanDesc relay_heap_scan(TableScanDesc scan);

/* Takes any scan's descriptor. */
static inline bool
relay_is_shared(TableScanDesc scan)
{
	return scan->rs_rd->rd_tableam->scan_begin == relay_cannot_begin &&
		   ((ScanRelay *) scan)->shared;
}

static inline void
relay_init(ScanRelay *relay, HeapScanDesc heap, Relation dummy)
{
	Assert(dummy->rd_tableam->scan_begin == relay_cannot_begin);
	relay->base = heap->rs_base;
	relay->base.rs_rd = dummy;
	relay->heap = heap;
	relay->shared = false;
}

#endif /* FURROW_EXEC_RELAY_H */
