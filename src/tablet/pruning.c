/*
 * pruning.c
 *	  Keeps a query away from the tablets that cannot hold its keys.
 *
 * PostgreSQL prunes by conditions on the partition key, hash_code(id), and
 * cannot know that "id = $1" implies "hash_code(id) = hash_code($1)".  We derive
 * such conditions and show them to its pruning code alone.  They never reach a
 * tablet's scan, so they cost nothing per row and change no row estimate.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "hash/hash.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "parser/parse_coerce.h"
#include "partitioning/partprune.h"
#include "tablet/pruning.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

/* More keys than this are likely to touch every tablet anyway. */
#define MAX_KEYS 4096

typedef struct Pruner
{
	PlannerInfo *root;
	RelOptInfo *parent;
	FuncExpr *code; /* its partition key */
} Pruner;

static Expr *derive(const Pruner *pruner, List *conditions, List *context);

static bool
start_pruner(Pruner *pruner, PlannerInfo *root, RelOptInfo *rel)
{
	if (!enable_partition_pruning || rel->part_scheme == NULL || rel->part_scheme->partnatts != 1)
		return false;

	*pruner = (Pruner){root, rel, linitial(rel->partexprs[0])};
	return IsA(pruner->code, FuncExpr) && hash_is_code_function(pruner->code->funcid);
}

static Node *
strip_labels(Node *node)
{
	while (IsA(node, RelabelType))
		node = (Node *) ((RelabelType *) node)->arg;
	return node;
}

static Node *
cast_to(Node *value, Oid type)
{
	return coerce_to_target_type(NULL, value, exprType(value), type, -1, COERCION_EXPLICIT,
								 COERCE_IMPLICIT_CAST, -1);
}

static Node *
limit_to(Node *value, MinMaxOp op, int64 limit)
{
	MinMaxExpr *limited = makeNode(MinMaxExpr);

	limited->minmaxtype = INT8OID;
	limited->op = op;
	limited->args = list_make2(cast_to(value, INT8OID),
							   makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
										 Int64GetDatum(limit), false, FLOAT8PASSBYVAL));
	limited->location = -1;
	return (Node *) limited;
}

/*
 * An expression of the type "to" that cannot fail, and equals the value if any
 * can.  Where none can, no row matches, and any tablet will do.  May be NULL.
 */
static Node *
convert_value(Node *value, Oid from, Oid to)
{
	if (!hash_can_convert(from, to))
		return NULL;
	if (get_typlen(from) < get_typlen(to))
		return cast_to(value, to);
	if (to != FLOAT4OID)
	{
		int64 most = to == INT2OID ? PG_INT16_MAX : PG_INT32_MAX;

		return cast_to(limit_to(limit_to(value, IS_LEAST, most), IS_GREATEST, -most - 1), to);
	}
	if (!IsA(value, Const) || ((Const *) value)->constisnull)
		return NULL;

	Datum narrow = ((Const *) value)->constvalue;

	(void) hash_convert(from, to, &narrow);
	return (Node *) makeConst(to, -1, InvalidOid, sizeof(float4), narrow, false, true);
}

/* Given "column OP value", returns what must hash like the column, or NULL. */
static Node *
equal_value(const Pruner *pruner, Node *column, Oid opno, Oid collation, Node *value)
{
	Oid type = getBaseType(exprType(column));
	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY);
	Oid left;
	Oid right;

	if (get_op_opfamily_strategy(opno, entry->btree_opf) != BTEqualStrategyNumber ||
		(OidIsValid(collation) && !get_collation_isdeterministic(collation)) ||
		bms_overlap(pull_varnos(pruner->root, value), pruner->parent->relids) ||
		contain_volatile_functions(value) || contain_subplans(value))
		return NULL;

	/* Values of two row types can be equal, but are not each other's relabelling. */
	op_input_types(opno, &left, &right);
	if (left != entry->btree_opintype || left == RECORDOID)
		return NULL;
	if (left != right && (value = convert_value(value, right, left)) == NULL)
		return NULL;
	return (Node *) makeRelabelType((Expr *) value, type, -1, exprCollation(column),
									COERCE_IMPLICIT_CAST);
}

/* Returns NIL if they are not known yet. */
static List *
array_elements(Node *array)
{
	array = strip_labels(array);
	if (IsA(array, ArrayExpr))
		return ((ArrayExpr *) array)->multidims ? NIL : ((ArrayExpr *) array)->elements;

	/* A list of varchar parameters, compared as text. */
	if (IsA(array, ArrayCoerceExpr) &&
		IsA(strip_labels((Node *) ((ArrayCoerceExpr *) array)->elemexpr), CaseTestExpr))
		return array_elements((Node *) ((ArrayCoerceExpr *) array)->arg);
	if (!IsA(array, Const) || ((Const *) array)->constisnull)
		return NIL;

	ArrayType *values = DatumGetArrayTypeP(((Const *) array)->constvalue);
	ArrayIterator iterator = array_create_iterator(values, 0, NULL);
	List *elements = NIL;
	int16 length;
	bool by_value;
	Datum value;
	bool isnull;

	get_typlenbyval(ARR_ELEMTYPE(values), &length, &by_value);
	while (array_iterate(iterator, &value, &isnull))
		elements = lappend(elements, makeConst(ARR_ELEMTYPE(values), -1, exprCollation(array),
											   length, value, isnull, by_value));
	return elements;
}

static List *
values_in_list(const Pruner *pruner, Node *column, ScalarArrayOpExpr *in)
{
	List *elements = array_elements(lsecond(in->args));
	List *values = NIL;
	ListCell *cell;

	if (list_length(elements) > MAX_KEYS)
		return NIL;
	foreach(cell, elements)
	{
		Node *element = lfirst(cell);

		if (IsA(element, Const) && ((Const *) element)->constisnull)
			continue;

		Node *value = equal_value(pruner, column, in->opno, in->inputcollid, element);

		if (value == NULL)
			return NIL;
		values = lappend(values, value);
	}
	return values;
}

static bool
is_column(Node *operand, Node *column)
{
	return equal(strip_labels(operand), column);
}

/* The values that one condition leaves a column, or NIL if it does not pin it down. */
static List *
allowed_values(const Pruner *pruner, Node *column, Node *condition)
{
	Node *value = NULL;

	if (IsA(condition, ScalarArrayOpExpr))
	{
		ScalarArrayOpExpr *in = (ScalarArrayOpExpr *) condition;

		if (in->useOr && is_column(linitial(in->args), column))
			return values_in_list(pruner, column, in);
	}
	else if (IsA(condition, NullTest))
	{
		NullTest *test = (NullTest *) condition;

		if (test->nulltesttype == IS_NULL && !test->argisrow &&
			is_column((Node *) test->arg, column))
			value = (Node *) makeNullConst(exprType(column), -1, exprCollation(column));
	}
	else if (is_opclause(condition) && list_length(((OpExpr *) condition)->args) == 2)
	{
		OpExpr *op = (OpExpr *) condition;

		if (is_column(linitial(op->args), column))
			value = equal_value(pruner, column, op->opno, op->inputcollid, lsecond(op->args));
		else if (is_column(lsecond(op->args), column))
			value = equal_value(pruner, column, get_commutator(op->opno), op->inputcollid,
								linitial(op->args));
	}
	else if (exprType(column) == BOOLOID)
	{
		/* The planner has reduced "flag = true" to "flag". */
		bool negated = is_notclause(condition);

		if (is_column(negated ? (Node *) get_notclausearg(condition) : condition, column))
			value = makeBoolConst(!negated, false);
	}
	return value != NULL ? list_make1(value) : NIL;
}

static List *
fewest_values(const Pruner *pruner, Node *column, List *conditions)
{
	List *fewest = NIL;
	ListCell *cell;

	foreach(cell, conditions)
	{
		List *values = allowed_values(pruner, column, lfirst(cell));

		if (values != NIL && (fewest == NIL || list_length(values) < list_length(fewest)))
			fewest = values;
	}
	return fewest;
}

static Expr *
any_of(List *conditions)
{
	return list_length(conditions) == 1 ? linitial(conditions) : make_orclause(conditions);
}

/* "code = hash_code(key) OR ...", for each key that the conditions allow.  May be NULL. */
static Expr *
derive_from_keys(const Pruner *pruner, List *conditions)
{
	List *keys = list_make1(NIL);
	ListCell *column;
	ListCell *key;
	ListCell *value;

	foreach(column, pruner->code->args)
	{
		List *values = fewest_values(pruner, lfirst(column), conditions);
		List *longer = NIL;

		if (values == NIL || list_length(keys) * list_length(values) > MAX_KEYS)
			return NULL;
		foreach(key, keys)
		{
			foreach(value, values)
				longer = lappend(longer, lappend(list_copy(lfirst(key)), lfirst(value)));
		}
		keys = longer;
	}

	List *alternatives = NIL;

	foreach(key, keys)
	{
		FuncExpr *call = makeNode(FuncExpr);

		*call = *pruner->code;
		call->args = lfirst(key);

		Node *code = eval_const_expressions(pruner->root, (Node *) call);
		Expr *equality = make_opclause(Int4EqualOperator, BOOLOID, false, (Expr *) pruner->code,
									   (Expr *) code, InvalidOid, InvalidOid);

		set_opfuncid((OpExpr *) equality);
		alternatives = lappend(alternatives, equality);
	}
	return any_of(alternatives);
}

/* An OR implies something only if each of its arms does. */
static Expr *
derive_from_or(const Pruner *pruner, BoolExpr *either, List *context)
{
	List *alternatives = NIL;
	ListCell *arm;

	foreach(arm, either->args)
	{
		Expr *derived = derive(pruner, make_ands_implicit(lfirst(arm)), context);

		if (derived == NULL)
			return NULL;
		alternatives = lappend(alternatives, derived);
	}
	return any_of(alternatives);
}

/* hash_code() has two names.  Restates a condition on either with the partition key's. */
static Expr *
derive_from_code(const Pruner *pruner, Node *condition)
{
	if (!is_opclause(condition))
		return NULL;

	ListCell *cell;

	foreach(cell, ((OpExpr *) condition)->args)
	{
		FuncExpr *call = lfirst(cell);

		if (IsA(call, FuncExpr) && equal(call->args, pruner->code->args) &&
			hash_is_code_function(call->funcid) && !contain_subplans(condition))
		{
			OpExpr *restated = copyObject((OpExpr *) condition);

			lfirst(list_nth_cell(restated->args, foreach_current_index(cell))) = pruner->code;
			return (Expr *) restated;
		}
	}
	return NULL;
}

/* What the conditions, ANDed with each other and the context, imply for the code.  May be NULL. */
static Expr *
derive(const Pruner *pruner, List *conditions, List *context)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();

	List *known = list_concat_copy(conditions, context);
	Expr *by_key = derive_from_keys(pruner, known);
	List *implied = NIL;
	ListCell *cell;

	if (by_key != NULL)
		implied = list_make1(by_key);
	foreach(cell, conditions)
	{
		Expr *derived = is_orclause(lfirst(cell)) && by_key == NULL
							? derive_from_or(pruner, lfirst(cell), known)
							: derive_from_code(pruner, lfirst(cell));

		if (derived != NULL)
			implied = lappend(implied, derived);
	}
	return implied != NIL ? make_ands_explicit(implied) : NULL;
}

/* "restrictions" with whatever they imply, given the RestrictInfos in "context", added. */
static List *
with_derived(const Pruner *pruner, List *restrictions, List *context)
{
	Expr *derived = derive(pruner, extract_actual_clauses(restrictions, false),
						   extract_actual_clauses(context, false));
	List *conditions = make_ands_implicit(derived);
	List *all = list_copy(restrictions);
	ListCell *cell;

	foreach(cell, conditions)
	{
		RestrictInfo *restriction = make_simple_restrictinfo(pruner->root, lfirst(cell));

		restriction->norm_selec = 1;
		restriction->outer_selec = 1;
		all = lappend(all, restriction);
	}
	return all;
}

/*
 * Called for each relation that the planner opens.
 *
 * No hook lies between the moment when a parent's restrictions are complete and
 * the loop that opens its live partitions.  So we act as the first one is
 * opened, and take the others out of the set that the loop is going through.
 */
void
pruning_at_plan_time(PlannerInfo *root, RelOptInfo *rel)
{
	if (rel->reloptkind != RELOPT_OTHER_MEMBER_REL)
		return;

	RelOptInfo *parent = find_base_rel(root, root->append_rel_array[rel->relid]->parent_relid);
	List *restrictions = parent->baserestrictinfo;
	Pruner pruner;

	if (parent->all_partrels != NULL || restrictions == NIL || !start_pruner(&pruner, root, parent))
		return;

	List *extended = with_derived(&pruner, restrictions, NIL);

	if (list_length(extended) == list_length(restrictions))
		return;
	parent->baserestrictinfo = extended;

	Bitmapset *needed = prune_append_rel_partitions(parent);
	int first = bms_next_member(parent->live_parts, -1);

	parent->baserestrictinfo = restrictions;
	if (!bms_is_member(first, needed))
		mark_dummy_rel(rel);

	/* The loop is about to store the first one, so that has to stay in the set. */
	parent->live_parts = bms_int_members(parent->live_parts, bms_add_member(needed, first));
}

/*
 * Called once a relation has its paths.  By then a parent's partitions have
 * their copies of its restrictions, and only Append's pruning reads its own.
 */
void
pruning_at_run_time(PlannerInfo *root, RelOptInfo *rel)
{
	Pruner pruner;

	if (IS_PARTITIONED_REL(rel) && bms_num_members(rel->live_parts) > 1 &&
		start_pruner(&pruner, root, rel))
		rel->baserestrictinfo = with_derived(&pruner, rel->baserestrictinfo, NIL);
}

/*
 * Lets a nested loop probe one tablet for each outer row.  Called once all
 * joins are planned, since Memoize would take our conditions for cache keys.
 */
void
pruning_in_joins(PlannerInfo *root)
{
	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		RelOptInfo *rel = root->simple_rel_array[i];
		Pruner pruner;
		ListCell *cell;

		if (rel == NULL || rel->ppilist == NIL || !start_pruner(&pruner, root, rel))
			continue;
		foreach(cell, rel->ppilist)
		{
			ParamPathInfo *probe = lfirst_node(ParamPathInfo, cell);

			if (probe->ppi_clauses != NIL)
				probe->ppi_clauses =
					with_derived(&pruner, probe->ppi_clauses, rel->baserestrictinfo);
		}
	}
}
