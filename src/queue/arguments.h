/*
 * arguments.h
 *	  What callers pass to the queue functions, checked.
 */
#ifndef FURROW_QUEUE_ARGUMENTS_H
#define FURROW_QUEUE_ARGUMENTS_H

#include "datatype/timestamp.h"
#include "fmgr.h"

/* Jobs in one call.  It bounds the call's memory, and larger batches are no faster. */
#define QUEUE_MAX_BATCH 10000

/* Names one lease of one job. */
typedef struct Receipt
{
	int64 id;
	uint64 token;
} Receipt;

extern Datum queue_arg(FunctionCallInfo fcinfo, int n, const char *what);
extern char *queue_arg_name(FunctionCallInfo fcinfo);
extern int queue_arg_int(FunctionCallInfo fcinfo, int n, const char *what, int min, int max);
extern Datum *queue_arg_array(FunctionCallInfo fcinfo, int n, const char *what, int *count);
extern TimestampTz queue_arg_delay(FunctionCallInfo fcinfo, int n, TimestampTz now);
extern TimestampTz queue_arg_lease(FunctionCallInfo fcinfo, int n, TimestampTz now);
extern Datum queue_print_receipt(Receipt receipt);
extern Receipt queue_parse_receipt(Datum datum);

#endif /* FURROW_QUEUE_ARGUMENTS_H */
