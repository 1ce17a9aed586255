/*
 * harmless.c
 *	  Decides whether the outer side of a join can be run early unnoticed.
 *
 * That is so if all that is left for it to do is to read rows under the query's
 * snapshot and compare them with built-in operators that cannot fail.  What a
 * node has finished before its first row, such as a sort's input or a function's
 * result, does not matter.  The answer holds until the join is rescanned.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_proc.h"
#include "exec/index_node.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/index/scout.h"
#include "prefetch/rows/harmless.h"
#include "prefetch/rows/join_keys.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

static bool
function_cannot_fail(Oid function, Oid collation, const List *arguments)
{
	/* Text without a collation cannot be compared. */
	if (function >= FirstGenbkiObjectId || arguments == NIL ||
		(!OidIsValid(collation) && type_is_collatable(exprType(linitial(arguments)))))
		return false;

	/* starts_with() is marked LEAKPROOF, but raises an error for nondeterministic collations. */
	if (function == F_STARTS_WITH && !get_collation_isdeterministic(collation))
		return false;

	/* These are not marked LEAKPROOF only because they allocate memory. */
	if (function == F_NUMERIC_EQ || function == F_NUMERIC_NE || function == F_NUMERIC_LT ||
		function == F_NUMERIC_LE || function == F_NUMERIC_GT || function == F_NUMERIC_GE)
		return true;
	return get_func_leakproof(function) && func_volatile(function) == PROVOLATILE_IMMUTABLE;
}

static bool
could_be_noticed(Node *node, void *estate)
{
	bool harmless = false;

	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_List:
		case T_TargetEntry:
		case T_Const:
		case T_RelabelType:
		case T_BoolExpr:
		case T_BooleanTest:
		case T_NullTest:
			harmless = true;
			break;
		case T_Var:
			/* The snapshot does not fix a row's other system columns. */
			harmless = ((Var *) node)->varattno >= SelfItemPointerAttributeNumber ||
					   ((Var *) node)->varattno == TableOidAttributeNumber;
			break;
		case T_Param:
			/* A subquery runs when its value is first needed. */
			harmless =
				((Param *) node)->paramkind == PARAM_EXTERN ||
				((EState *) estate)->es_param_exec_vals[((Param *) node)->paramid].execPlan == NULL;
			break;
		case T_OpExpr:
		case T_DistinctExpr:
			harmless =
				function_cannot_fail(((OpExpr *) node)->opfuncid, ((OpExpr *) node)->inputcollid,
									 ((OpExpr *) node)->args);
			break;
		case T_ScalarArrayOpExpr:
		{
			ScalarArrayOpExpr *any = (ScalarArrayOpExpr *) node;

			harmless = function_cannot_fail(any->opfuncid, any->inputcollid, any->args);
			break;
		}
		case T_FuncExpr:
		{
			FuncExpr *call = (FuncExpr *) node;

			harmless = function_cannot_fail(call->funcid, call->inputcollid, call->args);
			break;
		}
		default:
			break;
	}
	return !harmless || expression_tree_walker(node, could_be_noticed, estate);
}

static bool
expressions_are_harmless(const PlanState *node, List *expressions)
{
	return !could_be_noticed((Node *) expressions, node->state);
}

/* A B-tree never rechecks, so once its keys are computed its conditions do not matter. */
static bool
index_scan_is_harmless(PlanState *node, List *conditions, bool repeats)
{
	IndexScanDesc scan = index_node(node).scan;

	if (scan == NULL || !scout_is_native(scan) || !scout_can_trust(scan))
		return false;

	bool btree = scan->indexRelation->rd_rel->relam == BTREE_AM_OID;

	if (btree && !repeats)
		return true;
	return (btree || RelationGetIndexExpressions(scan->indexRelation) == NIL) &&
		   expressions_are_harmless(node, conditions);
}

static bool
scans_heap(const PlanState *node)
{
	return ((const ScanState *) node)->ss_currentRelation->rd_tableam == GetHeapamTableAmRoutine();
}

/* The node must have given a row in this run.  If it "repeats", it may be started again. */
static bool
node_is_harmless(PlanState *node, bool repeats)
{
	Plan *plan = node->plan;

	check_stack_depth();
	if (!expressions_are_harmless(node, plan->qual) ||
		!expressions_are_harmless(node, plan->targetlist))
		return false;

	switch (nodeTag(node))
	{
		case T_SortState:
		case T_FunctionScanState:
			return true;
		case T_AggState:
			/* It only removes duplicates, as for IN, and has them all in memory. */
			return ((Agg *) plan)->aggstrategy == AGG_HASHED &&
				   ((Agg *) plan)->groupingSets == NIL && ((AggState *) node)->numaggs == 0 &&
				   !((AggState *) node)->hash_ever_spilled;
		case T_SeqScanState:
			return scans_heap(node);
		case T_BitmapHeapScanState:
			return scans_heap(node) &&
				   expressions_are_harmless(node, ((BitmapHeapScan *) plan)->bitmapqualorig) &&
				   (!repeats || node_is_harmless(outerPlanState(node), true));
		case T_BitmapIndexScanState:
			return index_scan_is_harmless(node, ((BitmapIndexScan *) plan)->indexqualorig, repeats);
		case T_IndexScanState:
			return scans_heap(node) &&
				   index_scan_is_harmless(node, ((IndexScan *) plan)->indexqualorig, repeats);
		case T_IndexOnlyScanState:
			return scans_heap(node) &&
				   index_scan_is_harmless(node, ((IndexOnlyScan *) plan)->indexqual, repeats);
		case T_MemoizeState:
			return repeats && expressions_are_harmless(node, ((Memoize *) plan)->param_exprs) &&
				   node_is_harmless(outerPlanState(node), true);
		case T_NestLoopState:
			return join_inner_scan((NestLoopState *) node) != NULL &&
				   expressions_are_harmless(node, ((Join *) plan)->joinqual) &&
				   node_is_harmless(innerPlanState(node), true) &&
				   node_is_harmless(outerPlanState(node), false);
		default:
			return false;
	}
}

/* Cheap test on the outer node's type, so that joins which can never prefetch skip the set-up. */
bool
join_outer_may_be_harmless(NestLoopState *join)
{
	PlanState *outer = outerPlanState(join);

	return IsA(outer, SeqScanState) || IsA(outer, IndexScanState) ||
		   IsA(outer, IndexOnlyScanState) || IsA(outer, BitmapHeapScanState) ||
		   IsA(outer, FunctionScanState) || IsA(outer, SortState) || IsA(outer, AggState) ||
		   IsA(outer, NestLoopState);
}

/* The outer side must have given a row since the join was last rescanned. */
bool
join_outer_is_harmless(NestLoopState *join)
{
	return node_is_harmless(outerPlanState(join), false);
}
