/*
 * node.c
 *	  Reads and searches the tuples of a page, none of which it takes on trust.
 */
#include "postgres.h"

#include "index/node.h"

/* How far either side of its expected slot a hash is looked for first. */
#define GUESS_MARGIN 12

/*
 * Raises an error unless the columns of an entry or a pivot's key add up to its
 * length.  "may_be_bare" also allows a tuple that is only a header.
 */
static inline void
check_columns(const IndexState *state, IndexTuple tuple, bool may_be_bare)
{
	Size size = IndexTupleSize(tuple);
	int ncolumns = IndexRelationGetNumberOfAttributes(state->index);

	if (!(may_be_bare && size == BARE_SIZE && !IndexTupleHasNulls(tuple)) &&
		index_columns_end(state->index, tuple, ncolumns) != size)
		page_damaged(state->index, InvalidBlockNumber, "a column has an impossible length");
}

/*
 * Raises an error unless an entry or a pivot is safe to read.  The caller must have
 * checked that its stated length is within its page.
 */
void
node_check_tuple(const IndexState *state, IndexTuple tuple, bool is_pivot)
{
	Size size = IndexTupleSize(tuple);

	if (size < BARE_SIZE || size != MAXALIGN(size) || size > MAX_PIVOT_SIZE ||
		(is_pivot && size > BARE_SIZE && IndexTupleSize(tuple + 1) != size - BARE_SIZE))
		page_damaged(state->index, InvalidBlockNumber, "a tuple has an impossible length");

	if (!is_pivot)
		check_columns(state, tuple,
					  !entry_has_key(tuple) &&
						  state->nhashed == IndexRelationGetNumberOfAttributes(state->index));
	else if (size > BARE_SIZE)
		check_columns(state, tuple + 1, state->nsorted == 0);
}

/* How many of the sorted slots come before the position, or are at it if "or_equal". */
int
node_count_before(const IndexState *state, const NodePage *node, const Position *position,
				  bool or_equal)
{
	int low = 0;
	int high = node->nsorted;
	uint32 first = slot_hash(&node->low);
	uint32 last = node_has_high(node) ? slot_hash(&node->high) : PG_UINT32_MAX;

	/* Hashes are spread evenly, so a guess spares most of the cache lines. */
	if (position->hash >= first && position->hash < last)
	{
		int guess =
			(int) ((float) (position->hash - first) / (float) (last - first) * (float) high);
		int below = guess - GUESS_MARGIN;
		int above = guess + GUESS_MARGIN;

		if (below >= 0 && slot_hash(&node->slots[below]) < position->hash)
			low = below + 1;
		if (above < high && slot_hash(&node->slots[above]) > position->hash)
			high = above;
	}

	while (low < high)
	{
		int middle = (low + high) / 2;

		if (position_compare(state, position, node, &node->slots[middle]) >= (or_equal ? 0 : 1))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Is the position, or with "just_below" the place just before it, in the node's range? */
bool
node_owns(const IndexState *state, const NodePage *node, const Position *position, bool just_below)
{
	int threshold = just_below ? 1 : 0;

	return position_compare(state, position, node, &node->low) >= threshold &&
		   (!node_has_high(node) ||
			position_compare(state, position, node, &node->high) < threshold);
}

/*
 * Is the node's low bound below its high bound?  If that holds for each page, right
 * links that agree with the bounds cannot form a circle.
 */
bool
node_has_range(const IndexState *state, const NodePage *node)
{
	NodeItem low = node_item(state, node, &node->low);
	Position position;

	position_at(state, &position, low.hash, pivot_key(&low));
	return node_owns(state, node, &position, false);
}

#define ST_SORT sort_entries
#define ST_ELEMENT_TYPE NodeItem
#define ST_COMPARE(a, b, state)                                                                    \
	((a)->hash != (b)->hash ? ((a)->hash < (b)->hash ? -1 : 1) : entry_compare(state, a, b))
#define ST_COMPARE_ARG_TYPE const IndexState
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/*
 * Returns all that a node holds, with the tail sorted in, and raises an error if it
 * is damaged.  The tuples point into the page, which must stay locked or be a copy.
 * The array is palloc'd, with room for one more item.
 */
NodeContents
node_contents(const IndexState *state, const NodePage *node)
{
	Relation index = state->index;
	int nitems = node_nslots(node);
	int ntail = nitems - node->nsorted;
	NodeItem *items = palloc(sizeof(NodeItem) * (nitems + 1 + ntail));
	NodeItem *tail = items + nitems + 1;

	for (int i = 0; i < ntail; i++)
		tail[i] = node_item(state, node, &node->slots[node->nsorted + i]);
	sort_entries(tail, ntail, state);

	uint32 hash = slot_hash(&node->low);
	bool in_order = true;

	for (int sorted = 0, merged = 0; sorted + merged < nitems;)
	{
		NodeItem *out = &items[sorted + merged];

		if (sorted < node->nsorted)
			*out = node_item(state, node, &node->slots[sorted]);
		if (sorted == node->nsorted ||
			(merged < ntail && entry_compare(state, &tail[merged], out) < 0))
			*out = tail[merged++];
		else
			sorted++;
		in_order &= out->hash >= hash;
		hash = out->hash;
	}

	/* A split would carry a wrong hash up into the directory. */
	if (!in_order || hash > slot_hash(&node->high))
		page_damaged(index, InvalidBlockNumber, "tuples are out of order");

	NodeContents contents = {
		.level = node->level,
		.right = node->right,
		.low = node_item(state, node, &node->low),
		.high = node_item(state, node, &node->high),
		.items = items,
		.nitems = nitems,
	};

	if (page_space_needed(&contents) != NODE_CAPACITY - node_free_space(node))
		page_damaged(index, InvalidBlockNumber, "the tuples on a page do not add up to its size");
	return contents;
}

/*
 * Do two entries differ only in their rows, as far as the index can tell?  Where it
 * does not store the keys, different keys with one hash pass for equal.
 */
bool
node_items_are_peers(const IndexState *state, const NodeItem *a, const NodeItem *b)
{
	Position position;

	if (a->hash != b->hash)
		return false;
	position_at(state, &position, a->hash, a->tuple);
	position.tid = b->tuple->t_tid;
	return position_compare_key(state, &position, b->tuple) == 0;
}
