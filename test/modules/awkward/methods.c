/*
 * methods.c
 *	  Two index methods that work only as long as their scans are left alone.
 *
 * Both are the server's hash index under another name.  "stateful" keeps its
 * place in a variable of the backend, so a second scan takes over the first.
 * "fetching" looks at each row itself, and takes xs_heapfetch to be the heap's.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/hash.h"
#include "access/relscan.h"
#include "access/tableam.h"
#include "catalog/pg_am_d.h"
#include "fmgr.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"

PG_FUNCTION_INFO_V1(stateful_handler);
PG_FUNCTION_INFO_V1(fetching_handler);

static IndexScanDesc latest_scan;

/* Under assertions, the hash index reads its fillfactor only from a relation of its own method. */
static IndexBuildResult *
build_as_hash(Relation table, Relation index, struct IndexInfo *info)
{
	Oid method = index->rd_rel->relam;

	index->rd_rel->relam = HASH_AM_OID;
	IndexBuildResult *result = hashbuild(table, index, info);
	index->rd_rel->relam = method;

	return result;
}

static void
stateful_rescan(IndexScanDesc scan, ScanKey keys, int nkeys, ScanKey orderbys, int norderbys)
{
	hashrescan(scan, keys, nkeys, orderbys, norderbys);
	latest_scan = scan;
}

static bool
stateful_gettuple(IndexScanDesc scan, ScanDirection direction)
{
	if (latest_scan == NULL || !hashgettuple(latest_scan, direction))
		return false;
	scan->xs_heaptid = latest_scan->xs_heaptid;
	scan->xs_recheck = true;
	return true;
}

static void
stateful_endscan(IndexScanDesc scan)
{
	hashendscan(scan);
	latest_scan = NULL;
}

static bool
row_is_visible(IndexScanDesc scan)
{
	const TableAmRoutine *heap = scan->heapRelation->rd_tableam;
	TupleTableSlot *slot = table_slot_create(scan->heapRelation, NULL);
	ItemPointerData tid = scan->xs_heaptid;
	bool call_again = false;
	bool visible = heap->index_fetch_tuple(scan->xs_heapfetch, &tid, scan->xs_snapshot, slot,
										   &call_again, NULL);

	ExecDropSingleTupleTableSlot(slot);
	return visible;
}

static bool
fetching_gettuple(IndexScanDesc scan, ScanDirection direction)
{
	while (hashgettuple(scan, direction))
	{
		if (row_is_visible(scan))
			return true;
	}
	return false;
}

/* The server gives a bitmap scan no table, and a method may tell the two kinds apart by that. */
static int64
fetching_getbitmap(IndexScanDesc scan, TIDBitmap *bitmap)
{
	if (scan->xs_heapfetch != NULL)
		elog(ERROR, "a bitmap scan has xs_heapfetch");
	return hashgetbitmap(scan, bitmap);
}

/* From PostgreSQL 19 the original is constant, and a handler's result must last. */
static IndexAmRoutine *
copy_hash_methods(void)
{
	IndexAmRoutine *copy = MemoryContextAlloc(TopMemoryContext, sizeof(IndexAmRoutine));

	*copy = *GetIndexAmRoutine(F_HASHHANDLER);
	return copy;
}

Datum
stateful_handler(PG_FUNCTION_ARGS)
{
	IndexAmRoutine *method = copy_hash_methods();

	method->ambuild = build_as_hash;
	method->amrescan = stateful_rescan;
	method->amgettuple = stateful_gettuple;
	method->amendscan = stateful_endscan;
	PG_RETURN_POINTER(method);
}

Datum
fetching_handler(PG_FUNCTION_ARGS)
{
	IndexAmRoutine *method = copy_hash_methods();

	method->ambuild = build_as_hash;
	method->amgettuple = fetching_gettuple;
	method->amgetbitmap = fetching_getbitmap;
	PG_RETURN_POINTER(method);
}
