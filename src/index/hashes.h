/*
 * hashes.h
 *	  The hashes that a scan has to read.
 */
#ifndef FURROW_INDEX_HASHES_H
#define FURROW_INDEX_HASHES_H

#include "index/keys.h"

typedef struct Hashes
{
	uint32 first;
	uint32 last;
	uint32 *list; /* in order; NULL stands for every hash from the first to the last */
	int count;
	uint32 only; /* where "list" points if the keys have one combination of values */
} Hashes;

extern bool hashes_prepare(Hashes *hashes, Keys *keys);
extern bool hashes_worth_listing(const IndexState *state, double combinations, double entries);
extern bool hashes_next(const Hashes *hashes, uint32 *hash, bool forward);

/* How many in the list are less than "hash", which can be 2^32. */
static inline int
hashes_count_below(const Hashes *hashes, uint64 hash)
{
	int low = 0;

	for (int high = hashes->count; low < high;)
	{
		int middle = low + (high - low) / 2;

		if (hashes->list[middle] < hash)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static inline bool
hashes_contain(const Hashes *hashes, uint32 hash)
{
	if (hash - hashes->first > hashes->last - hashes->first)
		return false;
	return hashes->count <= 1 || hashes->list[hashes_count_below(hashes, hash)] == hash;
}

#endif /* FURROW_INDEX_HASHES_H */
