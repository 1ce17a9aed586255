/*
 * check.c
 *	  furrow.check_index(), furrow.index_stats() and furrow.index_fits_types().
 *
 * The first two walk the tree a level at a time, reaching each page by a descent
 * from the root, which compares it with its parent.  They hold a few page locks
 * at a time and no more than a query's lock on the table, so they run beside
 * writes and on standbys.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_authid.h"
#include "common/result.h"
#include "funcapi.h"
#include "index/directory.h"
#include "index/rows.h"
#include "index/types.h"
#include "index/usable.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

PG_FUNCTION_INFO_V1(furrow_check_index);
PG_FUNCTION_INFO_V1(furrow_index_stats);
PG_FUNCTION_INFO_V1(furrow_index_fits_types);

/* The state of one call of check_index() or index_stats(), with its counts so far. */
typedef struct Survey
{
	Relation table;
	Relation index;
	IndexState *state;
	MemoryContext scratch;

	Oid caller;
	int security_context;
	int guc_level;

	int levels;
	int64 leaves;
	int64 directory_pages;
	int64 entries;
	int64 dead_entries;
	int64 leaf_bytes;

	/* Only for a check against the table. */
	Snapshot snapshot;
	RowReader *reader;
	BlockNumber table_blocks;
	int64 visible_entries;
	int64 visible_rows;
} Survey;

static void
not_a_furrow_index(Oid oid)
{
	char *name = get_rel_name(oid);

	if (name == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_TABLE), errmsg("relation %u does not exist", oid)));
	ereport(ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("\"%s\" is not a furrow index", name)));
}

/*
 * Opens an index under AccessShareLock, and raises an error unless it is a furrow
 * index on "table" whose pages can be read.  The caller must have checked the user's
 * rights on the table.
 */
static Relation
open_index(Oid oid, Oid table)
{
	Relation index = index_open(oid, AccessShareLock);

	if (index->rd_index->indrelid != table || !index_is_furrow(index))
		not_a_furrow_index(oid);

	const char *obstacle = !RELKIND_HAS_STORAGE(index->rd_rel->relkind) ? "is partitioned"
						   : RELATION_IS_OTHER_TEMP(index) ? "belongs to another session"
						   : !index->rd_index->indisvalid  ? "is not valid"
						   : RecoveryInProgress() && !RelationIsPermanent(index)
							   ? "is unlogged, and this is a standby"
							   : NULL;

	if (obstacle != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot examine index \"%s\" because it %s",
							   RelationGetRelationName(index), obstacle)));
	return index;
}

/*
 * Checks that the user owns the table, opens it and the index, and switches to the
 * table's owner until end_survey().  So the index's expressions and comparisons run
 * as they do in a build.
 */
static void
begin_survey(Survey *survey, Oid oid)
{
	Oid table = IndexGetRelation(oid, true);

	if (!OidIsValid(table))
		not_a_furrow_index(oid);
	if (!compat_owns_relation(table))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_INDEX, get_rel_name(oid));

	*survey = (Survey){.table = table_open(table, AccessShareLock)};
	survey->index = open_index(oid, table);

	GetUserIdAndSecContext(&survey->caller, &survey->security_context);
	SetUserIdAndSecContext(survey->table->rd_rel->relowner,
						   survey->security_context | SECURITY_RESTRICTED_OPERATION);
	survey->guc_level = NewGUCNestLevel();
	compat_restrict_search_path();

	/* The state may be older than damage to the metapage. */
	page_read_meta(survey->index);
	survey->state = state_get(survey->index);
	usable_require(survey->state);
	survey->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow check", ALLOCSET_DEFAULT_SIZES);
}

static void
end_survey(Survey *survey)
{
	MemoryContextDelete(survey->scratch);
	AtEOXact_GUC(false, survey->guc_level);
	SetUserIdAndSecContext(survey->caller, survey->security_context);
	index_close(survey->index, AccessShareLock);
	table_close(survey->table, AccessShareLock);
}

/*
 * Searches the index for the entry with the hash, sorted columns and TID of "wanted".
 * The result's tuple is NULL if there is none.  Either way *leaf is returned
 * share-locked, and the caller must release it.
 */
static NodeItem
find_entry(IndexState *state, const NodeItem *wanted, Buffer *leaf)
{
	Position position;

	position_at(state, &position, wanted->hash, wanted->tuple);
	*leaf = directory_find_leaf(state, &position, false, BUFFER_LOCK_SHARE);

	NodePage *node = buffer_node(*leaf);
	int slot = node_count_before(state, node, &position, false);

	/* If it is not that one of the sorted slots, it can only be in the tail. */
	while (slot < node_nslots(node) &&
		   position_compare(state, &position, node, &node->slots[slot]) != 0)
		slot = Max(slot + 1, node->nsorted);
	return slot < node_nslots(node) ? node_item(state, node, &node->slots[slot]) : (NodeItem){0};
}

/*
 * May an index entry point to this TID?  It must be a line pointer in use, and not
 * that of a heap-only tuple.
 */
static bool
heap_has_place(Survey *survey, ItemPointer tid)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);

	if (ItemPointerGetBlockNumber(tid) >= survey->table_blocks)
		survey->table_blocks = RelationGetNumberOfBlocks(survey->table);
	if (ItemPointerGetBlockNumber(tid) >= survey->table_blocks)
		return false;

	Buffer buffer = ReadBuffer(survey->table, ItemPointerGetBlockNumber(tid));
	Page page = BufferGetPage(buffer);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	ItemId id = offset <= PageGetMaxOffsetNumber(page) ? PageGetItemId(page, offset) : NULL;
	bool found =
		id != NULL && ItemIdIsUsed(id) &&
		!(ItemIdIsNormal(id) && HeapTupleHeaderIsHeapOnly((HeapTupleHeader) PageGetItem(page, id)));
	UnlockReleaseBuffer(buffer);
	return found;
}

/*
 * Raises an error if an entry points to no line pointer, and counts it if its row is
 * visible.  VACUUM may have removed the entry and the row since we copied the leaf.
 * So before we call it damage, we test again with the leaf locked.
 */
static void
check_row(Survey *survey, const NodeItem *entry)
{
	ItemPointer tid = &entry->tuple->t_tid;
	Buffer leaf;

	if (survey->table->rd_tableam != GetHeapamTableAmRoutine() || heap_has_place(survey, tid))
	{
		survey->visible_entries += rows_fetch(survey->reader, *tid, survey->snapshot, NULL);
		return;
	}
	if (find_entry(survey->state, entry, &leaf).tuple != NULL && !heap_has_place(survey, tid))
		page_damaged(survey->index, BufferGetBlockNumber(leaf), "an entry points to no row");
	UnlockReleaseBuffer(leaf);
}

/*
 * Checks the order, range and hashes of a private copy of a page, and counts its
 * entries from position "from" on.  Any before that have been counted already, and
 * were then moved here by a concurrent merge.
 */
static void
check_node(Survey *survey, const NodePage *node, BlockNumber block, const Position *from)
{
	IndexState *state = survey->state;
	NodeContents contents = node_contents(state, node);
	Position position;

	for (int i = 0; i < contents.nitems; i++)
	{
		const NodeItem *item = &contents.items[i];

		position_at(state, &position, item->hash, node->level > 0 ? pivot_key(item) : item->tuple);
		if (!node_owns(state, node, &position, false))
			page_damaged(survey->index, block, "a tuple lies outside its page's range");
		if (i > 0 && position_compare_item(state, &position, item - 1, node->level > 0) <= 0)
			page_damaged(survey->index, block, "tuples are out of order");
		if (node->level > 0)
			continue;

		if (entry_has_key(item->tuple) && !entry_has_its_hash(state, item))
			page_damaged(survey->index, block, "an entry's key does not have its hash");
		if (position_compare_item(state, from, item, false) > 0)
			continue;
		survey->entries++;
		survey->dead_entries += item->dead;
		if (survey->reader != NULL)
			check_row(survey, item);
	}

	*(node->level > 0 ? &survey->directory_pages : &survey->leaves) += 1;
	if (node->level == 0)
		survey->leaf_bytes += (int64) (NODE_CAPACITY - node_free_space(node));
}

/* Checks and counts every page of the tree, one level at a time from the leaves up. */
static void
walk_tree(Survey *survey)
{
	IndexState *state = survey->state;
	NodePage *node = palloc(BLCKSZ);
	NodePage *previous = palloc(BLCKSZ); /* which the position points into */
	MemoryContext caller = MemoryContextSwitchTo(survey->scratch);
	BlockNumber block = InvalidBlockNumber;

	for (int level = 0; block != ROOT_BLOCK; level++)
	{
		Position position;

		position_at_hash(&position, 0, TIE_BEFORE);
		for (bool more = true; more;)
		{
			CHECK_FOR_INTERRUPTS();
			MemoryContextReset(survey->scratch);

			Buffer buffer = directory_descend(state, &position, false, level, BUFFER_LOCK_SHARE);

			if (node_has_high(buffer_node(buffer)))
			{
				Buffer right = directory_lock_right(state, buffer, BUFFER_LOCK_SHARE);

				if (!BufferIsValid(right))
				{
					UnlockReleaseBuffer(buffer);
					continue;
				}
				UnlockReleaseBuffer(right);
			}

			NodePage *spare = previous;

			previous = node;
			node = memcpy(spare, buffer_node(buffer), BLCKSZ);
			block = BufferGetBlockNumber(buffer);
			UnlockReleaseBuffer(buffer);

			check_node(survey, node, block, &position);

			NodeItem high = node_item(state, node, &node->high);

			position_at(state, &position, high.hash, pivot_key(&high));
			more = node_has_high(node);
		}
		survey->levels = level + 1;
	}
	MemoryContextSwitchTo(caller);
}

/*
 * Do two entries hold the same values?  The hashed columns count only if both store
 * them.  We compare datums and not bytes, since either may be compressed where the
 * other is not.
 */
static bool
entries_alike(const IndexState *state, IndexTuple a, IndexTuple b)
{
	TupleDesc desc = RelationGetDescr(state->index);
	bool both_have_keys = entry_has_key(a) && entry_has_key(b);

	for (int i = both_have_keys ? 0 : state->nhashed; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		bool a_isnull;
		bool b_isnull;
		Datum a_value = index_getattr(a, i + 1, desc, &a_isnull);
		Datum b_value = index_getattr(b, i + 1, desc, &b_isnull);

		if (a_isnull != b_isnull ||
			(!a_isnull && !datum_image_eq(a_value, b_value, column->attbyval, column->attlen)))
			return false;
	}
	return true;
}

/* Callback of table_index_build_scan(): raises an error unless a visible row has its entry. */
static void
find_row(Relation index, ItemPointer tid, Datum *values, bool *isnull, bool alive, void *arg)
{
	Survey *survey = arg;
	IndexState *state = survey->state;
	MemoryContext caller = MemoryContextSwitchTo(survey->scratch);
	NodeItem expected = entry_make(state, values, isnull, tid);
	Buffer leaf;
	NodeItem found = find_entry(state, &expected, &leaf);

	/* A standby's snapshots do not hold back the primary's marks. */
	if (found.tuple == NULL || (found.dead && !survey->snapshot->takenDuringRecovery) ||
		!entries_alike(state, found.tuple, expected.tuple))
		page_damaged(index, BufferGetBlockNumber(leaf),
					 psprintf("row (%u,%u) has no matching entry", ItemPointerGetBlockNumber(tid),
							  ItemPointerGetOffsetNumber(tid)));
	UnlockReleaseBuffer(leaf);
	survey->visible_rows++;

	MemoryContextSwitchTo(caller);
	MemoryContextReset(survey->scratch);
}

/*
 * Walks the tree and then the table, under one snapshot.  Raises an error unless
 * every visible row has its entry, and the index has no further entries for visible
 * rows.
 */
static void
check_against_table(Survey *survey)
{
	Relation index = survey->index;
	IndexInfo *info = BuildIndexInfo(index);

	survey->snapshot = RegisterSnapshot(GetTransactionSnapshot());

	/* A build leaves out rows that only older snapshots see, and does not wait for a standby's. */
	if (IsolationUsesXactSnapshot() &&
		(index->rd_index->indcheckxmin || survey->snapshot->takenDuringRecovery) &&
		!TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data),
							   survey->snapshot->xmin))
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("index \"%s\" is too new for this transaction's snapshot",
							   RelationGetRelationName(index))));

	survey->reader = rows_begin(survey->table, index);
	walk_tree(survey);
	rows_end(survey->reader);

	/* A concurrent build goes by a snapshot, and never waits for anyone. */
	info->ii_Concurrent = true;
	info->ii_Unique = false;
	info->ii_ExclusionOps = NULL;
	table_index_build_scan(
		survey->table, index, info, true, false, find_row, survey,
		table_beginscan_strat(survey->table, survey->snapshot, 0, NULL, true, true));
	UnregisterSnapshot(survey->snapshot);

	if (survey->visible_entries != survey->visible_rows)
		page_damaged(index, InvalidBlockNumber, "it has entries for rows that should have none");
}

Datum
furrow_check_index(PG_FUNCTION_ARGS)
{
	Survey survey;

	begin_survey(&survey, PG_GETARG_OID(0));
	if (PG_GETARG_BOOL(1))
		check_against_table(&survey);
	else
		walk_tree(&survey);
	end_survey(&survey);
	PG_RETURN_VOID();
}

Datum
furrow_index_stats(PG_FUNCTION_ARGS)
{
	Survey survey;

	begin_survey(&survey, PG_GETARG_OID(0));
	walk_tree(&survey);

	int64 pages = RelationGetNumberOfBlocks(survey.index);
	Datum values[] = {
		Int32GetDatum(INDEX_FORMAT_VERSION),
		Int32GetDatum(survey.state->nhashed),
		BoolGetDatum(survey.state->store_keys),
		Int32GetDatum(survey.levels),
		Int64GetDatum(pages),
		Int64GetDatum(survey.leaves),
		Int64GetDatum(survey.directory_pages),
		Int64GetDatum(Max(pages - 1 - survey.leaves - survey.directory_pages, 0)),
		Int64GetDatum(survey.entries),
		Int64GetDatum(survey.dead_entries),
		Float8GetDatum((double) survey.leaf_bytes / ((double) survey.leaves * NODE_CAPACITY)),
	};
	bool nulls[lengthof(values)] = {0};

	end_survey(&survey);
	return result_row(fcinfo, values, nulls, lengthof(values));
}

/*
 * SQL function for "pg_furrow check".  Compares the fingerprint on the metapage with
 * the catalog's, and returns null if the index has none yet.  Unlike usable_status(),
 * it never reads the tree or writes.
 */
Datum
furrow_index_fits_types(PG_FUNCTION_ARGS)
{
	Oid oid = PG_GETARG_OID(0);
	Oid table = IndexGetRelation(oid, true);

	if (!OidIsValid(table))
		not_a_furrow_index(oid);
	if (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		!has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(table));

	Relation index = open_index(oid, table);
	MetaData meta = page_read_meta(index);
	uint32 wanted = types_composites(index, meta.hash_columns).fingerprint;

	index_close(index, AccessShareLock);
	if (wanted != FINGERPRINT_NONE && meta.fingerprint == FINGERPRINT_NONE)
		PG_RETURN_NULL();
	PG_RETURN_BOOL(wanted == FINGERPRINT_NONE || wanted == meta.fingerprint);
}
