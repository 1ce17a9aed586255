/*
 * state.c
 *	  What a backend keeps about one open index.
 *
 * The server frees rd_amcache at any invalidation, even in the middle of a
 * scan, so that holds only a pointer.  The state lives as long as the relcache
 * entry, and is found again as long as the index has the same file.
 */
#include "postgres.h"

#include "index/directory.h"
#include "index/types.h"
#include "index/usable.h"
#include "utils/memutils.h"

dlist_head index_states = DLIST_STATIC_INIT(index_states);

/*
 * Returns the index's options in the catalog, or the defaults.  See IndexOptions for
 * who may use them.
 */
IndexOptions
state_options(Relation index)
{
	if (index->rd_options != NULL)
		return *(IndexOptions *) index->rd_options;
	return (IndexOptions){.hash_columns = 1, .fillfactor = DEFAULT_FILLFACTOR, .store_keys = true};
}

/* Returns the state that belongs to the index's relcache entry, or NULL. */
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

/* Makes rd_amcache point to the state, and returns that. */
static IndexState *
attach_state(Relation index, IndexState *state)
{
	if (index->rd_amcache == NULL)
		index->rd_amcache = MemoryContextAlloc(index->rd_indexcxt, sizeof(IndexState *));
	*(IndexState **) index->rd_amcache = state;
	state->index = index;
	return state;
}

/* Memory context callback, for when the relcache entry goes away. */
static void
forget_state(void *arg)
{
	IndexState *state = arg;

	directory_forget_copies(state);
	dlist_delete(&state->link);
}

/*
 * Returns the t_info that every entry without nulls has, or -1 if their lengths vary.
 * node_item() can check such an entry with one comparison.
 */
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

/*
 * Sets up the index's state for a new file, with the settings from its metapage, and
 * returns it.  An existing state is reused in place, since an open cursor may point
 * to it.
 */
IndexState *
state_create(Relation index, int hash_columns, bool store_keys, uint32 fingerprint)
{
	int nkeys = IndexRelationGetNumberOfKeyAttributes(index);
	FmgrInfo *compare[INDEX_MAX_KEYS];

	/* What can fail comes first. */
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
	memcpy(state->compare, compare, sizeof(FmgrInfo *) * nkeys);
	state->nblocks = 0;
	state->fingerprint = fingerprint;
	state->presumed_fingerprint = FINGERPRINT_NONE;
	state->usability = USABILITY_UNKNOWN;
	state->assessed_at = 0;
	state->warned = false;
	state->filenode = compat_filenode(index);
	return attach_state(index, state);
}

/* The slow part of state_get(): finds the state again, or makes it from the metapage. */
IndexState *
state_load(Relation index)
{
	IndexState *state = find_state(index);

	if (state != NULL && state->filenode == compat_filenode(index))
		return attach_state(index, state);

	MetaData meta = page_read_meta(index);

	return state_create(index, meta.hash_columns, meta.store_keys, meta.fingerprint);
}

/*
 * Fills in state->encoders.  Returns false if a hashed column's type cannot be
 * hashed, which ALTER TYPE can bring about.
 */
bool
state_find_encoders(IndexState *state)
{
	for (int i = 0; i < state->nhashed; i++)
	{
		if (!types_find_encoder(state->index, i, &state->encoders[i]))
			return false;
	}
	return true;
}

int
index_hash_columns(Relation index)
{
	return state_get(index)->nhashed;
}

/* Returns how a hashed column is hashed.  Raises an error if the index must be rebuilt. */
const KeyEncoder *
index_encoder(Relation index, int column)
{
	IndexState *state = state_get(index);

	usable_require(state);
	return &state->encoders[column];
}

/* Can a query use the index?  If not, warns that it must be rebuilt. */
bool
index_is_usable(Relation index)
{
	IndexState *state = state_get(index);

	if (usable_now(state))
		return true;
	usable_complain(state, WARNING);
	return false;
}
