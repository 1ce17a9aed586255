/*
 * fate.h
 *	  What has become of a row version, by now and not by any snapshot.
 */
#ifndef FURROW_QUEUE_FATE_H
#define FURROW_QUEUE_FATE_H

#include "access/genam.h"
#include "access/xact.h"
#include "executor/tuptable.h"
#include "queue/mark.h"
#include "utils/snapshot.h"

typedef enum Fate
{
	FATE_FINISHED, /* removed by a commit, or added by an abort: no claim will ever want it */
	FATE_ARRIVING, /* added by a transaction that is still running */
	FATE_LEAVING,  /* updated or deleted by a transaction that is still running */
	FATE_PRESENT
} Fate;

typedef struct Verdict
{
	Fate fate;
	TransactionId writer; /* invalid if the version is present, or was added by an abort */
	bool visible;		  /* it is not being removed, and the snapshot sees it */
} Verdict;

/* A scan of an index that returns every row version that VACUUM has to keep. */
typedef struct FateScan
{
	IndexScanDesc scan; /* NULL until fate_scan_open() */
	Relation index;
	TupleTableSlot *row;
	SnapshotData unvacuumed;
} FateScan;

/*
 * Visits the index entries in a span, and appends to "new" those that it has to keep.
 * Returns true if it stopped early, and then moves span->first to where it stopped.
 */
typedef bool (*SpanVisitor)(void *arg, Span *span, Mark *new);

extern void fate_scan_open(FateScan *scan, Relation table, Oid index, int nkeys);
extern bool fate_next_entry(FateScan *scan, ScanDirection direction);
extern Datum fate_entry_column(const FateScan *scan, AttrNumber column);
extern bool fate_next_version(FateScan *scan, Snapshot snapshot, Verdict *verdict);
extern void fate_scan_close(FateScan *scan);
extern FullTransactionId fate_widen(TransactionId running);
extern bool fate_walk_mark(const Mark *old, Mark *new, Snapshot snapshot, SpanVisitor visit,
						   void *arg);

static inline bool
fate_is_own_removal(Verdict verdict)
{
	return verdict.fate == FATE_LEAVING && TransactionIdIsCurrentTransactionId(verdict.writer);
}

#endif /* FURROW_QUEUE_FATE_H */
