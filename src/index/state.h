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

/*
 * The options in the catalog.  ALTER INDEX can change them without a rebuild, so only
 * a build may use them.  All other code goes by the IndexState, which comes from the
 * metapage.
 */
typedef struct IndexOptions
{
	int32 vl_len_;
	int hash_columns;
	int fillfactor;
	bool store_keys;
} IndexOptions;

/* What usable.c last found. */
typedef enum Usability
{
	USABILITY_UNKNOWN,
	USABLE_FOR_GOOD,
	USABLE_FOR_NOW,		   /* until a composite type in its key changes */
	UNUSABLE_TYPE_CHANGED, /* once the change is committed, only a rebuild ends this */
	UNUSABLE_DEFINITION
} Usability;

/* Columns count from 0: the hashed ones, then the sorted, then the included. */
typedef struct IndexState
{
	Relation index;
	int nhashed;
	int nsorted;
	bool store_keys;
	int plain_info; /* an entry with this t_info has no length to check; -1 if none has */
	Usability usability;
	KeyEncoder encoders[INDEX_MAX_KEYS]; /* valid only while the index is usable */
	FmgrInfo *compare[INDEX_MAX_KEYS];	 /* for each key column */

	int slot_bytes; /* in the last leaf found, and so probably in the next */
	int tuple_bytes;
	BlockNumber nblocks;		/* the file has at least this many */
	struct copies_hash *copies; /* of directory pages; see directory.c */
	int ncopies;
	MemoryContext copies_context;

	uint32 fingerprint;			 /* the metapage's */
	uint32 presumed_fingerprint; /* while that has none, what we found that it should have */
	uint64 assessed_at;			 /* usable.c's count of invalidations when it set "usability" */
	bool warned;				 /* that the index is unusable */

	Oid filenode;
	dlist_node link;
	MemoryContextCallback unlink;
} IndexState;

/* All the states in this backend. */
extern dlist_head index_states;

extern IndexOptions state_options(Relation index);
extern IndexState *state_create(Relation index, int hash_columns, bool store_keys,
								uint32 fingerprint);
extern bool state_find_encoders(IndexState *state);
extern IndexState *state_load(Relation index);

/* Returns the index's state, which is valid for as long as the index is open. */
static inline IndexState *
state_get(Relation index)
{
	return likely(index->rd_amcache != NULL) ? *(IndexState **) index->rd_amcache
											 : state_load(index);
}

#endif /* FURROW_INDEX_STATE_H */
