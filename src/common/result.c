/*
 * result.c
 *	  Rows that a C function returns to the SQL declaration through which it was called.
 *
 * A server has one library, but each database keeps the declarations of an
 * earlier release until ALTER EXTENSION UPDATE runs there.  So a function may
 * gain columns only at the end of its row, and never loses or changes one.  It
 * passes all of them here, and the caller gets as many as were declared.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/result.h"
#include "utils/tuplestore.h"

/* A standby can replay the update to a release that it does not have yet. */
static void
check_declaration(TupleDesc declared, int ncolumns)
{
	if (declared->natts > ncolumns)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("the pg_furrow library is older than the extension in this database"),
				 errdetail("The function is declared with %d columns, but the library has only %d.",
						   declared->natts, ncolumns),
				 errhint("Install the later release of pg_furrow and restart the server.")));
}

/* The result of a function that returns one row. */
Datum
result_row(FunctionCallInfo fcinfo, Datum *values, bool *nulls, int ncolumns)
{
	TupleDesc declared;

	if (get_call_result_type(fcinfo, NULL, &declared) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "function %u is not declared to return a row", fcinfo->flinfo->fn_oid);
	check_declaration(declared, ncolumns);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(declared), values, nulls));
}

/* Adds a row to the result of a set-returning function, after InitMaterializedSRF(). */
void
result_add_row(ReturnSetInfo *result, Datum *values, bool *nulls, int ncolumns)
{
	Assert(result->returnMode == SFRM_Materialize);
	check_declaration(result->setDesc, ncolumns);
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}
