/*
 * result.h
 *	  Rows that a C function returns to the SQL declaration through which it was called.
 */
#ifndef FURROW_RESULT_H
#define FURROW_RESULT_H

#include "common/compat.h"
#include "funcapi.h"

extern Datum result_row(FunctionCallInfo fcinfo, Datum *values, bool *nulls, int ncolumns);
extern void result_add_row(ReturnSetInfo *result, Datum *values, bool *nulls, int ncolumns);

#endif /* FURROW_RESULT_H */
