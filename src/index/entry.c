/*
 * entry.c
 *	  Entries and pivots: making them, and their order.
 */
#include "postgres.h"

#include "access/heaptoast.h"
#include "index/entry.h"
#include "utils/datum.h"

/*
 * Hashed columns that are larger than this together are left out of their entry.  It
 * is the size above which index_form_tuple() would compress a value.
 */
#define MAX_STORED_KEY_SIZE TOAST_INDEX_TARGET

/* Returns the 32-bit hash of a row's hashed columns.  A null adds nothing to it. */
uint32
entry_hash(const IndexState *state, const Datum *values, const bool *isnull)
{
	Hasher hasher;

	hasher_start(&hasher);
	for (int i = 0; i < state->nhashed; i++)
	{
		if (!isnull[i])
			hash_value(&hasher, &state->encoders[i], values[i]);
	}
	return hasher_finish(&hasher);
}

/* Does the key in an entry hash to the entry's hash?  The entry must store its key. */
bool
entry_has_its_hash(const IndexState *state, const NodeItem *entry)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];

	Assert(entry_has_key(entry->tuple));
	index_deform_tuple(entry->tuple, RelationGetDescr(state->index), values, isnull);
	return entry_hash(state, values, isnull) == entry->hash;
}

/* A tuple with the columns from "first" to just before "end", and nulls for the rest. */
static IndexTuple
form_columns(const IndexState *state, Datum *values, const bool *isnull, int first, int end)
{
	TupleDesc desc = RelationGetDescr(state->index);
	bool dropped[INDEX_MAX_KEYS];

	if (first == end)
	{
		IndexTuple bare = palloc0(BARE_SIZE);

		bare->t_info = BARE_SIZE;
		return bare;
	}
	for (int i = 0; i < desc->natts; i++)
		dropped[i] = i < first || i >= end || isnull[i];
	return index_form_tuple(desc, values, dropped);
}

/*
 * Makes the entry for a row, in the current memory context.  Raises an error if it is
 * too large even without its hashed columns.  This also replaces the hashed columns
 * in "values" by detoasted ones, so that the caller can compare them under a buffer
 * lock.
 */
NodeItem
entry_make(const IndexState *state, Datum *values, const bool *isnull, ItemPointer tid)
{
	TupleDesc desc = RelationGetDescr(state->index);
	IndexTuple tuple = NULL;
	Size key_size = 0;

	for (int i = 0; i < state->nhashed; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (isnull[i])
			continue;
		if (column->attlen == -1)
			values[i] = PointerGetDatum(PG_DETOAST_DATUM_PACKED(values[i]));
		key_size += column->attlen > 0 ? (Size) column->attlen
									   : datumGetSize(values[i], false, column->attlen);
	}

	if (state->store_keys && key_size <= MAX_STORED_KEY_SIZE)
		tuple = form_columns(state, values, isnull, 0, desc->natts);

	/* A pivot's null bitmap can make it larger than the entry that it is taken from. */
	if (tuple == NULL || IndexTupleSize(tuple) > MAX_ENTRY_SIZE - BARE_SIZE)
	{
		tuple = form_columns(state, values, isnull, state->nhashed, desc->natts);
		tuple->t_info |= ENTRY_KEY_OMITTED;
	}

	if (IndexTupleSize(tuple) > MAX_ENTRY_SIZE)
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			 errmsg("index row size %zu exceeds maximum %zu for index \"%s\"",
					IndexTupleSize(tuple), MAX_ENTRY_SIZE, RelationGetRelationName(state->index)),
			 errdetail("Only the sorted and included columns count toward this limit."),
			 errhint("Make long columns hashed ones, with the option \"hash_columns\".")));

	tuple->t_tid = *tid;
	return (NodeItem){.hash = entry_hash(state, values, isnull), .tuple = tuple};
}

/* Makes a pivot in the current memory context.  "key" is copied, and may be NULL. */
NodeItem
pivot_make(uint32 hash, IndexTuple key, BlockNumber child)
{
	Size key_size = key != NULL ? IndexTupleSize(key) : 0;
	IndexTuple tuple = palloc0(BARE_SIZE + key_size);

	tuple->t_info = BARE_SIZE + key_size;
	ItemPointerSetBlockNumber(&tuple->t_tid, child);
	if (key != NULL)
		memcpy(tuple + 1, key, key_size);
	return (NodeItem){.hash = hash, .tuple = tuple};
}

/*
 * Makes a pivot that is greater than the entry "left" and not greater than its
 * neighbour "right".  If their hashes are equal, it takes the left one's sorted
 * columns and the next TID.  So a build can bound its size before it has seen the
 * right one.
 */
NodeItem
pivot_between(const IndexState *state, const NodeItem *left, const NodeItem *right)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];

	if (left->hash != right->hash)
		return pivot_make(right->hash, NULL, InvalidBlockNumber);

	if (state->nsorted > 0)
		index_deform_tuple(left->tuple, RelationGetDescr(state->index), values, isnull);
	else
		memset(isnull, true, sizeof(isnull));

	IndexTuple key =
		form_columns(state, values, isnull, state->nhashed, state->nhashed + state->nsorted);

	key->t_tid = left->tuple->t_tid;
	key->t_tid.ip_posid++;
	return pivot_make(left->hash, key, InvalidBlockNumber);
}

/* Returns the greatest size that pivot_between() can need with this entry on the left. */
Size
pivot_size_after(const IndexState *state, const NodeItem *left)
{
	if (state->nsorted == 0)
		return 2 * BARE_SIZE;
	return Min(IndexTupleSize(left->tuple) + 2 * BARE_SIZE, MAX_PIVOT_SIZE);
}

/*
 * Are two pivots the same bound, whatever their children?  Bounds are only ever
 * copied, so it is enough to compare bytes.
 */
bool
pivots_equal(const NodeItem *a, const NodeItem *b)
{
	Size size = IndexTupleSize(a->tuple);

	return a->hash == b->hash && size == IndexTupleSize(b->tuple) &&
		   memcmp(a->tuple + 1, b->tuple + 1, size - BARE_SIZE) == 0;
}

static inline Datum
sorted_value(const IndexState *state, IndexTuple key, int n, bool *isnull)
{
	return index_getattr(key, state->nhashed + n + 1, RelationGetDescr(state->index), isnull);
}

/*
 * Sets *position to that of an entry or of a pivot's key, into which it then points.
 * With a NULL key, that is before all entries with the hash.
 */
void
position_at(const IndexState *state, Position *position, uint32 hash, IndexTuple key)
{
	position_at_hash(position, hash, TIE_BEFORE);
	if (key == NULL)
		return;

	position->ncolumns = state->nsorted;
	position->tie = TIE_BY_TID;
	position->tid = key->t_tid;
	for (int i = 0; i < state->nsorted; i++)
	{
		position->columns[i].value = sorted_value(state, key, i, &position->columns[i].isnull);
		position->columns[i].compare = state->compare[state->nhashed + i];
	}
}

static inline uint64
tid_order(const ItemPointerData *tid)
{
	return (uint64) ItemPointerGetBlockNumberNoCheck(tid) << 16 | tid->ip_posid;
}

/*
 * Compares a position with an entry or a pivot's key that has the same hash.  The
 * result is negative if the position comes first.  Null sorts last, and a NULL "key"
 * before all with that hash.
 */
int
position_compare_key(const IndexState *state, const Position *position, IndexTuple key)
{
	if (key == NULL)
		return position->ncolumns == 0 && position->tie == TIE_BEFORE ? 0 : 1;

	for (int i = 0; i < position->ncolumns; i++)
	{
		bool isnull;
		Datum value = sorted_value(state, key, i, &isnull);

		if (isnull != position->columns[i].isnull)
			return isnull ? -1 : 1;
		if (isnull)
			continue;

		int32 result = DatumGetInt32(FunctionCall2Coll(
			position->columns[i].compare, state->index->rd_indcollation[state->nhashed + i], value,
			position->columns[i].value));

		if (result != 0)
			return result < 0 ? 1 : -1;
	}

	if (position->tie != TIE_BY_TID)
		return position->tie;

	uint64 ours = tid_order(&position->tid);
	uint64 theirs = tid_order(&key->t_tid);

	return (ours > theirs) - (ours < theirs);
}

/*
 * Compares a position with an entry or a pivot.  The result is negative if the
 * position is first.
 */
int
position_compare_item(const IndexState *state, const Position *position, const NodeItem *item,
					  bool is_pivot)
{
	if (position->hash != item->hash)
		return position->hash < item->hash ? -1 : 1;
	return position_compare_key(state, position, is_pivot ? pivot_key(item) : item->tuple);
}

/* Compares two entries in the index's order: by hash, then sorted columns, then TID. */
int
entry_compare(const IndexState *state, const NodeItem *a, const NodeItem *b)
{
	Position position;

	if (a->hash != b->hash)
		return a->hash < b->hash ? -1 : 1;
	position_at(state, &position, a->hash, a->tuple);
	return position_compare_key(state, &position, b->tuple);
}
