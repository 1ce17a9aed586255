/*
 * early_expr.c
 *	  Computes an expression for a coming row, without anyone noticing.
 *
 * The result only guides a forecast.  The executor computes the expression
 * again if it comes to that row, and it is then that any error is raised.  So
 * an error here is caught and dropped.
 *
 * Without a subtransaction, that is safe only if the error leaves nothing
 * behind but memory.  So we take only the server's own operators and casts, and
 * a few functions, on scalar types whose values are all in memory.  These
 * neither read a table nor keep a catalog entry pinned while they look at their
 * arguments, and they fail with a data exception.  Any other error, such as a
 * cancel, is passed on.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "common/compat.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/rows/early_expr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* What has to be checked again for each row. */
typedef struct ExprInputs
{
	Bitmapset *varlena_columns; /* whose values the expression looks at */
	Bitmapset *exec_params;
} ExprInputs;

struct EarlyExpr
{
	ExprState *state;
	ExprContext *context;
	ExprInputs inputs;
};

static bool
is_plain_type(Oid type)
{
	static const Oid types[] = {
		BOOLOID,   CHAROID,		 NAMEOID,		 INT2OID,	  INT4OID,	 INT8OID,  FLOAT4OID,
		FLOAT8OID, NUMERICOID,	 TEXTOID,		 VARCHAROID,  BPCHAROID, BYTEAOID, DATEOID,
		TIMEOID,   TIMESTAMPOID, TIMESTAMPTZOID, INTERVALOID, UUIDOID,
	};

	for (size_t i = 0; i < lengthof(types); i++)
	{
		if (type == types[i])
			return true;
	}
	return false;
}

/*
 * Functions that are called by name, and whose time and memory follow from
 * their arguments' size.
 */
static bool
is_plain_function(Oid function)
{
	static const Oid functions[] = {
		F_LOWER_TEXT,
		F_UPPER_TEXT,
		F_LENGTH_TEXT,
		F_BTRIM_TEXT,
		F_LEFT,
		F_RIGHT,
		F_MD5_TEXT,
		F_SUBSTR_TEXT_INT4_INT4,
		F_SUBSTRING_TEXT_INT4_INT4,
		F_STARTS_WITH,
		F_ABS_INT4,
		F_ABS_INT8,
		F_ABS_NUMERIC,
		F_MOD_INT4_INT4,
		F_MOD_INT8_INT8,
		F_NOW,
		F_DATE_TIMESTAMP,
		F_DATE_TIMESTAMPTZ,
		F_DATE_TRUNC_TEXT_TIMESTAMP,
		F_DATE_TRUNC_TEXT_TIMESTAMPTZ,
	};

	for (size_t i = 0; i < lengthof(functions); i++)
	{
		if (function == functions[i])
			return true;
	}
	return false;
}

/* Takes the function of an operator, of a cast, or of the list above. */
static bool
call_is_safe(Oid function, Oid collation)
{
	/* text @@ text runs text search parsers and dictionaries, which may be anybody's. */
	if (function >= FirstGenbkiObjectId || function == F_TS_MATCH_TT)
		return false;

	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);

	Form_pg_proc proc = (Form_pg_proc) GETSTRUCT(tuple);
	bool safe = proc->prolang == INTERNALlanguageId && proc->provolatile != PROVOLATILE_VOLATILE &&
				is_plain_type(proc->prorettype);

	/* Text without a collation cannot be compared, and that is no data exception. */
	for (int i = 0; safe && i < proc->pronargs; i++)
		safe = is_plain_type(proc->proargtypes.values[i]) &&
			   (OidIsValid(collation) || !type_is_collatable(proc->proargtypes.values[i]));
	ReleaseSysCache(tuple);
	return safe;
}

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
			safe = call_is_safe(((OpExpr *) node)->opfuncid, ((OpExpr *) node)->inputcollid);
			break;
		case T_ScalarArrayOpExpr:
			safe = call_is_safe(((ScalarArrayOpExpr *) node)->opfuncid,
								((ScalarArrayOpExpr *) node)->inputcollid);
			break;
		case T_FuncExpr:
		{
			FuncExpr *call = (FuncExpr *) node;

			safe = (call->funcformat == COERCE_EXPLICIT_CAST ||
					call->funcformat == COERCE_IMPLICIT_CAST || is_plain_function(call->funcid)) &&
				   call_is_safe(call->funcid, call->inputcollid);
			break;
		}
		default:
			break;
	}
	return !safe || expression_tree_walker(node, is_unsafe, context);
}

/*
 * Takes an expression whose Vars all belong to one row, whichever varno they
 * have.  Returns NULL if it cannot be computed early.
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
	early->context = CreateStandaloneExprContext();
	early->context->ecxt_param_list_info = estate->es_param_list_info;
	early->context->ecxt_param_exec_vals = estate->es_param_exec_vals;
	return early;
}

/* A subquery runs when its value is first needed, which must not be on our account. */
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
 * Returns false if the expression fails for this row, or would have to run a
 * subquery or fetch a large value.  The result lasts until the next call.  The caller must hold no
 * lightweight lock, since an error lets interrupts through again.
 */
bool
early_expr_eval(EarlyExpr *early, TupleTableSlot *row, Datum *value, bool *isnull)
{
	MemoryContext caller = CurrentMemoryContext;
	ExprContext *context = early->context;
	volatile bool computed = true;

	if (InterruptHoldoffCount > 0 || needs_subquery(early) || needs_toast(early, row))
		return false;

	ResetExprContext(context);
	context->ecxt_scantuple = context->ecxt_outertuple = row;
	PG_TRY();
	{
		*value = ExecEvalExprSwitchContext(early->state, context, isnull);
	}
	PG_CATCH();
	{
		/* The second is how a cast refuses infinity, and LIKE some collations. */
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION &&
			geterrcode() != ERRCODE_FEATURE_NOT_SUPPORTED)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		FlushErrorState();
		computed = false;
	}
	PG_END_TRY();
	return computed;
}
