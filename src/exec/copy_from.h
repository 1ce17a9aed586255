/*
 * copy_from.h
 *	  Gets hold of the rows of a COPY FROM, which has no plan.
 */
#ifndef FURROW_EXEC_COPY_FROM_H
#define FURROW_EXEC_COPY_FROM_H

#include "commands/copyfrom_internal.h"

/*
 * Hears of a row that has been parsed, and is the scan tuple of "context".  It may miss
 * the first.  "state" starts as NULL.  Returns false if it wants to hear of no more.
 */
typedef bool (*CopyRowCallback)(CopyFromState copy, ExprContext *context, void **state);

typedef struct CopyFromWatch CopyFromWatch;

extern CopyFromWatch *copy_from_watch_begin(const CopyStmt *statement, CopyRowCallback callback);
extern void copy_from_watch_end(CopyFromWatch *watch);

#endif /* FURROW_EXEC_COPY_FROM_H */
