/*
 * calls.h
 *	  Tells which of the client's statements the backend is running.
 */
#ifndef FURROW_PREFETCH_CALLS_H
#define FURROW_PREFETCH_CALLS_H

#include "executor/execdesc.h"

#define MAX_QUERY_BYTES 256

/* One execution of a statement. */
typedef struct Call
{
	uint64 id;
	uint64 message; /* the client's, which is all that parallel workers know of the call */
	Oid user;
	int64 query_id;
	char query[MAX_QUERY_BYTES]; /* its beginning, without constants */
} Call;

extern const Call *call_current(const PlanState *node);
extern const PlanState *call_plan(void);

#endif /* FURROW_PREFETCH_CALLS_H */
