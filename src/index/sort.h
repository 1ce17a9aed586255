/*
 * sort.h
 *	  Puts entries into the index's order, within maintenance_work_mem.
 */
#ifndef FURROW_INDEX_SORT_H
#define FURROW_INDEX_SORT_H

#include "index/entry.h"

/* An entry on its way through a sort.  Its tuple follows it. */
typedef struct SortEntry
{
	uint32 hash;
	uint32 must_be_unique;
} SortEntry;

/* The entry is valid only during the call. */
typedef void (*SortOutput)(const SortEntry *entry, void *arg);

/* sort_by_hash.c */
typedef struct HashSort HashSort;

extern HashSort *hash_sort_begin(const IndexState *state, BlockNumber table_blocks);
extern void hash_sort_add(HashSort *sort, const NodeItem *item, bool must_be_unique);
extern void hash_sort_finish(HashSort *sort, SortOutput output, void *arg);

/* sort_by_merge.c */
typedef struct MergeSort MergeSort;

extern MergeSort *merge_sort_begin(const IndexState *state, int memory_kb);
extern void merge_sort_add(MergeSort *sort, const SortEntry *entry);
extern void merge_sort_finish(MergeSort *sort, SortOutput output, void *arg);

static inline NodeItem
sort_entry_item(const SortEntry *entry)
{
	return (NodeItem){.hash = entry->hash, .tuple = (IndexTuple) (entry + 1)};
}

static inline Size
sort_entry_size(const SortEntry *entry)
{
	return sizeof(SortEntry) + IndexTupleSize((IndexTuple) (entry + 1));
}

#endif /* FURROW_INDEX_SORT_H */
