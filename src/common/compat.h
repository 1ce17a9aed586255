/*
 * compat.h
 *	  Every difference between the supported versions of PostgreSQL.
 *
 * Other files test the HAVE_ macros below and never PG_VERSION_NUM.
 */
#ifndef FURROW_COMPAT_H
#define FURROW_COMPAT_H

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "pg_furrow supports PostgreSQL 15 to 18"
#endif

#include "access/genam.h"
#include "access/nbtree.h"
#include "access/xloginsert.h"
#include "common/relpath.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "nodes/tidbitmap.h"
#include "parser/parse_relation.h"
#include "pgstat.h"
#include "storage/buf_internals.h"
#include "storage/fd.h"
#include "storage/lmgr.h"
#include "storage/smgr.h"
#include "utils/guc_tables.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif
#if PG_VERSION_NUM >= 180000
#include "storage/aio.h"
#include "storage/io_worker.h"
#endif

/* Reads into the buffer pool can run in the background. */
#define HAVE_AIO (PG_VERSION_NUM >= 180000)

/* Extensions can add lines to a node in EXPLAIN. */
#define HAVE_EXPLAIN_NODE_HOOK (PG_VERSION_NUM >= 180000)

/* A bitmap heap scan leaves its blocks to the table's access method, which uses a read stream. */
#define HAVE_BITMAP_READ_STREAM (PG_VERSION_NUM >= 180000)

/* smgrprefetch() takes a range of blocks. */
#define HAVE_RANGE_ADVICE (PG_VERSION_NUM >= 170000)

/*
 * B-tree scans with arrays always return entries in index order.  Before,
 * they make one pass for each combination of elements.
 */
#define HAVE_BTREE_ORDERED_ARRAYS (PG_VERSION_NUM >= 170000)

/* Upserts and foreign keys work with a unique index that is not a B-tree. */
#define HAVE_OTHER_UNIQUE_METHODS (PG_VERSION_NUM >= 180000)

/*
 * 15.0 has only the names on the right.  Later releases of 15 keep them, so a
 * library that is built against any 15 loads into every other.
 */
#if PG_VERSION_NUM < 160000
#define InitMaterializedSRF SetSingleFuncCall
#endif
#if PG_VERSION_NUM == 150000
#define MAT_SRF_USE_EXPECTED_DESC SRF_SINGLE_USE_EXPECTED
#endif

/* libpq/auth.h has this, but needs the headers of Kerberos, which the server's do not bring. */
struct Port;
typedef void (*ClientAuthentication_hook_type)(struct Port *, int);
extern PGDLLIMPORT ClientAuthentication_hook_type ClientAuthentication_hook;

/* The server has this setting before it declares it in a header. */
#if PG_VERSION_NUM < 180000
extern bool ignore_checksum_failure;
#endif

#if PG_VERSION_NUM >= 160000
#define compat_direct_io() ((io_direct_flags & IO_DIRECT_DATA) != 0)
#define compat_init_buffer_tag(tag, rel, block)                                                    \
	InitBufferTag(&(tag), &(rel)->rd_locator, MAIN_FORKNUM, block)
#define compat_relation_path(rel) relpathbackend((rel)->rd_locator, (rel)->rd_backend, MAIN_FORKNUM)
#define compat_stat_scans(info) ((info)->counts.numscans)
#else
#define compat_direct_io() false
#define compat_init_buffer_tag(tag, rel, block)                                                    \
	INIT_BUFFERTAG(tag, (rel)->rd_node, MAIN_FORKNUM, block)
#define compat_relation_path(rel) relpathbackend((rel)->rd_node, (rel)->rd_backend, MAIN_FORKNUM)
#define compat_stat_scans(info) ((info)->t_counts.t_numscans)
#endif

/* Can an index method raise "snapshot too old" for a page that it reads? */
#if PG_VERSION_NUM >= 170000
#define compat_snapshots_expire() false
#else
#define compat_snapshots_expire() (old_snapshot_threshold >= 0)
#endif

/* Of a sequential scan.  InvalidBlockNumber once its read stream has come to the end. */
#if PG_VERSION_NUM >= 170000
#define compat_last_block_asked_for(heap) ((heap)->rs_prefetch_block)
#else
#define compat_last_block_asked_for(heap) ((heap)->rs_cblock)
#endif

#if PG_VERSION_NUM >= 180000
#define compat_setop_operators(plan) ((plan)->cmpOperators)
#else
#define compat_setop_operators(plan) ((plan)->dupOperators)
#endif

/* The PartitionPruneStates that a statement shares with its rechecks of updated rows */
#if PG_VERSION_NUM >= 180000
#define compat_shared_prune_states(estate) ((estate)->es_part_prune_states)
#else
#define compat_shared_prune_states(estate) NIL
#endif

/* "instrument" is not evaluated before 18, so it may name a field that is new there. */
#if PG_VERSION_NUM >= 180000
#define compat_index_beginscan(heap, index, snapshot, instrument, nkeys, norderbys)                \
	index_beginscan(heap, index, snapshot, instrument, nkeys, norderbys)
#else
#define compat_index_beginscan(heap, index, snapshot, instrument, nkeys, norderbys)                \
	index_beginscan(heap, index, snapshot, nkeys, norderbys)
#endif

/* From 16 on, a DISTINCT aggregate over sorted input remembers its last value. */
#if PG_VERSION_NUM >= 160000
#define compat_forget_distinct_value(transition) ((transition)->haslast = false)
#else
#define compat_forget_distinct_value(transition) ((void) (transition))
#endif

#if PG_VERSION_NUM >= 160000
#define compat_btree_root(index) _bt_getroot(index, NULL, BT_READ)
#else
#define compat_btree_root(index) _bt_getroot(index, BT_READ)
#endif

/* The keys of a running B-tree scan that BTArrayKeyInfo.scan_key counts in. */
static inline ScanKey
compat_btree_keys(IndexScanDesc scan, int *nkeys)
{
	BTScanOpaque so = scan->opaque;

#if PG_VERSION_NUM < 170000
	if (so->arrayKeyData != NULL)
	{
		*nkeys = scan->numberOfKeys;
		return so->arrayKeyData;
	}
#endif
	*nkeys = so->numberOfKeys;
	return so->keyData;
}

/*
 * Is this a skip array, which stands for every value of its column?  If so,
 * also gives its bounds, either of which may be NULL, and whether it has a null.
 */
static inline bool
compat_btree_skip_array(const BTArrayKeyInfo *array, ScanKey bounds[2], bool *has_null)
{
#if PG_VERSION_NUM >= 180000
	/* In other arrays these fields are not set. */
	if (array->num_elems < 0)
	{
		bounds[0] = array->low_compare;
		bounds[1] = array->high_compare;
		*has_null = array->null_elem;
		return true;
	}
#endif
	bounds[0] = bounds[1] = NULL;
	*has_null = false;
	return false;
}

/* Returns a new block, pinned and not locked. */
static inline Buffer
compat_extend_file(Relation rel)
{
#if PG_VERSION_NUM >= 160000
	return ExtendBufferedRel(BMR_REL(rel), MAIN_FORKNUM, NULL, 0);
#else
	LockRelationForExtension(rel, ExclusiveLock);
	Buffer buffer = ReadBuffer(rel, P_NEW);
	UnlockRelationForExtension(rel, ExclusiveLock);
	return buffer;
#endif
}

#if PG_VERSION_NUM >= 170000
#include "storage/bulk_write.h"
#else
/* As much of the bulk writer of 17 as a build needs: one page at a time, past the buffer pool. */
#if PG_VERSION_NUM >= 160000
typedef PGIOAlignedBlock *BulkWriteBuffer;
#define compat_alloc_page() palloc_aligned(BLCKSZ, PG_IO_ALIGN_SIZE, MCXT_ALLOC_ZERO)
#define compat_file_locator(rel) (&(rel)->rd_locator)
#else
typedef PGAlignedBlock *BulkWriteBuffer;
#define compat_alloc_page() palloc0(BLCKSZ)
#define compat_file_locator(rel) (&(rel)->rd_node)
#endif

typedef struct BulkWriteState
{
	Relation rel;
	ForkNumber fork;
	BlockNumber nblocks;
	BulkWriteBuffer page;
	BulkWriteBuffer zeros;
} BulkWriteState;

#define smgr_bulk_get_buf(writer) ((writer)->page)

static inline BulkWriteState *
smgr_bulk_start_rel(Relation rel, ForkNumber fork)
{
	BulkWriteState *writer = palloc(sizeof(BulkWriteState));

	*writer = (BulkWriteState){rel, fork, 0, compat_alloc_page(), compat_alloc_page()};
	return writer;
}

static inline void
smgr_bulk_write(BulkWriteState *writer, BlockNumber block, BulkWriteBuffer page, bool standard)
{
	Relation rel = writer->rel;

	if (RelationNeedsWAL(rel) || writer->fork == INIT_FORKNUM)
		log_newpage(compat_file_locator(rel), writer->fork, block, page->data, standard);
	PageSetChecksumInplace(page->data, block);

	if (block < writer->nblocks)
		smgrwrite(RelationGetSmgr(rel), writer->fork, block, page->data, true);
	for (; writer->nblocks <= block; writer->nblocks++)
		smgrextend(RelationGetSmgr(rel), writer->fork, writer->nblocks,
				   (writer->nblocks == block ? page : writer->zeros)->data, true);
}

/* No checkpoint knows of these writes. */
static inline void
smgr_bulk_finish(BulkWriteState *writer)
{
	if (!RelationUsesLocalBuffers(writer->rel))
		smgrimmedsync(RelationGetSmgr(writer->rel), writer->fork);
}
#endif

#if PG_VERSION_NUM >= 160000
#define compat_filenode(rel) ((rel)->rd_locator.relNumber)
#define compat_tablespace(rel) ((rel)->rd_locator.spcOid)
#define compat_assume_new_file(rel) RelationAssumeNewRelfilelocator(rel)
#define compat_may_execute(oid)                                                                    \
	(object_aclcheck(ProcedureRelationId, oid, GetUserId(), ACL_EXECUTE) == ACLCHECK_OK)
#define compat_owns_relation(oid) object_ownercheck(RelationRelationId, oid, GetUserId())
#define compat_expression_pathkey(root, expr, op, rels)                                            \
	build_expression_pathkey(root, expr, op, rels, false)
#define compat_fill_reuse_record(record, index, table, horizon)                                    \
	((record)->locator = (index)->rd_locator, (record)->snapshotConflictHorizon = (horizon),       \
	 (record)->isCatalogRel = RelationIsAccessibleInLogicalDecoding(table))
#else
#define compat_filenode(rel) ((rel)->rd_node.relNode)
#define compat_tablespace(rel) ((rel)->rd_node.spcNode)
#define compat_assume_new_file(rel) RelationAssumeNewRelfilenode(rel)
#define compat_may_execute(oid) (pg_proc_aclcheck(oid, GetUserId(), ACL_EXECUTE) == ACLCHECK_OK)
#define compat_owns_relation(oid) pg_class_ownercheck(oid, GetUserId())
#define compat_expression_pathkey(root, expr, op, rels)                                            \
	build_expression_pathkey(root, expr, NULL, op, rels, false)
#define compat_fill_reuse_record(record, index, table, horizon)                                    \
	((record)->node = (index)->rd_node, (record)->latestRemovedFullXid = (horizon))
#endif

#if PG_VERSION_NUM >= 170000
#define compat_array_length(root, array) estimate_array_length(root, array)
#define compat_restrict_search_path() RestrictSearchPath()
#define compat_wait_event(name) WaitEventExtensionNew(name)
#define compat_test_for_old_snapshot(snapshot, rel, page) ((void) 0)
#else
#define compat_array_length(root, array) estimate_array_length(array)
#define compat_restrict_search_path() ((void) 0)
#define compat_wait_event(name) PG_WAIT_EXTENSION
#define compat_test_for_old_snapshot(snapshot, rel, page) TestForOldSnapshot(snapshot, rel, page)
#endif

#if PG_VERSION_NUM >= 180000
#define compat_noreturn pg_noreturn
#define compat_vacuum_delay_point() vacuum_delay_point(false)
#define compat_count_index_search(scan)                                                            \
	((scan)->instrument != NULL ? (void) (scan)->instrument->nsearches++ : (void) 0)
#else
#define compat_noreturn pg_attribute_noreturn()
#define compat_vacuum_delay_point() vacuum_delay_point()
#define compat_count_index_search(scan) ((void) 0)
#endif

/* The path of the main fork of a file that lies beside the relation's own. */
#if PG_VERSION_NUM >= 180000
#define compat_sibling_path(rel, filenode)                                                         \
	pstrdup(GetRelationPath(MyDatabaseId, compat_tablespace(rel), filenode, (rel)->rd_backend,     \
							MAIN_FORKNUM)                                                          \
				.str)
#else
#define compat_sibling_path(rel, filenode)                                                         \
	GetRelationPath(MyDatabaseId, compat_tablespace(rel), filenode, (rel)->rd_backend, MAIN_FORKNUM)
#endif

/* Given effective_io_concurrency.  Before 18, that counts the blocks beside the one being read. */
#if PG_VERSION_NUM >= 180000
#define compat_bitmap_reads_in_flight(setting)                                                     \
	Max(io_method == IOMETHOD_WORKER ? Min(setting, io_workers) : (setting), 1)
#else
#define compat_bitmap_reads_in_flight(setting) ((setting) + 1)
#endif

/* May the scan leave out all-visible blocks?  The early minor releases of 15 to 17 would. */
#if PG_VERSION_NUM >= 170000
#define compat_bitmap_skips_blocks(node) false
#else
#define compat_bitmap_skips_blocks(node) ((node)->can_skip_fetch)
#endif

/* A scan that is begun this way does not. */
#if PG_VERSION_NUM / 10000 == 17
#define compat_beginscan_bitmap(table, snapshot) table_beginscan_bm(table, snapshot, 0, NULL, true)
#else
#define compat_beginscan_bitmap(table, snapshot) table_beginscan_bm(table, snapshot, 0, NULL)
#endif

/* An iterator of one's own over a bitmap that a scan is iterating over. */
typedef struct CompatBitmapIterator
{
	dsa_area *area; /* NULL unless the bitmap is shared */
	dsa_pointer shared_state;
#if PG_VERSION_NUM >= 180000
	TBMIterator iterator;
#else
	TBMIterator *local;
	TBMSharedIterator *shared;
#endif
} CompatBitmapIterator;

static inline void
compat_bitmap_begin(CompatBitmapIterator *iterator, TIDBitmap *bitmap, dsa_area *area)
{
	iterator->area = area;
	iterator->shared_state = area != NULL ? tbm_prepare_shared_iterate(bitmap) : InvalidDsaPointer;
#if PG_VERSION_NUM >= 180000
	iterator->iterator = tbm_begin_iterate(bitmap, area, iterator->shared_state);
#else
	iterator->local = area != NULL ? NULL : tbm_begin_iterate(bitmap);
	iterator->shared =
		area != NULL ? tbm_attach_shared_iterate(area, iterator->shared_state) : NULL;
#endif
}

/* "noffsets" becomes 0 for a lossy page, or if "offsets" is NULL.  Returns false at the end. */
static inline bool
compat_bitmap_next(CompatBitmapIterator *iterator, BlockNumber *block, OffsetNumber *offsets,
				   int *noffsets)
{
#if PG_VERSION_NUM >= 180000
	TBMIterateResult page;

	if (!tbm_iterate(&iterator->iterator, &page))
		return false;
	*block = page.blockno;
	*noffsets = offsets == NULL || page.lossy
					? 0
					: tbm_extract_page_tuple(&page, offsets, MaxHeapTuplesPerPage);
#else
	TBMIterateResult *page = iterator->area != NULL ? tbm_shared_iterate(iterator->shared)
													: tbm_iterate(iterator->local);

	if (page == NULL)
		return false;
	*block = page->blockno;
	*noffsets = offsets == NULL ? 0 : Max(page->ntuples, 0);
	for (int i = 0; i < *noffsets; i++)
		offsets[i] = page->offsets[i];
#endif
	return true;
}

static inline void
compat_bitmap_end(CompatBitmapIterator *iterator)
{
#if PG_VERSION_NUM >= 180000
	tbm_end_iterate(&iterator->iterator);
#else
	if (iterator->area != NULL)
		tbm_end_shared_iterate(iterator->shared);
	else
		tbm_end_iterate(iterator->local);
#endif
	if (iterator->area != NULL)
		tbm_free_shared_area(iterator->area, iterator->shared_state);
}

/* Gives an executor state a range table of one entry, and says which of its columns are set. */
static inline void
compat_init_range_table(EState *estate, RangeTblEntry *entry, Bitmapset *updated_columns)
{
#if PG_VERSION_NUM >= 160000
	List *permissions = NIL;

	addRTEPermissionInfo(&permissions, entry)->updatedCols = updated_columns;
#if PG_VERSION_NUM >= 180000
	ExecInitRangeTable(estate, list_make1(entry), permissions, bms_make_singleton(1));
#else
	ExecInitRangeTable(estate, list_make1(entry), permissions);
#endif
#else
	entry->updatedCols = updated_columns;
	ExecInitRangeTable(estate, list_make1(entry));
#endif
}

/* From 16, an update that is HOT may still need entries in summarizing indexes. */
#if PG_VERSION_NUM >= 160000
#define CompatUpdateIndexes TU_UpdateIndexes
#define compat_only_summarizing(indexes) ((indexes) == TU_Summarizing)
#define compat_insert_index_tuples(result, slot, estate, only_summarizing)                         \
	ExecInsertIndexTuples(result, slot, estate, false, false, NULL, NIL, only_summarizing)
#else
#define CompatUpdateIndexes bool
#define compat_only_summarizing(indexes) false
#define compat_insert_index_tuples(result, slot, estate, only_summarizing)                         \
	ExecInsertIndexTuples(result, slot, estate, false, false, NULL, NIL)
#endif

/* The two steps of INSERT ... ON CONFLICT that use the arbiter indexes */
#if PG_VERSION_NUM >= 180000
#define compat_check_index_constraints(result, slot, estate, conflict, arbiters)                   \
	ExecCheckIndexConstraints(result, slot, estate, conflict, &(ItemPointerData){0}, arbiters)
#else
#define compat_check_index_constraints(result, slot, estate, conflict, arbiters)                   \
	ExecCheckIndexConstraints(result, slot, estate, conflict, arbiters)
#endif
#if PG_VERSION_NUM >= 160000
#define compat_insert_index_tuples_on_conflict(result, slot, estate, conflict, arbiters)           \
	ExecInsertIndexTuples(result, slot, estate, false, true, conflict, arbiters, false)
#else
#define compat_insert_index_tuples_on_conflict(result, slot, estate, conflict, arbiters)           \
	ExecInsertIndexTuples(result, slot, estate, false, true, conflict, arbiters)
#endif

/* The columns whose change keeps an update from being HOT */
#if PG_VERSION_NUM >= 160000
#define compat_hot_blocking_columns(rel)                                                           \
	RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_HOT_BLOCKING)
#else
#define compat_hot_blocking_columns(rel) RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_ALL)
#endif

/* The lists that go with a ModifyTableState's first result relation, which 18 may have pruned. */
#if PG_VERSION_NUM >= 180000
#define compat_update_columns(node) ((List *) linitial((node)->mt_updateColnosLists))
#define compat_merge_actions(node) ((List *) linitial((node)->mt_mergeActionLists))
#else
#define compat_update_columns(node)                                                                \
	((List *) linitial(((ModifyTable *) (node)->ps.plan)->updateColnosLists))
#define compat_merge_actions(node)                                                                 \
	((List *) linitial(((ModifyTable *) (node)->ps.plan)->mergeActionLists))
#endif

/* From 17, MERGE has actions for the target's rows that match nothing, and a condition to tell them
 * by. */
#if PG_VERSION_NUM >= 170000
#define compat_action_has_target(action) ((action)->matchKind != MERGE_WHEN_NOT_MATCHED_BY_TARGET)
#define compat_action_has_source(action) ((action)->matchKind != MERGE_WHEN_NOT_MATCHED_BY_SOURCE)
#else
#define compat_action_has_target(action) ((action)->matched)
#define compat_action_has_source(action) true
#endif
#if PG_VERSION_NUM >= 180000
#define compat_merge_condition(node) ((List *) linitial((node)->mt_mergeJoinConditions))
#elif PG_VERSION_NUM >= 170000
#define compat_merge_condition(node)                                                               \
	((List *) linitial(((ModifyTable *) (node)->ps.plan)->mergeJoinConditions))
#else
#define compat_merge_condition(node) NIL
#endif

/* Where a CopyFromState has the expression of its default number "i" */
#if PG_VERSION_NUM >= 160000
#define compat_copy_default(copy, i) ((copy)->defexprs[(copy)->defmap[i]])
#else
#define compat_copy_default(copy, i) ((copy)->defexprs[i])
#endif

/* How copyfrom.c's private CopyMultiInsertBuffer begins, in every supported version */
typedef struct CompatCopyBuffer
{
	TupleTableSlot *slots[1000];
	ResultRelInfo *result;
} CompatCopyBuffer;

/* The record of a setting that exists */
static inline struct config_generic *
compat_find_setting(const char *name)
{
#if PG_VERSION_NUM >= 160000
	return find_option(name, false, false, ERROR);
#else
	struct config_generic **setting = get_guc_variables();

	while (strcmp((*setting)->name, name) != 0)
		setting++;
	return *setting;
#endif
}

#endif /* FURROW_COMPAT_H */
