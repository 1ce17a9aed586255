/*
 * scout.h
 *	  Finds the index entries that a running scan will come to next.
 *
 * A scout only reads the scan that it works for.  What it reports is a
 * forecast, which concurrent writes can make wrong.
 */
#ifndef FURROW_PREFETCH_SCOUT_H
#define FURROW_PREFETCH_SCOUT_H

#include "access/genam.h"
#include "access/nbtree.h"
#include "access/relscan.h"
#include "access/sdir.h"
#include "access/transam.h"
#include "catalog/pg_am.h"
#include "index/index.h"
#include "utils/rel.h"

/* Where the scan is. */
typedef struct ScanPlace
{
	ItemPointerData tid; /* the entry that it is fetching */
	int64 entries;		 /* about how many it has had in this run, this one included */
	ScanDirection direction;
} ScanPlace;

typedef struct Scout Scout;

typedef struct ScoutMethods
{
	/* How many entries a seek would have to pass over. */
	int64 (*seek_distance)(Scout *scout, const ScanPlace *place);

	/* Goes to just after "place", and may find entries.  Sets "done" if it cannot. */
	void (*seek)(Scout *scout, const ScanPlace *place);

	/* Goes to the scan's leaf and no further, so as to foresee the next.  NULL if it cannot. */
	void (*settle)(Scout *scout, const ScanPlace *place);

	/* Goes a little further, and gives up rather than pass more than about "max_pages". */
	void (*step)(Scout *scout, int max_pages);

	/*
	 * Names one more leaf that the scout will read, or InvalidBlockNumber.  With
	 * "afresh", the one after that of the last step.  NULL if it cannot tell.
	 */
	BlockNumber (*foresee_leaf)(Scout *scout, bool afresh);

	/* The scan is about to be rescanned or restored, and its keys may be freed. */
	void (*forget_keys)(Scout *scout);

	/* Releases what is not memory.  Not called after an error. */
	void (*end)(Scout *scout);
} ScoutMethods;

struct Scout
{
	const ScoutMethods *methods;
	ItemPointer found; /* what the last seek or step found, in scan order */
	int nfound;
	BlockNumber leaf; /* that the last step read, for scouts with foresee_leaf */
	bool done;		  /* there is no more to be had without a seek */
	bool exact;		  /* if not, an entry may be left out when it has the block of the last */
};

/* scout_btree.c */
extern Scout *scout_btree_begin(IndexScanDesc scan);
extern bool scout_btree_has_mark(IndexScanDesc scan);

/* scout_furrow.c */
extern Scout *scout_furrow_begin(IndexScanDesc scan);

/* scout_replay.c */
extern bool scout_replay_possible(IndexScanDesc scan);
extern Scout *scout_replay_begin(IndexScanDesc scan, ScanKey keys);

/* scout_tree.c */
extern Scout *scout_tree_begin(IndexScanDesc scan);

/* trust.c */
extern bool scout_can_trust(IndexScanDesc scan);
extern bool scout_has_doubts(IndexScanDesc scan, Oid *function);
extern bool scout_can_call(Oid function, Oid type);

/*
 * Is this one of the index methods whose source we have read?  Another may keep
 * a scan's state for the whole backend, or use the scan's fields in its own way.
 */
static inline bool
index_method_is_known(Relation index)
{
	return index->rd_rel->relam < FirstGenbkiObjectId || index_is_furrow(index);
}

/* GiST and SP-GiST are the "trees": a search of either keeps a queue of the pages to come. */
static inline bool
index_is_tree(Relation index)
{
	return index->rd_rel->relam == GIST_AM_OID || index->rd_rel->relam == SPGIST_AM_OID;
}

/* A native scout knows the index's pages.  It starts anywhere at no cost, and foresees leaves. */
static inline bool
scout_is_native(IndexScanDesc scan)
{
	return scan->indexRelation->rd_rel->relam == BTREE_AM_OID ||
		   index_is_furrow(scan->indexRelation);
}

static inline Scout *
scout_begin_native(IndexScanDesc scan)
{
	return scan->indexRelation->rd_rel->relam == BTREE_AM_OID ? scout_btree_begin(scan)
															  : scout_furrow_begin(scan);
}

/* Has the scan of an index with a native scout returned an entry, and not moved on to its end? */
static inline bool
scout_scan_is_on_entry(IndexScanDesc scan)
{
	return scan->indexRelation->rd_rel->relam == BTREE_AM_OID
			   ? BTScanPosIsValid(((BTScanOpaque) scan->opaque)->currPos)
			   : BlockNumberIsValid(index_scan_leaf(scan));
}

/* The leaf of the current entry, in an index that has a native scout. */
static inline BlockNumber
scout_scan_leaf(IndexScanDesc scan)
{
	return scan->indexRelation->rd_rel->relam == BTREE_AM_OID
			   ? ((BTScanOpaque) scan->opaque)->currPos.currPage
			   : index_scan_leaf(scan);
}

#endif /* FURROW_PREFETCH_SCOUT_H */
