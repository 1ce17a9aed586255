/*
 * plans.h
 *	  Finds the scans of a statement, and hands each to prefetch and convoy when it first runs.
 */
#ifndef FURROW_PLANS_H
#define FURROW_PLANS_H

#include "exec/copy.h"
#include "exec/copy_from.h"
#include "executor/execdesc.h"

typedef struct CopyWatches
{
	CopyWatch *to;
	CopyFromWatch *from;
} CopyWatches;

extern void plans_prepare(QueryDesc *query, int eflags);
extern CopyWatches plans_prepare_copy(const CopyStmt *statement);
extern void plans_end_copy(CopyWatches watches);

#endif /* FURROW_PLANS_H */
