/*
 * entry.c
 *	  Entries and pivots: making them, and their order.
 */
#include "postgres.h"

#include "access/heaptoast.h"
#include "index/entry.h"
#include "utils/datum.h"

/* A key beyond this is left out.  It is below the size at which index_form_tuple() compresses. */
#define MAX_STORED_KEY_SIZE TOAST_INDEX_TARGET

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

/* Takes an entry that has its key. */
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

/* Replaces the hashed values by detoasted ones, so that nobody has to do that under a lock. */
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

/* Copies the key, which may be NULL. */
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
 * A bound between two neighbouring entries.  If their hashes do not suffice it
 * is taken from the left one, so that its size is known before the right.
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

/* The most that pivot_between() can need after this entry. */
Size
pivot_size_after(const IndexState *state, const NodeItem *left)
{
	if (state->nsorted == 0)
		return 2 * BARE_SIZE;
	return Min(IndexTupleSize(left->tuple) + 2 * BARE_SIZE, MAX_PIVOT_SIZE);
}

/* Bounds are copied and never remade, so equal ones have equal bytes. */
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

/* The position of an entry, or of a pivot's key.  It points into the key. */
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

/* Compares with an entry or a pivot's key that has the same hash.  Nulls come last. */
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

int
position_compare_item(const IndexState *state, const Position *position, const NodeItem *item,
					  bool is_pivot)
{
	if (position->hash != item->hash)
		return position->hash < item->hash ? -1 : 1;
	return position_compare_key(state, position, is_pivot ? pivot_key(item) : item->tuple);
}

int
entry_compare(const IndexState *state, const NodeItem *a, const NodeItem *b)
{
	Position position;

	if (a->hash != b->hash)
		return a->hash < b->hash ? -1 : 1;
	position_at(state, &position, a->hash, a->tuple);
	return position_compare_key(state, &position, b->tuple);
}
