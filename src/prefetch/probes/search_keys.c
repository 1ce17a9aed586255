/*
 * search_keys.c
 *	  Searches the index of a scan node with the keys that a coming row will give it.
 *
 * The node need not have run.  A key that cannot be computed early is left out,
 * and "= ANY" becomes one search for each element.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "exec/index_node.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/index/scout.h"
#include "prefetch/probes/search_keys.h"
#include "prefetch/report/reasons.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

/* With more elements than this in its arrays, a scan soon starts to prefetch for itself. */
#define MAX_SEARCHES 64

typedef struct KeySource
{
	ScanKey original;
	Value *value;  /* NULL if the original's argument will do */
	bool computed; /* but only once the node has computed it */
	bool is_array;
	NullableDatum argument;
} KeySource;

static bool
has_exec_param(Node *node, void *context)
{
	if (node != NULL && IsA(node, Param))
		return ((Param *) node)->paramkind == PARAM_EXEC;
	return expression_tree_walker(node, has_exec_param, context);
}

/* Finds out how a scan key's argument can be had early.  Returns false if the key is of no use. */
static bool
find_source(const IndexNode *node, KeySource *source, Scope *scope)
{
	ScanKey key = source->original;

	source->is_array = key->sk_flags & SK_SEARCHARRAY;
	if ((key->sk_flags & (SK_ROW_HEADER | SK_SEARCHNULL)) ||
		(source->is_array && key->sk_strategy != BTEqualStrategyNumber))
		return false;

	for (int i = 0; i < node->nruntime_keys; i++)
	{
		Node *expr = (Node *) node->runtime_keys[i].key_expr->expr;

		if (node->runtime_keys[i].scan_key != key)
			continue;
		if (!scout_can_call(key->sk_func.fn_oid, exprType(expr)))
			return false;
		source->value = value_compile((Expr *) expr, scope);

		/* A stable function of constants gives the same all through the query. */
		source->computed = source->value == NULL;
		return source->value != NULL || !has_exec_param(expr, NULL);
	}
	return true;
}

/* Adds one of the real scan's keys to our search.  Returns false if it has to be left out. */
static bool
add_key(SearchKeys *keys, const IndexNode *node, ScanKey key, Scope *scope)
{
	KeySource source = {.original = key};

	if (!find_source(node, &source, scope))
		return false;
	keys->scan.keyData[keys->nsources] = *key;
	keys->scan.keyData[keys->nsources].sk_flags = 0;
	keys->sources[keys->nsources++] = source;
	return true;
}

/* The first of a scan's orderings by distance, or NULL. */
static ScanKey
first_ordering(const PlanState *plan)
{
	const IndexScanState *plain = (const IndexScanState *) plan;
	const IndexOnlyScanState *only = (const IndexOnlyScanState *) plan;

	if (IsA(plan, IndexScanState))
		return plain->iss_NumOrderByKeys > 0 ? plain->iss_OrderByKeys : NULL;
	return IsA(plan, IndexOnlyScanState) && only->ioss_NumOrderByKeys > 0 ? only->ioss_OrderByKeys
																		  : NULL;
}

/* "refused" is a function that has kept a key from being computed, or InvalidOid. */
static const char *
name_obstacle(IndexScanDesc scan, Oid refused)
{
	Oid method = scan->indexRelation->rd_rel->relam;

	if (!index_method_is_known(scan->indexRelation))
		return reason_in_relations(NULL, scan->indexRelation);
	if (method == SPGIST_AM_OID || method == BRIN_AM_OID)
		return psprintf("probes of index method \"%s\" are not read ahead", get_am_name(method));
	if (OidIsValid(refused))
		return psprintf("a key is computed by function \"%s\", which cannot be called early",
						get_func_name(refused));
	return reason_for_scan_keys(scan);
}

/*
 * Takes an index, index-only or bitmap index scan, and the scope in which its
 * keys are computed.  Returns NULL if its searches cannot be foreseen, and
 * then puts the reason into "obstacle" if it can name one.
 */
SearchKeys *
search_keys_begin(PlanState *plan, Relation table, Scope *scope, const char **obstacle)
{
	IndexNode node = index_node(plan);
	bool bitmap = IsA(plan, BitmapIndexScanState);

	if (bitmap && ((BitmapIndexScanState *) plan)->biss_NumArrayKeys > 0)
		return NULL;

	SearchKeys *keys = palloc0(sizeof(SearchKeys));
	IndexScanDesc scan = &keys->scan;

	registers_refused_function(scope->registers);
	keys->complete = true;
	keys->node = plan;
	keys->sources = palloc(sizeof(KeySource) * (node.nkeys + 1));
	scan->heapRelation = table;
	scan->indexRelation = node.index;
	scan->keyData = palloc(sizeof(ScanKeyData) * (node.nkeys + 1));
	scan->xs_want_itup = IsA(plan, IndexOnlyScanState);
	scan->ignore_killed_tuples = !TransactionStartedDuringRecovery();

	/* min() and max() add IS NOT NULL, which seldom leaves out a row. */
	for (ScanKey key = node.keys; key < node.keys + node.nkeys; key++)
		keys->complete &= (key->sk_flags & SK_SEARCHNOTNULL) || add_key(keys, &node, key, scope);
	scan->numberOfKeys = keys->nsources;

	if (first_ordering(plan) != NULL)
	{
		if (!add_key(keys, &node, first_ordering(plan), scope))
			return NULL;
		scan->orderByData = &scan->keyData[scan->numberOfKeys];
		scan->numberOfOrderBys = 1;
	}
	keys->lookup = lookup_begin(scan, bitmap ? ForwardScanDirection : index_node_direction(plan));
	if (keys->lookup != NULL)
		return keys;

	const char *reason = name_obstacle(scan, registers_refused_function(scope->registers));

	*obstacle = reason != NULL ? reason : *obstacle;
	return NULL;
}

static Knowledge
compute_argument(const SearchKeys *keys, KeySource *source)
{
	if (source->value != NULL)
		return value_get_plain(source->value, &source->argument);
	if (source->computed && !index_node(keys->node).runtime_keys_ready)
		return VALUE_UNKNOWN;
	source->argument.value = source->original->sk_argument;
	source->argument.isnull = source->original->sk_flags & SK_ISNULL;
	return VALUE_KNOWN;
}

/* Searches for every combination of the arguments of the keys from "first" on. */
static void
search_from(SearchKeys *keys, int first, LookupResult *result, int *searches)
{
	if (first == keys->nsources)
	{
		++*searches;
		keys->lookup->search(keys->lookup, result);
		return;
	}

	const KeySource *source = &keys->sources[first];
	ScanKey key = &keys->scan.keyData[first];

	if (!source->is_array)
	{
		key->sk_argument = source->argument.value;
		search_from(keys, first + 1, result, searches);
		return;
	}

	ArrayIterator elements =
		array_create_iterator(DatumGetArrayTypeP(source->argument.value), 0, NULL);
	int before = *searches;
	bool isnull;

	while (!result->cut_short && array_iterate(elements, &key->sk_argument, &isnull))
	{
		result->cut_short = *searches >= MAX_SEARCHES;
		if (!isnull && !result->cut_short)
			search_from(keys, first + 1, result, searches);
	}

	/* An array without values counts too, or nothing would bound the loops around this one. */
	*searches += *searches == before;
}

/*
 * Adds what the index has for the present row to "result", unless a key is not
 * known.  Allocates in the current memory context.
 */
Knowledge
search_keys_find(SearchKeys *keys, LookupResult *result, int *searches)
{
	int made = 0;

	for (int i = 0; i < keys->nsources; i++)
	{
		Knowledge knowledge = compute_argument(keys, &keys->sources[i]);

		if (knowledge != VALUE_KNOWN || keys->sources[i].argument.isnull)
			return knowledge;
	}
	search_from(keys, 0, result, &made);
	*searches += made;
	return VALUE_KNOWN;
}
