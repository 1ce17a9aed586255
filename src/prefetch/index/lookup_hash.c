/*
 * lookup_hash.c
 *	  A lookup in one of PostgreSQL's hash indexes.
 *
 * It goes to the key's bucket by the backend's copy of the metapage, and then
 * along the bucket's overflow pages.
 */
#include "postgres.h"

#include "access/hash.h"
#include "prefetch/index/lookup.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

typedef struct HashLookup
{
	IndexLookup base;
	FmgrInfo hash; /* for the first key's type */
} HashLookup;

/* Finds the matches on a locked page.  Returns the bucket's next page. */
static BlockNumber
search_page(IndexScanDesc scan, Page page, uint32 hash, LookupResult *result)
{
	HashPageOpaque opaque = HashPageGetOpaque(page);

	if (!(opaque->hasho_flag & (LH_BUCKET_PAGE | LH_OVERFLOW_PAGE)))
		return InvalidBlockNumber;
	for (int i = FirstOffsetNumber; i <= (int) PageGetMaxOffsetNumber(page); i++)
	{
		IndexTuple entry = index_file_item(page, i);

		if (entry == NULL ||
			IndexTupleSize(entry) < IndexInfoFindDataOffset(entry->t_info) + sizeof(hash))
			return InvalidBlockNumber;
		if (_hash_get_indextuple_hashkey(entry) == hash &&
			!(ItemIdIsDead(PageGetItemId(page, i)) && scan->ignore_killed_tuples) &&
			!lookup_add_row(result, &entry->t_tid, NULL))
			return InvalidBlockNumber;
	}
	return opaque->hasho_nextblkno;
}

static BlockNumber
bucket_page(Relation index, uint32 hash)
{
	Buffer meta_buffer = InvalidBuffer;
	HashMetaPage meta = _hash_getcachedmetap(index, &meta_buffer, false);
	Bucket bucket = _hash_hashkey2bucket(hash, meta->hashm_maxbucket, meta->hashm_highmask,
										 meta->hashm_lowmask);

	if (BufferIsValid(meta_buffer))
		_hash_dropbuf(index, meta_buffer);
	return BUCKET_TO_BLKNO(meta, bucket);
}

static void
search_hash(IndexLookup *base, LookupResult *result)
{
	Relation index = base->file.index;
	uint32 hash = DatumGetUInt32(FunctionCall1Coll(
		&((HashLookup *) base)->hash, index->rd_indcollation[0], base->scan->keyData->sk_argument));
	BlockNumber block = bucket_page(index, hash);

	for (int pages = 0; pages < LOOKUP_MAX_LEAVES; pages++)
	{
		Buffer buffer = lookup_may_read(base, block, result)
							? index_file_lock_page(&base->file, block, sizeof(HashPageOpaqueData))
							: InvalidBuffer;

		if (!BufferIsValid(buffer))
			return;
		block = search_page(base->scan, BufferGetPage(buffer), hash, result);
		UnlockReleaseBuffer(buffer);
	}
	result->cut_short |= BlockNumberIsValid(block);
}

IndexLookup *
lookup_begin_hash(IndexScanDesc scan)
{
	Relation index = scan->indexRelation;

	if (scan->numberOfKeys == 0)
		return NULL;

	Oid type =
		OidIsValid(scan->keyData->sk_subtype) ? scan->keyData->sk_subtype : index->rd_opcintype[0];
	Oid function = get_opfamily_proc(index->rd_opfamily[0], type, type, HASHSTANDARD_PROC);

	if (!OidIsValid(function))
		return NULL;

	HashLookup *lookup = palloc(sizeof(HashLookup));

	lookup->base = (IndexLookup){search_hash, scan, {.index = index}};
	fmgr_info(function, &lookup->hash);
	return &lookup->base;
}
