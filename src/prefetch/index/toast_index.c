/*
 * toast_index.c
 *	  Tells which blocks of a TOAST table hold the chunks of a value.
 *
 * A TOAST table's index is a B-tree on (chunk_id, chunk_seq).  The caller may
 * have let go of its lock on it between two calls, so we remember nothing.
 */
#include "postgres.h"

#include "access/heaptoast.h"
#include "catalog/catalog.h"
#include "index/index.h"
#include "prefetch/index/btree_parent.h"
#include "prefetch/index/toast_index.h"
#include "readahead/residence.h"

/* The fetch of a larger value soon starts to prefetch for itself. */
#define MAX_NAMED_CHUNKS 256

/* Cuts a range of chunks down to a value of "size" bytes. */
void
toast_fit_to_size(ChunkRange *chunks, int32 size)
{
	chunks->last = Min(chunks->last, (size - 1) / (int32) TOAST_MAX_CHUNK_SIZE);
}

/* Makes a key that leads to the next chunk.  The caller frees it. */
static BTScanInsert
key_for(Relation index, const ChunkRange *chunks)
{
	BTScanInsert key = _bt_mkscankey(index, NULL);

	_bt_metaversion(index, &key->heapkeyspace, &key->allequalimage);
	key->keysz = 2;
	key->scankeys[0].sk_argument = ObjectIdGetDatum(chunks->value);
	key->scankeys[1].sk_argument = Int32GetDatum(chunks->next);
	key->scankeys[0].sk_flags &= ~SK_ISNULL;
	key->scankeys[1].sk_flags &= ~SK_ISNULL;
	return key;
}

/* Names the next chunk's leaf or a page on the way there, as btree_next_page() does. */
BlockNumber
toast_index_next_page(Relation index, const ChunkRange *chunks, BlockNumber arrived, bool *is_leaf)
{
	IndexFile file = {.index = index};
	BTScanInsert key = key_for(index, chunks);
	BlockNumber block = btree_next_page(&file, key, arrived, is_leaf);

	pfree(key);
	return block;
}

/* Returns the entry's chunk_seq if it is a sound one for a chunk in the range, and otherwise -1. */
static int32
chunk_number(Relation index, IndexTuple entry, const ChunkRange *chunks)
{
	TupleDesc desc = RelationGetDescr(index);
	bool isnull;

	if (entry == NULL || BTreeTupleIsPivot(entry) || IndexTupleHasNulls(entry) ||
		DatumGetObjectId(index_getattr(entry, 1, desc, &isnull)) != chunks->value)
		return -1;

	int32 number = DatumGetInt32(index_getattr(entry, 2, desc, &isnull));

	return number >= chunks->next && number <= chunks->last && number < PG_INT32_MAX ? number : -1;
}

/*
 * Reads a leaf, and returns the number of chunks that it has of the range,
 * with the block of each.  The range is left with those that may follow on the
 * next leaf, and is empty if there can be none.
 */
int
toast_index_blocks(Relation index, BlockNumber leaf, ChunkRange *chunks,
				   BlockNumber blocks[MaxIndexTuplesPerPage])
{
	IndexFile file = {.index = index};
	BTScanInsert key = key_for(index, chunks);
	Buffer buffer = btree_lock_leaf(&file, leaf);
	bool goes_on = false;
	int count = 0;

	if (BufferIsValid(buffer))
	{
		Page page = BufferGetPage(buffer);

		for (int i = btree_first_at(index, key, page); count < (int) MaxIndexTuplesPerPage; i++)
		{
			IndexTuple entry = btree_sound_item(index, page, i);
			int32 number = chunk_number(index, entry, chunks);

			if (number < 0 || !index_tid_is_possible(BTreeTupleGetHeapTID(entry)))
				break;
			blocks[count++] = ItemPointerGetBlockNumberNoCheck(BTreeTupleGetHeapTID(entry));
			chunks->next = number + 1;
			goes_on = i == (int) PageGetMaxOffsetNumber(page);
		}
		_bt_relbuf(index, buffer);
	}
	if (!goes_on)
		chunks->last = -1;
	pfree(key);
	return count;
}

/*
 * Names the blocks of some chunks that are not in the pool, or else the page of the
 * index that stops it.  Returns the number of descents.
 */
int
toast_name_chunks(Relation table, Relation index, ChunkRange chunks, BlockNamer name, void *arg)
{
	BlockNumber blocks[MaxIndexTuplesPerPage];
	int descents = 0;

	chunks.last = (int32) Min(chunks.last, (int64) chunks.next + MAX_NAMED_CHUNKS);
	while (chunks.next <= chunks.last)
	{
		bool is_leaf;
		BlockNumber page = toast_index_next_page(index, &chunks, InvalidBlockNumber, &is_leaf);

		descents++;
		if (!BlockNumberIsValid(page))
			break;
		if (residence_of(index, page) != BLOCK_PRESENT)
		{
			name(arg, index, page, true);
			break;
		}

		int count = toast_index_blocks(index, page, &chunks, blocks);

		for (int i = 0; i < count; i++)
		{
			if ((i == 0 || blocks[i] != blocks[i - 1]) &&
				residence_of(table, blocks[i]) != BLOCK_PRESENT)
				name(arg, table, blocks[i], false);
		}
	}
	return descents;
}

/* Like brief_open(), for a TOAST table or its index.  The pointer to a value may be damaged. */
Relation
toast_open(BriefLocks *locks, Oid relid)
{
	Relation rel = brief_open(locks, relid);

	return rel != NULL && IsToastRelation(rel) ? rel : NULL;
}

/* The index of a TOAST table, or InvalidOid if it has two, as during REINDEX CONCURRENTLY. */
Oid
toast_sole_index(Relation table)
{
	List *indexes = RelationGetIndexList(table);
	Oid index = list_length(indexes) == 1 ? linitial_oid(indexes) : InvalidOid;

	list_free(indexes);
	return index;
}
