/*
 * gist_page.c
 *	  Applies a scan's keys to GiST pages that the scan itself may never come to.
 *
 * An operator class may refuse a key, such as a bad regular expression, or fail
 * on one entry, as when a distance overflows.  That error is the scan's to raise,
 * so callers drop it.  They work on copies of the pages, and have nothing to
 * release but what the operator class leaves in the current memory context.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "index/index.h"
#include "prefetch/index/gist_page.h"
#include "utils/float.h"
#include "utils/rel.h"

void
gist_keys_load(GistKeys *keys, IndexScanDesc scan, GISTSTATE *state, MemoryContext context)
{
	keys->scan = scan;
	keys->state = state;
	keys->consistent = MemoryContextAlloc(context, sizeof(FmgrInfo) * scan->numberOfKeys);
	for (int i = 0; i < scan->numberOfKeys; i++)
		fmgr_info_copy(&keys->consistent[i], &state->consistentFn[scan->keyData[i].sk_attno - 1],
					   context);
	if (scan->numberOfOrderBys > 0)
		fmgr_info_copy(&keys->distance, &state->distanceFn[scan->orderByData->sk_attno - 1],
					   context);
}

/* Copies a page of the index into "copy".  Returns false if the block is no such page. */
bool
gist_copy_page(IndexFile *file, BlockNumber block, PGAlignedBlock *copy)
{
	Buffer buffer = block == GIST_ROOT_BLKNO
						? index_file_lock_first_page(file->index, sizeof(GISTPageOpaqueData))
						: index_file_lock_page(file, block, sizeof(GISTPageOpaqueData));

	if (!BufferIsValid(buffer))
		return false;
	memcpy(copy->data, BufferGetPage(buffer), BLCKSZ);
	UnlockReleaseBuffer(buffer);
	return true;
}

/* Calls a consistent or a distance function, unless the entry's column is null. */
static NullableDatum
apply_key(const GistKeys *keys, FmgrInfo *function, ScanKey key, Page page, OffsetNumber offset)
{
	IndexTuple entry = (IndexTuple) PageGetItem(page, PageGetItemId(page, offset));
	NullableDatum result = {0};
	Datum value = index_getattr(entry, key->sk_attno, keys->state->leafTupdesc, &result.isnull);
	GISTENTRY argument;
	bool recheck = true;

	if (result.isnull || (key->sk_flags & SK_ISNULL))
		return result;
	gistdentryinit(keys->state, key->sk_attno - 1, &argument, value, keys->scan->indexRelation,
				   page, offset, false, false);
	result.value = FunctionCall5Coll(function, key->sk_collation, PointerGetDatum(&argument),
									 key->sk_argument, UInt16GetDatum(key->sk_strategy),
									 ObjectIdGetDatum(key->sk_subtype), PointerGetDatum(&recheck));
	return result;
}

/* Returns the entry at an offset if it is sound and live, and passes the keys.  Otherwise NULL. */
IndexTuple
gist_matching_entry(const GistKeys *keys, Page page, OffsetNumber offset)
{
	IndexScanDesc scan = keys->scan;
	Relation index = scan->indexRelation;
	IndexTuple entry = index_file_item(page, offset);

	if (entry == NULL ||
		(ItemIdIsDead(PageGetItemId(page, offset)) && scan->ignore_killed_tuples) ||
		index_columns_end(index, entry, IndexRelationGetNumberOfKeyAttributes(index)) == 0)
		return NULL;

	for (int i = 0; i < scan->numberOfKeys; i++)
	{
		ScanKey key = &scan->keyData[i];
		NullableDatum result = apply_key(keys, &keys->consistent[i], key, page, offset);

		if (result.isnull || (key->sk_flags & SK_ISNULL)
				? result.isnull != ((key->sk_flags & SK_SEARCHNULL) != 0)
				: !DatumGetBool(result.value))
			return NULL;
	}
	return entry;
}

/* The distance of a matching entry by the scan's first ordering, or 0 if it has none. */
double
gist_entry_distance(GistKeys *keys, Page page, OffsetNumber offset)
{
	if (keys->scan->numberOfOrderBys == 0)
		return 0;

	NullableDatum result = apply_key(keys, &keys->distance, keys->scan->orderByData, page, offset);

	return result.isnull ? get_float8_infinity() : DatumGetFloat8(result.value);
}
