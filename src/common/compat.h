/*
 * compat.h
 *	  Every difference between the supported versions of PostgreSQL.
 *
 * Other files test the HAVE_ macros below and never PG_VERSION_NUM.
 */
#ifndef FURROW_COMPAT_H
#define FURROW_COMPAT_H

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 200000
#error "pg_furrow supports PostgreSQL 15 to 19"
#endif

#include "access/genam.h"
#include "access/nbtree.h"
#include "access/relscan.h"
#include "access/tableam.h"
#include "access/xloginsert.h"
#include "common/relpath.h"
#include "executor/executor.h"
#include "executor/instrument.h"
#include "funcapi.h"
#include "miscadmin.h"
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
#if PG_VERSION_NUM >= 190000
#include "nodes/miscnodes.h"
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

/* A backward B-tree scan returns a posting list's rows backward too. */
#define HAVE_BTREE_BACKWARD_POSTINGS (PG_VERSION_NUM >= 190000)

/* Upserts and foreign keys work with a unique index that is not a B-tree. */
#define HAVE_OTHER_UNIQUE_METHODS (PG_VERSION_NUM >= 180000)

/* The planner calls build_simple_rel_hook, and no longer get_relation_info_hook. */
#define HAVE_SIMPLE_REL_HOOK (PG_VERSION_NUM >= 190000)

/* The check of a foreign key may search the parent's index itself, without a query. */
#define HAVE_DIRECT_KEY_CHECKS (PG_VERSION_NUM >= 190000)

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

/*
 * From 19, a scan has options: whether it may mark pages all-visible, and whether it
 * counts its I/O for EXPLAIN.  A scan that we begin for a node gets what the node would give it.
 */
#if PG_VERSION_NUM >= 190000
#define compat_read_only_option(node) (ScanRelIsReadOnly(node) ? SO_HINT_REL_READ_ONLY : SO_NONE)
#define compat_scan_options(node)                                                                  \
	(compat_read_only_option(node) |                                                               \
	 ((node)->ps.state->es_instrument & INSTRUMENT_IO ? SO_SCAN_INSTRUMENT : SO_NONE))
#define compat_beginscan(table, snapshot, options)                                                 \
	table_beginscan(table, snapshot, 0, NULL, options)
#define compat_index_fetch_begin(table) table_index_fetch_begin(table, SO_NONE)
#else
#define compat_scan_options(node) 0
#define compat_beginscan(table, snapshot, options) table_beginscan(table, snapshot, 0, NULL)
#define compat_index_fetch_begin(table) table_index_fetch_begin(table)
#endif

/* Makes the read stream of one heap scan count its I/O with that of another. */
#if PG_VERSION_NUM >= 190000
#define compat_share_io_counts(heap, with)                                                         \
	((with)->rs_base.rs_instrument != NULL                                                         \
		 ? read_stream_enable_stats((heap)->rs_read_stream, &(with)->rs_base.rs_instrument->io)    \
		 : (void) 0)
#else
#define compat_share_io_counts(heap, with) ((void) 0)
#endif

/* An index scan of our own, and one for a node, whose fields' names begin with "prefix". */
#if PG_VERSION_NUM >= 190000
#define compat_index_beginscan(heap, index, snapshot, nkeys)                                       \
	index_beginscan(heap, index, snapshot, NULL, nkeys, 0, SO_NONE)
#define compat_index_beginscan_for(node, prefix)                                                   \
	index_beginscan((node)->ss.ss_currentRelation, (node)->prefix##_RelationDesc,                  \
					(node)->ss.ps.state->es_snapshot, (node)->prefix##_Instrument,                 \
					(node)->prefix##_NumScanKeys, (node)->prefix##_NumOrderByKeys,                 \
					compat_read_only_option(&(node)->ss))
#elif PG_VERSION_NUM >= 180000
#define compat_index_beginscan(heap, index, snapshot, nkeys)                                       \
	index_beginscan(heap, index, snapshot, NULL, nkeys, 0)
#define compat_index_beginscan_for(node, prefix)                                                   \
	index_beginscan((node)->ss.ss_currentRelation, (node)->prefix##_RelationDesc,                  \
					(node)->ss.ps.state->es_snapshot, &(node)->prefix##_Instrument,                \
					(node)->prefix##_NumScanKeys, (node)->prefix##_NumOrderByKeys)
#else
#define compat_index_beginscan(heap, index, snapshot, nkeys)                                       \
	index_beginscan(heap, index, snapshot, nkeys, 0)
#define compat_index_beginscan_for(node, prefix)                                                   \
	index_beginscan((node)->ss.ss_currentRelation, (node)->prefix##_RelationDesc,                  \
					(node)->ss.ps.state->es_snapshot, (node)->prefix##_NumScanKeys,                \
					(node)->prefix##_NumOrderByKeys)
#endif

/*
 * Returns an open index's table of methods, for the caller to change.  The change
 * holds for this index in this backend, until its relcache entry is built anew.
 *
 * From 19, all indexes of a method share one constant table, so this gives the index
 * a copy.  Each call makes another, so call it only if there is something to change.
 */
static inline IndexAmRoutine *
compat_own_index_methods(Relation index)
{
#if PG_VERSION_NUM >= 190000
	IndexAmRoutine *methods = MemoryContextAlloc(index->rd_indexcxt, sizeof(IndexAmRoutine));

	*methods = *index->rd_indam;
	index->rd_indam = methods;
	return methods;
#else
	return index->rd_indam;
#endif
}

/* A table for our handler to fill in and return.  Before 19, the server copies and frees it. */
static inline IndexAmRoutine *
compat_handler_methods(void)
{
#if PG_VERSION_NUM >= 190000
	static IndexAmRoutine methods = {.type = T_IndexAmRoutine};

	return &methods;
#else
	return makeNode(IndexAmRoutine);
#endif
}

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
#define compat_copy_enforcement(to, check) ((to)->is_enforced = (check)->ccenforced)
#define compat_count_index_search(scan)                                                            \
	((scan)->instrument != NULL ? (void) (scan)->instrument->nsearches++ : (void) 0)
#else
#define compat_noreturn pg_attribute_noreturn()
#define compat_vacuum_delay_point() vacuum_delay_point()
#define compat_copy_enforcement(to, check) ((void) 0)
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

/* From 19, the server starts I/O workers as reads queue up, and this is the most that it will. */
#if PG_VERSION_NUM >= 190000
#define compat_io_workers() io_max_workers
#else
#define compat_io_workers() io_workers
#endif

/* Has StartReadBuffers() found the block being read already?  Before 19, it waits for that read. */
#if PG_VERSION_NUM >= 190000
#define compat_read_is_foreign(operation) ((operation)->foreign_io)
#else
#define compat_read_is_foreign(operation) false
#endif

/* The flags and counts of a buffer, which from 19 share 64 bits with its content lock */
#if PG_VERSION_NUM >= 190000
#define compat_buffer_state(descriptor) pg_atomic_read_u64(&(descriptor)->state)
#else
#define compat_buffer_state(descriptor) pg_atomic_read_u32(&(descriptor)->state)
#endif

/* The lock under which a test of visibility is sure to set a tuple's hint bits */
#if PG_VERSION_NUM >= 190000
#define COMPAT_LOCK_FOR_HINTS BUFFER_LOCK_EXCLUSIVE
#else
#define COMPAT_LOCK_FOR_HINTS BUFFER_LOCK_SHARE
#endif

/* Given effective_io_concurrency.  Before 18, that counts the blocks beside the one being read. */
#if PG_VERSION_NUM >= 180000
#define compat_bitmap_reads_in_flight(setting)                                                     \
	Max(io_method == IOMETHOD_WORKER ? Min(setting, compat_io_workers()) : (setting), 1)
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
#if PG_VERSION_NUM >= 190000
#define compat_beginscan_bitmap(table, snapshot, options)                                          \
	table_beginscan_bm(table, snapshot, 0, NULL, options)
#elif PG_VERSION_NUM / 10000 == 17
#define compat_beginscan_bitmap(table, snapshot, options)                                          \
	table_beginscan_bm(table, snapshot, 0, NULL, true)
#else
#define compat_beginscan_bitmap(table, snapshot, options)                                          \
	table_beginscan_bm(table, snapshot, 0, NULL)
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
#else
#define CompatUpdateIndexes bool
#define compat_only_summarizing(indexes) false
#endif
#if PG_VERSION_NUM >= 190000
#define compat_insert_index_tuples(result, slot, estate, only_summarizing)                         \
	ExecInsertIndexTuples(result, estate, (only_summarizing) ? EIIT_ONLY_SUMMARIZING : 0, slot,    \
						  NIL, NULL)
#elif PG_VERSION_NUM >= 160000
#define compat_insert_index_tuples(result, slot, estate, only_summarizing)                         \
	ExecInsertIndexTuples(result, slot, estate, false, false, NULL, NIL, only_summarizing)
#else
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
#if PG_VERSION_NUM >= 190000
#define compat_insert_index_tuples_on_conflict(result, slot, estate, conflict, arbiters)           \
	ExecInsertIndexTuples(result, estate, EIIT_NO_DUPE_ERROR, slot, arbiters, conflict)
#elif PG_VERSION_NUM >= 160000
#define compat_insert_index_tuples_on_conflict(result, slot, estate, conflict, arbiters)           \
	ExecInsertIndexTuples(result, slot, estate, false, true, conflict, arbiters, false)
#else
#define compat_insert_index_tuples_on_conflict(result, slot, estate, conflict, arbiters)           \
	ExecInsertIndexTuples(result, slot, estate, false, true, conflict, arbiters)
#endif

/* These wait for whoever has the row locked. */
#if PG_VERSION_NUM >= 190000
#define compat_tuple_update(table, old, slot, command, snapshot, failure, mode, indexes)           \
	table_tuple_update(table, old, slot, command, 0, snapshot, InvalidSnapshot, true, failure,     \
					   mode, indexes)
#define compat_tuple_delete(table, old, command, snapshot, failure)                                \
	table_tuple_delete(table, old, command, 0, snapshot, InvalidSnapshot, true, failure)
#else
#define compat_tuple_update(table, old, slot, command, snapshot, failure, mode, indexes)           \
	table_tuple_update(table, old, slot, command, snapshot, InvalidSnapshot, true, failure, mode,  \
					   indexes)
#define compat_tuple_delete(table, old, command, snapshot, failure)                                \
	table_tuple_delete(table, old, command, snapshot, InvalidSnapshot, true, failure, false)
#endif

/* The type of the options that a table's access method gets with a new row */
#if PG_VERSION_NUM >= 190000
typedef uint32 CompatInsertOptions;
#else
typedef int CompatInsertOptions;
#endif

#if PG_VERSION_NUM >= 190000
#define compat_xid_is_removable(horizon, xid) GlobalVisTestIsRemovableXid(horizon, xid, true)
#else
#define compat_xid_is_removable(horizon, xid) GlobalVisTestIsRemovableXid(horizon, xid)
#endif

/* Can the lock table outgrow its nominal size a little, into spare shared memory? */
#define COMPAT_LOCK_TABLE_GROWS (PG_VERSION_NUM < 190000)

/* Is the ModifyTable an UPDATE or a DELETE with FOR PORTION OF? */
#if PG_VERSION_NUM >= 190000
#define compat_changes_portion(plan) ((plan)->forPortionOf != NULL)
#else
#define compat_changes_portion(plan) false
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

/*
 * From 17, MERGE has actions for the target's rows that match nothing, and a condition to
 * tell them by.
 */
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

#if PG_VERSION_NUM >= 190000
#define compat_copy_is_binary(copy) ((copy)->opts.format == COPY_FORMAT_BINARY)
#define compat_copy_is_csv(copy) ((copy)->opts.format == COPY_FORMAT_CSV)
#else
#define compat_copy_is_binary(copy) ((copy)->opts.binary)
#define compat_copy_is_csv(copy) ((copy)->opts.csv_mode)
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

#if PG_VERSION_NUM >= 190000
#define compat_real_setting(setting) (&(setting)->_real)
#else
#define compat_real_setting(setting) ((struct config_real *) (setting))
#endif

/* The times and the buffer usage of a node that is instrumented */
#if PG_VERSION_NUM >= 190000
#define compat_node_usage(node) (&(node)->instrument->instr)
#else
#define compat_node_usage(node) ((node)->instrument)
#endif

/* From 19, a descriptor that has been filled in column by column needs this before it is used. */
#if PG_VERSION_NUM < 190000
#define TupleDescFinalize(desc) ((void) 0)
#endif

/*
 * Calls date2timestamp, date2timestamptz or timestamp2timestamptz in the form that
 * raises no error.  A result that is out of range becomes infinite.
 */
#if PG_VERSION_NUM >= 190000
#define compat_convert_time(function, value)                                                       \
	function##_safe(value, (Node *) &(ErrorSaveContext){.type = T_ErrorSaveContext})
#else
#define compat_convert_time(function, value) function##_opt_overflow(value, &(int){0})
#endif

/*
 * Releases an exclusive lock on a page that a caught error has left.  The caller
 * must have held no lock on any page, and no other lightweight lock.
 *
 * From 19 that is not a lightweight lock, and the server releases it only with the pin.
 * Nothing lists a backend's locks, so this goes through the whole pool.
 */
static inline void
compat_release_page_lock(void)
{
#if PG_VERSION_NUM >= 190000
	for (Buffer buffer = 1; buffer <= NBuffers; buffer++)
	{
		BufferDesc *descriptor = GetBufferDescriptor(buffer - 1);
		BufferTag tag = descriptor->tag;

		/* Only a pinned buffer can be asked about.  The tag of one that we hold cannot change. */
		if (!(compat_buffer_state(descriptor) & BM_LOCK_VAL_EXCLUSIVE) ||
			!ReadRecentBuffer(BufTagGetRelFileLocator(&tag), BufTagGetForkNum(&tag), tag.blockNum,
							  buffer))
			continue;
		if (BufferIsLockedByMe(buffer))
		{
			/* Unlocking lets interrupts through again, which the error has done already. */
			HOLD_INTERRUPTS();
			LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
		}
		ReleaseBuffer(buffer);
	}
#else
	LWLockReleaseAll();
#endif
}

#endif /* FURROW_COMPAT_H */
