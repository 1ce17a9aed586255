/*
 * copy_from.c
 *	  Gets hold of the rows of a COPY FROM, which has no plan.
 *
 * COPY evaluates its WHERE clause for each row, so we become that clause.  To do so
 * we need its state, which is on the stack of error contexts while it goes through
 * the rows, and one call from within that loop.  As in copy.c, we get the call by
 * opening the table first and changing its relcache entry for a moment: a heap gets
 * a copy of its methods, and a partitioned table another function for its key.
 */
#include "postgres.h"

#include "access/skey.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/catalog.h"
#include "catalog/pg_authid.h"
#include "common/compat.h"
#include "exec/copy_from.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/acl.h"
#include "utils/partcache.h"

struct CopyFromWatch
{
	ExprState condition; /* first, so that it leads back here */
	CopyRowCallback callback;
	void *state;
	Relation table;
	CopyFromWatch *outer; /* a trigger can run another COPY */

	/* Until we have the call */
	TableAmRoutine methods;
	FmgrInfo *key_function;
	PGFunction real_key_function;

	/* From then on */
	CopyFromState copy;
	Node *real_clause;
	ExprState *real_condition;
};

static CopyFromWatch *innermost;

static void
restore_table(CopyFromWatch *watch)
{
	if (watch->table->rd_tableam == &watch->methods)
		watch->table->rd_tableam = GetHeapamTableAmRoutine();
	if (watch->key_function != NULL)
		watch->key_function->fn_addr = watch->real_key_function;
	watch->key_function = NULL;
}

static Datum
hear_row(ExprState *condition, ExprContext *context, bool *isnull)
{
	CopyFromWatch *watch = (CopyFromWatch *) condition;
	bool passes = ExecQual(watch->real_condition, context);

	if (passes && !watch->callback(watch->copy, context, &watch->state))
	{
		watch->copy->whereClause = watch->real_clause;
		watch->copy->qualexpr = watch->real_condition;
	}
	*isnull = false;
	return BoolGetDatum(passes);
}

/* Takes the place of the WHERE clause, if this call has come from COPY's loop. */
static bool
enter_loop(CopyFromWatch *watch)
{
	if (error_context_stack == NULL || error_context_stack->callback != CopyFromErrorCallback ||
		((CopyFromState) error_context_stack->arg)->rel != watch->table)
		return false;

	CopyFromState copy = watch->copy = error_context_stack->arg;
	MemoryContext caller = MemoryContextSwitchTo(copy->copycontext);

	watch->real_clause = copy->whereClause;
	watch->real_condition = copy->qualexpr;
	copy->whereClause = makeBoolConst(true, false);
	copy->qualexpr = &watch->condition;
	MemoryContextSwitchTo(caller);
	return true;
}

static inline CopyFromWatch *
watch_of(Relation table)
{
	return (CopyFromWatch *) ((char *) table->rd_tableam - offsetof(CopyFromWatch, methods));
}

/*
 * Stands in for the heap's slot_callbacks, which a COPY that inserts in batches calls
 * from within its loop over the rows.
 */
static const TupleTableSlotOps *
slot_callbacks(Relation table)
{
	if (enter_loop(watch_of(table)))
		restore_table(watch_of(table));
	return GetHeapamTableAmRoutine()->slot_callbacks(table);
}

/*
 * Stands in for the heap's tuple_insert, which a COPY that inserts one row at a time
 * calls with its first row.
 */
static void
tuple_insert(Relation table, TupleTableSlot *slot, CommandId command, CompatInsertOptions options,
			 struct BulkInsertStateData *bulk)
{
	enter_loop(watch_of(table));
	restore_table(watch_of(table));
	table_tuple_insert(table, slot, command, options, bulk);
}

/*
 * Stands in for the heap's scan_begin.  A trigger may scan the table before COPY has
 * called either function above, and heap_getnext() refuses a table that lacks the
 * heap's own methods.  So we restore those, and leave this COPY alone.
 */
static TableScanDesc
scan_begin(Relation table, Snapshot snapshot, int nkeys, ScanKey keys,
		   ParallelTableScanDesc parallel, uint32 flags)
{
	restore_table(watch_of(table));
	return table->rd_tableam->scan_begin(table, snapshot, nkeys, keys, parallel, flags);
}

/*
 * Stands in for a partitioned table's first partition support function, which COPY
 * calls from within its loop to route a row.  Not every call is COPY's: the relcache
 * uses the function to sort the bounds, and a trigger's query may have copied the
 * FmgrInfo.
 */
static Datum
key_function(PG_FUNCTION_ARGS)
{
	FmgrInfo real;

	for (CopyFromWatch *watch = innermost; watch != NULL; watch = watch->outer)
	{
		if (watch->key_function == fcinfo->flinfo && enter_loop(watch))
			restore_table(watch);
	}
	fmgr_info(fcinfo->flinfo->fn_oid, &real);
	return real.fn_addr(fcinfo);
}

/*
 * Will COPY get as far as locking its table?  If it is going to be refused before that,
 * we must not take the lock for it.
 */
static bool
locks_first(const CopyStmt *statement)
{
	return !RecoveryInProgress() && !IsInParallelMode() &&
		   (statement->filename == NULL ||
			has_privs_of_role(GetUserId(), statement->is_program ? ROLE_PG_EXECUTE_SERVER_PROGRAM
																 : ROLE_PG_READ_SERVER_FILES));
}

/*
 * Call this just before the statement runs.  Returns NULL if there is no index or
 * trigger that its rows could wait for.  Give the result to copy_from_watch_end()
 * afterwards, also after an error.
 */
CopyFromWatch *
copy_from_watch_begin(const CopyStmt *statement, CopyRowCallback callback)
{
	if (!statement->is_from || !locks_first(statement))
		return NULL;

	Relation table = table_openrv(statement->relation, RowExclusiveLock);
	FmgrInfo *function = table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE
							 ? RelationGetPartitionKey(table)->partsupfunc
							 : NULL;

	if (function != NULL
			? function->fn_addr == key_function
			: table->rd_tableam != GetHeapamTableAmRoutine() || IsCatalogRelation(table) ||
				  (!table->rd_rel->relhasindex && table->trigdesc == NULL))
	{
		table_close(table, NoLock);
		return NULL;
	}

	CopyFromWatch *watch = palloc0(sizeof(CopyFromWatch));

	NodeSetTag(&watch->condition, T_ExprState);
	watch->condition.flags = EEO_FLAG_IS_QUAL;
	watch->condition.evalfunc = hear_row;
	watch->callback = callback;
	watch->table = table;
	watch->outer = innermost;
	innermost = watch;
	if (function != NULL)
	{
		watch->key_function = function;
		watch->real_key_function = function->fn_addr;
		function->fn_addr = key_function;
	}
	else
	{
		watch->methods = *table->rd_tableam;
		watch->methods.slot_callbacks = slot_callbacks;
		watch->methods.tuple_insert = tuple_insert;
		watch->methods.scan_begin = scan_begin;
		table->rd_tableam = &watch->methods;
	}
	return watch;
}

/*
 * Restores the table's relcache entry and frees the watch, which may be NULL.  Safe
 * while an error is being thrown.
 */
void
copy_from_watch_end(CopyFromWatch *watch)
{
	if (watch == NULL)
		return;
	restore_table(watch);
	innermost = watch->outer;
	table_close(watch->table, NoLock);
	pfree(watch);
}
