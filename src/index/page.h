/*
 * page.h
 *	  The stored format of a furrow index.  README.md explains it.
 */
#ifndef FURROW_INDEX_PAGE_H
#define FURROW_INDEX_PAGE_H

#include "access/itup.h"
#include "common/compat.h"
#include "storage/bufmgr.h"
#include "storage/bufpage.h"
#include "utils/rel.h"

#define INDEX_MAGIC 0x46555252 /* "FURR" */
#define INDEX_FORMAT_VERSION 1

#define REINDEX_HINT "Rebuild it with REINDEX."

#define META_BLOCK 0
#define ROOT_BLOCK 1

typedef struct MetaData
{
	uint32 magic;
	uint32 version;
	uint16 hash_columns;
	uint16 store_keys;
	uint32 fingerprint; /* see types.h; 0.1.0 left zeros here */
} MetaData;

typedef struct Slot
{
	uint16 code; /* the hash, in halves so that slots need no padding */
	uint16 rest;
	uint16 place; /* the tuple's offset, and SLOT_DEAD */
} Slot;

#define SLOT_DEAD 1

/* Values that zeros and garbage are unlikely to have. */
#define KIND_NODE 0xA5
#define KIND_FREE 0x5A

typedef struct NodePage
{
	char page_header[SizeOfPageHeaderData];
	uint16 nsorted; /* the slots after these are the tail */
	uint8 level;	/* 0 for a leaf */
	uint8 kind;
	BlockNumber right; /* InvalidBlockNumber at the end of a level */
	uint32 rewrites;   /* grows whenever slots change their numbers */
	Slot low;
	Slot high;
	Slot slots[FLEXIBLE_ARRAY_MEMBER];
} NodePage;

/* In an entry's t_info: its hashed columns are not stored. */
#define ENTRY_KEY_OMITTED INDEX_AM_RESERVED_BIT

/* The size of an entry with no columns, and of a pivot with no key. */
#define BARE_SIZE sizeof(IndexTupleData)

#define NODE_CAPACITY (BLCKSZ - offsetof(NodePage, slots))
#define MAX_SLOTS ((int) (NODE_CAPACITY / (sizeof(Slot) + BARE_SIZE)))

/* Two bounds and four pivots always fit on a page, so a split always makes progress. */
#define MAX_PIVOT_SIZE MAXALIGN_DOWN((NODE_CAPACITY - 4 * sizeof(Slot)) / 6)
#define MAX_ENTRY_SIZE (MAX_PIVOT_SIZE - BARE_SIZE)

/* An entry or a pivot, wherever it is. */
typedef struct NodeItem
{
	uint32 hash;
	bool dead;
	IndexTuple tuple;
} NodeItem;

/* A node as page_write() is to lay it out. */
typedef struct NodeContents
{
	int level;
	BlockNumber right;
	NodeItem low;
	NodeItem high;
	NodeItem *items; /* sorted */
	int nitems;
} NodeContents;

compat_noreturn extern void page_damaged(Relation index, BlockNumber block, const char *detail);
extern NodePage *page_check(Relation index, Buffer buffer);
extern bool page_is_reusable(Buffer buffer);
extern Size page_space_needed(const NodeContents *contents);
extern void page_write(Page page, const NodeContents *contents, Page old_page);
extern void page_write_free(Page page);
extern void page_write_meta(Page page, int hash_columns, bool store_keys, uint32 fingerprint);
extern MetaData page_read_meta(Relation index);

static inline uint32
slot_hash(const Slot *slot)
{
	return (uint32) slot->code << 16 | slot->rest;
}

static inline Slot
slot_make(uint32 hash, int offset, bool dead)
{
	return (Slot){hash >> 16, hash & 0xFFFF, offset | (dead ? SLOT_DEAD : 0)};
}

static inline int
node_nslots(const NodePage *node)
{
	return (int) ((((const PageHeaderData *) node)->pd_lower - offsetof(NodePage, slots)) /
				  sizeof(Slot));
}

static inline Size
node_free_space(const NodePage *node)
{
	const PageHeaderData *header = (const PageHeaderData *) node;

	return header->pd_upper - header->pd_lower;
}

static inline bool
node_has_high(const NodePage *node)
{
	return node->right != InvalidBlockNumber;
}

/* What an item takes of a page. */
static inline Size
item_space(const NodeItem *item)
{
	return sizeof(Slot) + IndexTupleSize(item->tuple);
}

static inline bool
slot_is_pivot(const NodePage *node, const Slot *slot)
{
	return node->level > 0 || slot < node->slots;
}

static inline NodePage *
buffer_node(Buffer buffer)
{
	return (NodePage *) BufferGetPage(buffer);
}

static inline BlockNumber
pivot_child(const NodeItem *pivot)
{
	return ItemPointerGetBlockNumberNoCheck(&pivot->tuple->t_tid);
}

/* The sorted columns and TID of a pivot, or NULL if it comes before all with its hash. */
static inline IndexTuple
pivot_key(const NodeItem *pivot)
{
	return IndexTupleSize(pivot->tuple) > BARE_SIZE ? pivot->tuple + 1 : NULL;
}

#endif /* FURROW_INDEX_PAGE_H */
