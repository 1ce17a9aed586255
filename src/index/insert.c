/*
 * insert.c
 *	  Adds an entry to its leaf.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "index/am.h"
#include "index/directory.h"
#include "index/split.h"
#include "index/unique.h"
#include "index/usable.h"
#include "index/wal.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "utils/memutils.h"

/* Where there are sorted columns, a scan has to compare and sort this many entries at most. */
#define MAX_TAIL 32

static int
compare_rows(const void *a, const void *b)
{
	return ItemPointerCompare(&((TM_IndexDelete *) a)->tid, &((TM_IndexDelete *) b)->tid);
}

/*
 * Shows the table the marked entries, and returns the last transaction to have
 * deleted any of their rows.  With "verify", an entry whose row some snapshot
 * may still see loses its mark, and does not count.
 */
static TransactionId
consult_table(Relation index, Relation table, Buffer leaf, NodeContents *contents, int ndead,
			  bool verify)
{
	TM_IndexDeleteOp removal = {
		.irel = index,
		.iblknum = BufferGetBlockNumber(leaf),
		.deltids = palloc(sizeof(TM_IndexDelete) * ndead),
		.status = palloc(sizeof(TM_IndexStatus) * ndead),
	};

	for (int i = 0; i < contents->nitems; i++)
	{
		if (!contents->items[i].dead)
			continue;

		int n = removal.ndeltids++;

		removal.deltids[n] = (TM_IndexDelete){.tid = contents->items[i].tuple->t_tid, .id = n};
		removal.status[n] = (TM_IndexStatus){.idxoffnum = i + 1, .knowndeletable = !verify};
	}

	/* The table counts on no row coming twice, as one can on a damaged page. */
	qsort(removal.deltids, ndead, sizeof(TM_IndexDelete), compare_rows);
	removal.ndeltids = (int) qunique(removal.deltids, ndead, sizeof(TM_IndexDelete), compare_rows);

	TransactionId horizon = table_index_delete_tuples(table, &removal);

	for (int n = 0; n < ndead; n++)
		contents->items[removal.status[n].idxoffnum - 1].dead = removal.status[n].knowndeletable;
	return horizon;
}

static int
count_dead(const NodePage *node)
{
	int ndead = 0;

	for (int i = node_nslots(node) - 1; i >= 0; i--)
		ndead += node->slots[i].place & SLOT_DEAD;
	return ndead;
}

/* Sorts a leaf's tail in, and removes the entries that are marked dead. */
static void
tidy_leaf(IndexState *state, Relation table, Buffer leaf)
{
	Relation index = state->index;
	NodeContents contents = node_contents(state, buffer_node(leaf));
	int ndead = count_dead(buffer_node(leaf));
	int kept = 0;

	/*
	 * A promoted standby has the old primary's marks, which took no account of
	 * the snapshots here.  HotStandbyActive() stays true until the next restart,
	 * which no such snapshot outlives.
	 */
	bool verify = ndead > 0 && RelationIsPermanent(index) && HotStandbyActive();
	bool warn_standbys = ndead > 0 && XLogStandbyInfoActive() && RelationNeedsWAL(index);

	if (verify || warn_standbys)
	{
		TransactionId horizon = consult_table(index, table, leaf, &contents, ndead, verify);

		if (warn_standbys && TransactionIdIsNormal(horizon))
			wal_conflict(index, table, horizon);
	}

	for (int i = 0; i < contents.nitems; i++)
	{
		if (!contents.items[i].dead)
			contents.items[kept++] = contents.items[i];
	}
	contents.nitems = kept;
	wal_rewrite(index, &(PageChange){leaf, &contents, false}, 1);
}

/* Returns false if the leaf has to be split first. */
static bool
add_to_leaf(IndexState *state, Relation table, Buffer leaf, const NodeItem *entry,
			const Position *position)
{
	NodePage *node = buffer_node(leaf);

	CheckForSerializableConflictIn(state->index, NULL, BufferGetBlockNumber(leaf));

	if (node_free_space(node) < item_space(entry)
			? count_dead(node) > 0
			: state->nsorted > 0 && node_nslots(node) - node->nsorted >= MAX_TAIL)
		tidy_leaf(state, table, leaf);
	if (node_free_space(node) < item_space(entry))
		return false;

	int nslots = node_nslots(node);
	bool in_order =
		nslots == node->nsorted &&
		(nslots == 0 || position_compare(state, position, node, &node->slots[nslots - 1]) > 0);

	wal_append(state->index, leaf, entry, in_order);
	return true;
}

bool
insert_row(Relation index, Datum *values, bool *isnull, ItemPointer tid, Relation table,
		   IndexUniqueCheck unique_mode, bool unchanged, IndexInfo *info)
{
	IndexState *state = state_get(index);

	if (unlikely(!usable_now(state)))
	{
		/* Nobody reads it again before a rebuild, so it can do without the entry. */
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

	/* A leaf that we found full, whereupon the directory led to one with room. */
	BlockNumber doubted = InvalidBlockNumber;
	uint32 doubted_rewrites = 0;

	for (;;)
	{
		Buffer leaf = checking
						  ? unique_lock_leaf(&check)
						  : directory_find_leaf(state, &position, false, BUFFER_LOCK_EXCLUSIVE);

		if (unique_mode == UNIQUE_CHECK_EXISTING ||
			add_to_leaf(state, table, leaf, &entry, &position))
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
		doubted = split_leaf(state, &position, item_space(&entry)) ? InvalidBlockNumber : block;
		doubted_rewrites = rewrites;
	}

	if (check.reader != NULL)
		rows_end(check.reader);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(info->ii_AmCache);
	return !check.maybe_duplicate;
}
