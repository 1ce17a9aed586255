/*
 * hashes.c
 *	  The hashes that a scan has to read.
 *
 * With an equality on every hashed column, those are the hashes of all the
 * combinations of their values.  Otherwise they are a slice, by default the whole
 * index.  Arrays on several columns can have far more combinations than the
 * slice has entries, and then it is cheaper to test each entry.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "index/hashes.h"
#include "miscadmin.h"

/*
 * Up to this many combinations are always listed.  That is cheap enough not to ask
 * for the size of the index first.
 */
#define FEW_HASHES 1024

/* Limits the list of hashes to 64 MB, unless one array in the query is that long itself. */
#define MAX_HASHES (16 * 1024 * 1024)

/* Hashing a combination, sorting it in and searching a leaf for it costs this many entry tests. */
#define TESTS_PER_HASH 2

/* What it costs to test an entry without its key, whose row has to be fetched. */
#define TESTS_PER_ROW 40

/* For guessing how many entries a page has. */
#define USUAL_ENTRY_SIZE 48
#define USUAL_FILL 0.8

#define ST_SORT sort_hashes
#define ST_ELEMENT_TYPE uint32
#define ST_COMPARE(a, b) ((*(a) > *(b)) - (*(a) < *(b)))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Narrows a range of hash codes, inclusive at both ends, by a condition on the hash code. */
static void
narrow_slice(ScanKey key, int64 *first, int64 *last)
{
	int strategy = key->sk_strategy - SLICE_STRATEGIES;
	int64 bound = key->sk_subtype == INT8OID ? DatumGetInt64(key->sk_argument)
											 : DatumGetInt32(key->sk_argument);

	bound = Max(Min(bound, HASH_CODES), -1);
	if (strategy <= BTEqualStrategyNumber)
		*last = Min(*last, bound - (strategy == BTLessStrategyNumber));
	if (strategy >= BTEqualStrategyNumber)
		*first = Max(*first, bound + (strategy == BTGreaterStrategyNumber));
}

/*
 * Sets the first and last hash from the conditions on the hash code.  Returns false
 * if none is left.
 */
static inline bool
find_slice(Hashes *hashes, const Keys *keys)
{
	int64 first = 0;
	int64 last = HASH_CODES - 1;

	for (ScanKey key = keys->all; key < keys->all + keys->count; key++)
	{
		if (index_strategy_is_slice(key->sk_strategy))
			narrow_slice(key, &first, &last);
	}
	hashes->first = (uint32) first << 16;
	hashes->last = (uint32) last << 16 | 0xFFFF;
	return first <= last;
}

/* Is it cheaper to look up this many combinations of values than to test this many entries? */
bool
hashes_worth_listing(const IndexState *state, double combinations, double entries)
{
	double tests = entries * (state->store_keys ? 1 : TESTS_PER_ROW);

	return combinations <= FEW_HASHES ||
		   (combinations <= MAX_HASHES && combinations * TESTS_PER_HASH <= tests);
}

/*
 * Estimates how many entries have hashes in the slice.  It goes by the size of the
 * file, since the statistics may be those of an empty table.
 */
static double
entries_in_slice(const Hashes *slice, const IndexState *state)
{
	Size size = state->plain_info >= 0 ? state->plain_info & INDEX_SIZE_MASK : USUAL_ENTRY_SIZE;
	double per_page = USUAL_FILL * NODE_CAPACITY / (double) (sizeof(Slot) + size);
	double share = ((double) (slice->last - slice->first) + 1) / ((double) PG_UINT32_MAX + 1);

	return RelationGetNumberOfBlocks(state->index) * per_page * share;
}

/* Adds the hash of each combination of values, from "column" on, that is in the slice. */
static void
add_combinations(Hashes *hashes, const IndexState *state, const AllowedValues *columns, int column,
				 const Hasher *so_far)
{
	const AllowedValues *allowed = &columns[column];

	Assert(column < state->nhashed);
	for (int i = 0; i < allowed->count; i++)
	{
		Hasher hasher = *so_far;

		CHECK_FOR_INTERRUPTS();
		if (!allowed->isnull)
			hash_value(&hasher, &state->encoders[column], allowed->values[i]);
		if (column + 1 < state->nhashed)
		{
			add_combinations(hashes, state, columns, column + 1, &hasher);
			continue;
		}

		uint32 hash = hasher_finish(&hasher);

		if (hash >= hashes->first && hash <= hashes->last)
			hashes->list[hashes->count++] = hash;
	}
}

static void
sort_without_repeats(Hashes *hashes)
{
	int kept = 1;

	sort_hashes(hashes->list, hashes->count);
	for (int i = 1; i < hashes->count; i++)
	{
		if (hashes->list[i] != hashes->list[kept - 1])
			hashes->list[kept++] = hashes->list[i];
	}
	hashes->count = kept;
}

/*
 * Replaces the slice in *hashes by the sorted list of the combinations' hashes that
 * lie in it.  Returns false if there are none.
 */
static bool
list_combinations(Hashes *hashes, Keys *keys, const AllowedValues *columns, Size combinations)
{
	Hasher hasher;

	hashes->list = combinations == 1
					   ? &hashes->only
					   : MemoryContextAllocHuge(keys_memory(keys), sizeof(uint32) * combinations);
	hasher_start(&hasher);
	add_combinations(hashes, keys->state, columns, 0, &hasher);
	if (hashes->count == 0)
		return false;
	if (hashes->count > 1)
		sort_without_repeats(hashes);
	hashes->first = hashes->list[0];
	hashes->last = hashes->list[hashes->count - 1];
	return true;
}

/* Fills in *hashes from a scan's keys.  Returns false if there is no hash to read. */
bool
hashes_prepare(Hashes *hashes, Keys *keys)
{
	const IndexState *state = keys->state;
	AllowedValues columns[INDEX_MAX_KEYS];
	double combinations = 1;
	int longest = 1;
	bool all_given = true;

	Assert(state->nhashed > 0);
	hashes->list = NULL;
	hashes->count = 0;
	if (!find_slice(hashes, keys))
		return false;

	for (int i = 0; i < state->nhashed; i++)
	{
		if (!keys_allowed_values(keys, i, &columns[i]))
			all_given = false;
		else if (columns[i].count == 0)
			return false;
		else
		{
			combinations *= columns[i].count;
			longest = Max(longest, columns[i].count);
		}
	}

	/* A single array is always listed, which costs about as much again as unpacking it did. */
	if (!all_given || (combinations > Max(longest, FEW_HASHES) &&
					   !hashes_worth_listing(state, combinations, entries_in_slice(hashes, state))))
		return true;
	return list_combinations(hashes, keys, columns, (Size) combinations);
}

/*
 * Moves *hash, which need not be one to read, to the nearest one to read beyond it in
 * the given direction.  Returns false if there is none.
 */
bool
hashes_next(const Hashes *hashes, uint32 *hash, bool forward)
{
	if (forward ? *hash >= hashes->last : *hash <= hashes->first)
		return false;

	if (hashes->list == NULL)
		*hash = forward ? Max(*hash + 1, hashes->first) : Min(*hash - 1, hashes->last);
	else if (forward)
		*hash = hashes->list[hashes_count_below(hashes, (uint64) *hash + 1)];
	else
		*hash = hashes->list[hashes_count_below(hashes, *hash) - 1];
	return true;
}
