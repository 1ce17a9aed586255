/*
 * early_input.c
 *	  Decides whether the whole input of a ModifyTable is to be run early.
 *
 * No forecast can tell what gen_random_uuid() will give, and it knows little of
 * set-returning functions and of VALUES with expressions.  Such rows are known only
 * by computing them, so the input is run as a whole, as in early_plans.c.
 *
 * More is safe here than there.  The input is never rescanned, and every row is
 * wanted.  So no work is done for nothing, and an error that is held is certain to
 * end the statement, which clears up whatever it has left.  What remains is that the
 * input must not see or affect the writing of the rows ahead.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "exec/index_node.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "index/index.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/rows/drivers.h"
#include "prefetch/rows/early_calls.h"
#include "prefetch/rows/early_draws.h"
#include "prefetch/rows/early_expr.h"
#include "prefetch/rows/early_input.h"
#include "prefetch/rows/early_plans.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

typedef struct Survey
{
	bool repeats;		/* the present node is on the inner side of a nested loop */
	bool unforeseeable; /* a forecast would miss some of the values */
	bool ascends;		/* there is a DRAW_ASCENDING */
	bool needs_quiet;
} Survey;

static bool survey_expr(Survey *survey, Node *expr);

/* Takes any function of the server's that is immutable, however long it takes. */
static bool
is_immutable_call(const FuncExpr *call)
{
	if (call->funcid >= FirstGenbkiObjectId || !early_type_is_plain(call->funcresulttype) ||
		!early_arguments_are_plain(call->args, call->inputcollid))
		return false;

	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(call->funcid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", call->funcid);

	Form_pg_proc proc = (Form_pg_proc) GETSTRUCT(tuple);
	bool immutable =
		proc->prolang == INTERNALlanguageId && proc->provolatile == PROVOLATILE_IMMUTABLE;

	ReleaseSysCache(tuple);
	return immutable;
}

static bool
survey_domain(Survey *survey, Oid domain)
{
	DomainConstraintRef *constraints = palloc(sizeof(DomainConstraintRef));
	ListCell *cell;

	InitDomainConstraintRef(domain, constraints, CurrentMemoryContext, false);
	foreach(cell, constraints->constraints)
	{
		if (!survey_expr(survey, (Node *) ((DomainConstraintState *) lfirst(cell))->check_expr))
			return false;
	}
	return true;
}

/* Is the node harmless here, though not to early_expr.c?  If so, also gives its arguments. */
static bool
is_harmless(Survey *survey, Node *node, List **arguments)
{
	DrawKind draw = early_draw_kind(node);

	*arguments = IsA(node, FuncExpr) ? ((FuncExpr *) node)->args : NIL;
	if (draw != DRAW_NONE)
	{
		survey->ascends |= draw == DRAW_ASCENDING;
		survey->unforeseeable |= draw != DRAW_ASCENDING;
		survey->needs_quiet |= draw != DRAW_UUID;
		return true;
	}

	switch (nodeTag(node))
	{
		case T_FuncExpr:
		{
			const FuncExpr *call = (FuncExpr *) node;

			if (call->funcid == F_NOW)
				return true;
			if (!is_immutable_call(call))
				return false;

			/*
			 * Some of those that early_calls.c does not list follow a setting, as
			 * quote_ident() does.
			 */
			survey->needs_quiet |= !call->funcretset &&
								   !early_call_is_safe(call->funcid, call->args, call->inputcollid,
													   call->funcformat == COERCE_EXPLICIT_CALL);
			return true;
		}
		case T_SQLValueFunction:
			return ((SQLValueFunction *) node)->op == SVFOP_CURRENT_TIMESTAMP;
		case T_Param:
			return ((Param *) node)->paramkind == PARAM_EXEC;
		case T_Var:
			return ((Var *) node)->varattno == InvalidAttrNumber || early_operand_is_plain(node);
		case T_CoerceToDomainValue:
			return true;
		case T_CoerceToDomain:
			*arguments = list_make1(((CoerceToDomain *) node)->arg);
			return survey_domain(survey, ((CoerceToDomain *) node)->resulttype);
		case T_FieldSelect:
			*arguments = list_make1(((FieldSelect *) node)->arg);
			return true;
		case T_RowExpr:
			*arguments = ((RowExpr *) node)->args;
			return true;
		default:
			return early_operand_is_plain(node);
	}
}

/*
 * Puts a COALESCE of its arguments in the place of each such node, and so leaves those to
 * be judged.
 */
static Node *
replace_harmless(Node *node, void *survey)
{
	List *arguments;

	if (node == NULL)
		return NULL;
	if (IsA(node, TargetEntry))
		return replace_harmless((Node *) ((TargetEntry *) node)->expr, survey);
	if (IsA(node, RangeTblFunction))
		return replace_harmless(((RangeTblFunction *) node)->funcexpr, survey);
	if (!is_harmless(survey, node, &arguments))
		return expression_tree_mutator(node, replace_harmless, survey);

	CoalesceExpr *stand_in = makeNode(CoalesceExpr);

	stand_in->coalescetype = exprType(node);
	stand_in->coalescecollid = exprCollation(node);
	stand_in->args = (List *) replace_harmless((Node *) arguments, survey);
	return (Node *) stand_in;
}

/* Returns false if the expression may not be computed early. */
static bool
survey_expr(Survey *survey, Node *expr)
{
	Expr *rest = (Expr *) replace_harmless(expr, survey);

	/* A stable function may depend on a setting, which a trigger could change. */
	survey->needs_quiet |= !early_expr_is_final(rest);
	return early_expr_is_possible(rest);
}

static bool
survey_index(Survey *survey, PlanState *node)
{
	IndexNode scan = index_node(node);

	for (int i = 0; i < scan.nruntime_keys; i++)
	{
		if (!survey_expr(survey, (Node *) scan.runtime_keys[i].key_expr->expr))
			return false;
	}
	return early_index_is_plain(scan.index);
}

/* Has the node taken in all of its input, for good? */
static bool
is_past_input(const Survey *survey, PlanState *node)
{
	if (survey->repeats)
		return false;
	if (IsA(node, HashState))
		return ((HashState *) node)->hashtable != NULL;
	if (IsA(node, FunctionScanState))
		return !TupIsNull(((ScanState *) node)->ss_ScanTupleSlot);
	if (IsA(node, CteScanState))
		return ((CteScanState *) node)->leader->eof_cte;
	return early_node_stores_input(node) && early_node_has_begun(node);
}

static bool survey_node(PlanState *node, void *context);

/* Nobody else must read a CTE that is run early.  A subquery in RETURNING could. */
static bool
survey_cte(Survey *survey, const CteScanState *scan)
{
	const PlannedStmt *statement = scan->ss.ps.state->es_plannedstmt;

	return !statement->hasModifyingCTE && list_length(statement->subplans) == 1 &&
		   !survey_node(scan->cteplanstate, survey);
}

/* Looks at what a node computes beside its filter and its projection. */
static bool
survey_own_work(Survey *survey, PlanState *node)
{
	Plan *plan = node->plan;

	switch (nodeTag(node))
	{
		case T_ProjectSetState:
			survey->unforeseeable = true;
			return true;
		case T_ValuesScanState:
			survey->unforeseeable |= values_have_expressions((ValuesScan *) plan);
			return survey_expr(survey, (Node *) ((ValuesScan *) plan)->values_lists);
		case T_FunctionScanState:
			return is_past_input(survey, node) ||
				   survey_expr(survey, (Node *) ((FunctionScan *) plan)->functions);
		case T_CteScanState:
			return is_past_input(survey, node) || survey_cte(survey, (CteScanState *) node);
		case T_NestLoopState:
			return survey_expr(survey, (Node *) ((Join *) plan)->joinqual);
		case T_ResultState:
			return survey_expr(survey, ((Result *) plan)->resconstantqual);
		case T_LimitState:
			return ((Limit *) plan)->limitOption != LIMIT_OPTION_WITH_TIES &&
				   survey_expr(survey, (Node *) list_make2(((Limit *) plan)->limitOffset,
														   ((Limit *) plan)->limitCount));
		case T_MemoizeState:
			return early_arguments_are_plain(((Memoize *) plan)->param_exprs,
											 DEFAULT_COLLATION_OID) &&
				   survey_expr(survey, (Node *) ((Memoize *) plan)->param_exprs);
		case T_IndexScanState:
		case T_IndexOnlyScanState:
			return early_node_is_plain(node) && survey_index(survey, node);
		case T_BitmapIndexScanState:
			return ((BitmapIndexScanState *) node)->biss_NumArrayKeys == 0 &&
				   survey_index(survey, node);
		case T_AppendState:
			return ((AppendState *) node)->as_prune_state == NULL ||
				   !((AppendState *) node)->as_prune_state->do_exec_prune;
		case T_BitmapAndState:
		case T_BitmapOrState:
		case T_HashState:
		case T_MaterialState:
		case T_NamedTuplestoreScanState:
			return true;
		default:
			return early_node_is_plain(node);
	}
}

static bool
has_only_ctes(const List *subplans)
{
	ListCell *cell;

	foreach(cell, subplans)
	{
		if (((SubPlanState *) lfirst(cell))->subplan->subLinkType != CTE_SUBLINK)
			return false;
	}
	return true;
}

/* Returns true if the node, or one below it, may not be run early. */
static bool
survey_node(PlanState *node, void *context)
{
	Survey *survey = context;

	check_stack_depth();
	if (IsA(node, HashState) && is_past_input(survey, node))
		return false;
	if (node->subPlan != NIL || !has_only_ctes(node->initPlan) || !survey_own_work(survey, node) ||
		!survey_expr(survey, (Node *) list_make2(node->plan->targetlist, node->plan->qual)))
		return true;
	if (is_past_input(survey, node))
		return false;
	if (!IsA(node, NestLoopState))
		return planstate_tree_walker(node, survey_node, survey);

	bool repeats = survey->repeats;
	bool refused = survey_node(outerPlanState(node), survey);

	survey->repeats = true;
	refused = refused || survey_node(innerPlanState(node), survey);
	survey->repeats = repeats;
	return refused;
}

/*
 * May the table hash a row's keys, in an index or to pick a partition?  Then even an
 * ascending value, which in a B-tree always goes to the last leaf, can go to any page.
 */
static bool
may_hash_keys(const ResultRelInfo *result)
{
	for (int i = 0; i < result->ri_NumIndices; i++)
	{
		if (result->ri_IndexRelationDescs[i]->rd_rel->relam == HASH_AM_OID ||
			index_is_furrow(result->ri_IndexRelationDescs[i]))
			return true;
	}
	return result->ri_RelationDesc->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
}

/*
 * Is it safe, and are the rows not to be foreseen otherwise?  The node must be sure to
 * take all its rows.  "root" is the top of the plan.
 */
bool
early_input_is_needed(ModifyTableState *node, PlanState *root)
{
	Survey survey = {0};

	if (survey_node(outerPlanState(node), &survey))
		return false;

	/* EvalPlanQual computes a row again, and would draw after the rows that follow it. */
	return (!survey.ascends || node->operation == CMD_INSERT) &&
		   (survey.unforeseeable || (survey.ascends && may_hash_keys(node->rootResultRelInfo))) &&
		   (!survey.needs_quiet || statement_is_quiet(node, root));
}
