/*
 * sort_by_hash.c
 *	  Sorts entries in linear time, by relying on their hashes being spread evenly.
 *
 * Entries are dealt into piles by the first bits of their hash.  Half of the
 * memory holds the tops of the piles, and a top that outgrows its share goes to
 * a temporary file.  In the other half, each pile in turn is put together and
 * sorted by counting on the next bits.  A pile that does not fit there, as that
 * of a very common key may not, is left to a merge sort.
 */
#include "postgres.h"

#include "index/sort.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/buffile.h"
#include "utils/memutils.h"

/* More piles would make the pieces in the file too small to read back quickly. */
#define MAX_PILE_BITS 8

/* A pile from this much of the table is likely to be sorted within the CPU's cache. */
#define TABLE_BLOCKS_PER_PILE 256

/*
 * The limits on the part of a pile that is kept in memory, its "top".  The least
 * holds several of the largest entries, and the greatest is well within what a
 * StringInfo can hold.
 */
#define MIN_TOP_SIZE (16 * 1024)
#define MAX_TOP_SIZE (256 * 1024 * 1024)

/* What count_pile() needs besides each entry: a pointer to it, and at most one counter. */
#define SORT_SPACE_PER_ENTRY (sizeof(SortEntry *) + sizeof(uint32))

/* Where some of a pile is in the file. */
typedef struct Piece
{
	int segment;
	off_t offset;
	Size size;
} Piece;

typedef struct Pile
{
	StringInfoData top;
	Piece last; /* is followed by the place of the one before; the first by an empty one */
	uint64 entries;
	uint64 bytes;
} Pile;

struct HashSort
{
	const IndexState *state;
	Size half_memory;
	Size top_size;
	int pile_bits;
	BufFile *file;
	Pile piles[FLEXIBLE_ARRAY_MEMBER];
};

static inline int
compare_entries(const SortEntry *a, const SortEntry *b, const IndexState *state)
{
	if (a->hash != b->hash)
		return a->hash < b->hash ? -1 : 1;

	NodeItem items[] = {sort_entry_item(a), sort_entry_item(b)};

	return entry_compare(state, &items[0], &items[1]);
}

typedef const SortEntry *EntryPointer;

#define ST_SORT sort_pointers
#define ST_ELEMENT_TYPE EntryPointer
#define ST_COMPARE(a, b, state) compare_entries(*(a), *(b), state)
#define ST_COMPARE_ARG_TYPE const IndexState
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* The first "count" bits of a hash, which may be none. */
static inline uint32
leading_bits(uint32 hash, int count)
{
	return (uint32) ((uint64) hash >> (32 - count));
}

static inline const SortEntry *
next_entry(const SortEntry *entry)
{
	return (const SortEntry *) ((const char *) entry + sort_entry_size(entry));
}

/* Starts a sort in the current memory context.  The table's size decides the number of piles. */
HashSort *
hash_sort_begin(const IndexState *state, BlockNumber table_blocks)
{
	Size half_memory = (Size) maintenance_work_mem * 1024 / 2;
	uint32 useful = Min(table_blocks / TABLE_BLOCKS_PER_PILE, half_memory / MIN_TOP_SIZE);
	int bits = Min(pg_leftmost_one_pos32(Max(useful, 1)), MAX_PILE_BITS);
	HashSort *sort = palloc0(offsetof(HashSort, piles) + (sizeof(Pile) << bits));

	sort->state = state;
	sort->half_memory = half_memory;
	sort->top_size = pg_prevpower2_size_t(Min(half_memory >> bits, MAX_TOP_SIZE));
	sort->pile_bits = bits;
	for (int i = 0; i < 1 << bits; i++)
		initStringInfo(&sort->piles[i].top);
	return sort;
}

/* Appends the part of a pile that is in memory to the temporary file, and empties it. */
static void
spill_top(HashSort *sort, Pile *pile)
{
	Piece piece = {.size = pile->top.len};

	if (sort->file == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(sort));

		sort->file = BufFileCreateTemp(false);
		MemoryContextSwitchTo(caller);
	}
	BufFileTell(sort->file, &piece.segment, &piece.offset);
	BufFileWrite(sort->file, pile->top.data, piece.size);
	BufFileWrite(sort->file, &pile->last, sizeof(Piece));
	pile->last = piece;
	resetStringInfo(&pile->top);
}

/* Copies an entry into its pile.  "must_be_unique" is only handed on to the output. */
void
hash_sort_add(HashSort *sort, const NodeItem *item, bool must_be_unique)
{
	Pile *pile = &sort->piles[leading_bits(item->hash, sort->pile_bits)];
	SortEntry entry = {item->hash, must_be_unique};
	int tuple_size = (int) IndexTupleSize(item->tuple);

	/* A StringInfo keeps one byte for itself. */
	if (pile->top.len + sizeof(entry) + tuple_size >= sort->top_size)
		spill_top(sort, pile);
	appendBinaryStringInfoNT(&pile->top, (char *) &entry, sizeof(entry));
	appendBinaryStringInfoNT(&pile->top, (char *) item->tuple, tuple_size);
	pile->entries++;
	pile->bytes += sizeof(entry) + tuple_size;
}

/* Takes a pile's last piece out of the file.  Returns its size, or 0 if there is none. */
static Size
read_piece(HashSort *sort, Pile *pile, char *into)
{
	Piece piece = pile->last;

	CHECK_FOR_INTERRUPTS();
	if (piece.size > 0 && (BufFileSeek(sort->file, piece.segment, piece.offset, SEEK_SET) != 0 ||
						   BufFileRead(sort->file, into, piece.size) != piece.size ||
						   BufFileRead(sort->file, &pile->last, sizeof(Piece)) != sizeof(Piece)))
		ereport(ERROR, (errcode(ERRCODE_IO_ERROR),
						errmsg("could not read back the temporary file for index \"%s\"",
							   RelationGetRelationName(sort->state->index))));
	return piece.size;
}

/* Sorts and outputs a pile that is too large for memory, with the server's merge sort. */
static void
merge_pile(HashSort *sort, Pile *pile, SortOutput output, void *arg)
{
	MergeSort *merge = merge_sort_begin(sort->state, maintenance_work_mem / 2);

	/* A pile that has spilled has a top that is as large as any of its pieces. */
	for (Size size = pile->top.len; size > 0; size = read_piece(sort, pile, pile->top.data))
	{
		const char *end = pile->top.data + size;

		for (EntryPointer e = (EntryPointer) pile->top.data; (char *) e < end; e = next_entry(e))
			merge_sort_add(merge, e);
	}
	merge_sort_finish(merge, output, arg);
}

/*
 * Sorts and outputs a pile by a counting sort on the next bits of the hash, and then
 * by comparisons within each group.  "space" must hold its entries and
 * SORT_SPACE_PER_ENTRY for each.
 */
static void
count_pile(HashSort *sort, Pile *pile, char *space, SortOutput output, void *arg)
{
	uint32 count = (uint32) pile->entries;
	int bits = pg_leftmost_one_pos32(count);
	EntryPointer first = (EntryPointer) space;
	EntryPointer *order = (EntryPointer *) (space + pile->bytes);
	uint32 *places = memset(order + count, 0, sizeof(uint32) << bits);

	/* Back to front, which leaves the entries of one key in nearly the order of their TIDs. */
	char *filled = memcpy(space + pile->bytes - pile->top.len, pile->top.data, pile->top.len);

	while (filled > space)
		filled -= read_piece(sort, pile, filled - pile->last.size);

	for (EntryPointer e = first; e < (EntryPointer) order; e = next_entry(e))
		places[leading_bits(e->hash << sort->pile_bits, bits)]++;
	for (uint32 group = 0, start = 0; group < 1U << bits; group++)
	{
		start += places[group];
		places[group] = start - places[group];
	}
	for (EntryPointer e = first; e < (EntryPointer) order; e = next_entry(e))
		order[places[leading_bits(e->hash << sort->pile_bits, bits)]++] = e;

	/* Each group's place is now its end. */
	for (uint32 group = 0, start = 0; group < 1U << bits; group++)
	{
		if (places[group] - start > 1)
			sort_pointers(order + start, places[group] - start, sort->state);
		for (; start < places[group]; start++)
			output(order[start], arg);
	}
}

/* Calls "output" for every entry, in the index's order.  The sort cannot be used afterwards. */
void
hash_sort_finish(HashSort *sort, SortOutput output, void *arg)
{
	MemoryContext pile_context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow pile", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(pile_context);

	for (int i = 0; i < 1 << sort->pile_bits; i++)
	{
		Pile *pile = &sort->piles[i];
		uint64 space = pile->bytes + pile->entries * SORT_SPACE_PER_ENTRY;

		if (space > Min(sort->half_memory, MaxAllocSize))
			merge_pile(sort, pile, output, arg);
		else if (space > 0)
			count_pile(sort, pile, palloc(space), output, arg);
		pfree(pile->top.data);
		MemoryContextReset(pile_context);
	}

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(pile_context);
	if (sort->file != NULL)
		BufFileClose(sort->file);
}
