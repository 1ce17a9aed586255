/*
 * state.c
 *	  What a backend keeps about one open index.
 *
 * The server frees rd_amcache at any invalidation, even in the middle of a
 * scan, so that holds only a pointer.  The state lives as long as the relcache
 * entry, and is found again as long as the index has the same file.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "index/directory.h"
#include "utils/memutils.h"

dlist_head index_states = DLIST_STATIC_INIT(index_states);

IndexOptions
state_options(Relation index)
{
	if (index->rd_options != NULL)
		return *(IndexOptions *) index->rd_options;
	return (IndexOptions){.hash_columns = 1, .fillfactor = DEFAULT_FILLFACTOR, .store_keys = true};
}

static IndexState *
find_state(Relation index)
{
	dlist_iter iter;

	dlist_foreach(iter, &index_states)
	{
		IndexState *state = dlist_container(IndexState, link, iter.cur);

		if (GetMemoryChunkContext(state)->parent == index->rd_indexcxt)
			return state;
	}
	return NULL;
}

static IndexState *
attach_state(Relation index, IndexState *state)
{
	if (index->rd_amcache == NULL)
		index->rd_amcache = MemoryContextAlloc(index->rd_indexcxt, sizeof(IndexState *));
	*(IndexState **) index->rd_amcache = state;
	state->index = index;
	return state;
}

static void
forget_state(void *arg)
{
	IndexState *state = arg;

	directory_forget_copies(state);
	dlist_delete(&state->link);
}

/* The operator class says what is equal, so its type decides the bytes if it has one. */
static KeyEncoder
column_encoder(Relation index, int column)
{
	Oid type = index->rd_opcintype[column];

	if (IsPolymorphicType(type) || type == RECORDOID)
		type = TupleDescAttr(RelationGetDescr(index), column)->atttypid;
	return hash_encoder(type, index->rd_indcollation[column]);
}

/* The t_info of an entry without nulls, if it is the same for all. */
static int
plain_entry_info(Relation index, int hash_columns, bool store_keys)
{
	TupleDesc desc = RelationGetDescr(index);
	Size size = BARE_SIZE;

	if (!store_keys && hash_columns == desc->natts)
		return BARE_SIZE | ENTRY_KEY_OMITTED;
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (column->attlen < 0)
			return -1;
		size = att_align_nominal(size, column->attalign) + column->attlen;
	}
	return size <= MAX_ENTRY_SIZE ? (int) MAXALIGN(size) : -1;
}

static IndexState *
new_state(Relation index)
{
	MemoryContext context =
		AllocSetContextCreate(index->rd_indexcxt, "pg_furrow index", ALLOCSET_SMALL_SIZES);
	IndexState *state = MemoryContextAllocZero(context, sizeof(IndexState));

	state->unlink = (MemoryContextCallback){.func = forget_state, .arg = state};
	MemoryContextRegisterResetCallback(context, &state->unlink);
	dlist_push_head(&index_states, &state->link);
	return state;
}

/* Starts afresh for a new file.  An open cursor may point to the state, so that stays in place. */
IndexState *
state_create(Relation index, int hash_columns, bool store_keys)
{
	int nkeys = IndexRelationGetNumberOfKeyAttributes(index);
	KeyEncoder encoders[INDEX_MAX_KEYS];
	FmgrInfo *compare[INDEX_MAX_KEYS];

	/* What can fail comes first. */
	for (int i = 0; i < hash_columns; i++)
		encoders[i] = column_encoder(index, i);
	for (int i = 0; i < nkeys; i++)
		compare[i] = index_getprocinfo(index, (AttrNumber) (i + 1), COMPARE_PROC);

	IndexState *state = find_state(index);

	if (state == NULL)
		state = new_state(index);
	if (state->copies_context != NULL)
		MemoryContextDelete(state->copies_context);
	directory_forget_copies(state);

	state->nhashed = hash_columns;
	state->nsorted = nkeys - hash_columns;
	state->store_keys = store_keys;
	state->plain_info = plain_entry_info(index, hash_columns, store_keys);
	memcpy(state->encoders, encoders, sizeof(KeyEncoder) * hash_columns);
	memcpy(state->compare, compare, sizeof(FmgrInfo *) * nkeys);
	state->nblocks = 0;
	state->filenode = compat_filenode(index);
	return attach_state(index, state);
}

IndexState *
state_load(Relation index)
{
	IndexState *state = find_state(index);

	if (state != NULL && state->filenode == compat_filenode(index))
		return attach_state(index, state);

	MetaData meta = page_read_meta(index);

	return state_create(index, meta.hash_columns, meta.store_keys);
}

int
index_hash_columns(Relation index)
{
	return state_get(index)->nhashed;
}

const KeyEncoder *
index_encoder(Relation index, int column)
{
	return &state_get(index)->encoders[column];
}
