/*
 * load.c
 *	  Writes a whole index from entries that come in order.
 *
 * Each level has one page open.  When that is full it is written, and its
 * pivot goes to the level above.  The level that never fills is the root.
 */
#include "postgres.h"

#include "index/load.h"
#include "utils/memutils.h"

/* One level of the tree that is being written, with the contents of its open page. */
typedef struct Level
{
	struct Level *above;
	BlockNumber block; /* invalid until we know that this is not the root */
	NodeContents contents;
	Size used; /* by the low bound and the items */
	NodeItem items[MAX_SLOTS];
	PGAlignedBlock tuples; /* those of the low bound and the items */
	Size tuple_bytes;
} Level;

struct Loader
{
	const IndexState *state;
	BulkWriteState *writer;
	Size leaf_target;
	BlockNumber assigned;
	MemoryContext scratch;
	Level *leaves;
};

/* Copies an item's tuple into the level's own space, where it lasts until the page is written. */
static NodeItem
keep_item(Level *level, const NodeItem *item)
{
	Size size = IndexTupleSize(item->tuple);
	NodeItem copy = {.hash = item->hash,
					 .tuple = (IndexTuple) (level->tuples.data + level->tuple_bytes)};

	memcpy(copy.tuple, item->tuple, size);
	level->tuple_bytes += size;
	return copy;
}

static void
open_page(Level *level, BlockNumber block, const NodeItem *low)
{
	level->block = block;
	level->tuple_bytes = 0;
	level->contents.items = level->items;
	level->contents.nitems = 0;
	level->contents.low = keep_item(level, low);
	level->used = level->tuple_bytes;
}

static Level *
new_level(Loader *loader, int number)
{
	Level *level = MemoryContextAllocZero(GetMemoryChunkContext(loader), sizeof(Level));
	NodeItem lowest = pivot_make(0, NULL, InvalidBlockNumber);

	level->contents.level = number;
	open_page(level, InvalidBlockNumber, &lowest);
	return level;
}

static void add_item(Loader *loader, Level *level, const NodeItem *item);

/*
 * Writes a level's open page with the high bound "high", and adds its pivot to the
 * level above.  "high" is NULL for the last page of a level.
 */
static void
close_page(Loader *loader, Level *level, const NodeItem *high)
{
	NodeContents *contents = &level->contents;

	if (level->block == InvalidBlockNumber)
		level->block = high == NULL && contents->level > 0 ? ROOT_BLOCK : loader->assigned++;
	contents->right = high != NULL ? loader->assigned++ : InvalidBlockNumber;
	contents->high = high != NULL ? *high : pivot_make(PG_UINT32_MAX, NULL, InvalidBlockNumber);

	BulkWriteBuffer page = smgr_bulk_get_buf(loader->writer);

	/* page_write() keeps the page's LSN, which recovery trusts, so it must not be garbage. */
	page_write(memset(page->data, 0, BLCKSZ), contents, NULL);
	smgr_bulk_write(loader->writer, level->block, page, true);

	if (level->block != ROOT_BLOCK)
	{
		NodeItem link = pivot_make(contents->low.hash, pivot_key(&contents->low), level->block);

		if (level->above == NULL)
			level->above = new_level(loader, contents->level + 1);
		add_item(loader, level->above, &link);
	}
}

/*
 * Adds an entry or a pivot to a level's open page.  If that is full, writes it and
 * opens the next.
 */
static void
add_item(Loader *loader, Level *level, const NodeItem *item)
{
	NodeContents *contents = &level->contents;
	bool leaf = contents->level == 0;

	/* Room must be left for the high bound, whatever comes next. */
	Size bound = leaf || loader->state->nsorted == 0 ? pivot_size_after(loader->state, item)
													 : MAX_PIVOT_SIZE;
	Size needed = level->used + item_space(item);

	if (contents->nitems > 0 &&
		(needed + bound > NODE_CAPACITY || (leaf && needed > loader->leaf_target)))
	{
		MemoryContext caller = MemoryContextSwitchTo(loader->scratch);
		NodeItem high =
			leaf ? pivot_between(loader->state, &level->items[contents->nitems - 1], item)
				 : pivot_make(item->hash, pivot_key(item), InvalidBlockNumber);

		close_page(loader, level, &high);
		open_page(level, contents->right, &high);
		MemoryContextSwitchTo(caller);
		if (leaf)
			MemoryContextReset(loader->scratch);
	}

	level->items[contents->nitems++] = keep_item(level, item);
	level->used += item_space(item);
}

/* Starts to write an index into an empty fork.  Leaves are filled to "fillfactor" percent. */
Loader *
load_begin(const IndexState *state, ForkNumber fork, int fillfactor)
{
	Loader *loader = palloc0(sizeof(Loader));

	if (RelationGetNumberOfBlocksInFork(state->index, fork) != 0)
		elog(ERROR, "index \"%s\" already contains data", RelationGetRelationName(state->index));

	loader->state = state;
	loader->writer = smgr_bulk_start_rel(state->index, fork);
	loader->leaf_target = NODE_CAPACITY * fillfactor / 100;
	loader->assigned = ROOT_BLOCK + 1;
	loader->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow load", ALLOCSET_DEFAULT_SIZES);
	loader->leaves = new_level(loader, 0);
	return loader;
}

/* Adds an entry, which must come after all earlier ones in the index's order.  It is copied. */
void
load_add(Loader *loader, const NodeItem *entry)
{
	add_item(loader, loader->leaves, entry);
}

/* Writes the last page of each level, the root and the metapage. */
void
load_finish(Loader *loader)
{
	const IndexState *state = loader->state;

	for (Level *level = loader->leaves; level != NULL; level = level->above)
		close_page(loader, level, NULL);

	BulkWriteBuffer meta = smgr_bulk_get_buf(loader->writer);

	page_write_meta(meta->data, state->nhashed, state->store_keys, state->fingerprint);
	smgr_bulk_write(loader->writer, META_BLOCK, meta, true);
	smgr_bulk_finish(loader->writer);
	MemoryContextDelete(loader->scratch);
}
