/*
 * wal.h
 *	  Changes pages and logs the changes, in records that any server can replay.
 */
#ifndef FURROW_INDEX_WAL_H
#define FURROW_INDEX_WAL_H

#include "index/page.h"

/* One page of a change.  Without contents it becomes free. */
typedef struct PageChange
{
	Buffer buffer;
	const NodeContents *contents;
	bool fresh; /* it was free, or has never been written */
} PageChange;

extern void wal_append(Relation index, Buffer leaf, const NodeItem *entry, bool in_order);
extern void wal_mark_dead(Relation index, Buffer leaf, const uint16 *slots, int nslots);
extern void wal_rewrite(Relation index, const PageChange *changes, int nchanges);
extern uint32 wal_record_fingerprint(Relation index, uint32 fingerprint);
extern void wal_conflict(Relation index, Relation table, TransactionId horizon);

#endif /* FURROW_INDEX_WAL_H */
