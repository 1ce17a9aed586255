/*
 * build.c
 *	  Sorts a table's entries, checks uniqueness, and hands them to the loader.
 */
#include "postgres.h"

#include "commands/progress.h"
#include "index/node.h"
#include "index/am.h"
#include "index/load.h"
#include "index/sort.h"
#include "index/types.h"
#include "index/unique.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

typedef struct Build
{
	IndexState *state;
	Relation table;
	bool unique;
	HashSort *sort;
	Loader *loader;
	MemoryContext row_context;
	int64 entries;
	int64 loaded;

	/* The entries so far that must be unique and equal the last in hash and sorted columns. */
	List *peers;
	MemoryContext peer_context;
	RowReader *readers[2];
} Build;

/* Callback of table_index_build_scan(): makes a row's entry and gives it to the sort. */
static void
sort_row(Relation index, ItemPointer tid, Datum *values, bool *isnull, bool alive, void *arg)
{
	Build *build = arg;
	MemoryContext caller = MemoryContextSwitchTo(build->row_context);
	NodeItem entry = entry_make(build->state, values, isnull, tid);

	hash_sort_add(build->sort, &entry,
				  build->unique && alive && unique_applies(build->state, isnull));
	build->entries++;

	MemoryContextSwitchTo(caller);
	MemoryContextReset(build->row_context);
}

/*
 * Puts an entry's key into reader->values, from the table if the entry lacks it.
 * Returns false if the row has been deleted since the build scanned it.
 */
static bool
load_key(RowReader *reader, IndexTuple entry)
{
	if (entry_has_key(entry))
	{
		index_deform_tuple(entry, RelationGetDescr(reader->index), reader->values, reader->isnull);
		return true;
	}
	if (!rows_fetch(reader, entry->t_tid, SnapshotSelf, NULL))
		return false;
	rows_compute_values(reader);
	return true;
}

/*
 * Raises an error if an earlier entry has the same key.  Entries must come in index
 * order.  Different keys can share a hash, so we compare with every earlier entry
 * that has the same hash and sorted columns.
 */
static void
check_unique(Build *build, const NodeItem *entry)
{
	Relation index = build->state->index;
	RowReader *ours = build->readers[0];
	RowReader *theirs = build->readers[1];
	ListCell *cell;

	if (build->peers != NIL && !node_items_are_peers(build->state, linitial(build->peers), entry))
	{
		MemoryContextReset(build->peer_context);
		build->peers = NIL;
	}

	MemoryContext caller = MemoryContextSwitchTo(build->peer_context);

	foreach(cell, build->peers)
	{
		if (!load_key(ours, entry->tuple) ||
			!load_key(theirs, ((NodeItem *) lfirst(cell))->tuple) ||
			!unique_keys_equal(build->state, ours->values, ours->isnull, theirs->values,
							   theirs->isnull))
			continue;

		char *key = BuildIndexValueDescription(index, ours->values, ours->isnull);

		ereport(ERROR,
				(errcode(ERRCODE_UNIQUE_VIOLATION),
				 errmsg("could not create unique index \"%s\"", RelationGetRelationName(index)),
				 key != NULL ? errdetail("Key %s is duplicated.", key)
							 : errdetail("Duplicate keys exist."),
				 errtableconstraint(build->table, RelationGetRelationName(index))));
	}

	NodeItem *copy = palloc(sizeof(NodeItem));

	*copy = (NodeItem){.hash = entry->hash, .tuple = CopyIndexTuple(entry->tuple)};
	build->peers = lappend(build->peers, copy);
	MemoryContextSwitchTo(caller);
}

/* Receives the entries from the sort, in index order, and passes them to the loader. */
static void
load_entry(const SortEntry *sorted, void *arg)
{
	Build *build = arg;
	NodeItem entry = sort_entry_item(sorted);

	CHECK_FOR_INTERRUPTS();
	if (sorted->must_be_unique)
		check_unique(build, &entry);
	load_add(build->loader, &entry);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, ++build->loaded);
}

/* ambuild: scans the table, sorts the entries, and writes the index. */
IndexBuildResult *
build_index(Relation table, Relation index, IndexInfo *info)
{
	IndexOptions options = state_options(index);
	IndexBuildResult *result = palloc(sizeof(IndexBuildResult));

	/* VACUUM FULL clears ii_Unique, so it can rebuild an index that is refused only as unique. */
	definition_check(index, info->ii_Unique);

	IndexState *state = state_create(index, options.hash_columns, options.store_keys,
									 types_composites(index, options.hash_columns).fingerprint);

	/* This can fail only under pg_upgrade, which builds on an empty table. */
	(void) state_find_encoders(state);

	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow build", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Build build = {
		.state = state,
		.table = table,
		.unique = info->ii_Unique,
		.row_context =
			AllocSetContextCreate(context, "pg_furrow build row", ALLOCSET_DEFAULT_SIZES),
		.peer_context =
			AllocSetContextCreate(context, "pg_furrow build peers", ALLOCSET_DEFAULT_SIZES),
		.readers = {rows_begin(table, index), rows_begin(table, index)},
	};

	build.sort = hash_sort_begin(build.state, RelationGetNumberOfBlocks(table));
	pgstat_progress_update_param(PROGRESS_CREATEIDX_SUBPHASE, BUILD_PHASE_SCAN);
	result->heap_tuples =
		table_index_build_scan(table, index, info, true, true, sort_row, &build, NULL);
	result->index_tuples = (double) build.entries;

	pgstat_progress_update_param(PROGRESS_CREATEIDX_SUBPHASE, BUILD_PHASE_LOAD);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, build.entries);
	build.loader = load_begin(build.state, MAIN_FORKNUM, options.fillfactor);
	hash_sort_finish(build.sort, load_entry, &build);
	load_finish(build.loader);

	rows_end(build.readers[0]);
	rows_end(build.readers[1]);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return result;
}

/*
 * ambuildempty: writes the init fork of an unlogged index.  The server calls it
 * straight after build_index(), so the state has the new index's options.
 */
void
build_empty(Relation index)
{
	load_finish(load_begin(state_get(index), INIT_FORKNUM, DEFAULT_FILLFACTOR));
}
