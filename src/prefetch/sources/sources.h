/*
 * sources.h
 *	  Where each kind of work is taken up.  Private to src/prefetch.
 *
 * Each "attach" function is called before its node's first row, with the
 * top of the node's plan, and does nothing if it cannot help.
 */
#ifndef FURROW_PREFETCH_SOURCES_H
#define FURROW_PREFETCH_SOURCES_H

#include "access/amapi.h"
#include "access/heapam.h"
#include "prefetch/core/prefetcher.h"
#include "prefetch/index/scout.h"

/* bitmap_heap.c */
extern void bitmap_heap_attach(BitmapHeapScanState *node, PlanState *root);

/* bitmap_index.c */
extern void bitmap_index_attach(BitmapIndexScanState *node, Relation table, PlanState *root);

/* gin_entries.c */
extern int64 gin_entries_get_bitmap(IndexScanDesc scan, TIDBitmap *bitmap, PlanState *node);

/* gin_pending.c */
extern void gin_pending_read(Relation index, PlanState *node, int max_pages);

/* gin_postings.c */
typedef struct GinPostings GinPostings;

extern GinPostings *gin_postings_attach(IndexScanDesc scan, PlanState *node);
extern void gin_postings_end_run(GinPostings *postings);

/* index_leaves.c */
typedef struct IndexLeaves
{
	Prefetcher prefetcher;
	IndexScanDesc scan;
	Scout *scout;
	ScanDirection direction;
	BlockNumber leaf; /* the scan's, unless dormant */
	int64 nleaves;	  /* that it has been seen to come to in this run */
	bool afresh;
} IndexLeaves;

extern void index_leaves_init(IndexLeaves *leaves, IndexScanDesc scan, PlanState *node,
							  PlanState *root);
extern void index_leaves_arrive(IndexLeaves *leaves, ScanDirection direction);
extern void index_leaves_end_run(IndexLeaves *leaves);

/* index_scan.c */
extern void index_scan_attach(PlanState *node, PlanState *root);
extern const uint32 *index_scan_resets(IndexScanDesc scan);

/* modify_table.c */
extern bool modify_table_takes_all_rows(const ModifyTableState *node);

/* probes.c */
extern void probes_attach_filter(PlanState *node, PlanState *root);
extern void probes_attach_drivers(PlanState *root);
extern bool probes_may_drive(const PlanState *node);
extern int64 probes_rows_taken_early(const PlanState *node);

/* seq_scan.c */
extern void seq_scan_attach(SeqScanState *node, PlanState *root);

/* toast_fetch.c */
extern void toast_fetch_attach(ScanState *node, PlanState *root);
extern void toast_fetch_attach_copy(HeapScanDesc scan);

/* tree_pages.c */
typedef struct TreePages TreePages;

extern TreePages *tree_pages_attach(IndexScanDesc scan, PlanState *node, PlanState *root,
									const int64 *fetches);
extern void tree_pages_end_run(TreePages *pages);
extern void tree_pages_end(TreePages *pages);

#endif /* FURROW_PREFETCH_SOURCES_H */
