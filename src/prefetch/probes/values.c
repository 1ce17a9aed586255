/*
 * values.c
 *	  Computes a plan's expressions for rows that the executor has not come to.
 *
 * An expression in a plan refers to the results of the nodes below, and to
 * parameters that others set.  We put each of those in its place, again and
 * again, until all that is left is columns of stored rows: the driver's, those
 * that a search finds, and so on.  Each such column has a register, which is a
 * column of one virtual slot.  So a projection costs nothing until a key or a
 * condition needs it, and the executor's own state is only ever read.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "common/compat.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/probes/values.h"
#include "prefetch/rows/early_expr.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

/* Nested subqueries can double an expression's size at each level. */
#define MAX_EXPRESSION_NODES 1000

#define MAX_REGISTERS PG_INT16_MAX

/* The varno of a register.  No plan's Var has it. */
#define REGISTER_VAR PG_INT32_MAX

struct Registers
{
	EState *estate;
	List *columns; /* a LoadedColumn for each register */
	List *loaders;
	Loader *params; /* the executor's, with paramid + 1 for a column */
	TupleTableSlot *slot;
	Knowledge *knowledge;
	Oid refused;
};

/* A subquery or a set-returning function, and the register that has its result. */
typedef struct Computed
{
	Node *expr;
	Expr *result;
} Computed;

struct Value
{
	Registers *registers;
	Bitmapset *inputs;
	EarlyExpr *expr; /* NULL if it is just the one input */
	int16 length;	 /* of its type */
	bool by_value;
};

typedef struct Flattening
{
	Scope *scope;
	Registers *registers;
	int nodes;
	bool failed;
	Bitmapset *inputs;
} Flattening;

Registers *
registers_begin(EState *estate)
{
	Registers *registers = palloc0(sizeof(Registers));

	registers->estate = estate;
	registers->params = loader_begin(registers);
	return registers;
}

/* Call this when all Values have been compiled. */
void
registers_finish(Registers *registers)
{
	TupleDesc desc = CreateTemplateTupleDesc(list_length(registers->columns));
	ListCell *cell;

	foreach(cell, registers->columns)
	{
		const LoadedColumn *column = lfirst(cell);

		TupleDescInitEntry(desc, column->target, NULL, column->like->vartype,
						   column->like->vartypmod, 0);
	}
	TupleDescFinalize(desc);
	registers->slot = ExecStoreAllNullTuple(MakeSingleTupleTableSlot(desc, &TTSOpsVirtual));
	registers->knowledge = palloc(sizeof(Knowledge) * desc->natts);
	for (int i = 0; i < desc->natts; i++)
		registers->knowledge[i] = VALUE_UNKNOWN;
}

/*
 * Loads the executor's parameters into their registers.  One whose initplan has not run
 * yet is unknown, since we must not be the ones to run it.
 */
void
registers_load_params(Registers *registers)
{
	ListCell *cell;

	foreach(cell, registers->params->wanted)
	{
		const LoadedColumn *column = lfirst(cell);
		const ParamExecData *param = &registers->estate->es_param_exec_vals[column->column - 1];

		loader_set(column, param->execPlan == NULL ? VALUE_KNOWN : VALUE_UNKNOWN,
				   (NullableDatum){param->value, param->isnull});
	}
}

/* The function that has last made value_compile() fail since the call before, or InvalidOid. */
Oid
registers_refused_function(Registers *registers)
{
	Oid refused = registers->refused;

	registers->refused = InvalidOid;
	return refused;
}

int
registers_count_loaders(const Registers *registers)
{
	return list_length(registers->loaders);
}

/* Calls loader_blank() for a range of loaders, numbered in the order of their making. */
void
registers_blank(Registers *registers, int first_loader, int end_loader, Knowledge knowledge)
{
	for (int i = first_loader; i < end_loader; i++)
		loader_blank(list_nth(registers->loaders, i), knowledge);
}

Loader *
loader_begin(Registers *registers)
{
	Loader *loader = palloc0(sizeof(Loader));

	loader->registers = registers;
	registers->loaders = lappend(registers->loaders, loader);
	return loader;
}

/* The scope of a node whose results are the loader's rows. */
Scope *
loader_scope(Loader *loader)
{
	Scope *scope = palloc0(sizeof(Scope));

	scope->registers = loader->registers;
	scope->row = loader;
	return scope;
}

static Var *
var_like(int varno, AttrNumber column, const Expr *like)
{
	return makeVar(varno, column, exprType((const Node *) like), exprTypmod((const Node *) like),
				   exprCollation((const Node *) like), 0);
}

/* Refers to a column of a node's outer plan, or of whatever is its scope's "outer". */
Var *
outer_column(AttrNumber column, const Expr *like)
{
	return var_like(OUTER_VAR, column, like);
}

/* Refers to the register for a column, with the type of "like".  NULL if there are too many. */
Var *
loader_var(Loader *loader, AttrNumber number, const Expr *like)
{
	Registers *registers = loader->registers;
	ListCell *cell;

	foreach(cell, loader->columns)
	{
		const LoadedColumn *column = lfirst(cell);

		if (column->column == number && column->like->vartype == exprType((const Node *) like))
			return column->like;
	}
	if (list_length(registers->columns) == MAX_REGISTERS)
		return NULL;

	LoadedColumn *column = palloc0(sizeof(LoadedColumn));

	registers->columns = lappend(registers->columns, column);
	loader->columns = lappend(loader->columns, column);
	column->column = number;
	column->target = (AttrNumber) list_length(registers->columns);
	column->like = var_like(REGISTER_VAR, column->target, like);
	column->loader = loader;
	return column->like;
}

void
loader_set(const LoadedColumn *column, Knowledge knowledge, NullableDatum value)
{
	Registers *registers = column->loader->registers;

	registers->knowledge[column->target - 1] = knowledge;
	registers->slot->tts_values[column->target - 1] = value.value;
	registers->slot->tts_isnull[column->target - 1] = value.isnull;
}

/* The row's values must last for as long as the registers are used. */
void
loader_load(const Loader *loader, TupleTableSlot *row)
{
	ListCell *cell;

	foreach(cell, loader->wanted)
	{
		const LoadedColumn *column = lfirst(cell);
		NullableDatum value;

		value.value = column->column > 0 ? slot_getattr(row, column->column, &value.isnull)
										 : slot_getsysattr(row, column->column, &value.isnull);
		loader_set(column, VALUE_KNOWN, value);
	}
}

/* Makes every column null, unknown or pending. */
void
loader_blank(const Loader *loader, Knowledge knowledge)
{
	ListCell *cell;

	foreach(cell, loader->wanted)
		loader_set(lfirst(cell), knowledge, (NullableDatum){.isnull = true});
}

/* Computes one of each wanted column's "sources", into the current memory context. */
KeptValue *
loader_keep(const Loader *loader, int source)
{
	KeptValue *kept = palloc(sizeof(KeptValue) * list_length(loader->wanted));

	for (int i = 0; i < list_length(loader->wanted); i++)
	{
		const LoadedColumn *column = list_nth(loader->wanted, i);

		kept[i].knowledge = value_get_copy(list_nth(column->sources, source), &kept[i].value);
	}
	return kept;
}

void
loader_restore(const Loader *loader, const KeptValue *kept)
{
	for (int i = 0; i < list_length(loader->wanted); i++)
		loader_set(list_nth(loader->wanted, i), kept[i].knowledge, kept[i].value);
}

/* Says which register has the result of a subquery or a function.  "result" may be NULL. */
void
scope_add_computed(Scope *scope, Node *expr, Expr *result)
{
	if (result == NULL)
		return;

	Computed *computed = palloc(sizeof(Computed));

	*computed = (Computed){expr, result};
	scope->computed = lcons(computed, scope->computed);
}

static Node *flatten(Node *node, void *context);

static Node *
give_up(Flattening *flattening, Node *node)
{
	flattening->failed = true;
	return node;
}

static Node *
flatten_in(Flattening *flattening, Expr *expr, Scope *scope)
{
	Scope *before = flattening->scope;

	flattening->scope = scope;
	Node *flat = flatten((Node *) expr, flattening);
	flattening->scope = before;
	return flat;
}

static Node *
use_register(Flattening *flattening, Loader *loader, AttrNumber column, Node *like)
{
	/* Of the system columns, a copy of a row has only these. */
	bool stored =
		column > 0 || column == SelfItemPointerAttributeNumber || column == TableOidAttributeNumber;
	Var *var = loader != NULL && stored ? loader_var(loader, column, (Expr *) like) : NULL;

	return var != NULL ? flatten((Node *) var, flattening) : give_up(flattening, like);
}

/* A column of the results of the node that has this scope. */
static Node *
use_result(Flattening *flattening, Scope *scope, Var *var)
{
	if (scope == NULL || scope->node == NULL)
		return use_register(flattening, scope != NULL ? scope->row : NULL, var->varattno,
							(Node *) var);

	List *results = scope->node->plan->targetlist;

	if (var->varattno <= 0 || var->varattno > list_length(results))
		return give_up(flattening, (Node *) var);
	return flatten_in(flattening, list_nth_node(TargetEntry, results, var->varattno - 1)->expr,
					  scope);
}

static Node *
flatten_var(Flattening *flattening, Var *var)
{
	Scope *scope = flattening->scope;

	if (var->varno == REGISTER_VAR)
	{
		flattening->inputs = bms_add_member(flattening->inputs, var->varattno);
		return (Node *) var;
	}
	if (var->varno == INNER_VAR)
		return use_result(flattening, scope->inner, var);

	/* The scan tuple of a subquery scan or a CTE scan is a result of its plan. */
	if (var->varno == OUTER_VAR || scope->row == NULL)
		return use_result(flattening, scope->outer, var);
	return use_register(flattening, scope->row, var->varattno, (Node *) var);
}

static Node *
flatten_param(Flattening *flattening, Param *param)
{
	ListCell *cell;

	foreach(cell, flattening->scope->bindings)
	{
		const Binding *binding = lfirst(cell);

		if (binding->paramid != param->paramid)
			continue;
		return binding->value != NULL ? flatten_in(flattening, binding->value, binding->scope)
									  : give_up(flattening, (Node *) param);
	}
	if (param->paramid >= PG_INT16_MAX)
		return give_up(flattening, (Node *) param);
	return use_register(flattening, flattening->registers->params,
						(AttrNumber) (param->paramid + 1), (Node *) param);
}

/*
 * Replaces a subquery or a call by the register that has its result.  Subqueries are
 * matched by plan_id, because an index scan has two copies of its conditions.
 */
static Node *
flatten_computed(Flattening *flattening, Node *node)
{
	ListCell *cell;

	foreach(cell, flattening->scope->computed)
	{
		const Computed *computed = lfirst(cell);

		if (computed->expr == node ||
			(IsA(node, SubPlan) && IsA(computed->expr, SubPlan) &&
			 ((SubPlan *) node)->plan_id == ((SubPlan *) computed->expr)->plan_id))
			return flatten((Node *) computed->result, flattening);
	}
	return give_up(flattening, node);
}

static Node *
flatten_aggregate(Flattening *flattening, Aggref *aggregate)
{
	const Scope *scope = flattening->scope;

	if (!scope->has_groups)
		return give_up(flattening, (Node *) aggregate);

	int ninputs = ((ScanState *) scope->node)->ss_ScanTupleSlot->tts_tupleDescriptor->natts;

	return use_register(flattening, scope->outer->row,
						(AttrNumber) (ninputs + aggregate->aggno + 1), (Node *) aggregate);
}

static Node *
flatten(Node *node, void *context)
{
	Flattening *flattening = context;

	check_stack_depth();
	if (node == NULL || flattening->failed || ++flattening->nodes > MAX_EXPRESSION_NODES)
		return node == NULL ? NULL : give_up(flattening, node);
	if (IsA(node, Var))
		return flatten_var(flattening, (Var *) node);
	if (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXEC)
		return flatten_param(flattening, (Param *) node);
	if (IsA(node, SubPlan) || (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcretset))
		return flatten_computed(flattening, node);
	if (IsA(node, Aggref))
		return flatten_aggregate(flattening, (Aggref *) node);

	/* A copy of a long list's constant for each partition would add up. */
	return IsA(node, Const) ? node : expression_tree_mutator(node, flatten, context);
}

static void
want_register(Registers *registers, int number)
{
	LoadedColumn *column = list_nth(registers->columns, number - 1);

	if (column->wanted)
		return;
	column->wanted = true;
	column->loader->wanted = lappend(column->loader->wanted, column);
	if (column->loader->want != NULL)
		column->loader->want(column->loader, column);
}

/* Takes an expression of the scope's node, or NULL.  Returns NULL if it can never be known. */
Value *
value_compile(Expr *expr, Scope *scope)
{
	if (expr == NULL)
		return NULL;

	Flattening flattening = {.scope = scope, .registers = scope->registers};
	Node *flat = flatten((Node *) expr, &flattening);
	EarlyExpr *early = NULL;

	if (flattening.failed)
		return NULL;
	while (IsA(flat, RelabelType))
		flat = (Node *) ((RelabelType *) flat)->arg;
	if (!IsA(flat, Var) &&
		(early = early_expr_begin((Expr *) flat, scope->registers->estate)) == NULL)
	{
		scope->registers->refused = early_expr_refused_function((Expr *) flat);
		return NULL;
	}

	Value *value = palloc(sizeof(Value));

	*value = (Value){.registers = scope->registers, .inputs = flattening.inputs, .expr = early};
	get_typlenbyval(exprType(flat), &value->length, &value->by_value);
	for (int number = -1; (number = bms_next_member(value->inputs, number)) >= 0;)
		want_register(scope->registers, number);
	return value;
}

/*
 * Computes a value from its registers, and returns whether it is known.  A NULL "value"
 * is unknown.  The result lasts until the same value is computed again.
 */
Knowledge
value_get(const Value *value, NullableDatum *result)
{
	Knowledge knowledge = VALUE_KNOWN;
	int last = 0;

	*result = (NullableDatum){.isnull = true};
	if (value == NULL)
		return VALUE_UNKNOWN;

	TupleTableSlot *slot = value->registers->slot;

	for (int number = -1; (number = bms_next_member(value->inputs, number)) >= 0; last = number)
		knowledge = Max(knowledge, value->registers->knowledge[number - 1]);
	if (knowledge != VALUE_KNOWN)
		return knowledge;
	if (value->expr == NULL)
		*result = (NullableDatum){slot->tts_values[last - 1], slot->tts_isnull[last - 1]};
	else if (!early_expr_eval(value->expr, slot, &result->value, &result->isnull))
		return VALUE_UNKNOWN;
	return VALUE_KNOWN;
}

/* Like value_get(), but detoasts the result into the current memory context. */
Knowledge
value_get_plain(const Value *value, NullableDatum *result)
{
	Knowledge knowledge = value_get(value, result);

	if (knowledge != VALUE_KNOWN || result->isnull || value->length != -1)
		return knowledge;
	if (VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(result->value)))
		return VALUE_UNKNOWN;
	result->value = PointerGetDatum(PG_DETOAST_DATUM(result->value));
	return VALUE_KNOWN;
}

/* Moves a known result of the value into the current memory context. */
void
value_copy(const Value *value, NullableDatum *result)
{
	if (!result->isnull)
		result->value = datumCopy(result->value, value->by_value, value->length);
}

/* Like value_get(), but copies the result into the current memory context. */
Knowledge
value_get_copy(const Value *value, NullableDatum *result)
{
	Knowledge knowledge = value_get(value, result);

	if (knowledge == VALUE_KNOWN)
		value_copy(value, result);
	return knowledge;
}
