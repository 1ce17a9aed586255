/*
 * early_expr.c
 *	  Computes an expression for a coming row, without anyone noticing.
 *
 * An error here is caught and dropped.  The executor computes the expression
 * again if it comes to that row, and it is then that the error is raised.
 *
 * early_calls.c says for which functions that is safe, given that their arguments
 * are all in memory.  An error that is not about a row's values, such as a cancel,
 * is passed on.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "common/compat.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "prefetch/rows/early_calls.h"
#include "prefetch/rows/early_expr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* What has to be checked again for each row. */
typedef struct ExprInputs
{
	Bitmapset *varlena_columns; /* whose values the expression looks at */
	Bitmapset *exec_params;
	Node *refused; /* what has made it unsafe, if anything */
} ExprInputs;

struct EarlyExpr
{
	ExprState *state;
	ExprContext *context;
	ExprInputs inputs;
};

static bool
is_unsafe(Node *node, void *context)
{
	ExprInputs *inputs = context;
	bool safe = false;

	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_List:
		case T_Const:
		case T_RelabelType:
		case T_BoolExpr:
		case T_BooleanTest:
		case T_CaseExpr:
		case T_CaseWhen:
		case T_CaseTestExpr:
		case T_CoalesceExpr:
			safe = true;
			break;
		case T_SQLValueFunction:
			/* This one may create the session's temporary schema. */
			safe = ((SQLValueFunction *) node)->op != SVFOP_CURRENT_SCHEMA;
			break;
		case T_NullTest:
			safe = !((NullTest *) node)->argisrow;

			/* This does not look at the column's value, so that may be out of line. */
			if (safe && IsA(((NullTest *) node)->arg, Var))
				return ((Var *) ((NullTest *) node)->arg)->varattno <= 0;
			break;
		case T_Var:
			safe = ((Var *) node)->varattno > 0;
			if (safe && get_typlen(((Var *) node)->vartype) == -1)
				inputs->varlena_columns =
					bms_add_member(inputs->varlena_columns, ((Var *) node)->varattno);
			break;
		case T_Param:
		{
			Param *param = (Param *) node;

			/* A value that another node passes by reference may have been freed. */
			safe = param->paramkind == PARAM_EXTERN ||
				   (param->paramkind == PARAM_EXEC && get_typbyval(param->paramtype));
			if (safe && param->paramkind == PARAM_EXEC)
				inputs->exec_params = bms_add_member(inputs->exec_params, param->paramid);
			break;
		}
		case T_OpExpr:
		case T_DistinctExpr:
		case T_NullIfExpr:
		{
			OpExpr *call = (OpExpr *) node;

			safe = early_call_is_safe(call->opfuncid, call->args, call->inputcollid,
									  call->opno >= FirstGenbkiObjectId);
			break;
		}
		case T_ScalarArrayOpExpr:
		{
			ScalarArrayOpExpr *call = (ScalarArrayOpExpr *) node;

			safe = early_call_is_safe(call->opfuncid, call->args, call->inputcollid,
									  call->opno >= FirstGenbkiObjectId);
			break;
		}
		case T_MinMaxExpr:
			safe = early_order_is_plain(exprType(node)) &&
				   early_arguments_are_plain(((MinMaxExpr *) node)->args,
											 ((MinMaxExpr *) node)->inputcollid);
			break;
		case T_CoerceViaIO:
			safe = early_type_is_scalar(exprType(node)) &&
				   early_type_is_scalar(exprType((Node *) ((CoerceViaIO *) node)->arg));
			break;
		case T_ArrayExpr:
		case T_ArrayCoerceExpr:
			safe = early_type_is_plain(exprType(node));
			break;
		case T_SubscriptingRef:
			safe = ((SubscriptingRef *) node)->refassgnexpr == NULL &&
				   early_type_is_plain(((SubscriptingRef *) node)->refcontainertype);
			break;
		case T_FuncExpr:
		{
			FuncExpr *call = (FuncExpr *) node;

			safe = early_type_is_plain(call->funcresulttype) &&
				   early_call_is_safe(call->funcid, call->args, call->inputcollid,
									  call->funcformat != COERCE_EXPLICIT_CAST &&
										  call->funcformat != COERCE_IMPLICIT_CAST);
			break;
		}
		default:
			break;
	}
	if (!safe)
		inputs->refused = node;
	return !safe || expression_tree_walker(node, is_unsafe, context);
}

/* Would early_expr_begin() take it? */
bool
early_expr_is_possible(Expr *expr)
{
	return !is_unsafe((Node *) expr, &(ExprInputs){0});
}

static bool
note_function(Oid function, void *result)
{
	*(Oid *) result = function;
	return true;
}

/*
 * The function that early_expr_begin() would not take, or InvalidOid if it is no
 * function's fault.
 */
Oid
early_expr_refused_function(Expr *expr)
{
	ExprInputs inputs = {0};
	Oid function = InvalidOid;

	if (is_unsafe((Node *) expr, &inputs) && inputs.refused != NULL)
		check_functions_in_node(inputs.refused, note_function, &function);
	return function;
}

/* These output functions are marked immutable, but follow bytea_output or extra_float_digits. */
static bool
output_follows_setting(Node *node, void *context)
{
	if (node != NULL && IsA(node, CoerceViaIO))
	{
		Oid type = exprType((Node *) ((CoerceViaIO *) node)->arg);

		if (type == BYTEAOID || type == FLOAT4OID || type == FLOAT8OID || type == POINTOID ||
			type == BOXOID || type == CIRCLEOID)
			return true;
	}
	return expression_tree_walker(node, output_follows_setting, context);
}

/* Can it be computed early, with a result that no change of a setting would affect? */
bool
early_expr_is_final(Expr *expr)
{
	return early_expr_is_possible(expr) && !contain_mutable_functions((Node *) expr) &&
		   !output_follows_setting((Node *) expr, NULL);
}

/*
 * Takes an expression whose Vars all belong to one row, whichever varno they
 * have.  Returns NULL if it cannot be computed early.  "estate" is for its
 * parameters, and may be NULL if it has none.
 */
EarlyExpr *
early_expr_begin(Expr *expr, EState *estate)
{
	ExprInputs inputs = {0};

	if (is_unsafe((Node *) expr, &inputs))
		return NULL;

	EarlyExpr *early = palloc(sizeof(EarlyExpr));

	early->inputs = inputs;
	early->state = ExecInitExpr(expr, NULL);

	/* There may be one for each of thousands of partitions, so its memory starts small. */
	early->context = makeNode(ExprContext);
	early->context->ecxt_per_query_memory = CurrentMemoryContext;
	early->context->ecxt_per_tuple_memory = AllocSetContextCreate(
		CurrentMemoryContext, "pg_furrow expression", ALLOCSET_START_SMALL_SIZES);
	if (estate != NULL)
	{
		early->context->ecxt_param_list_info = estate->es_param_list_info;
		early->context->ecxt_param_exec_vals = estate->es_param_exec_vals;
	}
	return early;
}

/* Does it depend on a parameter that another node sets? */
bool
early_expr_has_params(const EarlyExpr *early)
{
	return early->inputs.exec_params != NULL;
}

/*
 * Does the expression use the result of an initplan that has not run yet?  Evaluating
 * it would run that early.
 */
static bool
needs_subquery(const EarlyExpr *early)
{
	for (int param = -1; (param = bms_next_member(early->inputs.exec_params, param)) >= 0;)
	{
		if (early->context->ecxt_param_exec_vals[param].execPlan != NULL)
			return true;
	}
	return false;
}

static bool
needs_toast(const EarlyExpr *early, TupleTableSlot *row)
{
	for (int column = -1; (column = bms_next_member(early->inputs.varlena_columns, column)) >= 0;)
	{
		bool isnull;
		Datum value = slot_getattr(row, column, &isnull);

		if (!isnull && VARATT_IS_EXTERNAL(DatumGetPointer(value)))
			return true;
	}
	return false;
}

/*
 * Is it safe to catch an error now?  Not while interrupts are held off, since raising
 * an error resets that count, and not with exit_on_error, under which any error ends
 * the session.
 */
bool
early_error_can_be_dropped(void)
{
	return InterruptHoldoffCount == 0 && !ExitOnAnyError;
}

static void
rethrow_unless_about_values(void)
{
	int code = geterrcode();

	switch (code)
	{
		case ERRCODE_SYNTAX_ERROR:			/* a range's bounds */
		case ERRCODE_FEATURE_NOT_SUPPORTED: /* a cast of infinity, or LIKE's collation */
		case ERRCODE_PROTOCOL_VIOLATION:	/* a binary field that is too short */
		case ERRCODE_CHECK_VIOLATION:		/* a domain */
		case ERRCODE_NOT_NULL_VIOLATION:
		case ERRCODE_INSUFFICIENT_PRIVILEGE: /* nextval() */
		case ERRCODE_WRONG_OBJECT_TYPE:
			return;
		default:
			if (ERRCODE_TO_CATEGORY(code) != ERRCODE_DATA_EXCEPTION &&
				ERRCODE_TO_CATEGORY(code) != ERRCODE_PROGRAM_LIMIT_EXCEEDED)
				PG_RE_THROW();
	}
}

/* Call this in PG_CATCH().  It throws the error again unless that is about a row's values. */
void
early_error_drop(MemoryContext caller)
{
	rethrow_unless_about_values();
	MemoryContextSwitchTo(caller);
	FlushErrorState();
}

/* The same, but returns a copy for ReThrowError() in "caller". */
ErrorData *
early_error_hold(MemoryContext caller)
{
	rethrow_unless_about_values();
	MemoryContextSwitchTo(caller);

	ErrorData *error = CopyErrorData();

	FlushErrorState();
	return error;
}

/*
 * Returns false if the expression fails for this row, or would have to run a
 * subquery or fetch a large value.  The result lasts until the next call.
 */
bool
early_expr_eval(EarlyExpr *early, TupleTableSlot *row, Datum *value, bool *isnull)
{
	MemoryContext caller = CurrentMemoryContext;
	ExprContext *context = early->context;
	volatile bool computed = true;

	if (!early_error_can_be_dropped() ||
		(early->inputs.exec_params != NULL && needs_subquery(early)) ||
		(early->inputs.varlena_columns != NULL && needs_toast(early, row)))
		return false;

	ResetExprContext(context);
	context->ecxt_scantuple = context->ecxt_outertuple = row;
	PG_TRY();
	{
		*value = ExecEvalExprSwitchContext(early->state, context, isnull);
	}
	PG_CATCH();
	{
		early_error_drop(caller);
		computed = false;
	}
	PG_END_TRY();
	return computed;
}
