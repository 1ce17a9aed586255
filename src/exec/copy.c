/*
 * copy.c
 *	  Gets hold of the table scan of a COPY TO, which has no plan.
 *
 * COPY opens its table and calls the access method's scan_begin, with no hook
 * in between.  So we open the table first, with the lock that COPY is about to
 * take, and give its relcache entry a copy of the heap's methods with our own
 * scan_begin.  That puts the heap's methods back before it does anything else.
 *
 * If the entry is rebuilt meanwhile, it gets the heap's methods too, and the
 * COPY runs as on stock.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/catalog.h"
#include "catalog/pg_authid.h"
#include "exec/copy.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

struct CopyWatch
{
	TableAmRoutine methods; /* first, so that the relation leads back here */
	Relation table;
	CopyScanCallback callback;
};

/*
 * Stands in for the heap's scan_begin, once: restores the heap's methods, begins the
 * scan, and hands it to the callback if it is COPY's own.
 */
static TableScanDesc
begin_scan(Relation table, Snapshot snapshot, int nkeys, ScanKey keys,
		   ParallelTableScanDesc parallel, uint32 flags)
{
	CopyWatch *watch = (CopyWatch *) table->rd_tableam;

	table->rd_tableam = GetHeapamTableAmRoutine();

	TableScanDesc scan = heap_beginscan(table, snapshot, nkeys, keys, parallel, flags);

	/* Another extension's hook may scan the table before COPY does, and in other ways. */
	if (!(flags & SO_TYPE_SEQSCAN) || nkeys > 0 || parallel != NULL || !ActiveSnapshotSet() ||
		snapshot != GetActiveSnapshot())
		return scan;

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(watch));

	scan = watch->callback((HeapScanDesc) scan);
	MemoryContextSwitchTo(caller);
	return scan;
}

/*
 * Call this just before the statement runs.  Returns NULL if it will not scan a
 * heap itself.  Give the result to copy_watch_end() afterwards, also after an error.
 */
CopyWatch *
copy_watch_begin(const CopyStmt *statement, CopyScanCallback callback)
{
	/* Whoever may not write a file or run a program is refused before the table is locked. */
	if (statement->is_from || statement->relation == NULL ||
		(statement->filename != NULL &&
		 !has_privs_of_role(GetUserId(), statement->is_program ? ROLE_PG_EXECUTE_SERVER_PROGRAM
															   : ROLE_PG_WRITE_SERVER_FILES)))
		return NULL;

	Relation table = table_openrv(statement->relation, AccessShareLock);

	/* Under row security, COPY runs a query instead. */
	if (table->rd_tableam != GetHeapamTableAmRoutine() || IsCatalogRelation(table) ||
		check_enable_rls(RelationGetRelid(table), InvalidOid, true) == RLS_ENABLED)
	{
		table_close(table, NoLock);
		return NULL;
	}

	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow copy", ALLOCSET_SMALL_SIZES);
	CopyWatch *watch = MemoryContextAlloc(context, sizeof(CopyWatch));

	*watch = (CopyWatch){*GetHeapamTableAmRoutine(), table, callback};
	watch->methods.scan_begin = begin_scan;
	table->rd_tableam = &watch->methods;
	return watch;
}

/*
 * Gives the table the heap's methods back, if COPY failed before its scan, and
 * frees what the callback made.  Safe while an error is being thrown.
 */
void
copy_watch_end(CopyWatch *watch)
{
	if (watch == NULL)
		return;

	Relation table = watch->table;

	if (table->rd_tableam == &watch->methods)
		table->rd_tableam = GetHeapamTableAmRoutine();
	MemoryContextDelete(GetMemoryChunkContext(watch));
	table_close(table, NoLock);
}
