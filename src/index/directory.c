/*
 * directory.c
 *	  Finds the page that owns a position, through this backend's copies of the
 *	  directory where it can.
 *
 * The copies are never invalidated.  They give a guess, the leaf confirms it or
 * not, and a wrong guess refreshes the copies that led to it.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/hashfn.h"
#include "index/directory.h"
#include "miscadmin.h"
#include "utils/memutils.h"

/*
 * With the cache full, further pages are read through the buffer pool.  After
 * this many such reads it is emptied, in case the work has moved elsewhere.
 */
#define REFUSALS_BEFORE_FLUSH 100000

/* The bytes in a line of the CPU's cache, on the common processors.  See warm_leaf(). */
#define CACHE_LINE 64

int index_cache_kb = INDEX_DEFAULT_CACHE_KB;

static int64 cached_pages;
static int refusals;

typedef struct Copy
{
	BlockNumber block;
	char status;
	NodePage *node;
} Copy;

#define SH_PREFIX copies
#define SH_ELEMENT_TYPE Copy
#define SH_KEY_TYPE BlockNumber
#define SH_KEY block
#define SH_HASH_KEY(table, key) murmurhash32(key)
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/*
 * Forgets an index's copies of directory pages, but does not free them.  The caller
 * must first delete copies_context or give it another parent, unless the state's own
 * context is going away.
 */
void
directory_forget_copies(IndexState *state)
{
	cached_pages -= state->ncopies;
	state->ncopies = 0;
	state->copies = NULL;
	state->copies_context = NULL;
}

/* Empties the cache for all indexes.  The memory is freed when the transaction ends. */
static void
flush_copies(void)
{
	dlist_iter iter;

	dlist_foreach(iter, &index_states)
	{
		IndexState *state = dlist_container(IndexState, link, iter.cur);

		/* We may be inside a comparison that was called from a search of one of them. */
		if (state->copies_context != NULL)
			MemoryContextSetParent(state->copies_context, CurTransactionContext);
		directory_forget_copies(state);
	}
	refusals = 0;
}

static inline NodePage *
find_copy(const IndexState *state, BlockNumber block)
{
	Copy *copy = state->copies != NULL ? copies_lookup(state->copies, block) : NULL;

	return copy != NULL ? copy->node : NULL;
}

/*
 * Stores or refreshes our copy of a directory page, which the caller has locked.
 * Does nothing for a new page if furrow.index_cache_size is used up.
 */
static void
remember_page(IndexState *state, Buffer buffer)
{
	BlockNumber block = BufferGetBlockNumber(buffer);
	NodePage *copy = find_copy(state, block);

	if (copy == NULL)
	{
		bool found;

		if ((cached_pages + 1) * (BLCKSZ / 1024) > index_cache_kb)
		{
			if (++refusals >= REFUSALS_BEFORE_FLUSH)
				flush_copies();
			return;
		}
		if (state->copies_context == NULL)
			state->copies_context = AllocSetContextCreate(
				GetMemoryChunkContext(state), "pg_furrow directory", ALLOCSET_SMALL_SIZES);
		if (state->copies == NULL)
			state->copies = copies_create(state->copies_context, 4, NULL);

		copy = MemoryContextAlloc(state->copies_context, BLCKSZ);
		copies_insert(state->copies, block, &found)->node = copy;
		state->ncopies++;
		cached_pages++;
	}
	memcpy(copy, BufferGetPage(buffer), BLCKSZ);
}

/* Does the index have this block?  Asks for the file's size only if our last one is too small. */
static inline bool
is_in_file(IndexState *state, BlockNumber block)
{
	if (unlikely(block >= state->nblocks))
		state->nblocks = RelationGetNumberOfBlocks(state->index);
	return block < state->nblocks;
}

/*
 * Pins the block that a link names.  Raises an error if that is the metapage or
 * beyond the end.
 */
static inline Buffer
read_block(IndexState *state, BlockNumber block, BufferAccessStrategy strategy)
{
	Relation index = state->index;

	if (unlikely(!is_in_file(state, block) || block == META_BLOCK))
		page_damaged(index, InvalidBlockNumber, "a link leads to no page");
	return ReadBufferExtended(index, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
}

/*
 * Reads a block that a link names, locks it in "mode", and checks its header.  The
 * page may be a node of any level, or free.  The caller must release the buffer.
 */
Buffer
directory_lock_block(IndexState *state, BlockNumber block, int mode, BufferAccessStrategy strategy)
{
	Buffer buffer = read_block(state, block, strategy);

	LockBuffer(buffer, mode);
	page_check(state->index, buffer);
	return buffer;
}

/*
 * Without locking a page, tests whether it has the level and the low hash that a link
 * to it implies.  The caller must hold the lock on the page with the link.  In the
 * right page these bytes then cannot change, except that replay may not have filled
 * them in yet.
 */
static inline bool
looks_linked(const NodePage *node, int level, const NodeItem *low)
{
	return node->kind == KIND_NODE && node->level == level && slot_hash(&node->low) == low->hash;
}

/*
 * Waits until replay has filled in "buffer", which the caller has pinned.  "from" is
 * the share-locked page that links to it.  Returns false if "from" has been rewritten
 * meanwhile.
 *
 * To restore the image of a block that is not cached, replay makes a buffer of zeros
 * valid, and fills it under its content lock alone.  We wait for that lock with
 * "from" unlocked, in case the link is wrong after all.  Our pin then keeps the page
 * filled.
 */
static bool
wait_for_replay(IndexState *state, Buffer from, Buffer buffer)
{
	uint32 rewrites = buffer_node(from)->rewrites;

	LockBuffer(from, BUFFER_LOCK_UNLOCK);
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	LockBuffer(from, BUFFER_LOCK_SHARE);
	return page_check(state->index, from)->rewrites == rewrites;
}

/*
 * Locks and returns "block", to which the locked page "from" links.  The link cannot
 * be stale under that lock, so we raise an error unless the block is a node of this
 * level that begins at "low".
 *
 * Only in recovery can this return InvalidBuffer.  "from" is then still locked, but
 * may have become any other page, and the caller must find its place anew.
 */
static Buffer
lock_linked(IndexState *state, Buffer from, BlockNumber block, int level, const NodeItem *low,
			int mode)
{
	BlockNumber from_block = BufferGetBlockNumber(from);

	if (block == from_block)
		page_damaged(state->index, from_block, "a link leads back on itself");

	/* Asked first, since replay could finish the page and end after we have looked at it. */
	bool in_recovery = RecoveryInProgress();
	Buffer buffer = read_block(state, block, NULL);
	NodePage *node = buffer_node(buffer);

	Assert(!in_recovery || mode == BUFFER_LOCK_SHARE);
	if (in_recovery && !looks_linked(node, level, low) && !wait_for_replay(state, from, buffer))
	{
		ReleaseBuffer(buffer);
		return InvalidBuffer;
	}

	/* To wait for the wrong page would break the lock order, and nothing ends such a deadlock. */
	if (looks_linked(node, level, low))
	{
		LockBuffer(buffer, mode);

		NodeItem its_low = node_item(state, page_check(state->index, buffer), &node->low);

		if (pivots_equal(low, &its_low))
			return buffer;
	}
	page_damaged(state->index, from_block,
				 psprintf("a link leads to the wrong page, block %u", block));
}

/*
 * Locks and returns the child in a slot of the locked "parent", and checks its bounds
 * against the parent's pivots.  In recovery this can return InvalidBuffer; see
 * lock_linked().
 */
Buffer
directory_lock_child(IndexState *state, Buffer parent, int slot, int mode)
{
	Relation index = state->index;
	NodePage *above = buffer_node(parent);
	bool last = slot == above->nsorted - 1;
	NodeItem low = node_item(state, above, &above->slots[slot]);
	NodeItem high = node_item(state, above, last ? &above->high : &above->slots[slot + 1]);
	Buffer buffer = lock_linked(state, parent, pivot_child(&low), above->level - 1, &low, mode);

	if (!BufferIsValid(buffer))
		return InvalidBuffer;

	NodePage *node = buffer_node(buffer);
	NodeItem its_high = node_item(state, node, &node->high);
	bool bounded = !last || node_has_high(above);

	if (node_has_high(node) != bounded || (bounded && !pivots_equal(&high, &its_high)) ||
		(!last && node->right != pivot_child(&high)))
		page_damaged(index, BufferGetBlockNumber(buffer), "a page disagrees with its parent");
	return buffer;
}

/*
 * Locks and returns the right sibling of the locked page "left", which must have one.
 * In recovery this can return InvalidBuffer; see lock_linked().
 */
Buffer
directory_lock_right(IndexState *state, Buffer left, int mode)
{
	NodePage *node = buffer_node(left);
	NodeItem high = node_item(state, node, &node->high);

	if (!node_has_range(state, node))
		page_damaged(state->index, BufferGetBlockNumber(left), "a page's bounds are out of order");
	return lock_linked(state, left, node->right, node->level, &high, mode);
}

/*
 * Returns the slot of the child whose range holds the position, or with "just_below"
 * the place just before it.  "node" must be a directory page.
 */
int
directory_child_slot(const IndexState *state, const NodePage *node, const Position *position,
					 bool just_below)
{
	return Max(node_count_before(state, node, position, !just_below) - 1, 0);
}

static Buffer
lock_root(IndexState *state, int mode)
{
	Buffer buffer = directory_lock_block(state, ROOT_BLOCK, mode, NULL);
	NodePage *root = buffer_node(buffer);

	if (root->kind != KIND_NODE || root->level == 0 || node_has_high(root))
		page_damaged(state->index, ROOT_BLOCK, "its root is invalid");
	return buffer;
}

/*
 * Descends from the root with lock coupling, and returns the page of "level" that
 * owns the position, locked in "mode".  If the root is lower than that level, it
 * returns the root.  With "just_below" it goes to the place just before the position,
 * as a backward scan needs.  The caller must hold no lock on a page of the index.
 */
Buffer
directory_descend(IndexState *state, const Position *position, bool just_below, int level, int mode)
{
	Buffer buffer = lock_root(state, BUFFER_LOCK_SHARE);

	if (buffer_node(buffer)->level <= level && mode != BUFFER_LOCK_SHARE)
	{
		UnlockReleaseBuffer(buffer);
		buffer = lock_root(state, mode);
	}

	while (buffer_node(buffer)->level > level)
	{
		NodePage *node = buffer_node(buffer);
		int slot = directory_child_slot(state, node, position, just_below);

		if (level == 0)
			remember_page(state, buffer);

		Buffer child = directory_lock_child(state, buffer, slot,
											node->level - 1 == level ? mode : BUFFER_LOCK_SHARE);

		UnlockReleaseBuffer(buffer);
		buffer = BufferIsValid(child) ? child : lock_root(state, BUFFER_LOCK_SHARE);
	}

	if (!node_owns(state, buffer_node(buffer), position, just_below))
		page_damaged(state->index, BufferGetBlockNumber(buffer), "its directory is out of order");
	return buffer;
}

/* How far into a child's range a hash lies, from 0 to 1. */
static inline float
place_in_child(const NodePage *node, int slot, uint32 hash)
{
	uint32 low = slot_hash(&node->slots[slot]);
	uint32 high = slot_hash(slot + 1 < node->nsorted ? &node->slots[slot + 1] : &node->high);

	return hash > low && hash < high ? (float) (hash - low) / (float) (high - low) : 0;
}

/*
 * Prefetches into the CPU's cache the parts of a leaf that a lookup will probably
 * read.  "place" comes from place_in_child().
 *
 * A lookup needs the header, a slot and a tuple, and each tells where the next is.
 * Asking for their likely places at once turns three waits for main memory into one.
 */
static inline void
warm_leaf(const IndexState *state, const char *page, float place)
{
	const char *slot = page + offsetof(NodePage, slots) + (int) (place * (float) state->slot_bytes);
	const char *tuple = page + BLCKSZ - (int) (place * (float) state->tuple_bytes);

	__builtin_prefetch(page);
	for (int line = -1; line <= 1; line++)
		__builtin_prefetch(slot + line * CACHE_LINE);
	for (int line = -3; line <= 2; line++)
		__builtin_prefetch(tuple + line * CACHE_LINE);
}

/*
 * Returns the block that our copies of the directory give for a position, and sets
 * *place for warm_leaf().  Pages without a copy are read, one lock at a time.  The
 * copies may be stale, so the result may be a wrong block, or InvalidBlockNumber.
 *
 * If "parent" is not NULL, it receives a copy of the page that named the block, and
 * *parent_slot the slot.
 */
static pg_attribute_always_inline BlockNumber
guess_leaf(IndexState *state, const Position *position, bool just_below, float *place,
		   PGAlignedBlock *parent, int *parent_slot)
{
	BlockNumber block = ROOT_BLOCK;

	for (int above = PG_UINT8_MAX + 1; above > 1 && block != InvalidBlockNumber;)
	{
		Buffer buffer = InvalidBuffer;
		const NodePage *node = find_copy(state, block);

		if (unlikely(node == NULL))
		{
			buffer = directory_lock_block(state, block, BUFFER_LOCK_SHARE, NULL);
			node = buffer_node(buffer);
			if (node->level > 0)
				remember_page(state, buffer);
		}

		block = InvalidBlockNumber;
		if (likely(node->level > 0 && node->level < above))
		{
			int slot = directory_child_slot(state, node, position, just_below);
			NodeItem pivot = node_item(state, node, &node->slots[slot]);

			block = pivot_child(&pivot);
			above = node->level;
			*place = place_in_child(node, slot, position->hash);
			if (parent != NULL && above == 1)
			{
				memcpy(parent->data, node, BLCKSZ);
				*parent_slot = slot;
			}
		}
		if (unlikely(BufferIsValid(buffer)))
			UnlockReleaseBuffer(buffer);
	}
	return block;
}

/*
 * Like guess_leaf(), for reading ahead.  It does not read the leaf.  The result is
 * InvalidBlockNumber or a block within the file, but may be the wrong one.
 */
BlockNumber
directory_guess_leaf(IndexState *state, const Position *position, bool just_below,
					 PGAlignedBlock *parent, int *slot)
{
	float place;
	BlockNumber guess = guess_leaf(state, position, just_below, &place, parent, slot);

	return guess != InvalidBlockNumber && is_in_file(state, guess) ? guess : InvalidBlockNumber;
}

/*
 * Returns the leaf that owns the position, locked in "mode".  It tries the leaf that
 * our copies give, and descends from the root only if that is wrong.  "just_below" is
 * as for directory_descend().  The caller must hold no buffer lock.
 */
Buffer
directory_find_leaf(IndexState *state, const Position *position, bool just_below, int mode)
{
	float place = 0;
	BlockNumber guess = guess_leaf(state, position, just_below, &place, NULL, NULL);

	if (likely(guess != InvalidBlockNumber))
	{
		Buffer buffer = read_block(state, guess, NULL);

		warm_leaf(state, (char *) buffer_node(buffer), place);
		LockBuffer(buffer, mode);

		NodePage *node = page_check(state->index, buffer);

		state->slot_bytes = node->nsorted * (int) sizeof(Slot);
		state->tuple_bytes = BLCKSZ - ((PageHeader) node)->pd_upper;
		if (likely(node->kind == KIND_NODE && node->level == 0 &&
				   node_owns(state, node, position, just_below)))
			return buffer;
		UnlockReleaseBuffer(buffer);
	}
	return directory_descend(state, position, just_below, 0, mode);
}
