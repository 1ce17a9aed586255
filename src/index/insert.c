/*
 * insert.c
 *	  Adds an entry to its leaf.
 */
#include "postgres.h"

#include "index/am.h"
#include "index/directory.h"
#include "index/split.h"
#include "index/tidy.h"
#include "index/unique.h"
#include "index/usable.h"
#include "index/wal.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "utils/memutils.h"

/*
 * The most entries in a leaf's unsorted tail, if the index has sorted columns.  A
 * scan then has to sort its matches from the tail, so we keep that short.
 */
#define MAX_TAIL 32

/*
 * Adds an entry to its leaf, which the caller has locked exclusively, and removes
 * dead entries if that makes room.  Returns 0 if the entry is in.  Otherwise returns
 * the free space that the leaf needs, for split_leaf().
 *
 * "is_version" says that the entry is probably for a new version of a row that has
 * one already, so that a search for old versions may pay.
 */
static Size
add_to_leaf(IndexState *state, Relation table, Buffer leaf, const NodeItem *entry,
			const Position *position, bool is_version)
{
	NodePage *node = buffer_node(leaf);
	Size needed = item_space(entry);

	CheckForSerializableConflictIn(state->index, NULL, BufferGetBlockNumber(leaf));

	if (node_free_space(node) < needed)
	{
		if (is_version || tidy_has_marks(node))
			tidy_leaf(state, table, leaf, is_version);
		if (is_version)
			needed = Max(needed, WORTHWHILE_ROOM);
	}
	else if (state->nsorted > 0 && node_nslots(node) - node->nsorted >= MAX_TAIL)
		tidy_leaf(state, table, leaf, false);
	if (node_free_space(node) < needed)
		return needed;

	int nslots = node_nslots(node);
	bool in_order =
		nslots == node->nsorted &&
		(nslots == 0 || position_compare(state, position, node, &node->slots[nslots - 1]) > 0);

	wal_append(state->index, leaf, entry, in_order);
	return 0;
}

/*
 * aminsert.  Returns false only under UNIQUE_CHECK_PARTIAL, if the key may be a
 * duplicate.  For an index that must be rebuilt, see "Types" in README.md.
 */
bool
insert_row(Relation index, Datum *values, bool *isnull, ItemPointer tid, Relation table,
		   IndexUniqueCheck unique_mode, bool unchanged, IndexInfo *info)
{
	IndexState *state = state_get(index);

	if (unlikely(!usable_now(state)))
	{
		/* No scan reads the index before it is rebuilt, so only a constraint needs the entry. */
		bool dispensable = state->usability == UNUSABLE_TYPE_CHANGED &&
						   !index->rd_index->indisunique && !index->rd_index->indisexclusion;

		usable_complain(state, dispensable ? WARNING : ERROR);
		return true;
	}

	if (info->ii_AmCache == NULL)
		info->ii_AmCache =
			AllocSetContextCreate(info->ii_Context, "pg_furrow insert", ALLOCSET_DEFAULT_SIZES);

	MemoryContext caller = MemoryContextSwitchTo(info->ii_AmCache);
	Datum flat[INDEX_MAX_KEYS];

	memcpy(flat, values, sizeof(Datum) * IndexRelationGetNumberOfAttributes(index));

	NodeItem entry = entry_make(state, flat, isnull, tid);
	Position position;

	position_at(state, &position, entry.hash, entry.tuple);

	bool checking = unique_mode != UNIQUE_CHECK_NO && unique_applies(state, isnull);
	UniqueCheck check = {
		.state = state,
		.table = table,
		.values = flat,
		.isnull = isnull,
		.position = &position,
		.mode = unique_mode,
	};

	/*
	 * A leaf that we found full, although split_leaf() then found room.  If that happens
	 * twice with the same leaf, the directory is damaged, and we would loop for ever.
	 */
	BlockNumber doubted = InvalidBlockNumber;
	uint32 doubted_rewrites = 0;

	for (;;)
	{
		Buffer leaf = checking
						  ? unique_lock_leaf(&check)
						  : directory_find_leaf(state, &position, false, BUFFER_LOCK_EXCLUSIVE);
		Size needed =
			unique_mode == UNIQUE_CHECK_EXISTING
				? 0
				: add_to_leaf(state, table, leaf, &entry, &position, unchanged || check.met_key);

		if (needed == 0)
		{
			UnlockReleaseBuffer(leaf);
			break;
		}

		BlockNumber block = BufferGetBlockNumber(leaf);
		uint32 rewrites = buffer_node(leaf)->rewrites;

		/* Had someone else made the room, they would have rewritten it. */
		if (block == doubted && rewrites == doubted_rewrites)
			page_damaged(index, block, "two leaves have the same range");
		UnlockReleaseBuffer(leaf);
		CHECK_FOR_INTERRUPTS();
		doubted = split_leaf(state, &position, needed) ? InvalidBlockNumber : block;
		doubted_rewrites = rewrites;
	}

	if (check.reader != NULL)
		rows_end(check.reader);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(info->ii_AmCache);
	return !check.maybe_duplicate;
}
