/*
 * reasons.c
 *	  Says in plain words why something is not read ahead.
 *
 * The tests that turn prefetch off only say no, since they run for cached queries too.
 * These repeat them when a node has stalled, and name what the user could change.
 * docs/monitoring.md lists the reasons.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "commands/defrem.h"
#include "common/compat.h"
#include "exec/index_node.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/core/prefetcher.h"
#include "prefetch/index/scout.h"
#include "prefetch/prefetch.h"
#include "prefetch/report/reasons.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/spccache.h"
#include "utils/syscache.h"

/* The setting that keeps "rel" from being read ahead, in words, or NULL.  "rel" may be NULL. */
static const char *
reason_in_settings(Relation rel)
{
	if (!prefetch_enabled)
		return "furrow.prefetch is off";
	if (prefetch_depth == 0)
		return "furrow.prefetch_depth is 0";
	if (readahead_would_hide_damage())
		return zero_damaged_pages ? "zero_damaged_pages is on" : "ignore_checksum_failure is on";
	if (rel != NULL && get_tablespace_io_concurrency(rel->rd_rel->reltablespace) == 0)
		return effective_io_concurrency == 0 ? "effective_io_concurrency is 0"
											 : "effective_io_concurrency is 0 for the tablespace";
	if (!readahead_possible(rel))
		return "with debug_io_direct, only PostgreSQL 18 can read in the background";
	if (!prefetcher_possible(rel))
		return "shared_buffers is too small for max_connections";
	return NULL;
}

/*
 * What keeps a table, or its index, from being read ahead whatever the query.  Either may
 * be NULL.
 */
const char *
reason_in_relations(Relation table, Relation index)
{
	const char *reason = reason_in_settings(table);

	if (reason != NULL)
		return reason;
	if (table != NULL && table->rd_tableam != NULL &&
		table->rd_tableam != GetHeapamTableAmRoutine())
		return psprintf("table access method \"%s\" is not heap",
						get_am_name(table->rd_rel->relam));
	if (index != NULL && !index_method_is_known(index))
		return psprintf("index method \"%s\" comes from another extension",
						get_am_name(index->rd_rel->relam));
	return NULL;
}

/* Why a scout must not apply the scan's keys, in words.  NULL if scout_can_trust(). */
const char *
reason_for_scan_keys(IndexScanDesc scan)
{
	Oid function;

	if (!scout_has_doubts(scan, &function))
		return NULL;
	if (OidIsValid(function))
		return psprintf("the operator class calls function \"%s\", which is not written in C",
						get_func_name(function));
	return "the comparison of a composite type could fail";
}

static inline bool
is_index_node(const PlanState *node)
{
	return IsA(node, IndexScanState) || IsA(node, IndexOnlyScanState) ||
		   IsA(node, BitmapIndexScanState);
}

static Relation
table_of(PlanState *node)
{
	switch (nodeTag(node))
	{
		case T_ModifyTableState:
			return ((ModifyTableState *) node)->rootResultRelInfo->ri_RelationDesc;
		case T_BitmapHeapScanState:
		case T_IndexOnlyScanState:
		case T_IndexScanState:
		case T_SampleScanState:
		case T_SeqScanState:
		case T_TidRangeScanState:
		case T_TidScanState:
			return ((ScanState *) node)->ss_currentRelation;
		default:
			return NULL;
	}
}

/* What is certain to keep a node from being helped, or NULL.  "node" may be NULL. */
const char *
reason_for_obstacle(PlanState *node)
{
	if (node == NULL)
		return reason_in_settings(NULL);

	IndexNode index = is_index_node(node) ? index_node(node) : (IndexNode){0};
	const char *reason = reason_in_relations(table_of(node), index.index);

	if (reason != NULL || index.scan == NULL)
		return reason;
	if (index.index->rd_rel->relam == HASH_AM_OID && IsA(node, IndexScanState))
	{
		if (IsolationIsSerializable())
			return "index method \"hash\" is not read ahead in a serializable transaction";
		if (compat_snapshots_expire())
			return "index method \"hash\" is not read ahead while old_snapshot_threshold is set";
	}
	return reason_for_scan_keys(index.scan);
}

/*
 * Is this a user's function that may run queries?  Its OID goes to "found".  Functions
 * in C are taken not to, since hardly any do.
 */
static bool
note_users_function(Oid function, void *found)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		return false;

	Form_pg_proc proc = (Form_pg_proc) GETSTRUCT(tuple);
	bool may_query = function >= FirstGenbkiObjectId &&
					 proc->provolatile != PROVOLATILE_IMMUTABLE &&
					 proc->prolang != INTERNALlanguageId && proc->prolang != ClanguageId;

	ReleaseSysCache(tuple);
	*(Oid *) found = function;
	return may_query;
}

static bool
find_users_function(Node *node, void *found)
{
	return node != NULL && (check_functions_in_node(node, note_users_function, found) ||
							expression_tree_walker(node, find_users_function, found));
}

/* Does the node call a function that may run queries? */
static bool
find_function_in_node(const PlanState *node, Oid *found)
{
	List *calls = IsA(node, FunctionScanState) ? ((FunctionScan *) node->plan)->functions : NIL;

	return find_users_function((Node *) list_make3(node->plan->targetlist, node->plan->qual, calls),
							   found);
}

static bool
find_function_in_plan(PlanState *node, void *found)
{
	return find_function_in_node(node, found) ||
		   planstate_tree_walker(node, find_function_in_plan, found);
}

static const char *
reason_in_function(Oid function)
{
	return psprintf("function \"%s\" runs its own queries, one at a time", get_func_name(function));
}

static inline bool
has_pages_left_out(Relation index)
{
	return index->rd_rel->relam == HASH_AM_OID || index->rd_rel->relam == BRIN_AM_OID;
}

static const char *
reason_for_write(const ResultRelInfo *result)
{
	if (RelationUsesLocalBuffers(result->ri_RelationDesc))
		return "writes to a temporary table are not read ahead";
	for (int i = 0; i < result->ri_NumIndices; i++)
	{
		Relation index = result->ri_IndexRelationDescs[i];
		Oid method = index->rd_rel->relam;

		if (method != BTREE_AM_OID && method != HASH_AM_OID && !index_is_furrow(index))
			return psprintf("writes to index method \"%s\" are not read ahead",
							get_am_name(method));
	}
	return "it wrote too few rows, or their keys could not be computed early";
}

/*
 * Takes a node that has read many blocks itself, and was not helped.  Returns NULL if another
 * node's line explains that.  "functions_helped" says that the queries of some function were.
 */
const char *
reason_for_node(PlanState *node, bool functions_helped)
{
	/* Its reads are those of the CTE's plan, which is shown elsewhere. */
	if (IsA(node, CteScanState))
		return NULL;

	const char *reason = reason_for_obstacle(node);
	Oid function;

	if (reason != NULL)
		return reason;
	if (find_function_in_node(node, &function))
		return functions_helped ? NULL : reason_in_function(function);

	switch (nodeTag(node))
	{
		case T_ModifyTableState:
			return reason_for_write(((ModifyTableState *) node)->resultRelInfo);
		case T_SeqScanState:
		case T_TidRangeScanState:
			return "a scan in the table's order is left to PostgreSQL and the kernel";
		case T_SampleScanState:
		case T_TidScanState:
			return "this kind of scan is not read ahead";
		case T_BitmapIndexScanState:
		case T_BitmapHeapScanState:
		case T_IndexOnlyScanState:
		case T_IndexScanState:
			/* A probe is helped, or not, at the node that has its rows. */
			if (node->plan->extParam != NULL && node->instrument->nloops > 1)
				return NULL;
			if (IsA(node, BitmapIndexScanState) && has_pages_left_out(index_node(node).index))
				return psprintf("the pages of index method \"%s\" are not read ahead",
								get_am_name(index_node(node).index->rd_rel->relam));
			return "its reads seldom waited, or were in an order that is read ahead anyway";
		default:
			return NULL;
	}
}

/* For a statement with many stalls, each in another small query.  Its plan may be NULL. */
const char *
reason_for_small_queries(const PlanState *top)
{
	Oid function;

	if (top != NULL && find_function_in_plan((PlanState *) top, &function))
		return reason_in_function(function);
	return "each of its scans or writes reads too few blocks";
}
