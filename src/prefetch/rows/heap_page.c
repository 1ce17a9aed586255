/*
 * heap_page.c
 *	  Copies rows off a table page that the scan itself may never come to.
 *
 * The heap's own functions would prune the page, take predicate locks and
 * trust every length on it.  These do none of that, and pass over a tuple
 * whose columns are not safe to read.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "common/compat.h"
#include "prefetch/rows/heap_page.h"

/* The length of a varlena that has "space" bytes to lie in, or 0 if it is damaged. */
static Size
varlena_length(const char *value, Size space)
{
	if (VARATT_IS_1B_E(value))
		return space >= TOAST_POINTER_SIZE && VARATT_IS_EXTERNAL_ONDISK(value) ? TOAST_POINTER_SIZE
																			   : 0;
	if (VARATT_IS_1B(value))
		return VARSIZE_1B(value);
	if (space < VARHDRSZ || !PointerIsAligned(value, int32))
		return 0;
	return VARSIZE(value) >= (VARATT_IS_COMPRESSED(value) ? 2 * VARHDRSZ : VARHDRSZ)
			   ? VARSIZE(value)
			   : 0;
}

/* Do all the tuple's columns lie within it?  This goes the way of heap_deform_tuple(). */
static bool
columns_are_sound(TupleDesc desc, const HeapTupleData *tuple)
{
	HeapTupleHeader header = tuple->t_data;
	int ncolumns = HeapTupleHeaderGetNatts(header);
	bool has_nulls = header->t_infomask & HEAP_HASNULL;
	Size offset = header->t_hoff;

	if (ncolumns > desc->natts || offset > tuple->t_len ||
		offset != MAXALIGN(SizeofHeapTupleHeader + (has_nulls ? BITMAPLEN(ncolumns) : 0)))
		return false;

	for (int i = 0; i < ncolumns; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		const char *data = (const char *) header;

		if (has_nulls && att_isnull(i, header->t_bits))
			continue;
		if (column->attlen != -1 || (offset < tuple->t_len && !VARATT_NOT_PAD_BYTE(data + offset)))
			offset = att_align_nominal(offset, column->attalign);
		if (offset >= tuple->t_len || column->attlen < -1)
			return false;

		Size space = tuple->t_len - offset;
		Size length =
			column->attlen > 0 ? (Size) column->attlen : varlena_length(data + offset, space);

		if (length == 0 || length > space)
			return false;
		offset += length;
	}
	return true;
}

/* Points "tuple" at an item, and returns false unless that is a tuple within the page. */
static bool
get_tuple(Relation table, Buffer buffer, OffsetNumber offset, HeapTuple tuple)
{
	Page page = BufferGetPage(buffer);

	if (offset < FirstOffsetNumber || offset > PageGetMaxOffsetNumber(page))
		return false;

	ItemId item = PageGetItemId(page, offset);
	Size start = ItemIdGetOffset(item);

	if (!ItemIdIsNormal(item) || start != MAXALIGN(start) ||
		ItemIdGetLength(item) < SizeofHeapTupleHeader || start + ItemIdGetLength(item) > BLCKSZ)
		return false;
	tuple->t_data = (HeapTupleHeader) ((char *) page + start);
	tuple->t_len = ItemIdGetLength(item);
	tuple->t_tableOid = RelationGetRelid(table);
	ItemPointerSet(&tuple->t_self, BufferGetBlockNumber(buffer), offset);
	return true;
}

static bool
is_sound_and_visible(Relation table, Buffer buffer, Snapshot snapshot, HeapTuple tuple)
{
	bool all_visible = PageIsAllVisible(BufferGetPage(buffer)) && !snapshot->takenDuringRecovery;

	return columns_are_sound(RelationGetDescr(table), tuple) &&
		   (all_visible || HeapTupleSatisfiesVisibility(tuple, snapshot, buffer));
}

/*
 * Looks for the visible version in the HOT chain that an index entry points to.
 * It must have all the bits of "infomask".
 */
static bool
search_chain(Relation table, Buffer buffer, Snapshot snapshot, OffsetNumber offset, uint16 infomask,
			 HeapTuple tuple)
{
	Page page = BufferGetPage(buffer);

	if (offset <= PageGetMaxOffsetNumber(page) && ItemIdIsRedirected(PageGetItemId(page, offset)))
		offset = ItemIdGetRedirect(PageGetItemId(page, offset));

	for (int i = 0; i < (int) MaxHeapTuplesPerPage && get_tuple(table, buffer, offset, tuple); i++)
	{
		if ((tuple->t_data->t_infomask & infomask) == infomask &&
			is_sound_and_visible(table, buffer, snapshot, tuple))
			return true;
		if (!HeapTupleIsHotUpdated(tuple))
			break;
		offset = ItemPointerGetOffsetNumberNoCheck(&tuple->t_data->t_ctid);
	}
	return false;
}

/* Returns a copy of the visible row that an index entry points to, or NULL. */
HeapTuple
heap_page_row(Relation table, Snapshot snapshot, const ItemPointerData *tid)
{
	Buffer buffer = ReadBuffer(table, ItemPointerGetBlockNumberNoCheck(tid));
	HeapTuple copy = NULL;
	HeapTupleData tuple;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	if (search_chain(table, buffer, snapshot, ItemPointerGetOffsetNumberNoCheck(tid), 0, &tuple))
		copy = heap_copytuple(&tuple);
	UnlockReleaseBuffer(buffer);
	return copy;
}

/*
 * Returns copies of those rows at "tids" that are visible and have a value out
 * of line.  A TID with an invalid offset stands for the whole page.  The buffer
 * must be pinned, and not locked.
 */
List *
heap_page_rows(Relation table, Buffer buffer, Snapshot snapshot, const ItemPointerData *tids,
			   int ntids)
{
	List *rows = NIL;
	HeapTupleData tuple;

	Assert(IsMVCCSnapshot(snapshot));
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	for (int i = 0; i < ntids; i++)
	{
		OffsetNumber offset = ItemPointerGetOffsetNumberNoCheck(&tids[i]);
		OffsetNumber last = PageGetMaxOffsetNumber(BufferGetPage(buffer));

		if (offset != InvalidOffsetNumber &&
			search_chain(table, buffer, snapshot, offset, HEAP_HASEXTERNAL, &tuple))
			rows = lappend(rows, heap_copytuple(&tuple));
		for (OffsetNumber each = FirstOffsetNumber; offset == InvalidOffsetNumber && each <= last;
			 each++)
		{
			if (get_tuple(table, buffer, each, &tuple) && HeapTupleHasExternal(&tuple) &&
				is_sound_and_visible(table, buffer, snapshot, &tuple))
				rows = lappend(rows, heap_copytuple(&tuple));
		}
	}
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	return rows;
}
