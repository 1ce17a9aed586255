/*
 * early_expr.c
 *	  Computes an expression for a coming row, without anyone noticing.
 *
 * An error here is caught and dropped.  The executor computes the expression
 * again if it comes to that row, and it is then that the error is raised.
 *
 * Without a subtransaction, that is safe only if the error leaves nothing
 * behind but memory.  So we take only the server's own operators and casts, and
 * some functions, on plain types whose values are all in memory.  These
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
#include "hash/hash.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/rows/early_expr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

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

/* Its values are converted to and from text without any catalog entry being pinned. */
static bool
is_scalar_type(Oid type)
{
	static const Oid types[] = {
		BOOLOID,   CHAROID,	  NAMEOID,	  INT2OID,		INT4OID,		INT8OID,	 OIDOID,
		FLOAT4OID, FLOAT8OID, NUMERICOID, TEXTOID,		VARCHAROID,		BPCHAROID,	 BYTEAOID,
		DATEOID,   TIMEOID,	  TIMETZOID,  TIMESTAMPOID, TIMESTAMPTZOID, INTERVALOID, UUIDOID,
		INETOID,   CIDROID,	  JSONOID,	  JSONBOID,		POINTOID,		BOXOID,		 CIRCLEOID,
	};

	for (size_t i = 0; i < lengthof(types); i++)
	{
		if (type == types[i])
			return true;
	}
	return false;
}

/* May the server's functions be applied to its values early? */
bool
early_type_is_plain(Oid type)
{
	if (is_scalar_type(type))
		return true;
	type = getBaseType(type);

	/* Arrays of what has no order cannot be compared, and that is no data exception. */
	if (is_scalar_type(get_element_type(type)))
		return OidIsValid(lookup_type_cache(type, TYPECACHE_CMP_PROC)->cmp_proc);
	return is_scalar_type(type) || type_is_enum(type) ||
		   (type < FirstGenbkiObjectId && type_is_range(type));
}

/* Functions that are called by name, whose time and memory follow from their arguments' size. */
static bool
is_plain_function(const char *name)
{
	static const char *const names[] = {
		"abs",
		"age",
		"array_length",
		"btrim",
		"cardinality",
		"ceil",
		"char_length",
		"circle",
		"date",
		"date_bin",
		"date_part",
		"date_trunc",
		"daterange",
		"extract",
		"floor",
		"int4range",
		"int8range",
		"jsonb_array_length",
		"jsonb_extract_path",
		"jsonb_extract_path_text",
		"jsonb_typeof",
		"left",
		"length",
		"lower",
		"ltrim",
		"make_date",
		"make_interval",
		"md5",
		"mod",
		"now",
		"octet_length",
		"point",
		"position",
		"reverse",
		"right",
		"round",
		"rtrim",
		"sha256",
		"sign",
		"split_part",
		"starts_with",
		"strpos",
		"substr",
		"substring",
		"timezone",
		"trunc",
		"tsrange",
		"tstzrange",
		"upper",
	};

	for (size_t i = 0; i < lengthof(names); i++)
	{
		if (strcmp(name, names[i]) == 0)
			return true;
	}
	return false;
}

/* Text without a collation cannot be compared, and that is no data exception. */
static bool
arguments_are_plain(const List *arguments, Oid collation)
{
	ListCell *cell;

	foreach(cell, arguments)
	{
		Oid type = exprType(lfirst(cell));

		if (!early_type_is_plain(type) || (!OidIsValid(collation) && type_is_collatable(type)))
			return false;
	}
	return true;
}

/* A regular expression with back references can take any time, even on a short text. */
static bool
is_plain_pattern(const Node *pattern)
{
	const Const *constant = (const Const *) pattern;

	if (!IsA(pattern, Const) || constant->consttype != TEXTOID || constant->constisnull)
		return false;

	for (const char *c = TextDatumGetCString(constant->constvalue); *c != '\0'; c++)
	{
		if (c[0] == '\\' && c[1] >= '1' && c[1] <= '9')
			return false;
	}
	return true;
}

/* Policies of row security often read a setting.  One that exists does not go away again. */
static bool
is_readable_setting(const Node *name)
{
	const Const *constant = (const Const *) name;

	if (!IsA(name, Const) || constant->constisnull)
		return false;

	char *setting = TextDatumGetCString(constant->constvalue);

	return GetConfigOption(setting, true, false) != NULL &&
		   !(GetConfigOptionFlags(setting, true) & GUC_SUPERUSER_ONLY);
}

/* "by_name" says that it is not that of a cast, or of one of the server's operators. */
static bool
call_is_safe(Oid function, const List *arguments, Oid collation, bool by_name)
{
	/* text @@ text runs text search parsers and dictionaries, which may be anybody's. */
	if (function == F_TS_MATCH_TT || !arguments_are_plain(arguments, collation))
		return false;

	if (function == F_CURRENT_SETTING_TEXT || function == F_CURRENT_SETTING_TEXT_BOOL)
		return is_readable_setting(linitial(arguments));

	/* Tablets are pruned by this. */
	if (function >= FirstGenbkiObjectId)
		return hash_is_code_function(function);

	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);

	Form_pg_proc proc = (Form_pg_proc) GETSTRUCT(tuple);
	bool safe = proc->prolang == INTERNALlanguageId && proc->provolatile != PROVOLATILE_VOLATILE &&
				!proc->proretset && (!by_name || is_plain_function(NameStr(proc->proname)));
	bool has_pattern =
		function == F_SUBSTRING_TEXT_TEXT || strstr(NameStr(proc->proname), "regex") != NULL;

	ReleaseSysCache(tuple);
	return safe && (!has_pattern || is_plain_pattern(llast(arguments)));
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
		case T_SQLValueFunction:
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
		{
			OpExpr *call = (OpExpr *) node;

			safe = call_is_safe(call->opfuncid, call->args, call->inputcollid,
								call->opno >= FirstGenbkiObjectId);
			break;
		}
		case T_ScalarArrayOpExpr:
		{
			ScalarArrayOpExpr *call = (ScalarArrayOpExpr *) node;

			safe = call_is_safe(call->opfuncid, call->args, call->inputcollid,
								call->opno >= FirstGenbkiObjectId);
			break;
		}
		case T_MinMaxExpr:
			safe = arguments_are_plain(((MinMaxExpr *) node)->args,
									   ((MinMaxExpr *) node)->inputcollid);
			break;
		case T_CoerceViaIO:
			safe = is_scalar_type(exprType(node)) &&
				   is_scalar_type(exprType((Node *) ((CoerceViaIO *) node)->arg));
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
				   call_is_safe(call->funcid, call->args, call->inputcollid,
								call->funcformat != COERCE_EXPLICIT_CAST &&
									call->funcformat != COERCE_IMPLICIT_CAST);
			break;
		}
		default:
			break;
	}
	return !safe || expression_tree_walker(node, is_unsafe, context);
}

/* Would early_expr_begin() take it? */
bool
early_expr_is_possible(Expr *expr)
{
	return !is_unsafe((Node *) expr, &(ExprInputs){0});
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

	/* There may be one for each of thousands of partitions, so its memory starts small. */
	early->context = makeNode(ExprContext);
	early->context->ecxt_per_query_memory = CurrentMemoryContext;
	early->context->ecxt_per_tuple_memory = AllocSetContextCreate(
		CurrentMemoryContext, "pg_furrow expression", ALLOCSET_START_SMALL_SIZES);
	early->context->ecxt_param_list_info = estate->es_param_list_info;
	early->context->ecxt_param_exec_vals = estate->es_param_exec_vals;
	return early;
}

/* Does it depend on a parameter that another node sets? */
bool
early_expr_has_params(const EarlyExpr *early)
{
	return early->inputs.exec_params != NULL;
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

/* An error would let interrupts through again, and with exit_on_error it ends the session. */
bool
early_error_can_be_dropped(void)
{
	return InterruptHoldoffCount == 0 && !ExitOnAnyError;
}

static void
rethrow_unless_about_values(void)
{
	/* The last two are for a range's bounds, and for a cast of infinity or LIKE's collation. */
	if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION &&
		ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_PROGRAM_LIMIT_EXCEEDED &&
		geterrcode() != ERRCODE_SYNTAX_ERROR && geterrcode() != ERRCODE_FEATURE_NOT_SUPPORTED)
		PG_RE_THROW();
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
