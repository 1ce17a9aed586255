/*
 * derive.c
 *	  What a query's conditions imply for the hash code of a table's key.
 *
 * Each condition is read once, for the values that it leaves the key's columns.
 * Where every column has some, each combination is a key, and the code must be
 * that of one of the keys.  Otherwise each arm of an OR may supply what is missing.
 *
 * Only lists and keys can outgrow the text of the query, so they are counted,
 * before they are built.  Whatever does not fit is taken to imply nothing.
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
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "tablet/derive.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

/*
 * The most keys that we derive hash codes for, from all conditions on one table
 * together.  More are likely to touch every tablet anyway.
 */
#define MAX_KEYS 4096

/* The values that a column of the key can have. */
typedef struct Choices
{
	List *values; /* NIL if it can have any */
	int64 cost;	  /* of them all, in the budget's units */
} Choices;

static List *derive(Pruner *pruner, List *conditions, const Choices *given);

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

/* Returns LEAST(value, limit) or GREATEST(value, limit), as a bigint. */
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
 * Converts an expression to the type "to" in a way that cannot fail, or returns NULL
 * if we have none.  The result equals the original if any value of that type does.
 * Otherwise no row matches, so it does not matter which tablet is picked.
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

/* Can the pruning code compute this value, once for all rows of the table? */
bool
derive_is_known_before_scan(const Pruner *pruner, Node *value)
{
	return !bms_overlap(pull_varnos(pruner->root, value), pruner->parent->relids) &&
		   !contain_volatile_functions(value) && !contain_subplans(value);
}

/*
 * If "column OP value" is an equality that implies equal hash codes, and the value is
 * known before the scan, returns the value as an expression of the column's type.
 * Otherwise returns NULL.
 */
static Node *
equal_value(const Pruner *pruner, Node *column, Oid opno, Oid collation, Node *value)
{
	Oid type = getBaseType(exprType(column));
	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY);
	Oid left;
	Oid right;

	if (get_op_opfamily_strategy(opno, entry->btree_opf) != BTEqualStrategyNumber ||
		(OidIsValid(collation) && !get_collation_isdeterministic(collation)) ||
		!derive_is_known_before_scan(pruner, value))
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

static bool
can_afford_list(Pruner *pruner, int length)
{
	return length <= MAX_KEYS && budget_spend(&pruner->budget, length);
}

/*
 * Returns the elements of an array expression, and charges the budget for them.
 * Returns NIL if they are not known at plan time, or are too many.
 */
List *
derive_array_elements(Pruner *pruner, Node *array)
{
	array = strip_labels(array);
	if (IsA(array, ArrayExpr))
	{
		ArrayExpr *list = (ArrayExpr *) array;

		return !list->multidims && can_afford_list(pruner, list_length(list->elements))
				   ? list->elements
				   : NIL;
	}

	/* A list of varchar parameters, compared as text. */
	if (IsA(array, ArrayCoerceExpr) &&
		IsA(strip_labels((Node *) ((ArrayCoerceExpr *) array)->elemexpr), CaseTestExpr))
		return derive_array_elements(pruner, (Node *) ((ArrayCoerceExpr *) array)->arg);
	if (!IsA(array, Const) || ((Const *) array)->constisnull)
		return NIL;

	ArrayType *values = DatumGetArrayTypeP(((Const *) array)->constvalue);

	if (!can_afford_list(pruner, ArrayGetNItems(ARR_NDIM(values), ARR_DIMS(values))))
		return NIL;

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

/*
 * Does equal_value() for each element of "column = ANY (array)".  Returns NIL if it
 * fails for any.
 */
static List *
values_in_list(Pruner *pruner, Node *column, ScalarArrayOpExpr *in)
{
	List *elements = derive_array_elements(pruner, lsecond(in->args));
	List *values = NIL;
	ListCell *cell;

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
allowed_values(Pruner *pruner, Node *column, Node *condition)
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

/* For each column of the key, the fewest values that "given" or one of the conditions leaves it. */
static Choices *
narrow_choices(Pruner *pruner, const Choices *given, List *conditions)
{
	List *columns = pruner->code->args;
	Choices *narrowed = palloc0(list_length(columns) * sizeof(Choices));
	ListCell *cell;

	for (int i = 0; i < list_length(columns); i++)
	{
		Choices *fewest = &narrowed[i];

		if (given != NULL)
			*fewest = given[i];
		foreach(cell, conditions)
		{
			CHECK_FOR_INTERRUPTS();

			List *values = allowed_values(pruner, list_nth(columns, i), lfirst(cell));
			ListCell *value;

			if (values == NIL ||
				(fewest->values != NIL && list_length(values) >= list_length(fewest->values)))
				continue;
			*fewest = (Choices){values, 0};
			foreach(value, values)
				fewest->cost += budget_cost_of(lfirst(value));
		}
	}
	return narrowed;
}

/*
 * Charges the budget for every combination of the choices, and returns their number.
 * Returns 0 if some column has no choices, or if there are too many.
 */
static int
reserve_keys(Pruner *pruner, const Choices *choices)
{
	int ncolumns = list_length(pruner->code->args);
	int count = 1;
	int64 cost = 0;

	for (int i = 0; i < ncolumns; i++)
	{
		count *= list_length(choices[i].values);
		if (count == 0 || count > MAX_KEYS - pruner->keys)
			return 0;
	}
	for (int i = 0; i < ncolumns; i++)
		cost += choices[i].cost * (count / list_length(choices[i].values));
	if (!budget_spend(&pruner->budget, cost * pruner->copies))
		return 0;
	pruner->keys += count;
	return count;
}

/* "code = hash_code(key)", for the nth combination of the choices. */
static Expr *
code_equals_key(const Pruner *pruner, const Choices *choices, int n)
{
	FuncExpr *call = makeNode(FuncExpr);

	*call = *pruner->code;
	call->args = NIL;
	for (int i = 0; i < list_length(pruner->code->args); i++)
	{
		int count = list_length(choices[i].values);

		call->args = lappend(call->args, list_nth(choices[i].values, n % count));
		n /= count;
	}

	/* The values are simplified already.  Without the root, nothing of ours is linked into it. */
	Node *code = eval_const_expressions(NULL, (Node *) call);
	Expr *equality = make_opclause(Int4EqualOperator, BOOLOID, false, (Expr *) pruner->code,
								   (Expr *) code, InvalidOid, InvalidOid);

	set_opfuncid((OpExpr *) equality);
	return equality;
}

static Expr *
any_of(List *conditions)
{
	return list_length(conditions) == 1 ? linitial(conditions) : make_orclause(conditions);
}

/* "code = hash_code(key) OR ...", for each key that the choices allow.  May be NULL. */
static Expr *
derive_from_keys(Pruner *pruner, const Choices *choices)
{
	int count = reserve_keys(pruner, choices);
	List *alternatives = NIL;

	for (int n = 0; n < count; n++)
	{
		CHECK_FOR_INTERRUPTS();
		alternatives = lappend(alternatives, code_equals_key(pruner, choices, n));
	}
	return count > 0 ? any_of(alternatives) : NULL;
}

/* Returns the OR of what each arm of an OR implies, or NULL if some arm implies nothing. */
static Expr *
derive_from_or(Pruner *pruner, BoolExpr *either, const Choices *given)
{
	List *alternatives = NIL;
	ListCell *arm;

	foreach(arm, either->args)
	{
		List *implied = derive(pruner, make_ands_implicit(lfirst(arm)), given);

		if (implied == NIL)
			return NULL;
		alternatives = lappend(alternatives, make_ands_explicit(implied));
	}
	return any_of(alternatives);
}

/*
 * If a condition is on the key's hash code, returns it with the partition key's own
 * call in it.  The query may have said yb_hash_code() where the key has hash_code(),
 * or the reverse.  Otherwise returns NULL.
 */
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

/*
 * Returns the conditions on the hash code that follow from a list of ANDed
 * conditions.  "given" has the values that the enclosing conditions allow the key's
 * columns.
 */
static List *
derive(Pruner *pruner, List *conditions, const Choices *given)
{
	check_stack_depth();

	Choices *choices = narrow_choices(pruner, given, conditions);
	Expr *by_key = derive_from_keys(pruner, choices);
	List *implied = NIL;
	ListCell *cell;

	if (by_key != NULL)
		implied = list_make1(by_key);
	foreach(cell, conditions)
	{
		Expr *derived = is_orclause(lfirst(cell)) && by_key == NULL
							? derive_from_or(pruner, lfirst(cell), choices)
							: derive_from_code(pruner, lfirst(cell));

		if (derived != NULL)
			implied = lappend(implied, derived);
	}
	return implied;
}

/*
 * The conditions on the code that follow from "conditions", ANDed with each other
 * and with "context".  They share nodes with each other and with the arguments.
 * This leaks, so the caller should supply a short-lived memory context.
 */
List *
derive_conditions(Pruner *pruner, List *conditions, List *context)
{
	return derive(pruner, conditions, narrow_choices(pruner, NULL, context));
}
