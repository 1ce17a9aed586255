/*
 * join_keys.c
 *	  Works out the keys by which a nested loop will search its inner index for an outer row.
 *
 * The join passes columns of the outer row to the inner scan as parameters.  We
 * put the columns back in the parameters' place, and compute each key from the
 * row itself.  A key that cannot be computed early is left out.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/pg_type.h"
#include "exec/index_node.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/index/scout.h"
#include "prefetch/rows/early_expr.h"
#include "prefetch/rows/join_keys.h"

/* Where a key's value comes from: one of the three after "original", or else that key itself. */
typedef struct KeySource
{
	ScanKey original;
	AttrNumber outer_column;
	const ParamExecData *parameter;
	EarlyExpr *expression;
	bool toastable;
} KeySource;

typedef struct Substitution
{
	List *passed; /* the join's NestLoopParams */
	bool made;
	bool other_params; /* there are some that the join does not set */
} Substitution;

static PlanState *
inner_table_scan(NestLoopState *join)
{
	PlanState *inner = innerPlanState(join);

	return IsA(inner, MemoizeState) ? outerPlanState(inner) : inner;
}

/* The node that searches an index for each of a join's outer rows, or NULL. */
PlanState *
join_inner_scan(NestLoopState *join)
{
	PlanState *inner = inner_table_scan(join);

	if (IsA(inner, BitmapHeapScanState) && IsA(outerPlanState(inner), BitmapIndexScanState))
		return outerPlanState(inner);
	return IsA(inner, IndexScanState) || IsA(inner, IndexOnlyScanState) ? inner : NULL;
}

/* The table of that index.  The join must have such a node. */
Relation
join_inner_table(NestLoopState *join)
{
	return ((ScanState *) inner_table_scan(join))->ss_currentRelation;
}

static Node *
substitute_columns(Node *node, void *context)
{
	Substitution *substitution = context;
	ListCell *cell;

	if (node == NULL || !IsA(node, Param) || ((Param *) node)->paramkind != PARAM_EXEC)
		return expression_tree_mutator(node, substitute_columns, context);

	foreach(cell, substitution->passed)
	{
		NestLoopParam *passed = lfirst(cell);

		if (((Param *) node)->paramid == passed->paramno)
		{
			substitution->made = true;
			return (Node *) passed->paramval;
		}
	}
	substitution->other_params = true;
	return node;
}

/* Returns false if the key's value for a coming row cannot be had. */
static bool
find_source(NestLoopState *join, const IndexRuntimeKeyInfo *key, KeySource *source)
{
	Substitution substitution = {.passed = ((NestLoop *) join->js.ps.plan)->nestParams};
	Node *value = substitute_columns((Node *) key->key_expr->expr, &substitution);

	/* An anonymous record's fields can change their types, and then cannot be compared. */
	if (exprType(value) == RECORDOID || exprType(value) == RECORDARRAYOID)
		return false;

	/* It is the same all through the query, and the inner scan has computed it. */
	if (!substitution.made && !substitution.other_params)
		return true;

	while (IsA(value, RelabelType))
		value = (Node *) ((RelabelType *) value)->arg;
	source->toastable = key->key_toastable;
	if (IsA(value, Var))
		source->outer_column = ((Var *) value)->varattno;
	else if (IsA(value, Param))
		source->parameter = &join->js.ps.state->es_param_exec_vals[((Param *) value)->paramid];
	else
		source->expression = early_expr_begin((Expr *) value, join->js.ps.state);
	return IsA(value, Var) || IsA(value, Param) || source->expression != NULL;
}

static inline bool
varies(const KeySource *source)
{
	return source->outer_column != InvalidAttrNumber || source->expression != NULL;
}

/* The inner scan must have run.  Returns false if its searches cannot be foreseen. */
bool
join_keys_begin(JoinKeys *keys, NestLoopState *join)
{
	IndexNode node = index_node(join_inner_scan(join));

	if (node.scan == NULL || !scout_is_native(node.scan) || !scout_can_trust(node.scan) ||
		join_inner_table(join)->rd_tableam != GetHeapamTableAmRoutine())
		return false;

	*keys = (JoinKeys){
		.keys = palloc(sizeof(ScanKeyData) * node.scan->numberOfKeys),
		.sources = palloc(sizeof(KeySource) * node.scan->numberOfKeys),
		.complete = true,
	};
	for (ScanKey key = node.keys; key < node.keys + node.scan->numberOfKeys; key++)
	{
		KeySource source = {.original = key};
		bool usable =
			!(key->sk_flags & (SK_ROW_HEADER | SK_SEARCHARRAY | SK_SEARCHNULL | SK_SEARCHNOTNULL));

		for (int i = 0; usable && i < node.nruntime_keys; i++)
		{
			if (node.runtime_keys[i].scan_key == key)
				usable = find_source(join, &node.runtime_keys[i], &source);
		}
		if (usable)
		{
			keys->keys[keys->nkeys] = *key;
			keys->sources[keys->nkeys++] = source;
		}
		keys->complete &= usable;
	}

	/* The keys must lead to another place in the index for each outer row. */
	keys->lookup = lookup_begin(node.scan, keys->keys, keys->nkeys);
	for (int i = 0; keys->lookup != NULL && i < keys->nkeys; i++)
	{
		if (varies(&keys->sources[i]) && lookup_is_led_by(keys->lookup, i))
			return true;
	}
	return false;
}

/*
 * Gives the lookup the keys for an outer row.  Returns false if nothing can
 * match, or a key cannot be computed.  Values are detoasted into the current
 * memory context, and the row must stay in its slot while the lookup is used.
 */
bool
join_keys_compute(JoinKeys *keys, TupleTableSlot *outer)
{
	for (int i = 0; i < keys->nkeys; i++)
	{
		const KeySource *source = &keys->sources[i];
		Datum value = source->original->sk_argument;
		bool isnull = source->original->sk_flags & SK_ISNULL;

		if (source->outer_column != InvalidAttrNumber)
			value = slot_getattr(outer, source->outer_column, &isnull);
		else if (source->parameter != NULL)
		{
			/* It may belong to a subquery that has yet to run again. */
			value = source->parameter->value;
			isnull = source->parameter->isnull || source->parameter->execPlan != NULL;
		}
		else if (source->expression != NULL &&
				 !early_expr_eval(source->expression, outer, &value, &isnull))
			return false;
		if (isnull)
			return false;
		keys->keys[i].sk_flags &= ~SK_ISNULL;
		keys->keys[i].sk_argument =
			source->toastable ? PointerGetDatum(PG_DETOAST_DATUM(value)) : value;
	}
	return true;
}
