/*
 * copy.h
 *	  Gets hold of the table scan of a COPY TO, which has no plan.
 */
#ifndef FURROW_EXEC_COPY_H
#define FURROW_EXEC_COPY_H

#include "access/heapam.h"
#include "nodes/parsenodes.h"

/*
 * Is given the scan before its first row, and returns the one for COPY to use.
 * It runs in a memory context that is deleted when the statement ends or fails.
 */
typedef TableScanDesc (*CopyScanCallback)(HeapScanDesc scan);

typedef struct CopyWatch CopyWatch;

extern CopyWatch *copy_watch_begin(const CopyStmt *statement, CopyScanCallback callback);
extern void copy_watch_end(CopyWatch *watch);

#endif /* FURROW_EXEC_COPY_H */
