/*
 * pruning.c
 *	  Tells which partitions run-time pruning will leave for a coming row.
 *
 * The server's pruning steps take their values from parameters.  We give it a
 * copy of the steps that has constants instead, and fill those in for each row.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/index/scout.h"
#include "prefetch/probes/pruning.h"

/* A constant in a step, and what goes into it. */
typedef struct Operand
{
	Const *constant;
	Value *value;
} Operand;

struct Pruning
{
	PartitionPruneState *state;
	List *hierarchies; /* for each, a list with our steps for each of its partitioned tables */
	List *operands;
};

/* Returns false if one of the step's values cannot be had early. */
static bool
replace_operands(Pruning *pruning, PartitionPruneStepOp *step, Scope *scope)
{
	ListCell *cell;
	ListCell *function;

	forboth(cell, step->exprs, function, step->cmpfns)
	{
		Node *expr = lfirst(cell);

		if (!scout_can_call(lfirst_oid(function), exprType(expr)))
			return false;
		if (IsA(expr, Const))
			continue;

		Operand *operand = palloc(sizeof(Operand));

		operand->value = value_compile((Expr *) expr, scope);
		if (operand->value == NULL)
			return false;
		lfirst(cell) = operand->constant =
			makeNullConst(exprType(expr), exprTypmod(expr), exprCollation(expr));
		pruning->operands = lappend(pruning->operands, operand);
	}
	return true;
}

/*
 * "state" is the node's, and may be NULL.  Returns false if its pruning cannot
 * be foreseen.  Otherwise "result" is NULL if nothing is pruned by parameters.
 */
bool
pruning_begin(PartitionPruneState *state, Scope *scope, Pruning **result)
{
	ListCell *cell;

	*result = NULL;
	if (state == NULL || !state->do_exec_prune)
		return true;

	Pruning *pruning = *result = palloc0(sizeof(Pruning));

	pruning->state = state;
	for (int i = 0; i < state->num_partprunedata; i++)
	{
		const PartitionPruningData *hierarchy = state->partprunedata[i];
		List *tables = NIL;

		for (int j = 0; j < hierarchy->num_partrelprunedata; j++)
		{
			List *steps = copyObjectImpl(hierarchy->partrelprunedata[j].exec_pruning_steps);

			foreach(cell, steps)
			{
				if (IsA(lfirst(cell), PartitionPruneStepOp) &&
					!replace_operands(pruning, lfirst(cell), scope))
					return false;
			}
			tables = lappend(tables, steps);
		}
		pruning->hierarchies = lappend(pruning->hierarchies, tables);
	}
	return true;
}

/* Adds the subplans that are left of one partitioned table in a hierarchy. */
static void
prune_table(PartitionPruningData *hierarchy, const List *tables, int number, Bitmapset **subplans)
{
	PartitionedRelPruningData *table = &hierarchy->partrelprunedata[number];
	List *steps = list_nth(tables, number);
	const Bitmapset *partitions =
		steps != NIL ? get_matching_partitions(&table->exec_context, steps) : table->present_parts;

	check_stack_depth();
	for (int i = -1; (i = bms_next_member(partitions, i)) >= 0;)
	{
		if (table->subplan_map[i] >= 0)
			*subplans = bms_add_member(*subplans, table->subplan_map[i]);
		else if (table->subpart_map[i] >= 0)
			prune_table(hierarchy, tables, table->subpart_map[i], subplans);
	}
}

/* Allocates in the current memory context. */
Knowledge
pruning_run(const Pruning *pruning, Bitmapset **subplans)
{
	ListCell *cell;

	foreach(cell, pruning->operands)
	{
		const Operand *operand = lfirst(cell);
		NullableDatum value;
		Knowledge knowledge = value_get_plain(operand->value, &value);

		if (knowledge != VALUE_KNOWN)
			return knowledge;
		operand->constant->constvalue = value.value;
		operand->constant->constisnull = value.isnull;
	}

	*subplans = bms_copy(pruning->state->other_subplans);
	foreach(cell, pruning->hierarchies)
		prune_table(pruning->state->partprunedata[foreach_current_index(cell)], lfirst(cell), 0,
					subplans);
	return VALUE_KNOWN;
}
