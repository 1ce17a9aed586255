/*
 * tidy.c
 *	  Makes room on a leaf by removing entries that nobody needs.
 *
 * Those are the entries that scans have marked, and those that the table says are
 * old versions of a row.  The table also names the last transaction to have
 * deleted one of the rows, and standbys hear of that before the entries go.
 *
 * A B-tree leaves it to the table to choose which blocks to visit for old
 * versions, and the table visits six at most.  That would gain us little, since
 * neighbours in the order of hashes seldom share a block.  So we ask about one
 * block at a time, and go on for as long as that pays.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "common/hashfn.h"
#include "index/node.h"
#include "index/rows.h"
#include "index/tidy.h"
#include "index/wal.h"

/*
 * A search for old versions may visit this many table blocks without finding one.
 * That is all that a split pays for it under an old snapshot, or among true
 * duplicates.
 */
#define FREE_BLOCKS 16

/* Each old version that it finds pays for this many more. */
#define BLOCKS_PER_VERSION 8

/* An entry to ask the table about. */
typedef struct Suspect
{
	uint32 order; /* the same for a block's rows, and different for other blocks' */
	OffsetNumber row;
	uint16 item;
} Suspect;

/* The state of one call of tidy_leaf(). */
typedef struct Tidying
{
	Relation index;
	Relation table;
	Buffer leaf;
	NodeContents contents; /* in which the items that are to go are marked dead */
	Suspect *suspects;
	int nsuspects;
	TransactionId horizon;
} Tidying;

#define ST_SORT sort_suspects
#define ST_ELEMENT_TYPE Suspect
#define ST_COMPARE(a, b)                                                                           \
	((a)->order != (b)->order ? ((a)->order < (b)->order ? -1 : 1) : (a)->row - (b)->row)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static bool
may_have_standbys(Relation index)
{
	return XLogStandbyInfoActive() && RelationNeedsWAL(index);
}

static Tidying
begin_tidying(IndexState *state, Relation table, Buffer leaf)
{
	Tidying tidying = {.index = state->index,
					   .table = table,
					   .leaf = leaf,
					   .contents = node_contents(state, buffer_node(leaf))};

	tidying.suspects = palloc(sizeof(Suspect) * tidying.contents.nitems);
	return tidying;
}

/*
 * Adds an item to the suspects.  Its table block gets a sort key that is random, and
 * new at each rewrite of the leaf, so that the first few blocks are a fair sample.
 */
static void
add_suspect(Tidying *tidying, int item)
{
	ItemPointer tid = &tidying->contents.items[item].tuple->t_tid;
	uint32 salt =
		murmurhash32(buffer_node(tidying->leaf)->rewrites) + BufferGetBlockNumber(tidying->leaf);

	tidying->suspects[tidying->nsuspects++] = (Suspect){
		murmurhash32(ItemPointerGetBlockNumber(tid) + salt), ItemPointerGetOffsetNumber(tid), item};
}

/*
 * Sorts the suspects by block, and removes duplicates.  The table AM assumes that no
 * TID comes twice, but one can on a damaged page.
 */
static void
order_suspects(Tidying *tidying)
{
	Suspect *suspects = tidying->suspects;
	int kept = Min(tidying->nsuspects, 1);

	sort_suspects(suspects, tidying->nsuspects);
	for (int i = 1; i < tidying->nsuspects; i++)
	{
		if (suspects[i].order != suspects[kept - 1].order ||
			suspects[i].row != suspects[kept - 1].row)
			suspects[kept++] = suspects[i];
	}
	tidying->nsuspects = kept;
}

/*
 * Asks the table AM about some suspects, marks as dead just those whose rows no
 * snapshot on this server can see, and advances tidying->horizon.  Returns how many
 * are dead.
 *
 * With "known_dead" we want only the horizon.  Otherwise the suspects must all be in
 * one block: we have to ask in bottom-up mode, the only one that may find nothing,
 * and in that mode the table could skip further blocks.
 */
static int
consult_table(Tidying *tidying, const Suspect *suspects, int count, bool known_dead)
{
	NodeItem *items = tidying->contents.items;
	TM_IndexDelete rows[MAX_SLOTS];
	TM_IndexStatus status[MAX_SLOTS];
	TM_IndexDeleteOp removal = {
		.irel = tidying->index,
		.iblknum = BufferGetBlockNumber(tidying->leaf),
		.bottomup = !known_dead,
		.bottomupfreespace = known_dead ? 0 : BLCKSZ,
		.ndeltids = count,
		.deltids = rows,
		.status = status,
	};
	int ndead = 0;

	Assert(count > 0 && count <= MAX_SLOTS);
	for (int i = 0; i < count; i++)
	{
		const NodeItem *item = &items[suspects[i].item];

		rows[i] = (TM_IndexDelete){.tid = item->tuple->t_tid, .id = (int16) i};
		status[i] = (TM_IndexStatus){
			.idxoffnum = suspects[i].item + 1,
			.knowndeletable = known_dead,
			.promising = !known_dead,
			.freespace = (int16) (known_dead ? 0 : item_space(item)),
		};
	}

	TransactionId horizon = table_index_delete_tuples(tidying->table, &removal);

	if (TransactionIdFollows(horizon, tidying->horizon))
		tidying->horizon = horizon;
	for (int i = 0; i < count; i++)
	{
		items[suspects[i].item].dead = status[i].knowndeletable;
		ndead += status[i].knowndeletable;
	}
	return ndead;
}

/* The first suspect after those that share a block with this one. */
static int
end_of_block(const Tidying *tidying, int first)
{
	int end = first + 1;

	while (end < tidying->nsuspects &&
		   tidying->suspects[end].order == tidying->suspects[first].order)
		end++;
	return end;
}

static void
prefetch_block(const Tidying *tidying, int suspect)
{
	IndexTuple entry = tidying->contents.items[tidying->suspects[suspect].item].tuple;

	if (maintenance_io_concurrency > 0)
		rows_prefetch(tidying->table, &entry->t_tid);
}

/*
 * Does consult_table() for one block of suspects after another, with prefetching.  It
 * stops after "budget" blocks, plus BLOCKS_PER_VERSION for each dead row that it
 * finds.
 */
static void
consult_by_block(Tidying *tidying, int budget)
{
	int requested = 0; /* the first suspect whose block has not been prefetched */
	int ahead = 0;

	for (int first = 0, end; first < tidying->nsuspects && budget > 0; first = end)
	{
		for (; ahead < Min(budget, FREE_BLOCKS) && requested < tidying->nsuspects; ahead++)
		{
			prefetch_block(tidying, requested);
			requested = end_of_block(tidying, requested);
		}

		end = end_of_block(tidying, first);
		budget += BLOCKS_PER_VERSION *
				  consult_table(tidying, &tidying->suspects[first], end - first, false);
		budget--;
		ahead--;
	}
}

/*
 * Prepares the removal of the entries that scans have marked dead.  It learns their
 * conflict horizon if standbys may need that, and on a promoted standby takes back
 * the marks that are wrong.
 */
static void
examine_marks(Tidying *tidying)
{
	tidying->nsuspects = 0;
	for (int i = 0; i < tidying->contents.nitems; i++)
	{
		if (tidying->contents.items[i].dead)
			add_suspect(tidying, i);
	}
	order_suspects(tidying);

	/*
	 * A promoted standby has the old primary's marks, which took no account of
	 * the snapshots here.  HotStandbyActive() stays true until the next restart,
	 * which no such snapshot outlives.
	 */
	if (RelationIsPermanent(tidying->index) && HotStandbyActive())
		consult_by_block(tidying, tidying->nsuspects);
	else if (may_have_standbys(tidying->index))
		consult_table(tidying, tidying->suspects, tidying->nsuspects, true);
}

/*
 * Marks as dead the entries of old row versions, among those that share their key
 * with another.
 */
static void
find_old_versions(Tidying *tidying, const IndexState *state)
{
	const NodeItem *items = tidying->contents.items;
	int count = tidying->contents.nitems;
	bool like_previous = false;

	tidying->nsuspects = 0;
	for (int i = 0; i < count; i++)
	{
		bool like_next = i + 1 < count && node_items_are_peers(state, &items[i], &items[i + 1]);

		if ((like_previous || like_next) && !items[i].dead)
			add_suspect(tidying, i);
		like_previous = like_next;
	}
	order_suspects(tidying);
	consult_by_block(tidying, FREE_BLOCKS);
}

static Size
space_of_marked(const NodeContents *contents)
{
	Size space = 0;

	for (int i = 0; i < contents->nitems; i++)
		space += contents->items[i].dead ? item_space(&contents->items[i]) : 0;
	return space;
}

/* Rewrites the leaf without its dead entries, after logging any conflict for standbys. */
static void
remove_marked(Tidying *tidying)
{
	NodeContents *contents = &tidying->contents;
	int kept = 0;

	for (int i = 0; i < contents->nitems; i++)
	{
		if (!contents->items[i].dead)
			contents->items[kept++] = contents->items[i];
	}
	contents->nitems = kept;

	if (TransactionIdIsNormal(tidying->horizon) && may_have_standbys(tidying->index))
		wal_conflict(tidying->index, tidying->table, tidying->horizon);
	wal_rewrite(tidying->index, &(PageChange){tidying->leaf, contents, false}, 1);
}

/* Is any entry on the leaf marked dead? */
bool
tidy_has_marks(const NodePage *node)
{
	for (int i = node_nslots(node) - 1; i >= 0; i--)
	{
		if (node->slots[i].place & SLOT_DEAD)
			return true;
	}
	return false;
}

/*
 * Rewrites a leaf, which the caller has locked exclusively, with its tail sorted in
 * and without the entries that are marked dead.  "seek_versions" says that the leaf
 * is about to split.  Then this also looks for old row versions, and leaves the page
 * alone if there is nothing to remove.
 */
void
tidy_leaf(IndexState *state, Relation table, Buffer leaf, bool seek_versions)
{
	Tidying tidying = begin_tidying(state, table, leaf);
	bool has_marks = tidy_has_marks(buffer_node(leaf));

	if (has_marks)
		examine_marks(&tidying);
	if (seek_versions && space_of_marked(&tidying.contents) < WORTHWHILE_ROOM)
		find_old_versions(&tidying, state);
	if (!seek_versions || has_marks || space_of_marked(&tidying.contents) > 0)
		remove_marked(&tidying);
}
