/*
 * wal.c
 *	  Changes pages and logs the changes, in records that any server can replay.
 *
 * A generic record is a list of (offset, length, bytes) for each page.
 * GenericXLogFinish() finds them by comparing whole pages, which is right for
 * a split and too slow for an insert, so the small changes list their own.
 * Functions that take pages need them locked exclusively.
 */
#include "postgres.h"

#include "access/generic_xlog.h"
#include "access/nbtxlog.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "index/types.h"
#include "index/wal.h"
#include "miscadmin.h"

#define PATCH_HEADER (2 * sizeof(OffsetNumber))

typedef struct Patches
{
	Page page;
	int length;

	/* Enough for an append, or to mark every slot. */
	char bytes[Max(MAX_ENTRY_SIZE + 64, MAX_SLOTS *(PATCH_HEADER + sizeof(uint16)))];
} Patches;

/* Adds to the WAL record some bytes of the page that the caller has just changed. */
static inline void
note_patch(Patches *patches, const void *start, Size length)
{
	OffsetNumber header[2] = {(const char *) start - (const char *) patches->page, length};

	Assert(patches->length + PATCH_HEADER + length <= sizeof(patches->bytes));
	memcpy(patches->bytes + patches->length, header, PATCH_HEADER);
	memcpy(patches->bytes + patches->length + PATCH_HEADER, start, length);
	patches->length += (int) (PATCH_HEADER + length);
}

/* Starts a change to a page, and returns that.  It enters a critical section. */
static inline NodePage *
begin_patches(Patches *patches, Buffer buffer)
{
	patches->page = BufferGetPage(buffer);
	patches->length = 0;
	START_CRIT_SECTION();
	return (NodePage *) patches->page;
}

/* Marks the buffer dirty, logs the patches as a generic record, and ends the critical section. */
static void
finish_patches(Patches *patches, Relation index, Buffer buffer)
{
	MarkBufferDirty(buffer);
	if (RelationNeedsWAL(index))
	{
		XLogBeginInsert();
		XLogRegisterBuffer(0, buffer, REGBUF_STANDARD);
		XLogRegisterBufData(0, patches->bytes, patches->length);

		/* Before 16, PageSetLSN() evaluates its argument twice. */
		XLogRecPtr lsn = XLogInsert(RM_GENERIC_ID, 0);

		PageSetLSN(patches->page, lsn);
	}
	END_CRIT_SECTION();
}

/*
 * Appends an entry to a leaf that has room for it.  "in_order" says that the leaf has
 * no tail and that the entry comes after all its others, so that it can count as
 * sorted.
 */
void
wal_append(Relation index, Buffer leaf, const NodeItem *entry, bool in_order)
{
	Patches patches;
	NodePage *node = begin_patches(&patches, leaf);
	PageHeader header = (PageHeader) node;
	Slot *slot = &node->slots[node_nslots(node)];
	Size size = IndexTupleSize(entry->tuple);

	Assert(node_free_space(node) >= item_space(entry));

	header->pd_lower += sizeof(Slot);
	header->pd_upper -= size;
	note_patch(&patches, &header->pd_lower, sizeof(header->pd_lower) + sizeof(header->pd_upper));

	*slot = slot_make(entry->hash, header->pd_upper, false);
	note_patch(&patches, slot, sizeof(Slot));
	note_patch(&patches, memcpy((char *) node + header->pd_upper, entry->tuple, size), size);

	if (in_order)
	{
		node->nsorted++;
		note_patch(&patches, &node->nsorted, sizeof(node->nsorted));
	}
	finish_patches(&patches, index, leaf);
}

/* Marks the entries in these slots of a leaf as dead. */
void
wal_mark_dead(Relation index, Buffer leaf, const uint16 *slots, int nslots)
{
	Patches patches;
	NodePage *node = begin_patches(&patches, leaf);

	for (int i = 0; i < nslots; i++)
	{
		Slot *slot = &node->slots[slots[i]];

		slot->place |= SLOT_DEAD;
		note_patch(&patches, &slot->place, sizeof(slot->place));
	}
	finish_patches(&patches, index, leaf);
}

/*
 * Gives some pages new contents, in one WAL record.  "changes" must list them in lock
 * order, which replay follows.  The contents may point into any of the pages.
 */
void
wal_rewrite(Relation index, const PageChange *changes, int nchanges)
{
	GenericXLogState *record = GenericXLogStart(index);

	for (int i = 0; i < nchanges; i++)
	{
		const PageChange *change = &changes[i];
		bool whole = change->fresh || change->contents == NULL;
		Page page =
			GenericXLogRegisterBuffer(record, change->buffer, whole ? GENERIC_XLOG_FULL_IMAGE : 0);

		if (change->contents == NULL)
			page_write_free(page);
		else
			page_write(page, change->contents, whole ? NULL : BufferGetPage(change->buffer));
	}
	GenericXLogFinish(record);
}

/* Gives the metapage a fingerprint, unless another backend has.  Returns the one that it has. */
uint32
wal_record_fingerprint(Relation index, uint32 fingerprint)
{
	Buffer buffer = ReadBuffer(index, META_BLOCK);

	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);

	MetaData meta = *(MetaData *) PageGetContents(BufferGetPage(buffer));

	if (meta.fingerprint == FINGERPRINT_NONE)
	{
		GenericXLogState *record = GenericXLogStart(index);

		meta.fingerprint = fingerprint;
		page_write_meta(GenericXLogRegisterBuffer(record, buffer, GENERIC_XLOG_FULL_IMAGE),
						meta.hash_columns, meta.store_keys, meta.fingerprint);
		GenericXLogFinish(record);
	}
	UnlockReleaseBuffer(buffer);
	return meta.fingerprint;
}

/*
 * Logs a record that makes standbys cancel the queries that could still see rows
 * deleted by "horizon" or earlier.  It is B-tree's XLOG_BTREE_REUSE_PAGE, which
 * touches no page, so that a server without our library can replay it.
 */
void
wal_conflict(Relation index, Relation table, TransactionId horizon)
{
	FullTransactionId next = ReadNextFullTransactionId();
	uint32 age = XidFromFullTransactionId(next) - horizon;
	xl_btree_reuse_page record;

	memset(&record, 0, sizeof(record));
	compat_fill_reuse_record(&record, index, table,
							 FullTransactionIdFromU64(U64FromFullTransactionId(next) - age));
	XLogBeginInsert();
	XLogRegisterData((char *) &record, SizeOfBtreeReusePage);
	XLogInsert(RM_BTREE_ID, XLOG_BTREE_REUSE_PAGE);
}
