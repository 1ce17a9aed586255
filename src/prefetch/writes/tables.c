/*
 * tables.c
 *	  What a backend keeps about the tables whose changes it foresees.
 *
 * The descriptions point into the relcache, but hold no lock and no reference
 * between steps.  They stay true until a relation is invalidated, and then all of
 * them go, at the start of the next pass.  Until then no table can be opened.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tableam.h"
#include "catalog/catalog.h"
#include "catalog/partition.h"
#include "catalog/pg_partitioned_table.h"
#include "catalog/pg_proc.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "prefetch/index/scout.h"
#include "prefetch/core/invalidations.h"
#include "prefetch/writes/tables.h"
#include "readahead/readahead.h"
#include "readahead/residence.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/partcache.h"
#include "utils/syscache.h"

/*
 * With this many tables described, all descriptions are dropped.  Each takes some
 * tens of kilobytes, about as much as the table's relcache entries.
 */
#define MAX_TABLES 4096

typedef struct TableEntry
{
	Oid relid;
	WriteTable *table; /* NULL if an error has kept it from being described */
} TableEntry;

static MemoryContext tables_context;
static HTAB *tables;
static uint64 tables_age; /* invalidations_seen() when the hash table was made */

/*
 * Starts a pass, and drops all descriptions if a relation has been invalidated or
 * there are too many.  Call it before anything else in each pass.  No WriteTable of
 * an earlier pass may be used afterwards.
 */
void
write_pass_begin(WriteForecast *forecast)
{
	forecast->searches = 0;
	if (tables != NULL && tables_age == invalidations_seen() &&
		hash_get_num_entries(tables) < MAX_TABLES)
		return;

	tables = NULL;
	if (tables_context == NULL)
		tables_context =
			AllocSetContextCreate(TopMemoryContext, "pg_furrow tables", ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(tables_context);

	HASHCTL layout = {
		.keysize = sizeof(Oid), .entrysize = sizeof(TableEntry), .hcxt = tables_context};

	tables_age = invalidations_seen();
	tables = hash_create("pg_furrow tables", 16, &layout, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

/* Takes a set as pull_varattnos() makes it, and returns the numbers of the user columns in it. */
static Bitmapset *
user_columns(const Bitmapset *offset_columns)
{
	Bitmapset *columns = NULL;

	for (int i = -FirstLowInvalidHeapAttributeNumber;
		 (i = bms_next_member(offset_columns, i)) >= 0;)
		columns = bms_add_member(columns, i + FirstLowInvalidHeapAttributeNumber);
	return columns;
}

static bool
is_forbidden(Oid function, void *context)
{
	return !compat_may_execute(function);
}

/* Does the expression call a function on which the user lacks EXECUTE? */
static bool
calls_forbidden_function(Node *node, void *context)
{
	return node != NULL && (check_functions_in_node(node, is_forbidden, NULL) ||
							expression_tree_walker(node, calls_forbidden_function, NULL));
}

/*
 * Returns true if an expression may be planned and run early: it calls only functions
 * that are safe for that, and that the user may execute.  Compiling it would raise an
 * error for a missing privilege, which the statement itself might never need.
 *
 * The expression must come from stored_expr().  The relcache gives it with its
 * constants folded, which can run a user's function.
 */
static bool
may_compile(Node *expr)
{
	fix_opfuncids(expr);
	return early_expr_is_possible((Expr *) expr) && !calls_forbidden_function(expr, NULL);
}

/*
 * Reads an expression from a pg_node_tree column of a catalog row, without folding
 * its constants.  Returns NULL if the column is null.
 */
static Node *
stored_expr(int cache, Oid key, AttrNumber column)
{
	HeapTuple tuple = SearchSysCache1(cache, ObjectIdGetDatum(key));
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", key);

	Datum value = SysCacheGetAttr(cache, tuple, column, &isnull);
	Node *expr = isnull ? NULL : stringToNode(TextDatumGetCString(value));

	ReleaseSysCache(tuple);
	return expr;
}

/* Describes an expression over a table's columns, and compiles it if may_compile() allows. */
static TableExpr *
describe_expr(Node *expr)
{
	TableExpr *result = palloc0(sizeof(TableExpr));
	Bitmapset *inputs = NULL;

	pull_varattnos(expr, 1, &inputs);
	result->inputs = user_columns(inputs);
	result->is_varlena = get_typlen(exprType(expr)) == -1;
	if (may_compile(expr))
		result->expr = early_expr_begin(expression_planner((Expr *) expr), NULL);
	return result;
}

/*
 * Describes one column of an index or a partition key.  As in the catalogs, a column
 * number of 0 stands for an expression, which is then taken off the front of *exprs.
 */
static TableExpr *
describe_key(TupleDesc desc, AttrNumber column, List **exprs)
{
	if (column == InvalidAttrNumber)
	{
		Node *expr = linitial(*exprs);

		*exprs = list_delete_first(*exprs);
		return describe_expr(expr);
	}

	TableExpr *result = palloc0(sizeof(TableExpr));

	result->column = column;
	result->is_varlena = TupleDescAttr(desc, column - 1)->attlen == -1;
	return result;
}

/*
 * Returns true if we can predict where an entry goes in this index: it is a B-tree,
 * hash or furrow index that receives inserts, and whose operator classes may be
 * called early.
 */
static bool
can_follow(Relation index)
{
	IndexScanDescData no_keys = {.indexRelation = index};

	return (index->rd_rel->relam == BTREE_AM_OID || index->rd_rel->relam == HASH_AM_OID ||
			index_is_furrow(index)) &&
		   index->rd_index->indisready && readahead_possible(index) && scout_can_trust(&no_keys);
}

/*
 * Describes an open index.  Returns NULL if can_follow() refuses it, or if its
 * expressions or predicate may not run early.
 */
static WriteIndex *
describe_index(const WriteTable *table, Relation rel)
{
	List *exprs = (List *) stored_expr(INDEXRELID, RelationGetRelid(rel), Anum_pg_index_indexprs);
	Node *predicate = stored_expr(INDEXRELID, RelationGetRelid(rel), Anum_pg_index_indpred);

	if (!may_compile((Node *) list_make2(exprs, predicate)) || !can_follow(rel))
		return NULL;

	WriteIndex *index = palloc0(sizeof(WriteIndex));

	index->relid = RelationGetRelid(rel);
	index->lineage = lcons_oid(
		index->relid, rel->rd_rel->relispartition ? get_partition_ancestors(index->relid) : NIL);
	index->file.index = rel;
	index->is_unique = rel->rd_index->indisunique;
	index->is_valid = rel->rd_index->indisvalid;
	index->nkeys = IndexRelationGetNumberOfKeyAttributes(rel);
	for (int i = 0; i < index->nkeys; i++)
		index->keys[i] = describe_key(table->desc, rel->rd_index->indkey.values[i], &exprs);
	if (predicate != NULL)
		index->predicate = describe_expr(predicate);
	return index;
}

/*
 * Describes the columns of a partition key.  Returns NULL if one of its expressions
 * or support functions may not run early.
 */
static TableExpr **
describe_partition_keys(const WriteTable *table)
{
	List *exprs = (List *) stored_expr(PARTRELID, RelationGetRelid(table->rel),
									   Anum_pg_partitioned_table_partexprs);

	if (!may_compile((Node *) exprs))
		return NULL;

	PartitionKey key = RelationGetPartitionKey(table->rel);
	TableExpr **keys = palloc(sizeof(TableExpr *) * key->partnatts);

	for (int i = 0; i < key->partnatts; i++)
	{
		if (!scout_can_call(key->partsupfunc[i].fn_oid, key->parttypid[i]))
			return NULL;
		keys[i] = describe_key(table->desc, key->partattrs[i], &exprs);
	}
	return keys;
}

/*
 * Opens all the table's indexes for this step, and appends them to *indexes.  Returns
 * false if one cannot be locked without waiting.
 */
static bool
open_indexes(WriteForecast *forecast, Relation table, List **indexes)
{
	ListCell *cell;

	foreach(cell, RelationGetIndexList(table))
	{
		invalidations_watch(lfirst_oid(cell));
		*indexes = lappend(*indexes, brief_open(forecast->locks, lfirst_oid(cell)));
		if (llast(*indexes) == NULL)
			return false;
	}
	return true;
}

/* Makes the description of a table in tables_context.  It and its "indexes" must be open. */
static WriteTable *
describe_table(Relation rel, const List *indexes)
{
	MemoryContext caller = MemoryContextSwitchTo(tables_context);
	WriteTable *table = palloc0(sizeof(WriteTable));
	ListCell *cell;

	table->rel = rel;
	table->desc = CreateTupleDescCopyConstr(RelationGetDescr(rel));
	table->generated = palloc0(sizeof(TableExpr *) * table->desc->natts);
	if (write_table_is_partitioned(table))
		table->partition_keys = describe_partition_keys(table);
	else
		table->indexed_columns = user_columns(compat_hot_blocking_columns(rel));
	foreach(cell, indexes)
	{
		WriteIndex *index = describe_index(table, lfirst(cell));

		if (index != NULL)
			table->indexes = lappend(table->indexes, index);
	}
	MemoryContextSwitchTo(caller);
	return table;
}

/*
 * Opens a table for this step, without waiting for a lock, and returns its
 * description.  Returns NULL if it or an index is locked, if a relation has been
 * invalidated during this pass, or if we never read ahead for such a table: a
 * catalog, a temporary table, or one that is neither a heap nor partitioned.
 */
WriteTable *
write_table_open(WriteForecast *forecast, Oid relid)
{
	Relation rel = brief_open(forecast->locks, relid);

	if (rel == NULL || tables_age != invalidations_seen())
		return NULL;

	bool partitioned = rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;

	if (IsCatalogRelation(rel) || RelationUsesLocalBuffers(rel) ||
		(!partitioned &&
		 (rel->rd_tableam != GetHeapamTableAmRoutine() || !readahead_possible(rel))))
		return NULL;

	bool found;
	TableEntry *entry = hash_search(tables, &relid, HASH_ENTER, &found);
	List *indexes = NIL;

	if (!found)
		entry->table = NULL;
	if (entry->table == NULL)
	{
		invalidations_watch(relid);
		if (partitioned || open_indexes(forecast, rel, &indexes))
			entry->table = describe_table(rel, indexes);
	}
	return entry->table != NULL && entry->table->rel == rel ? entry->table : NULL;
}

/*
 * Opens an index for this step.  Its table must have been opened in this pass.
 * Returns false if it cannot be locked without waiting, or if its description is out
 * of date.
 */
bool
write_index_open(WriteForecast *forecast, const WriteIndex *index)
{
	return brief_open(forecast->locks, index->relid) == index->file.index &&
		   tables_age == invalidations_seen();
}

/* Returns the expression of a stored generated column, and describes it at the first call. */
const TableExpr *
write_table_generated(WriteTable *table, AttrNumber column)
{
	if (table->generated[column - 1] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(tables_context);

		table->generated[column - 1] = describe_expr(build_column_default(table->rel, column));
		MemoryContextSwitchTo(caller);
	}
	return table->generated[column - 1];
}

/*
 * Returns true if the block is in the buffer pool.  Otherwise names it to the
 * forecast's caller, as "awaited" if another pass should follow once it has arrived.
 */
bool
write_block_is_present(WriteForecast *forecast, Relation rel, BlockNumber block, bool awaited)
{
	if (residence_of(rel, block) == BLOCK_PRESENT)
		return true;
	forecast->name(forecast->arg, rel, block, awaited);
	return false;
}
