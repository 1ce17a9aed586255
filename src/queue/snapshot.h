/*
 * snapshot.h
 *	  Lets a statement that waits do so without a snapshot.
 */
#ifndef FURROW_QUEUE_SNAPSHOT_H
#define FURROW_QUEUE_SNAPSHOT_H

#include "fmgr.h"
#include "utils/snapshot.h"

extern Snapshot snapshot_set_aside(FunctionCallInfo fcinfo);
extern void snapshot_renew(Snapshot snapshot);

#endif /* FURROW_QUEUE_SNAPSHOT_H */
