/*
 * leaves.c
 *	  Reads index leaves ahead of a scout.
 *
 * A scout that waits for each leaf holds back all the table reads behind it.
 * Even a warm index turns cold this way: a long scan's table pages push the
 * leaves out of a small buffer pool before the scan gets to them.
 */
#include "postgres.h"

#include "prefetch/leaves.h"
#include "readahead/readahead.h"

typedef struct Leaf
{
	BlockNumber block;
	bool requested;
} Leaf;

struct Leaves
{
	Readahead *readahead;
	PrefetchCounts *counts;
	bool following; /* the scout has missed a leaf, and kept to our forecast since */
	int capacity;
	int count;
	Leaf ahead[FLEXIBLE_ARRAY_MEMBER]; /* in scan order */
};

Leaves *
leaves_begin(Relation index, int capacity, PrefetchCounts *counts)
{
	Leaves *leaves = palloc0(offsetof(Leaves, ahead) + sizeof(Leaf) * capacity);

	leaves->readahead = readahead_begin(index);
	leaves->counts = counts;
	leaves->capacity = capacity;
	return leaves;
}

static void
skip_leaves(Leaves *leaves, int count)
{
	for (int i = 0; i < count; i++)
		leaves->counts->wasted += leaves->ahead[i].requested;
	leaves->count -= count;
	memmove(leaves->ahead, leaves->ahead + count, sizeof(Leaf) * leaves->count);
}

/* The scout has read a leaf.  Returns true if it was one that we had requested. */
bool
leaves_arrive(Leaves *leaves, BlockNumber leaf)
{
	for (int i = 0; i < leaves->count; i++)
	{
		if (leaves->ahead[i].block == leaf)
		{
			bool requested = leaves->ahead[i].requested;

			leaves->counts->used += requested;
			leaves->ahead[i].requested = false;
			skip_leaves(leaves, i + 1);
			if (requested)
				readahead_await(leaves->readahead, leaf);
			return requested;
		}
	}
	return false;
}

/*
 * Keeps up to "window" leaves ahead, with at most "room" new requests.
 * "missed" says that the scout has just had to read a leaf that we had not
 * requested, so the forecast starts afresh.
 */
void
leaves_request(Leaves *leaves, Scout *scout, bool missed, int window, int room)
{
	int requested = 0;

	window = Min(window, leaves->capacity);
	if (missed)
	{
		leaves_discard(leaves);
		leaves->following = window > 0 && room > 0;
	}

	/* Half a window at a time, so that neighbouring leaves merge into one read. */
	if (!leaves->following || window <= 0 || room <= 0 || leaves->count > window / 2)
		return;

	for (bool afresh = missed; leaves->count < window && requested < room; afresh = false)
	{
		Leaf *leaf = &leaves->ahead[leaves->count];

		leaf->block = scout->methods->foresee_leaf(scout, afresh);
		if (leaf->block == InvalidBlockNumber)
			break;
		leaf->requested = readahead_request(leaves->readahead, leaf->block) != REQUEST_NEEDLESS;
		leaves->counts->requested += leaf->requested;
		requested += leaf->requested;
		leaves->count++;
	}
	readahead_submit(leaves->readahead);

	/* The index is cached from here on, as far as we can see. */
	leaves->following = requested > 0;
}

int64
leaves_waits_saved(Leaves *leaves)
{
	return readahead_waits_saved(leaves->readahead);
}

void
leaves_discard(Leaves *leaves)
{
	skip_leaves(leaves, leaves->count);
	leaves->following = false;
}

void
leaves_end(Leaves *leaves)
{
	readahead_end(leaves->readahead);
}
