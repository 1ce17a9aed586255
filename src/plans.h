/*
 * plans.h
 *	  Finds the scans of a statement, and hands each to prefetch and convoy when it first runs.
 */
#ifndef FURROW_PLANS_H
#define FURROW_PLANS_H

#include "common/compat.h"
#include "exec/copy.h"
#include "exec/copy_from.h"
#include "executor/execdesc.h"

typedef struct UtilityWatch
{
	DestReceiver *dest; /* for the statement to send its rows to */

	/* Private to plans.c */
	bool explains;
	CopyWatch *copy_to;
	CopyFromWatch *copy_from;
} UtilityWatch;

extern void plans_prepare(QueryDesc *query, int eflags);
extern UtilityWatch plans_begin_utility(const Node *statement, DestReceiver *dest);
extern void plans_end_utility(const UtilityWatch *watch);

static inline bool
plans_follow_utility(const Node *statement)
{
	return IsA(statement, CopyStmt) || (IsA(statement, ExplainStmt) && !HAVE_EXPLAIN_NODE_HOOK);
}

#endif /* FURROW_PLANS_H */
