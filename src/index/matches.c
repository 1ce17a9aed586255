/*
 * matches.c
 *	  Copies a scan's matches out of one locked leaf.
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "index/scan.h"

/*
 * After this many entries in a row that do not match, we search the leaf for the
 * next that can.  A search costs about as much as testing that many, so we wait
 * twice as long each time that one gains less.
 */
#define MISSES_BEFORE_SEARCH 8

/*
 * Copies a matching entry for an index-only scan.  On a standby this also tests the
 * visibility map while the leaf is still locked; see "Standbys" in README.md.
 */
static void
keep_tuple(IndexScanDesc scan, Match *match, IndexTuple entry)
{
	FurrowScan *fs = scan->opaque;
	int size = (int) IndexTupleSize(entry);

	if (fs->tuple_bytes + size > FEW_TUPLE_BYTES && fs->tuples == (char *) fs->few_tuples)
		fs->tuples = scan_copy(fs, fs->tuples, fs->tuple_bytes, BLCKSZ);
	if (fs->tuple_bytes + size > BLCKSZ)
		page_damaged(scan->indexRelation, fs->leaf, "the tuples on a page overlap");

	match->copy = fs->tuple_bytes;
	memcpy(fs->tuples + fs->tuple_bytes, entry, size);
	fs->tuple_bytes += size;

	match->unproven =
		scan->xactStartedInRecovery &&
		!VM_ALL_VISIBLE(scan->heapRelation, ItemPointerGetBlockNumber(&match->tid), &fs->map);
}

/*
 * Adds the entry in a slot to the scan's matches if it matches and is not dead.
 * Returns false only if it fails the conditions, so that a dead entry does not count
 * as a miss.
 */
static inline bool
consider_slot(IndexScanDesc scan, const NodePage *node, int slot)
{
	FurrowScan *fs = scan->opaque;
	NodeItem entry = node_item(fs->state, node, &node->slots[slot]);
	bool recheck = false;

	if (entry.dead && scan->ignore_killed_tuples)
		return true;
	if (!conditions_match(&fs->conditions, entry.tuple, &recheck))
		return false;

	if (fs->nmatches == FEW_MATCHES && fs->matches == fs->few_matches)
		fs->matches =
			scan_copy(fs, fs->matches, sizeof(fs->few_matches), sizeof(Match) * MAX_SLOTS);

	Assert(fs->nmatches < MAX_SLOTS);
	Match *match = &fs->matches[fs->nmatches++];

	*match = (Match){.tid = entry.tuple->t_tid, .slot = slot, .recheck = recheck};
	if (scan->xs_want_itup)
		keep_tuple(scan, match, entry.tuple);
	return true;
}

/* The first sorted slot after this one whose entry could match. */
static int
search_onward(const FurrowScan *fs, const NodePage *node, int slot)
{
	NodeItem entry = node_item(fs->state, node, &node->slots[slot]);
	Position position;

	position_at(fs->state, &position, entry.hash, entry.tuple);
	if (!conditions_seek(&fs->conditions, &position, true))
		return node->nsorted;
	return Max(node_count_before(fs->state, node, &position, false), slot + 1);
}

/*
 * Collects the matches in the sorted slots between two positions, and returns the
 * slot at which it stopped.  Pass that as "earliest" to the next call for the same
 * leaf, so that no slot is taken twice even on a damaged page.
 */
static inline int
collect_run(IndexScanDesc scan, const NodePage *node, const Position *from, const Position *to,
			int earliest)
{
	FurrowScan *fs = scan->opaque;
	int slot = node_count_before(fs->state, node, from, false);
	int patience = MISSES_BEFORE_SEARCH;
	int misses = 0;

	slot = Max(slot, earliest);
	while (slot < node->nsorted && position_compare(fs->state, to, node, &node->slots[slot]) > 0)
	{
		int next = slot + 1;

		if (consider_slot(scan, node, slot))
			misses = 0;
		else if (fs->conditions.bounds.ncolumns > 0 && ++misses >= patience)
		{
			next = search_onward(fs, node, slot);
			patience = next - slot > MISSES_BEFORE_SEARCH ? MISSES_BEFORE_SEARCH : 2 * patience;
			misses = 0;
		}
		slot = next;
	}
	return slot;
}

/* Collects the matches in the leaf's unsorted tail that have one of "hashes". */
static inline void
collect_tail(IndexScanDesc scan, const NodePage *node, const Hashes *hashes, const Position *from,
			 const Position *to)
{
	const IndexState *state = ((FurrowScan *) scan->opaque)->state;
	Hashes wanted = *hashes; /* which the loop can keep in registers */
	int nslots = node_nslots(node);

	for (int i = node->nsorted; i < nslots; i++)
	{
		const Slot *slot = &node->slots[i];

		if (hashes_contain(&wanted, slot_hash(slot)) &&
			position_compare(state, from, node, slot) <= 0 &&
			position_compare(state, to, node, slot) > 0)
			consider_slot(scan, node, i);
	}
}

/*
 * Does collect_run() for each hash in the scan's list that lies in this leaf's range.
 * Sets *here to that part of the list, for collect_tail().
 */
static void
collect_listed_runs(IndexScanDesc scan, const NodePage *node, const Position *from,
					const Position *to, Hashes *here)
{
	const Conditions *conditions = &((FurrowScan *) scan->opaque)->conditions;
	const Hashes *all = &conditions->hashes;
	uint32 least = Max(from->hash, slot_hash(&node->low));
	uint32 greatest = Min(to->hash, slot_hash(&node->high));
	int first = hashes_count_below(all, least);
	Position start = conditions->start;
	Position stop = conditions->stop;
	int slot = 0;

	here->list = all->list + first;
	here->count = hashes_count_below(all, (uint64) greatest + 1) - first;
	for (int i = 0; i < here->count; i++)
	{
		start.hash = stop.hash = here->list[i];
		slot = collect_run(scan, node, start.hash == from->hash ? from : &start,
						   stop.hash == to->hash ? to : &stop, slot);
	}
	here->first = here->count > 0 ? here->list[0] : least;
	here->last = here->count > 0 ? here->list[here->count - 1] : least;
}

typedef struct SlotOrder
{
	const IndexState *state;
	const NodePage *node;
} SlotOrder;

static inline int
compare_matches(const Match *a, const Match *b, const SlotOrder *order)
{
	const NodePage *node = order->node;

	if (a->slot < node->nsorted && b->slot < node->nsorted)
		return a->slot - b->slot;
	if (slot_hash(&node->slots[a->slot]) != slot_hash(&node->slots[b->slot]))
		return slot_hash(&node->slots[a->slot]) < slot_hash(&node->slots[b->slot]) ? -1 : 1;

	NodeItem first = node_item(order->state, node, &node->slots[a->slot]);
	NodeItem second = node_item(order->state, node, &node->slots[b->slot]);

	return entry_compare(order->state, &first, &second);
}

#define ST_SORT sort_matches
#define ST_ELEMENT_TYPE Match
#define ST_COMPARE(a, b, order) compare_matches(a, b, order)
#define ST_COMPARE_ARG_TYPE const SlotOrder
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/*
 * Copies a leaf's matches from "from" to just before "to" into the scan, which must
 * have none.  They are in index order, except for a bitmap scan.  The caller must
 * hold a lock on the leaf.
 */
void
matches_collect(IndexScanDesc scan, const NodePage *node, const Position *from, const Position *to)
{
	FurrowScan *fs = scan->opaque;
	Hashes here = fs->conditions.hashes;
	bool listed = here.count > 1;

	Assert(fs->nmatches == 0);
	if (listed)
		collect_listed_runs(scan, node, from, to, &here);
	else
		collect_run(scan, node, from, to, 0);

	int in_order = fs->nmatches;

	if (!listed || here.count > 0)
		collect_tail(scan, node, &here, from, to);

	/* A bitmap scan has no table here, and no use for order. */
	if (fs->nmatches > Max(in_order, 1) && scan->heapRelation != NULL)
		sort_matches(fs->matches, fs->nmatches, &(SlotOrder){fs->state, node});
}
