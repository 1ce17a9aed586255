/*
 * drivers.c
 *	  Decides whether a node's raw rows can be taken early unnoticed.
 *
 * That is so if, once the node has given a row, all that is left to its first
 * half is to read rows under the query's snapshot or from its own store.  What
 * it has finished by then, such as a sort's input or a function's result, does
 * not matter.  Each refusal is worded for EXPLAIN.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "common/compat.h"
#include "exec/index_node.h"
#include "exec/limit.h"
#include "executor/execPartition.h"
#include "executor/nodeAgg.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/index/scout.h"
#include "prefetch/report/reasons.h"
#include "prefetch/rows/drivers.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

/*
 * Does the expression read xmin, xmax, cmin or cmax?  Unlike ctid and tableoid, those
 * can change between an early fetch and the row's turn.
 */
static bool
uses_row_header(Node *node, void *context)
{
	if (node != NULL && IsA(node, Var))
		return ((Var *) node)->varattno < SelfItemPointerAttributeNumber &&
			   ((Var *) node)->varattno != TableOidAttributeNumber;
	return expression_tree_walker(node, uses_row_header, context);
}

static bool
computes_something(Node *node, void *context)
{
	if (node == NULL || IsA(node, Const))
		return false;
	if (IsA(node, Param))
		return ((Param *) node)->paramkind != PARAM_EXTERN;
	return (!IsA(node, List) && !IsA(node, RelabelType)) ||
		   expression_tree_walker(node, computes_something, context);
}

/* Does a VALUES list compute anything?  It would do so when we fetch a row early. */
bool
values_have_expressions(const ValuesScan *plan)
{
	return computes_something((Node *) plan->values_lists, NULL);
}

/* A group is finished when it is fetched.  These functions only put its state into shape. */
static bool
final_function_is_plain(Oid function)
{
	switch (function)
	{
		case InvalidOid:
		case F_INT8_AVG:
		case F_FLOAT8_AVG:
		case F_NUMERIC_SUM:
		case F_NUMERIC_AVG:
		case F_NUMERIC_POLY_SUM:
		case F_NUMERIC_POLY_AVG:
		case F_ARRAY_AGG_FINALFN:
		case F_STRING_AGG_FINALFN:
		case F_JSON_AGG_FINALFN:
		case F_JSONB_AGG_FINALFN:
			return true;
		default:
			return false;
	}
}

static const char *
aggregate_obstacle(const AggState *agg)
{
	if (agg->ss.ss_ScanTupleSlot->tts_tupleDescriptor->natts + agg->numaggs >
		MaxTupleAttributeNumber)
		return "the groups have too many columns";
	for (int i = 0; i < agg->numaggs; i++)
	{
		if (DO_AGGSPLIT_SKIPFINAL(agg->aggsplit) ||
			!final_function_is_plain(agg->peragg[i].finalfn_oid))
			return psprintf("the final function of aggregate \"%s\" could fail",
							get_func_name(agg->peragg[i].aggref->aggfnoid));
	}
	return NULL;
}

static const char *
index_obstacle(IndexScanDesc scan)
{
	Relation index = scan->indexRelation;

	if (!index_method_is_known(index))
		return reason_in_relations(NULL, index);
	if (!scout_can_trust(scan))
		return reason_for_scan_keys(scan);

	/* The server's indexes of points know exact distances.  Others have the scan compute them. */
	if (scan->numberOfOrderBys > 0 &&
		(IndexRelationGetNumberOfKeyAttributes(index) > 1 || index->rd_opcintype[0] != POINTOID ||
		 index->rd_opfamily[0] >= FirstGenbkiObjectId))
		return "the rows are ordered by a computed distance";
	return NULL;
}

/*
 * On 18, EvalPlanQual prunes partitions by the parameters of the main plan, which
 * may point into a row that its node has left.  A row in a buffer mostly outlasts
 * that.  Our copy would have been freed.
 */
static bool
recheck_may_read_old_row(const EState *estate)
{
	const PlannedStmt *statement = estate->es_plannedstmt;
	ListCell *cell;

	if (statement->commandType == CMD_SELECT && statement->rowMarks == NIL &&
		!statement->hasModifyingCTE)
		return false;
	foreach(cell, compat_shared_prune_states(estate))
	{
		const Bitmapset *params = ((PartitionPruneState *) lfirst(cell))->execparamids;

		for (int param = -1; (param = bms_next_member(params, param)) >= 0;)
		{
			if (!get_typbyval(list_nth_oid(statement->paramExecTypes, param)))
				return true;
		}
	}
	return false;
}

/* What keeps any scan of a table from being run early, or NULL. */
const char *
table_obstacle(Relation table)
{
	/* Early reads would take predicate locks, and could find the snapshot too old. */
	if (IsolationIsSerializable())
		return "the transaction is serializable";
	if (compat_snapshots_expire())
		return "old_snapshot_threshold is set";
	if (table->rd_tableam != GetHeapamTableAmRoutine())
		return psprintf("table access method \"%s\" is not heap",
						get_am_name(table->rd_rel->relam));
	return NULL;
}

/*
 * Why the driver's rows cannot be taken early, in words, or NULL if they can.  The node
 * must have given a row.
 */
const char *
driver_obstacle(const Driver *driver)
{
	const Intercept *intercept = &driver->intercept;
	PlanState *node = intercept->node;
	Plan *plan = node->plan;

	if (!intercept_is_innermost(intercept))
		return "another extension follows the rows";
	if (recheck_may_read_old_row(node->state))
		return "a recheck could prune partitions by an earlier row";
	if (driver->whole)
		return NULL;
	if (uses_row_header((Node *) list_make2(plan->targetlist, plan->qual), NULL))
		return "a system column is read";

	switch (nodeTag(node))
	{
		case T_SortState:
			return ((SortState *) node)->randomAccess ? "the rows may be read again" : NULL;
		case T_AggState:
			return aggregate_obstacle((AggState *) node);
		case T_SampleScanState:
			if (((SampleScan *) plan)->tablesample->tsmhandler >= FirstGenbkiObjectId)
				return "the sample is taken by another extension";
			break;
		case T_ValuesScanState:
			return values_have_expressions((ValuesScan *) plan) ? "VALUES has expressions" : NULL;
		case T_GatherState:
		case T_GatherMergeState:
			return limits_above(intercept->root, node) != NIL ? "a LIMIT may end a parallel plan"
															  : NULL;
		default:
			break;
	}

	Relation table = ((ScanState *) node)->ss_currentRelation;

	if (table == NULL)
		return NULL;
	if (table_obstacle(table) != NULL)
		return table_obstacle(table);
	if (IsA(node, IndexScanState) || IsA(node, IndexOnlyScanState))
		return index_obstacle(index_node(node).scan);
	return NULL;
}

/* The same for what can change from one run to the next. */
const char *
driver_obstacle_in_run(PlanState *node)
{
	/* Workers run ahead by themselves, so nothing says when a row's expressions are computed. */
	if ((IsA(node, GatherState) && ((GatherState *) node)->nworkers_launched == 0) ||
		(IsA(node, GatherMergeState) && ((GatherMergeState *) node)->nworkers_launched == 0))
		return "a parallel plan has no workers";
	return NULL;
}
