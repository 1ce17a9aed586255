/*
 * probe.c
 *	  Tells which blocks the inner side of a nested loop will read for an outer row.
 *
 * We use only those of the inner scan's keys that need no computing: a column of
 * the outer row, a constant or a parameter.  Leaving out the others can only
 * make us find too much.
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "catalog/pg_type.h"
#include "common/compat.h"
#include "executor/executor.h"
#include "prefetch/btree_parent.h"
#include "prefetch/probe.h"
#include "prefetch/scout.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* Where a key's value comes from.  With neither, it is in the key. */
typedef struct KeySource
{
	AttrNumber outer_column;
	ExprState *parameter;
	bool toastable;
} KeySource;

struct Prober
{
	IndexScanDesc scan;
	ExprContext *expressions;
	MemoryContext scratch;
	int max_rows;

	int nkeys;
	ScanKey keys;
	KeySource *sources;

	IndexForecast *forecast; /* for a furrow index; the rest is for a B-tree */
	BTScanInsert target;
	int target_keys[INDEX_MAX_KEYS];
	BtreeFile file;
};

static PlanState *
table_scan(NestLoopState *join)
{
	PlanState *inner = innerPlanState(join);

	return IsA(inner, MemoizeState) ? outerPlanState(inner) : inner;
}

/* The node that searches an index for each of a join's probes, or NULL. */
PlanState *
probe_inner_scan(NestLoopState *join)
{
	PlanState *inner = table_scan(join);

	if (IsA(inner, BitmapHeapScanState) && IsA(outerPlanState(inner), BitmapIndexScanState))
		return outerPlanState(inner);
	return IsA(inner, IndexScanState) || IsA(inner, IndexOnlyScanState) ? inner : NULL;
}

/* The join must have such a node. */
Relation
probe_table(NestLoopState *join)
{
	return ((ScanState *) table_scan(join))->ss_currentRelation;
}

/* The three kinds of index scan keep the same things under different names. */
typedef struct IndexNode
{
	IndexScanDesc scan;
	ScanKey keys;
	IndexRuntimeKeyInfo *computed;
	int ncomputed;
} IndexNode;

#define INDEX_NODE(state, prefix)                                                                  \
	((IndexNode){(state)->prefix##_ScanDesc, (state)->prefix##_ScanKeys,                           \
				 (state)->prefix##_RuntimeKeys, (state)->prefix##_NumRuntimeKeys})

static IndexNode
index_node(PlanState *node)
{
	if (IsA(node, IndexScanState))
		return INDEX_NODE((IndexScanState *) node, iss);
	if (IsA(node, IndexOnlyScanState))
		return INDEX_NODE((IndexOnlyScanState *) node, ioss);
	return INDEX_NODE(castNode(BitmapIndexScanState, node), biss);
}

/* Its keys mean nothing until the node has run, and it may be NULL till then. */
IndexScanDesc
probe_scan_of(PlanState *node)
{
	return index_node(node).scan;
}

/* Returns false if the value would have to be computed. */
static bool
find_source(NestLoopState *join, const IndexRuntimeKeyInfo *key, KeySource *source)
{
	Expr *value = key->key_expr->expr;
	ListCell *cell;

	while (IsA(value, RelabelType))
		value = ((RelabelType *) value)->arg;
	if (!IsA(value, Param))
		return false;

	/* An anonymous record's fields can change their types, and then cannot be compared. */
	if (((Param *) value)->paramtype == RECORDOID || ((Param *) value)->paramtype == RECORDARRAYOID)
		return false;

	*source = (KeySource){.parameter = key->key_expr, .toastable = key->key_toastable};
	foreach(cell, ((NestLoop *) join->js.ps.plan)->nestParams)
	{
		NestLoopParam *passed = lfirst(cell);

		if (((Param *) value)->paramkind == PARAM_EXEC &&
			((Param *) value)->paramid == passed->paramno)
			source->outer_column = passed->paramval->varattno;
	}
	return true;
}

static void
choose_keys(Prober *prober, NestLoopState *join, PlanState *inner)
{
	IndexNode node = index_node(inner);

	prober->keys = palloc(sizeof(ScanKeyData) * prober->scan->numberOfKeys);
	prober->sources = palloc(sizeof(KeySource) * prober->scan->numberOfKeys);
	for (ScanKey key = node.keys; key < node.keys + prober->scan->numberOfKeys; key++)
	{
		KeySource source = {0};
		bool usable =
			!(key->sk_flags & (SK_ROW_HEADER | SK_SEARCHARRAY | SK_SEARCHNULL | SK_SEARCHNOTNULL));

		for (int i = 0; usable && i < node.ncomputed; i++)
		{
			if (node.computed[i].scan_key == key)
				usable = find_source(join, &node.computed[i], &source);
		}
		if (usable)
		{
			prober->keys[prober->nkeys] = *key;
			prober->sources[prober->nkeys++] = source;
		}
	}
}

/* The number of a key that says what a column equals, or -1. */
static int
equality_on(const Prober *prober, AttrNumber column)
{
	for (int i = 0; i < prober->nkeys; i++)
	{
		if (prober->keys[i].sk_attno == column &&
			prober->keys[i].sk_strategy == BTEqualStrategyNumber)
			return i;
	}
	return -1;
}

/* Makes a key to descend by, from the equalities on the leading columns. */
static void
make_btree_target(Prober *prober)
{
	Relation index = prober->scan->indexRelation;
	BTScanInsert target = prober->target = _bt_mkscankey(index, NULL);

	prober->file.index = index;
	_bt_metaversion(index, &target->heapkeyspace, &target->allequalimage);
	for (int i; (i = equality_on(prober, (AttrNumber) (target->keysz + 1))) >= 0; target->keysz++)
	{
		ScanKey key = &target->scankeys[target->keysz];
		Oid column_type = index->rd_opcintype[target->keysz];
		Oid type = prober->keys[i].sk_subtype;

		if (OidIsValid(type) && type != column_type)
		{
			Oid order = get_opfamily_proc(index->rd_opfamily[target->keysz], column_type, type,
										  BTORDER_PROC);

			if (!OidIsValid(order))
				break;
			fmgr_info(order, &key->sk_func);
		}
		key->sk_flags &= ~SK_ISNULL;
		prober->target_keys[target->keysz] = i;
	}
}

/* Do the keys lead to one place in the index, and to another for each outer row? */
static bool
keys_suffice(const Prober *prober)
{
	int leading = prober->forecast != NULL ? index_hash_columns(prober->scan->indexRelation)
										   : prober->target->keysz;
	bool varies = false;

	for (int column = 1; column <= leading; column++)
	{
		int i = equality_on(prober, (AttrNumber) column);

		if (i < 0)
			return false;
		varies |= prober->sources[i].outer_column != InvalidAttrNumber;
	}
	return varies;
}

/* The inner scan must have run.  Returns NULL if its probes cannot be foreseen. */
Prober *
probe_begin(NestLoopState *join)
{
	PlanState *inner = probe_inner_scan(join);
	IndexScanDesc scan = probe_scan_of(inner);

	if (scan == NULL || !scout_is_native(scan) || !scout_can_trust(scan) ||
		probe_table(join)->rd_tableam != GetHeapamTableAmRoutine())
		return NULL;

	Prober *prober = palloc0(sizeof(Prober));
	JoinType type = join->js.jointype;
	bool wants_one = type == JOIN_SEMI || type == JOIN_ANTI;

	prober->scan = scan;
	prober->expressions = join->js.ps.ps_ExprContext;
	prober->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow probe", ALLOCSET_SMALL_SIZES);
	prober->max_rows = wants_one ? 1 : PROBE_MAX_ROWS;
	choose_keys(prober, join, inner);
	if (index_is_furrow(scan->indexRelation))
		prober->forecast = index_forecast_begin(scan);
	else
		make_btree_target(prober);
	return keys_suffice(prober) ? prober : NULL;
}

/* Fills in the keys for an outer row.  Returns false if nothing can match. */
static bool
aim(Prober *prober, TupleTableSlot *outer)
{
	for (int i = 0; i < prober->nkeys; i++)
	{
		const KeySource *source = &prober->sources[i];
		ScanKey key = &prober->keys[i];
		bool isnull = key->sk_flags & SK_ISNULL;

		if (source->outer_column != InvalidAttrNumber)
			key->sk_argument = slot_getattr(outer, source->outer_column, &isnull);
		else if (source->parameter != NULL)
			key->sk_argument = ExecEvalExpr(source->parameter, prober->expressions, &isnull);
		if (isnull)
			return false;
		key->sk_flags &= ~SK_ISNULL;
		if (source->toastable)
			key->sk_argument = PointerGetDatum(PG_DETOAST_DATUM(key->sk_argument));
	}

	if (prober->forecast != NULL)
		return index_forecast_aim(prober->forecast, prober->keys, prober->nkeys);
	for (int i = 0; i < prober->target->keysz; i++)
		prober->target->scankeys[i].sk_argument = prober->keys[prober->target_keys[i]].sk_argument;
	return true;
}

/* The first leaf that the probe will read, or InvalidBlockNumber.  Reads only the levels above. */
BlockNumber
probe_leaf(Prober *prober, TupleTableSlot *outer)
{
	MemoryContext caller = MemoryContextSwitchTo(prober->scratch);
	BlockNumber leaf = InvalidBlockNumber;

	MemoryContextReset(prober->scratch);
	if (aim(prober, outer))
		leaf = prober->forecast != NULL ? index_forecast_leaf(prober->forecast, true)
										: btree_leaf_for(&prober->file, prober->target);
	MemoryContextSwitchTo(caller);
	return leaf;
}

static bool
btree_entry_matches(const Prober *prober, IndexTuple entry)
{
	TupleDesc desc = RelationGetDescr(prober->scan->indexRelation);

	for (ScanKey key = prober->keys; key < prober->keys + prober->nkeys; key++)
	{
		bool isnull;
		Datum value = index_getattr(entry, key->sk_attno, desc, &isnull);

		if (isnull || !DatumGetBool(FunctionCall2Coll(&key->sk_func, key->sk_collation, value,
													  key->sk_argument)))
			return false;
	}
	return true;
}

/* Finds the matches on the probe's first leaf. */
static int
btree_rows(Prober *prober, ItemPointer rows)
{
	Relation index = prober->scan->indexRelation;
	Buffer buffer = btree_lock_page(&prober->file, btree_leaf_for(&prober->file, prober->target));
	int count = 0;

	if (!BufferIsValid(buffer))
		return 0;

	Page page = BufferGetPage(buffer);
	BTPageOpaque opaque = BTPageGetOpaque(page);

	/* It may have been deleted since we left its parent, and then has no line pointers. */
	if (!P_ISLEAF(opaque) || P_IGNORE(opaque))
	{
		_bt_relbuf(index, buffer);
		return 0;
	}

	for (int i = btree_first_at(index, prober->target, page);
		 count < prober->max_rows && btree_compare(index, prober->target, page, i) == 0; i++)
	{
		ItemId id = PageGetItemId(page, i);
		IndexTuple entry = (IndexTuple) PageGetItem(page, id);

		if ((ItemIdIsDead(id) && prober->scan->ignore_killed_tuples) ||
			!btree_entry_matches(prober, entry))
			continue;
		if (!BTreeTupleIsPosting(entry))
			rows[count++] = entry->t_tid;
		for (int n = 0; BTreeTupleIsPosting(entry) && n < BTreeTupleGetNPosting(entry) &&
						count < prober->max_rows;
			 n++)
			rows[count++] = *BTreeTupleGetPostingN(entry, n);
	}
	_bt_relbuf(index, buffer);
	return count;
}

/* Reads the probe's first leaf, and names up to PROBE_MAX_ROWS blocks of the table. */
int
probe_blocks(Prober *prober, TupleTableSlot *outer, BlockNumber *blocks)
{
	MemoryContext caller = MemoryContextSwitchTo(prober->scratch);
	IndexScanDesc scan = prober->scan;
	ItemPointerData space[PROBE_MAX_ROWS];
	ItemPointer rows = space;
	Buffer map = InvalidBuffer;
	int nrows = 0;
	int count = 0;

	MemoryContextReset(prober->scratch);
	if (!aim(prober, outer))
		nrows = 0;
	else if (prober->forecast == NULL)
		nrows = btree_rows(prober, rows);
	else if (index_forecast_step(prober->forecast) != InvalidBlockNumber)
		rows = index_forecast_rows(prober->forecast, &nrows);
	MemoryContextSwitchTo(caller);

	for (int i = 0; i < Min(nrows, prober->max_rows); i++)
	{
		BlockNumber block = ItemPointerGetBlockNumberNoCheck(&rows[i]);

		if (index_tid_is_possible(&rows[i]) &&
			(!scan->xs_want_itup || !VM_ALL_VISIBLE(scan->heapRelation, block, &map)))
			blocks[count++] = block;
	}
	if (BufferIsValid(map))
		ReleaseBuffer(map);
	return count;
}
