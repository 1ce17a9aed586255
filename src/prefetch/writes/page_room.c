/*
 * page_room.c
 *	  Tells whether a row's new version will fit on its page, which a HOT update needs.
 *
 * The updates before it may take up that room first.  So each one that fits leaves
 * a claim on the page, which counts until its row has really been updated.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/compat.h"
#include "prefetch/writes/tables.h"
#include "storage/bufmgr.h"
#include "utils/snapmgr.h"

/*
 * The size of the direct-mapped table of claims.  Updates of one page mostly come
 * close together, so a few pages are enough, and a collision only makes us forget
 * some claims.
 */
#define CLAIMED_PAGES 64

typedef struct PageClaims
{
	Oid relid;
	BlockNumber block;
	bool claimed[MaxHeapTuplesPerPage + 1]; /* by the old version's offset */
} PageClaims;

/* Returns the claims on a page.  Any other page in the same slot loses its claims. */
static PageClaims *
claims_on(WriteForecast *forecast, Oid relid, BlockNumber block)
{
	if (forecast->claims == NULL)
		forecast->claims =
			MemoryContextAllocZero(forecast->locks->context, sizeof(PageClaims) * CLAIMED_PAGES);

	PageClaims *claims = &forecast->claims[(relid + block) % CLAIMED_PAGES];

	if (claims->relid != relid || claims->block != block)
		*claims = (PageClaims){.relid = relid, .block = block};
	return claims;
}

/*
 * Returns the bytes that a heap page will have free after pruning, and after the
 * updates that have a claim on it.  The caller must hold a content lock on the page.
 * The result can be negative.
 */
static int64
room_left(Relation table, Page page, const PageClaims *claims)
{
	GlobalVisState *horizon = GlobalVisTestFor(table);
	TransactionId prune_xid = ((PageHeader) page)->pd_prune_xid;
	bool prunable = TransactionIdIsNormal(prune_xid) && compat_xid_is_removable(horizon, prune_xid);
	int64 room = (int64) PageGetHeapFreeSpace(page);

	for (int i = FirstOffsetNumber;
		 i <= (int) Min(PageGetMaxOffsetNumber(page), MaxHeapTuplesPerPage); i++)
	{
		ItemId item = PageGetItemId(page, i);

		if (!ItemIdIsNormal(item) || ItemIdGetOffset(item) != MAXALIGN(ItemIdGetOffset(item)) ||
			ItemIdGetOffset(item) > BLCKSZ - SizeofHeapTupleHeader)
			continue;

		HeapTupleHeader tuple = (HeapTupleHeader) PageGetItem(page, item);
		TransactionId xmax = HeapTupleHeaderGetRawXmax(tuple);
		int64 size = (int64) MAXALIGN(ItemIdGetLength(item));

		if (!TransactionIdIsNormal(xmax) || (tuple->t_infomask & HEAP_XMAX_INVALID) ||
			HEAP_XMAX_IS_LOCKED_ONLY(tuple->t_infomask))
			room -= claims->claimed[i] ? size + (int64) sizeof(ItemIdData) : 0;
		else if (prunable && !(tuple->t_infomask & HEAP_XMAX_IS_MULTI) &&
				 compat_xid_is_removable(horizon, xmax))
			room += size;
	}
	return room;
}

/*
 * Returns true, and records a claim, if a new version of "old" will fit on the same
 * page.  We assume that it is as long as the old one.  "old" must have been fetched
 * from its page in this pass, so that the page is still in the buffer pool.
 */
bool
page_has_room_for_update(WriteForecast *forecast, const PartialRow *old)
{
	Relation table = old->table->rel;
	BlockNumber block = ItemPointerGetBlockNumber(&old->tid);
	PageClaims *claims = claims_on(forecast, RelationGetRelid(table), block);
	bool *claimed =
		&claims->claimed[Min(ItemPointerGetOffsetNumber(&old->tid), MaxHeapTuplesPerPage)];

	if (*claimed)
		return true;

	Buffer buffer = ReadBuffer(table, block);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	*claimed =
		room_left(table, BufferGetPage(buffer), claims) >= (int64) MAXALIGN(old->tuple->t_len);
	UnlockReleaseBuffer(buffer);
	return *claimed;
}
