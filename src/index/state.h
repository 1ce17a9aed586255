/*
 * state.h
 *	  What a backend keeps about one open index.
 */
#ifndef FURROW_INDEX_STATE_H
#define FURROW_INDEX_STATE_H

#include "index/index.h"
#include "index/page.h"
#include "lib/ilist.h"

#define COMPARE_PROC 1
#define DEFAULT_FILLFACTOR 90

/* ALTER INDEX can change these without a rebuild, so only a build may go by them. */
typedef struct IndexOptions
{
	int32 vl_len_;
	int hash_columns;
	int fillfactor;
	bool store_keys;
} IndexOptions;

/* Columns count from 0: the hashed ones, then the sorted, then the included. */
typedef struct IndexState
{
	Relation index;
	int nhashed;
	int nsorted;
	bool store_keys;
	int plain_info; /* an entry with this t_info has no length to check; -1 if none has */
	KeyEncoder encoders[INDEX_MAX_KEYS];
	FmgrInfo *compare[INDEX_MAX_KEYS]; /* for each key column */

	int slot_bytes; /* in the last leaf found, and so probably in the next */
	int tuple_bytes;
	BlockNumber nblocks;		/* the file has at least this many */
	struct copies_hash *copies; /* of directory pages; see directory.c */
	int ncopies;
	MemoryContext copies_context;

	Oid filenode;
	dlist_node link;
	MemoryContextCallback unlink;
} IndexState;

/* All the states in this backend. */
extern dlist_head index_states;

extern IndexOptions state_options(Relation index);
extern IndexState *state_create(Relation index, int hash_columns, bool store_keys);
extern IndexState *state_load(Relation index);

/* The result lasts for as long as the index is open. */
static inline IndexState *
state_get(Relation index)
{
	return likely(index->rd_amcache != NULL) ? *(IndexState **) index->rd_amcache
											 : state_load(index);
}

#endif /* FURROW_INDEX_STATE_H */
