/*
 * functions.c
 *	  furrow.hash_code() and furrow.slices().
 */
#include "postgres.h"

#include "access/transam.h"
#include "common/result.h"
#include "funcapi.h"
#include "hash/hash.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

PG_FUNCTION_INFO_V1(furrow_hash_code);
PG_FUNCTION_INFO_V1(furrow_slices);

/* Each argument has its own collation, which the call's does not tell. */
static KeyEncoder *
argument_encoders(FunctionCallInfo fcinfo)
{
	FuncExpr *call = (FuncExpr *) fcinfo->flinfo->fn_expr;

	if (call == NULL || !IsA(call, FuncExpr))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("hash_code cannot tell the types of its arguments here")));

	KeyEncoder *encoders =
		MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(KeyEncoder) * PG_NARGS());

	for (int i = 0; i < PG_NARGS(); i++)
	{
		Node *argument = list_nth(call->args, i);

		encoders[i] = hash_encoder(exprType(argument), exprCollation(argument));
	}
	return encoders;
}

Datum
furrow_hash_code(PG_FUNCTION_ARGS)
{
	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = argument_encoders(fcinfo);

	const KeyEncoder *encoders = fcinfo->flinfo->fn_extra;
	Hasher hasher;

	hasher_start(&hasher);
	for (int i = 0; i < PG_NARGS(); i++)
	{
		if (!PG_ARGISNULL(i))
			hash_value(&hasher, &encoders[i], PG_GETARG_DATUM(i));
	}
	PG_RETURN_INT32(hash_code_of(hasher_finish(&hasher)));
}

/* Is this furrow.hash_code() or its alias?  The name only saves looking up every function. */
bool
hash_is_code_function(Oid function)
{
	if (function < FirstNormalObjectId)
		return false;

	char *name = get_func_name(function);
	FmgrInfo info;

	if (name == NULL || (strcmp(name, "hash_code") != 0 && strcmp(name, "yb_hash_code") != 0))
		return false;
	fmgr_info(function, &info);
	return info.fn_addr == furrow_hash_code;
}

Datum
furrow_slices(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	if (PG_ARGISNULL(0) || PG_GETARG_INT32(0) < 1 || PG_GETARG_INT32(0) > HASH_CODES)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the number of slices must be between 1 and %d", HASH_CODES)));

	int count = PG_GETARG_INT32(0);

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < count; i++)
	{
		Datum values[] = {Int32GetDatum(i), Int32GetDatum(hash_slice_start(i, count)),
						  Int32GetDatum(hash_slice_start(i + 1, count))};
		bool nulls[lengthof(values)] = {0};

		result_add_row(result, values, nulls, lengthof(values));
	}
	return (Datum) 0;
}
