/*
 * build.c
 *	  Sorts a table's entries, checks uniqueness, and hands them to the loader.
 *
 * What is sorted is a plain tuple of the hash, the sorted columns and the TID,
 * with the finished entry as its payload.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "commands/progress.h"
#include "index/am.h"
#include "index/load.h"
#include "index/unique.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"
#include "utils/typcache.h"

/* Flipping this makes signed order agree with unsigned. */
#define SIGN_BIT 0x80000000

/* The first byte of a payload: must the entry's key be unique? */
#define PAYLOAD_HEADER 1

typedef struct Build
{
	IndexState *state;
	Relation table;
	bool unique;
	Tuplesortstate *sort;
	TupleTableSlot *slot;
	MemoryContext row_context;
	int64 entries;

	/* The entries so far that must be unique and equal the last in hash and sorted columns. */
	List *peers;
	MemoryContext peer_context;
	RowReader *readers[2];
} Build;

/* The hash follows the type, so a class that calls other things equal would lose rows. */
static void
check_definition(Relation index, const IndexOptions *options)
{
	int nkeys = IndexRelationGetNumberOfKeyAttributes(index);

	if (options->hash_columns > nkeys)
		ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
						errmsg("hash_columns is %d, but index \"%s\" has only %d key columns",
							   options->hash_columns, RelationGetRelationName(index), nkeys)));

	for (int i = 0; i < options->hash_columns; i++)
	{
		Oid accepts = index->rd_opcintype[i];
		Oid equal =
			get_opfamily_member(index->rd_opfamily[i], accepts, accepts, BTEqualStrategyNumber);

		if (IsPolymorphicType(accepts) || accepts == RECORDOID)
			accepts = TupleDescAttr(RelationGetDescr(index), i)->atttypid;
		if (equal != lookup_type_cache(getBaseType(accepts), TYPECACHE_EQ_OPR)->eq_opr)
			ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
							errmsg("a hashed column needs the default equality of type %s",
								   format_type_be(accepts)),
							errhint("Use another operator class, or index an expression.")));
	}
}

static void
begin_sort(Build *build)
{
	IndexState *state = build->state;
	Relation index = state->index;
	int nkeys = state->nsorted + 2;
	TupleDesc desc = CreateTemplateTupleDesc(nkeys + 1);
	AttrNumber columns[INDEX_MAX_KEYS + 2];
	Oid operators[INDEX_MAX_KEYS + 2];
	Oid collations[INDEX_MAX_KEYS + 2] = {0};
	bool nulls_first[INDEX_MAX_KEYS + 2] = {0};

	TupleDescInitEntry(desc, 1, NULL, INT4OID, -1, 0);
	operators[0] = Int4LessOperator;
	for (int i = 1; i <= state->nsorted; i++)
	{
		int column = state->nhashed + i - 1;
		Oid type = index->rd_opcintype[column];

		TupleDescCopyEntry(desc, i + 1, RelationGetDescr(index), column + 1);
		operators[i] =
			get_opfamily_member(index->rd_opfamily[column], type, type, BTLessStrategyNumber);
		collations[i] = index->rd_indcollation[column];
	}
	TupleDescInitEntry(desc, nkeys, NULL, TIDOID, -1, 0);
	operators[nkeys - 1] = TIDLessOperator;
	TupleDescInitEntry(desc, nkeys + 1, NULL, BYTEAOID, -1, 0);

	for (int i = 0; i < nkeys; i++)
		columns[i] = i + 1;
	build->sort = tuplesort_begin_heap(desc, nkeys, columns, operators, collations, nulls_first,
									   maintenance_work_mem, NULL, TUPLESORT_NONE);
	build->slot = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
}

static void
sort_row(Relation index, ItemPointer tid, Datum *values, bool *isnull, bool alive, void *arg)
{
	Build *build = arg;
	IndexState *state = build->state;
	TupleTableSlot *slot = build->slot;
	MemoryContext caller = MemoryContextSwitchTo(build->row_context);
	NodeItem entry = entry_make(state, values, isnull, tid);
	Size size = IndexTupleSize(entry.tuple);
	bytea *payload = palloc(VARHDRSZ + PAYLOAD_HEADER + size);
	int last = state->nsorted + 2;

	SET_VARSIZE(payload, VARHDRSZ + PAYLOAD_HEADER + size);
	VARDATA(payload)[0] = build->unique && alive && unique_applies(state, isnull);
	memcpy(VARDATA(payload) + PAYLOAD_HEADER, entry.tuple, size);

	ExecClearTuple(slot);
	slot->tts_values[0] = Int32GetDatum((int32) (entry.hash ^ SIGN_BIT));
	slot->tts_values[last - 1] = PointerGetDatum(tid);
	slot->tts_values[last] = PointerGetDatum(payload);
	slot->tts_isnull[0] = slot->tts_isnull[last - 1] = slot->tts_isnull[last] = false;

	/* The entry's values are not in TOAST, as the table's may be. */
	for (int i = 1; i <= state->nsorted; i++)
		slot->tts_values[i] = index_getattr(entry.tuple, state->nhashed + i,
											RelationGetDescr(index), &slot->tts_isnull[i]);
	tuplesort_puttupleslot(build->sort, ExecStoreVirtualTuple(slot));
	build->entries++;

	MemoryContextSwitchTo(caller);
	MemoryContextReset(build->row_context);
}

/* Puts an entry's columns into a reader.  Returns false if its row has died since the scan. */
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

static bool
is_peer(const IndexState *state, const NodeItem *a, const NodeItem *b)
{
	Position position;

	if (a->hash != b->hash)
		return false;
	position_at(state, &position, a->hash, a->tuple);
	position.tid = b->tuple->t_tid;
	return position_compare_key(state, &position, b->tuple) == 0;
}

static void
check_unique(Build *build, const NodeItem *entry)
{
	Relation index = build->state->index;
	RowReader *ours = build->readers[0];
	RowReader *theirs = build->readers[1];
	ListCell *cell;

	if (build->peers != NIL && !is_peer(build->state, linitial(build->peers), entry))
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

static void
load_entries(Build *build, int fillfactor)
{
	Loader *loader = load_begin(build->state, MAIN_FORKNUM, fillfactor);
	TupleTableSlot *slot =
		MakeSingleTupleTableSlot(build->slot->tts_tupleDescriptor, &TTSOpsMinimalTuple);
	PGAlignedBlock aligned;

	pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, build->entries);
	for (int64 done = 1; tuplesort_gettupleslot(build->sort, true, false, slot, NULL); done++)
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);

		bytea *payload = (bytea *) DatumGetPointer(slot->tts_values[build->state->nsorted + 2]);
		NodeItem entry = {
			.hash = (uint32) DatumGetInt32(slot->tts_values[0]) ^ SIGN_BIT,
			.tuple = memcpy(aligned.data, VARDATA_ANY(payload) + PAYLOAD_HEADER,
							VARSIZE_ANY_EXHDR(payload) - PAYLOAD_HEADER),
		};

		if (VARDATA_ANY(payload)[0])
			check_unique(build, &entry);
		load_add(loader, &entry);
		pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, done);
	}
	load_finish(loader);
	ExecDropSingleTupleTableSlot(slot);
}

IndexBuildResult *
build_index(Relation table, Relation index, IndexInfo *info)
{
	IndexOptions options = state_options(index);
	IndexBuildResult *result = palloc(sizeof(IndexBuildResult));

	check_definition(index, &options);

	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow build", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Build build = {
		.state = state_create(index, options.hash_columns, options.store_keys),
		.table = table,
		.unique = info->ii_Unique,
		.row_context =
			AllocSetContextCreate(context, "pg_furrow build row", ALLOCSET_DEFAULT_SIZES),
		.peer_context =
			AllocSetContextCreate(context, "pg_furrow build peers", ALLOCSET_DEFAULT_SIZES),
		.readers = {rows_begin(table, index), rows_begin(table, index)},
	};

	begin_sort(&build);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_SUBPHASE, BUILD_PHASE_SCAN);
	result->heap_tuples =
		table_index_build_scan(table, index, info, true, true, sort_row, &build, NULL);
	result->index_tuples = (double) build.entries;

	pgstat_progress_update_param(PROGRESS_CREATEIDX_SUBPHASE, BUILD_PHASE_SORT);
	tuplesort_performsort(build.sort);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_SUBPHASE, BUILD_PHASE_LOAD);
	load_entries(&build, options.fillfactor);

	tuplesort_end(build.sort);
	rows_end(build.readers[0]);
	rows_end(build.readers[1]);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return result;
}

/* Comes straight after build_index(), for an unlogged table. */
void
build_empty(Relation index)
{
	load_finish(load_begin(state_get(index), INIT_FORKNUM, DEFAULT_FILLFACTOR));
}
