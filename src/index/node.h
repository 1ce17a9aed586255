/*
 * node.h
 *	  Reads and searches the tuples of a page, none of which it takes on trust.
 */
#ifndef FURROW_INDEX_NODE_H
#define FURROW_INDEX_NODE_H

#include "index/entry.h"

extern void node_check_tuple(const IndexState *state, IndexTuple tuple, bool is_pivot);
extern int node_count_before(const IndexState *state, const NodePage *node,
							 const Position *position, bool or_equal);
extern bool node_owns(const IndexState *state, const NodePage *node, const Position *position,
					  bool just_below);
extern bool node_has_range(const IndexState *state, const NodePage *node);
extern NodeContents node_contents(const IndexState *state, const NodePage *node);

/*
 * Returns the entry or pivot in a slot, and raises an error unless it is safe to
 * read.  Every tuple on a page must be reached through here.
 */
static inline NodeItem
node_item(const IndexState *state, const NodePage *node, const Slot *slot)
{
	Size offset = slot->place & ~SLOT_DEAD;

	if (unlikely(offset < ((const PageHeaderData *) node)->pd_upper ||
				 offset > BLCKSZ - BARE_SIZE || offset != MAXALIGN(offset)))
		page_damaged(state->index, InvalidBlockNumber, "a tuple has an impossible offset");

	IndexTuple tuple = (IndexTuple) ((char *) node + offset);
	bool is_pivot = slot_is_pivot(node, slot);

	if (unlikely(IndexTupleSize(tuple) > BLCKSZ - offset))
		page_damaged(state->index, InvalidBlockNumber, "a tuple has an impossible length");
	if (tuple->t_info != (is_pivot ? (int) BARE_SIZE : state->plain_info))
		node_check_tuple(state, tuple, is_pivot);
	if (!is_pivot && unlikely(!index_tid_is_possible(&tuple->t_tid)))
		page_damaged(state->index, InvalidBlockNumber, "an entry points to no row");
	return (NodeItem){slot_hash(slot), slot->place & SLOT_DEAD, tuple};
}

/* Negative if the position comes before what a slot of this node holds. */
static inline int
position_compare(const IndexState *state, const Position *position, const NodePage *node,
				 const Slot *slot)
{
	uint32 hash = slot_hash(slot);

	if (position->hash != hash)
		return position->hash < hash ? -1 : 1;

	bool is_pivot = slot_is_pivot(node, slot);

	if (!is_pivot && position->ncolumns == 0 && position->tie != TIE_BY_TID)
		return position->tie;

	NodeItem item = node_item(state, node, slot);

	return position_compare_key(state, position, is_pivot ? pivot_key(&item) : item.tuple);
}
extern bool node_items_are_peers(const IndexState *state, const NodeItem *a, const NodeItem *b);

#endif /* FURROW_INDEX_NODE_H */
