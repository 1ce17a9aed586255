/*
 * index_inserts.c
 *	  Requests all the leaves for a row together, or for a COPY's batch of rows.
 *
 * When a row's first index entry is about to be made, the row is in the heap, as
 * triggers and defaults have left it, and an update is known not to be HOT.  So
 * this needs no forecast of the statement, and works where all others give up.
 *
 * Each open index has its own table of methods in this backend.  We put our
 * function there for good, once a statement that writes to the table has had to
 * read.  It times the real one, and reads ahead while that keeps waiting.
 */
#include "postgres.h"

#include "access/hash.h"
#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/pg_am.h"
#include "index/index.h"
#include "prefetch/prefetch.h"
#include "prefetch/sources/write_sources.h"
#include "prefetch/writes/foreign_keys.h"
#include "utils/memutils.h"

/* Tables whose OIDs meet here share what is known of their stalls, as all partitions do. */
#define TABLE_READERS 64

/* A row for which nothing overlapped is charged this share of a stall, so that few end the help. */
#define LONE_READ_SHARE 8

/* The rows that are being given their entries. */
typedef struct Rows
{
	Oid table;
	ItemPointerData tid;		   /* of the present one */
	const CompatCopyBuffer *batch; /* NULL if it is alone */
	uint32 first;				   /* the number of the batch's first row, or of the one */
	int position;				   /* in the batch */
} Rows;

/* Is the statement that last handed a row to its ModifyTable on its first? */
bool writing_first_row;

static ChangeReader readers[TABLE_READERS + 1];
static Rows rows;
static aminsert_function furrow_insert;

static inline ChangeReader *
reader_for(Relation table)
{
	return &readers[table->rd_rel->relispartition ? TABLE_READERS
												  : RelationGetRelid(table) % TABLE_READERS];
}

/* Returns NULL beyond the batch's end.  COPY clears a slot when the row has its entries. */
static TupleTableSlot *
batch_row(const CompatCopyBuffer *batch, uint32 position)
{
	return position < lengthof(batch->slots) && !TupIsNull(batch->slots[position])
			   ? batch->slots[position]
			   : NULL;
}

static void
pass_for_lone_row(WriteForecast *forecast)
{
	PartialRow *row = find_own_version(forecast, rows.table, &rows.tid);

	/* CREATE INDEX CONCURRENTLY makes entries for other transactions' rows, in one index only. */
	if (row == NULL ||
		!TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetRawXmin(row->tuple->t_data)))
		return;
	foresee_insert(forecast, row);

	/* Those of many rows overlap better when they are checked. */
	if (writing_first_row && !(row->tuple->t_data->t_infomask & HEAP_UPDATED))
		foresee_parents(forecast, row);
}

static PassResult
pass_for_row(ChangeReader *reader, WriteForecast *forecast, uint32 number)
{
	if (rows.batch == NULL)
	{
		if (number != rows.first)
			return PASS_NOT_YET;
		pass_for_lone_row(forecast);
		return PASS_MADE;
	}

	TupleTableSlot *slot = batch_row(rows.batch, number - rows.first);

	if (slot == NULL)
		return PASS_NOT_YET;

	WriteTable *table = write_table_open(forecast, rows.table);

	if (table != NULL)
		foresee_insert(forecast, row_from_slot(table, slot, false));
	return PASS_MADE;
}

/* Where the present row is in a batch, or -1.  Mostly it follows the last. */
static int
find_in_batch(const CompatCopyBuffer *batch)
{
	for (size_t tried = 0; batch != NULL && tried < lengthof(batch->slots); tried++)
	{
		uint32 position = (rows.position + 1 + tried) % lengthof(batch->slots);
		TupleTableSlot *slot = batch_row(batch, position);

		if (slot != NULL && ItemPointerEquals(&slot->tts_tid, &rows.tid))
			return (int) position;
	}
	return -1;
}

/* Reads the present row's pages into the pool. */
static void
read_for_row(ChangeReader *reader, Relation table)
{
	Prefetcher *prefetcher = &reader->prefetcher;
	MemoryContext context = CurTransactionContext;
	const CompatCopyBuffer *batch = copy_batch_for(table, &context);
	int position = find_in_batch(batch);
	int64 reads = pages_read();

	if (position < 0)
		batch = NULL;
	if (batch == NULL || batch != rows.batch || position != rows.position + 1)
	{
		change_reader_abandon(reader);
		rows.first += 2 * MAX_CHANGES_AHEAD;
	}
	rows.batch = batch;
	rows.position = Max(position, 0);

	change_reader_enter(reader, rows.first + rows.position, context);
	if (batch == NULL && pages_read() - reads < 2)
		policy_spend(&prefetcher->policy, prefetcher->policy.stall_ns / LONE_READ_SHARE);
	prefetcher_leave(prefetcher, 0);
	if (batch == NULL || batch_row(batch, position + 1) == NULL)
		prefetcher_end(prefetcher);
}

/* Begins the step for an index entry that is about to be made.  The reader must not be dormant. */
static void
begin_entry(ChangeReader *reader, Relation table, ItemPointer tid)
{
	Prefetcher *prefetcher = &reader->prefetcher;
	bool same_row = rows.table == RelationGetRelid(table) && ItemPointerEquals(&rows.tid, tid);
	MemoryContext ignored;

	/* The last entry may have failed. */
	prefetcher->in_step = false;
	rows.table = RelationGetRelid(table);
	rows.tid = *tid;
	prefetcher->kind = copy_batch_for(table, &ignored) != NULL ? WORK_COPY : WORK_SINGLE_ROWS;
	if (!prefetch_enabled)
	{
		change_reader_abandon(reader);
		prefetcher_rest(prefetcher, 0);
	}
	else if (!prefetcher_wants_help(prefetcher))
	{
		/* A lone row gains nothing unless it waits twice, and a foreign key may do for once. */
		if (!same_row && prefetcher->kind == WORK_SINGLE_ROWS)
			prefetcher->policy.stalls = key_checks_are_waiting() && table->trigdesc != NULL;
		prefetcher_watch(prefetcher);
	}
	else if (!same_row)
		read_for_row(reader, table);
}

static inline aminsert_function
real_insert(Relation index)
{
	if (index->rd_rel->relam == BTREE_AM_OID)
		return btinsert;
	return index->rd_rel->relam == HASH_AM_OID ? hashinsert : furrow_insert;
}

static pg_noinline bool
insert_as_step(Relation index, Datum *values, bool *nulls, ItemPointer tid, Relation table,
			   IndexUniqueCheck check, bool unchanged, IndexInfo *info)
{
	/* That is a deferred check, which makes no entry. */
	if (check == UNIQUE_CHECK_EXISTING)
		return real_insert(index)(index, values, nulls, tid, table, check, unchanged, info);
	begin_entry(reader_for(table), table, tid);

	bool result = real_insert(index)(index, values, nulls, tid, table, check, unchanged, info);

	prefetcher_leave(&reader_for(table)->prefetcher, 0);
	return result;
}

static bool
insert_entry(Relation index, Datum *values, bool *nulls, ItemPointer tid, Relation table,
			 IndexUniqueCheck check, bool unchanged, IndexInfo *info)
{
	aminsert_function insert = likely(prefetcher_is_dormant(&reader_for(table)->prefetcher))
								   ? real_insert(index)
								   : insert_as_step;

	return insert(index, values, nulls, tid, table, check, unchanged, info);
}

/* Steps in front of those of a table's indexes that the statement has opened. */
void
index_inserts_follow(const ResultRelInfo *result)
{
	Relation table = result->ri_RelationDesc;

	if (result->ri_NumIndices == 0 || IsCatalogRelation(table) || RelationUsesLocalBuffers(table))
		return;
	if (readers[0].pass == NULL)
	{
		for (size_t i = 0; i < lengthof(readers); i++)
			change_reader_init(&readers[i], pass_for_row, STEP_READS_BLOCKS, WORK_SINGLE_ROWS);
	}
	if (prefetch_forced)
		prefetcher_watch_now(&reader_for(table)->prefetcher);

	for (int i = 0; i < result->ri_NumIndices; i++)
	{
		Relation index = result->ri_IndexRelationDescs[i];
		aminsert_function method = index->rd_indam->aminsert;

		if (furrow_insert == NULL && index_is_furrow(index))
			furrow_insert = method;
		if ((index->rd_rel->relam == BTREE_AM_OID && method == btinsert) ||
			(index->rd_rel->relam == HASH_AM_OID && method == hashinsert) ||
			(index_is_furrow(index) && method == furrow_insert))
			compat_own_index_methods(index)->aminsert = insert_entry;
	}
}
