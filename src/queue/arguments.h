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

/* Does the declaration have this argument, and is it not null?  Those of 0.1.0 have fewer. */
static inline bool
queue_has_arg(FunctionCallInfo fcinfo, int n)
{
	return n < PG_NARGS() && !PG_ARGISNULL(n);
}

extern Datum queue_arg(FunctionCallInfo fcinfo, int n, const char *what);
extern char *queue_arg_name(FunctionCallInfo fcinfo);
extern void queue_check_old_declaration(FunctionCallInfo fcinfo, int nargs);
extern int queue_arg_int(FunctionCallInfo fcinfo, int n, const char *what, int min, int max);
extern Datum *queue_arg_array(FunctionCallInfo fcinfo, int n, const char *what, int *count);
extern TimestampTz queue_arg_delay(FunctionCallInfo fcinfo, int n, TimestampTz now);
extern TimestampTz queue_arg_lease(FunctionCallInfo fcinfo, int n, TimestampTz now);
extern int64 queue_arg_duration(FunctionCallInfo fcinfo, int n, const char *what);
extern Datum queue_print_receipt(Receipt receipt);
extern Receipt queue_parse_receipt(Datum datum);

#endif /* FURROW_QUEUE_ARGUMENTS_H */
