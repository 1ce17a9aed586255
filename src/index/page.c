/*
 * page.c
 *	  Checks and lays out single pages.  No locking or logging happens here.
 */
#include "postgres.h"

#include "index/page.h"

/* Raises the error for a damaged index.  "block" is InvalidBlockNumber if it is not known. */
void
page_damaged(Relation index, BlockNumber block, const char *detail)
{
	ereport(ERROR,
			(errcode(ERRCODE_INDEX_CORRUPTED),
			 errmsg("index \"%s\" is damaged: %s", RelationGetRelationName(index), detail),
			 block != InvalidBlockNumber ? errdetail("This was found in block %u.", block) : 0,
			 errhint(REINDEX_HINT)));
}

/*
 * Returns the page in a locked buffer.  Raises an error unless it has a valid node's
 * or free page's header.
 */
NodePage *
page_check(Relation index, Buffer buffer)
{
	NodePage *node = buffer_node(buffer);
	PageHeader header = (PageHeader) node;

	if (unlikely(header->pd_lower < offsetof(NodePage, slots) ||
				 header->pd_lower > header->pd_upper || header->pd_upper > BLCKSZ ||
				 header->pd_upper != MAXALIGN(header->pd_upper) || header->pd_special != BLCKSZ ||
				 (header->pd_lower - offsetof(NodePage, slots)) % sizeof(Slot) != 0 ||
				 (node->kind != KIND_NODE && node->kind != KIND_FREE) ||
				 node_nslots(node) > MAX_SLOTS || node->nsorted > node_nslots(node) ||
				 (node->level > 0 && (node->nsorted == 0 || node->nsorted != node_nslots(node)))))
		page_damaged(index, BufferGetBlockNumber(buffer), "a page has an invalid header");

	/* Otherwise VACUUM would stop here, and leave entries for the rows that it frees. */
	if (unlikely(!node_has_high(node)) && node->kind == KIND_NODE &&
		slot_hash(&node->high) != PG_UINT32_MAX)
		page_damaged(index, BufferGetBlockNumber(buffer), "a page has lost its right link");
	return node;
}

/* Is the page in a locked buffer free, or still all zeros, so that a split may take it? */
bool
page_is_reusable(Buffer buffer)
{
	Page page = BufferGetPage(buffer);

	return BufferGetBlockNumber(buffer) > ROOT_BLOCK &&
		   (PageIsNew(page) || ((NodePage *) page)->kind == KIND_FREE);
}

/*
 * Returns the bytes that these contents take.  They fit a page if that is at most
 * NODE_CAPACITY.
 */
Size
page_space_needed(const NodeContents *contents)
{
	Size space = IndexTupleSize(contents->low.tuple) + IndexTupleSize(contents->high.tuple);

	for (int i = 0; i < contents->nitems; i++)
		space += item_space(&contents->items[i]);
	return space;
}

/* Empties a page, all but its place in the WAL and its count of rewrites. */
static NodePage *
start_page(Page page, uint8 kind)
{
	NodePage *node = (NodePage *) page;
	uint32 rewrites = node->rewrites;
	XLogRecPtr lsn = PageGetLSN(page);

	PageInit(page, BLCKSZ, 0);
	PageSetLSN(page, lsn);
	((PageHeader) page)->pd_lower = offsetof(NodePage, slots);
	node->kind = kind;
	node->rewrites = rewrites + 1;
	node->right = InvalidBlockNumber;
	return node;
}

static Slot
put_tuple(Page page, const NodeItem *item, int offset)
{
	memcpy((char *) page + offset, item->tuple, IndexTupleSize(item->tuple));
	return slot_make(item->hash, offset, item->dead);
}

static Slot
push_tuple(Page page, const NodeItem *item)
{
	((PageHeader) page)->pd_upper -= IndexTupleSize(item->tuple);
	return put_tuple(page, item, ((PageHeader) page)->pd_upper);
}

/*
 * Lays out tuples that all have one size.  A tuple of "old_page" keeps its offset if
 * that is within the space that the tuples now fill, and the others go into the gaps.
 * A generic WAL record holds only the bytes that differ, so this keeps it small.
 */
static void
fill_cells(NodePage *node, const NodeContents *contents, const char *old_page)
{
	PageHeader header = (PageHeader) node;
	int size = (int) IndexTupleSize(contents->items[0].tuple);
	int bottom = header->pd_upper - size * contents->nitems;
	bool taken[MAX_SLOTS] = {0};

	for (int i = 0; i < contents->nitems; i++)
	{
		uintptr_t above = (uintptr_t) contents->items[i].tuple - (uintptr_t) old_page - bottom;

		if (above < (uintptr_t) (header->pd_upper - bottom) && above % size == 0 &&
			!taken[above / size])
		{
			taken[above / size] = true;
			node->slots[i] = put_tuple((Page) node, &contents->items[i], bottom + (int) above);
		}
	}

	for (int i = 0, cell = 0; i < contents->nitems; i++)
	{
		if (node->slots[i].place != 0)
			continue;
		while (taken[cell])
			cell++;
		node->slots[i] = put_tuple((Page) node, &contents->items[i], bottom + size * cell++);
	}
	header->pd_upper = bottom;
}

/*
 * Lays out a node with these contents on "page".  The tuples must not point into
 * "page" itself.  If "page" is a working copy of "old_page", pass that too, so that
 * its tuples can keep their offsets.  Otherwise pass NULL.
 */
void
page_write(Page page, const NodeContents *contents, Page old_page)
{
	if (contents->nitems > MAX_SLOTS || page_space_needed(contents) > NODE_CAPACITY)
		elog(ERROR, "contents do not fit on a furrow index page");

	NodePage *node = start_page(page, KIND_NODE);
	bool one_size = old_page != NULL && contents->nitems > 0;

	node->level = contents->level;
	node->right = contents->right;
	node->nsorted = contents->nitems;
	node->low = push_tuple(page, &contents->low);
	node->high = push_tuple(page, &contents->high);
	((PageHeader) page)->pd_lower += sizeof(Slot) * contents->nitems;

	for (int i = 1; one_size && i < contents->nitems; i++)
		one_size =
			IndexTupleSize(contents->items[i].tuple) == IndexTupleSize(contents->items[0].tuple);

	if (one_size)
		fill_cells(node, contents, old_page);
	else
	{
		for (int i = 0; i < contents->nitems; i++)
			node->slots[i] = push_tuple(page, &contents->items[i]);
	}
}

void
page_write_free(Page page)
{
	start_page(page, KIND_FREE);
}

void
page_write_meta(Page page, int hash_columns, bool store_keys, uint32 fingerprint)
{
	PageInit(page, BLCKSZ, 0);
	*(MetaData *) PageGetContents(page) =
		(MetaData){INDEX_MAGIC, INDEX_FORMAT_VERSION, hash_columns, store_keys, fingerprint};

	/* Anything above pd_lower is left out of a page's image in the WAL. */
	((PageHeader) page)->pd_lower = PageGetContents(page) + sizeof(MetaData) - (char *) page;
}

/* Reads the metapage, and raises an error if it is damaged or has another format version. */
MetaData
page_read_meta(Relation index)
{
	if (RelationGetNumberOfBlocks(index) <= ROOT_BLOCK)
		page_damaged(index, InvalidBlockNumber, "its file is too short");

	Buffer buffer = ReadBuffer(index, META_BLOCK);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	MetaData meta = *(MetaData *) PageGetContents(BufferGetPage(buffer));
	UnlockReleaseBuffer(buffer);

	if (meta.magic == INDEX_MAGIC && meta.version != INDEX_FORMAT_VERSION)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("index \"%s\" has format version %u, and this pg_furrow reads only %d",
						RelationGetRelationName(index), meta.version, INDEX_FORMAT_VERSION),
				 errhint(REINDEX_HINT)));
	if (meta.magic != INDEX_MAGIC || meta.hash_columns < 1 || meta.store_keys > 1 ||
		meta.hash_columns > IndexRelationGetNumberOfKeyAttributes(index))
		page_damaged(index, META_BLOCK, "its metapage is invalid");
	return meta;
}
