/*
 * relay.c
 *	  Stands between a table scan and the heap.
 */
#include "postgres.h"

#include "exec/relay.h"

TableScanDesc
relay_cannot_begin(Relation rel, Snapshot snapshot, int nkeys, ScanKey keys,
				   ParallelTableScanDesc parallel, uint32 flags)
{
	elog(ERROR, "cannot begin a scan of a relay's relation");
}

/* The heap's descriptor behind a scan, which may be NULL or a relay.  NULL if there is none. */
HeapScanDesc
relay_heap_scan(TableScanDesc scan)
{
	if (scan == NULL)
		return NULL;
	if (scan->rs_rd->rd_tableam->scan_begin == relay_cannot_begin)
		return ((ScanRelay *) scan)->heap;
	return scan->rs_rd->rd_tableam == GetHeapamTableAmRoutine() ? (HeapScanDesc) scan : NULL;
}
