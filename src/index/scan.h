/*
 * scan.h
 *	  The state of a scan, which a forecast has too.
 */
#ifndef FURROW_INDEX_SCAN_H
#define FURROW_INDEX_SCAN_H

#include "index/conditions.h"
#include "index/node.h"
#include "index/rows.h"
#include "nodes/tidbitmap.h"

/*
 * A scan has room for this many matches and bytes of tuples in its own struct, which
 * is enough for most lookups.  It allocates room for a whole leaf only when it needs
 * more.
 */
#define FEW_MATCHES 4
#define FEW_TUPLE_BYTES 256

typedef struct Match
{
	ItemPointerData tid;
	uint16 slot;
	uint16 copy; /* its offset in "tuples", for an index-only scan */
	bool recheck;
	bool unproven; /* on a standby: its page was not all-visible while we had the lock */
	bool killed;
} Match;

/* One end of what the scan has read of the current leaf. */
typedef struct Edge
{
	bool more; /* matches may lie beyond it; if not, the rest means nothing */
	uint32 hash;
	IndexTuple key;
} Edge;

/* Rows that go into a bitmap only if they pass our own recheck. */
typedef struct PendingRows
{
	ItemPointer rows;
	Size count;
	Size room;
} PendingRows;

typedef struct FurrowScan
{
	IndexState *state;
	bool prepared;
	bool keep_pin;
	bool on_leaf; /* false before the first leaf and after the last */
	Edge lower;
	Edge upper;

	BlockNumber leaf;
	Buffer pin;
	uint32 rewrites; /* the leaf's, when we read it */
	bool any_killed;
	int current;
	int nmatches;
	Match *matches;
	char *tuples;
	int tuple_bytes;

	RowReader *reader;
	PendingRows pending;
	Buffer map;
	Conditions conditions;
	Match few_matches[FEW_MATCHES];
	uint64 few_tuples[FEW_TUPLE_BYTES / sizeof(uint64)];
} FurrowScan;

/* matches.c */
extern void matches_collect(IndexScanDesc scan, const NodePage *node, const Position *from,
							const Position *to);

/* recheck.c */
extern bool recheck_entry(IndexScanDesc scan);
extern void recheck_add_to_bitmap(IndexScanDesc scan, TIDBitmap *bitmap, ItemPointer row);
extern void recheck_pending_rows(IndexScanDesc scan, TIDBitmap *bitmap);

/* scan.c */
extern RowReader *scan_row_reader(IndexScanDesc scan);
extern bool scan_next_leaf(IndexScanDesc scan, bool forward);
extern void scan_set_edge(FurrowScan *fs, Edge *edge, const NodePage *node, const Slot *bound);

/* Copies "used" bytes into a new chunk of "size", which lasts as long as the scan. */
static inline void *
scan_copy(FurrowScan *fs, const void *source, Size used, Size size)
{
	return memcpy(MemoryContextAlloc(GetMemoryChunkContext(fs), size), source, used);
}

/* Finds where to go on reading beyond an edge.  Returns false if nothing there can match. */
static inline bool
scan_seek_beyond(const FurrowScan *fs, const Edge *edge, bool forward, Position *position)
{
	if (!edge->more)
		return false;
	position_at(fs->state, position, edge->hash, edge->key);
	return conditions_seek(&fs->conditions, position, forward);
}

static inline void
scan_clear_edge(Edge *edge)
{
	if (edge->key != NULL)
		pfree(edge->key);
	edge->key = NULL;
	edge->more = false;
}

#endif /* FURROW_INDEX_SCAN_H */
