/*
 * early_plans.c
 *	  Runs a whole part of a plan early, and holds its error until that is due.
 *
 * A window function or a sorted aggregate makes each row from many, so nothing
 * short of running it tells what its coming rows are.  Nobody can notice that if
 * the nodes that run compute only what is built in and immutable.  They may fail
 * on some row, but leave nothing behind that a rescan or the executor's end does
 * not clear up.  So the error can wait until the row is asked for.
 *
 * A node that takes in all its input must have done so, and then that input does
 * not matter.  Otherwise an error would leave it with half a sort or a hash
 * table, which a rescan would take for the whole.  For that reason we also
 * refuse nested loops, whose inner sides start again and again.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_am.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "common/compat.h"
#include "exec/index_node.h"
#include "executor/nodeAgg.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "prefetch/rows/drivers.h"
#include "prefetch/rows/early_calls.h"
#include "prefetch/rows/early_expr.h"
#include "prefetch/rows/early_plans.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

static bool expr_is_plain(Node *expr);

static inline bool
function_is_plain(Oid function)
{
	return !OidIsValid(function) ||
		   (function < FirstGenbkiObjectId && func_volatile(function) == PROVOLATILE_IMMUTABLE);
}

/*
 * Are all these operators the server's own, and sure to call nothing else?  Those for
 * arrays, records and ranges are not, since they call the operator classes of their
 * parts.
 */
static bool
operators_are_plain(const Oid *operators, int count)
{
	for (int i = 0; i < count; i++)
	{
		Oid left;
		Oid right;

		if (operators[i] >= FirstGenbkiObjectId)
			return false;
		op_input_types(operators[i], &left, &right);
		if (left != ANYENUMOID &&
			(get_typtype(left) == TYPTYPE_PSEUDO || !early_order_is_plain(left)))
			return false;
	}
	return true;
}

/* Takes the arguments of an aggregate or a window function, bare or in TargetEntries. */
static bool
arguments_are_plain(List *arguments, Oid collation)
{
	ListCell *cell;

	foreach(cell, arguments)
	{
		Node *argument = lfirst(cell);

		if (IsA(argument, TargetEntry))
			argument = (Node *) ((TargetEntry *) argument)->expr;
		if (!early_arguments_are_plain(list_make1(argument), collation) || !expr_is_plain(argument))
			return false;
	}
	return true;
}

/*
 * Are an aggregate and its transition and final functions all plain?  The aggregate's
 * own pg_proc row is not enough to go by: jsonb_object_agg() runs a user's casts.
 */
static bool
aggregate_functions_are_plain(Oid aggregate)
{
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggregate));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", aggregate);

	Form_pg_aggregate form = (Form_pg_aggregate) GETSTRUCT(tuple);
	bool plain = function_is_plain(aggregate) && function_is_plain(form->aggtransfn) &&
				 function_is_plain(form->aggfinalfn);

	ReleaseSysCache(tuple);
	return plain;
}

static bool
aggregate_is_plain(const Aggref *call)
{
	ListCell *cell;

	foreach(cell, list_concat_copy(call->aggorder, call->aggdistinct))
	{
		SortGroupClause *order = lfirst(cell);

		if (order->sortop >= FirstGenbkiObjectId || order->eqop >= FirstGenbkiObjectId ||
			!early_order_is_plain(exprType(get_sortgroupclause_expr(order, call->args))))
			return false;
	}
	return aggregate_functions_are_plain(call->aggfnoid) && call->aggsplit == AGGSPLIT_SIMPLE &&
		   arguments_are_plain(call->args, call->inputcollid) &&
		   arguments_are_plain(call->aggdirectargs, call->inputcollid) &&
		   expr_is_plain((Node *) call->aggfilter);
}

/* Is it a plain part of an expression, of a kind that early_expr.c does not know? */
bool
early_operand_is_plain(Node *node)
{
	const WindowFunc *window = (WindowFunc *) node;

	switch (nodeTag(node))
	{
		case T_Aggref:
			return aggregate_is_plain((Aggref *) node);
		case T_WindowFunc:
			return (window->winagg ? aggregate_functions_are_plain(window->winfnoid)
								   : function_is_plain(window->winfnoid)) &&
				   arguments_are_plain(window->args, window->inputcollid) &&
				   expr_is_plain((Node *) window->aggfilter);
		case T_GroupingFunc:
			return true;
		case T_Var:
			return ((Var *) node)->varattno == SelfItemPointerAttributeNumber ||
				   ((Var *) node)->varattno == TableOidAttributeNumber;
		default:
			return false;
	}
}

static Node *
replace_plain_inputs(Node *node, void *context)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, TargetEntry))
		return replace_plain_inputs((Node *) ((TargetEntry *) node)->expr, context);
	if (early_operand_is_plain(node))
		return (Node *) makeNullConst(exprType(node), exprTypmod(node), exprCollation(node));
	return expression_tree_mutator(node, replace_plain_inputs, context);
}

/*
 * May the expression be computed early for real?  A stable function may not, since it
 * can depend on a setting that changes before the row's turn.
 */
static bool
expr_is_plain(Node *expr)
{
	return early_expr_is_final((Expr *) replace_plain_inputs(expr, NULL));
}

/*
 * Is this a B-tree with only the server's own operator classes, on scalar types?  Those
 * raise no error.  An error in any other class would come while a page is locked, and
 * could not be held.
 */
bool
early_index_is_plain(Relation index)
{
	if (index->rd_rel->relam != BTREE_AM_OID)
		return false;
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		if (index->rd_opfamily[i] >= FirstGenbkiObjectId ||
			get_typtype(index->rd_opcintype[i]) == TYPTYPE_PSEUDO)
			return false;
	}
	return true;
}

static bool
grouping_is_plain(const Agg *plan)
{
	ListCell *cell;

	foreach(cell, plan->chain)
	{
		if (!grouping_is_plain(lfirst(cell)))
			return false;
	}
	return operators_are_plain(plan->grpOperators, plan->numCols);
}

static bool
window_is_plain(const WindowAgg *plan)
{
	return operators_are_plain(plan->partOperators, plan->partNumCols) &&
		   operators_are_plain(plan->ordOperators, plan->ordNumCols) &&
		   function_is_plain(plan->startInRangeFunc) && function_is_plain(plan->endInRangeFunc) &&
		   expr_is_plain(
			   (Node *) list_make3(plan->startOffset, plan->endOffset, plan->runCondition));
}

/* Looks at what a node computes beside its filter and its projection. */
bool
early_node_is_plain(PlanState *node)
{
	Plan *plan = node->plan;

	switch (nodeTag(node))
	{
		case T_SeqScanState:
			return table_obstacle(((ScanState *) node)->ss_currentRelation) == NULL;
		case T_IndexScanState:
		case T_IndexOnlyScanState:
			return table_obstacle(((ScanState *) node)->ss_currentRelation) == NULL &&
				   early_index_is_plain(index_node(node).index);
		case T_BitmapHeapScanState:
			return table_obstacle(((ScanState *) node)->ss_currentRelation) == NULL &&
				   expr_is_plain((Node *) ((BitmapHeapScan *) plan)->bitmapqualorig);
		case T_AggState:
			return grouping_is_plain((Agg *) plan);
		case T_WindowAggState:
			return window_is_plain((WindowAgg *) plan);
		case T_GroupState:
			return operators_are_plain(((Group *) plan)->grpOperators, ((Group *) plan)->numCols);
		case T_UniqueState:
			return operators_are_plain(((Unique *) plan)->uniqOperators,
									   ((Unique *) plan)->numCols);
		case T_SetOpState:
			return operators_are_plain(compat_setop_operators((SetOp *) plan),
									   ((SetOp *) plan)->numCols);
		case T_IncrementalSortState:
		case T_SortState:
			/* The last merge of a large sort goes on as its rows are fetched. */
			return operators_are_plain(((Sort *) plan)->sortOperators, ((Sort *) plan)->numCols);
		case T_MergeJoinState:
			return expr_is_plain(
				(Node *) list_make2(((MergeJoin *) plan)->mergeclauses, ((Join *) plan)->joinqual));
		case T_HashJoinState:
			return !plan->parallel_aware &&
				   expr_is_plain((Node *) list_make2(((HashJoin *) plan)->hashclauses,
													 ((Join *) plan)->joinqual));
		case T_ResultState:
			return expr_is_plain(((Result *) plan)->resconstantqual);
		case T_MaterialState:
			/* It would keep the rows before an error for the next run, and go on after it. */
			return IsA(outerPlanState(node), SortState);
		case T_AppendState:
		case T_SubqueryScanState:
			return true;
		default:
			return false;
	}
}

/* Does the node take in all its input before its first row? */
bool
early_node_stores_input(const PlanState *node)
{
	return IsA(node, SortState) || IsA(node, BitmapHeapScanState) ||
		   (IsA(node, AggState) && ((Agg *) node->plan)->aggstrategy == AGG_HASHED) ||
		   (IsA(node, SetOpState) && ((SetOp *) node->plan)->strategy == SETOP_HASHED);
}

/*
 * Might one call of this join go through all pairs of two sets of rows with equal keys?
 * We cannot interrupt a call, so such a join is not run early.
 */
static bool
may_pair_all_rows(const PlanState *node, bool is_top)
{
	const Join *join = (const Join *) node->plan;

	if ((!IsA(node, MergeJoinState) && !IsA(node, HashJoinState)) || join->inner_unique)
		return false;
	if (join->joinqual != NIL)
		return true;
	if (join->jointype == JOIN_SEMI || join->jointype == JOIN_ANTI)
		return false;

	/* These return with each pair. */
	return !is_top || join->plan.qual != NIL ||
		   (join->jointype != JOIN_INNER && join->jointype != JOIN_LEFT &&
			join->jointype != JOIN_RIGHT && join->jointype != JOIN_FULL);
}

/* Returns true if a node could be noticed.  Otherwise it adds those that would run to a list. */
static bool
collect_nodes(PlanState *node, void *nodes)
{
	if (IsA(node, HashState))
		return false;
	if (node->initPlan != NIL || node->subPlan != NIL || !early_node_is_plain(node) ||
		may_pair_all_rows(node, *(List **) nodes == NIL) ||
		!expr_is_plain((Node *) list_make2(node->plan->targetlist, node->plan->qual)))
		return true;
	*(List **) nodes = lappend(*(List **) nodes, node);
	return !early_node_stores_input(node) && planstate_tree_walker(node, collect_nodes, nodes);
}

/* The nodes that run when "top" is asked for a further row, or NIL if that could be noticed. */
List *
early_plan_nodes(PlanState *top)
{
	List *nodes = NIL;

	return collect_nodes(top, &nodes) ? NIL : nodes;
}

/* Has the node done what it does only once in a run? */
bool
early_node_has_begun(PlanState *node)
{
	switch (nodeTag(node))
	{
		case T_IndexScanState:
		case T_IndexOnlyScanState:
			return index_node(node).nruntime_keys == 0 || index_node(node).runtime_keys_ready;
		case T_BitmapHeapScanState:
			return ((BitmapHeapScanState *) node)->initialized;
		case T_SortState:
			return ((SortState *) node)->sort_Done;
		case T_AggState:
			return !early_node_stores_input(node) || ((AggState *) node)->table_filled;
		case T_SetOpState:
			return !early_node_stores_input(node) || ((SetOpState *) node)->table_filled;
		case T_HashJoinState:
			return ((HashJoinState *) node)->hj_HashTable != NULL;
		case T_AppendState:
			return ((AppendState *) node)->as_begun;
		default:
			return true;
	}
}

/* May those nodes be run early now?  If so, that holds until the top one is rescanned. */
bool
early_plan_is_ready(const List *nodes)
{
	const PlanState *top = linitial(nodes);
	ListCell *cell;

	/* A subquery runs when its value is first needed, which must not be on our account. */
	for (int param = -1; (param = bms_next_member(top->plan->extParam, param)) >= 0;)
	{
		if (top->state->es_param_exec_vals[param].execPlan != NULL)
			return false;
	}

	/* A node whose parameters have changed is rescanned when it is next called. */
	foreach(cell, nodes)
	{
		PlanState *node = lfirst(cell);

		if (node->chgParam != NULL || !early_node_has_begun(node))
			return false;
	}
	return true;
}

/* Clears up what an error has left, and a rescan would not.  The top node's call goes on. */
static bool
clear_up(PlanState *node, void *top)
{
	/* EXPLAIN ANALYZE would complain of the calls that were cut short. */
	if (node != top && node->instrument != NULL)
		INSTR_TIME_SET_ZERO(compat_node_usage(node)->starttime);

	/* Only the end of a group does this, and a rescan frees the value. */
	for (int i = 0; IsA(node, AggState) && i < ((AggState *) node)->numtrans; i++)
		compat_forget_distinct_value(&((AggState *) node)->pertrans[i]);
	return planstate_tree_walker(node, clear_up, top);
}

/*
 * Gets a row from a plan that is ready, where early_error_can_be_dropped().  If that
 * fails on a row's values, the result is NULL, and the error goes to "error" in
 * the current memory context.  The plan must then not be called again in this run.
 */
TupleTableSlot *
early_plan_call(const Intercept *intercept, ErrorData **error)
{
	MemoryContext caller = CurrentMemoryContext;
	TupleTableSlot *volatile row = NULL;

	Assert(*error == NULL && early_error_can_be_dropped());
	PG_TRY();
	{
		row = intercept->next(intercept->node);
	}
	PG_CATCH();
	{
		*error = early_error_hold(caller);

		/*
		 * nextval() reports a sequence's end with its page locked.  Our caller holds no
		 * such lock.
		 */
		if ((*error)->sqlerrcode == ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED)
			compat_release_page_lock();
		clear_up(intercept->node, intercept->node);
	}
	PG_END_TRY();
	return TupIsNull(row) ? NULL : row;
}
