/*
 * gist_page.h
 *	  Applies a scan's keys to GiST pages that the scan itself may never come to.
 */
#ifndef FURROW_PREFETCH_GIST_PAGE_H
#define FURROW_PREFETCH_GIST_PAGE_H

#include "access/gist_private.h"
#include "prefetch/index/index_file.h"

/* The operator class keeps what it has made of a key in fn_extra, so we need our own functions. */
typedef struct GistKeys
{
	IndexScanDesc scan;
	GISTSTATE *state;
	FmgrInfo *consistent; /* for each key */
	FmgrInfo distance;	  /* for the first ordering, if there is one */
} GistKeys;

extern void gist_keys_load(GistKeys *keys, IndexScanDesc scan, GISTSTATE *state,
						   MemoryContext context);
extern bool gist_copy_page(IndexFile *file, BlockNumber block, PGAlignedBlock *copy);
extern IndexTuple gist_matching_entry(const GistKeys *keys, Page page, OffsetNumber offset);
extern double gist_entry_distance(GistKeys *keys, Page page, OffsetNumber offset);

/* A damaged page may claim to have more. */
static inline int
gist_last_offset(Page page)
{
	return Min((int) PageGetMaxOffsetNumber(page), (int) MaxIndexTuplesPerPage);
}

#endif /* FURROW_PREFETCH_GIST_PAGE_H */
