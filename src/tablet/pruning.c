/*
 * pruning.c
 *	  Keeps a query away from the tablets that cannot hold its keys.
 *
 * PostgreSQL prunes by conditions on the partition key.  Where that is
 * hash_code(id), it cannot know that "id = $1" implies "hash_code(id) =
 * hash_code($1)", which derive.c works out.  Where it is id, with hash
 * partitions, it makes nothing of "hash_code(id) < $1", which slices.c does.
 *
 * We show the derived conditions to its pruning code alone.  They never reach a
 * tablet's scan, so they cost nothing per row and change no row estimate.
 */
#include "postgres.h"

#include "hash/hash.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "partitioning/partprune.h"
#include "tablet/derive.h"
#include "tablet/pruning.h"
#include "tablet/slices.h"
#include "utils/memutils.h"

/*
 * Sets up *pruner if the relation is a table with tablets of either kind.  Returns
 * false otherwise.
 */
static bool
start_pruner(Pruner *pruner, PlannerInfo *root, RelOptInfo *rel)
{
	if (!enable_partition_pruning || rel->part_scheme == NULL || rel->part_scheme->partnatts != 1)
		return false;

	FuncExpr *code = linitial(rel->partexprs[0]);

	if (slices_can_prune(rel))
		code = NULL;
	else if (!IsA(code, FuncExpr) || !hash_is_code_function(code->funcid))
		return false;
	*pruner = (Pruner){
		.root = root, .parent = rel, .code = code, .budget = budget_open(root), .copies = 1};
	return true;
}

/* Switches to a new memory context, and returns the old. */
static MemoryContext
enter_scratch(void)
{
	return MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow pruning", ALLOCSET_DEFAULT_SIZES));
}

/* Appends a condition that is only for pruning, and so must not change any estimate. */
static List *
add_restriction(PlannerInfo *root, List *restrictions, Expr *condition)
{
	RestrictInfo *restriction = make_simple_restrictinfo(root, condition);

	restriction->norm_selec = 1;
	restriction->outer_selec = 1;
	return lappend(restrictions, restriction);
}

/* Returns the partitions that can hold rows which pass the parent's restrictions. */
static Bitmapset *
needed_partitions(Pruner *pruner)
{
	RelOptInfo *parent = pruner->parent;
	List *restrictions = parent->baserestrictinfo;
	List *conditions = extract_actual_clauses(restrictions, false);

	if (pruner->code == NULL)
		return slices_needed_partitions(pruner, conditions);

	List *derived = derive_conditions(pruner, conditions, NIL);
	ListCell *cell;

	if (derived == NIL)
		return parent->live_parts;

	parent->baserestrictinfo = list_copy(restrictions);
	foreach(cell, derived)
		parent->baserestrictinfo =
			add_restriction(pruner->root, parent->baserestrictinfo, lfirst(cell));

	Bitmapset *needed = prune_append_rel_partitions(parent);

	parent->baserestrictinfo = restrictions;
	return needed;
}

static bool
contains_param(Node *node, void *arg)
{
	return node != NULL && (IsA(node, Param) || expression_tree_walker(node, contains_param, arg));
}

/*
 * Does a derived condition compare the hash code only with constants?  Then it has
 * been used at plan time, and is of no use to the executor.
 */
static bool
is_constant(const Pruner *pruner, Node *derived)
{
	List *operands =
		IsA(derived, BoolExpr) ? ((BoolExpr *) derived)->args : castNode(OpExpr, derived)->args;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, operands)
	{
		Node *operand = lfirst(cell);

		if (IsA(derived, BoolExpr) ? !is_constant(pruner, operand)
								   : operand != (Node *) pruner->code && !IsA(operand, Const))
			return false;
	}
	return true;
}

/* Counts a table and the partitioned tables below it that are in the plan. */
static int
count_partitioned(RelOptInfo *rel)
{
	int count = 1;

	check_stack_depth();
	for (int i = 0; IS_PARTITIONED_REL(rel) && i < rel->nparts; i++)
	{
		if (rel->part_rels[i] != NULL && IS_PARTITIONED_REL(rel->part_rels[i]))
			count += count_partitioned(rel->part_rels[i]);
	}
	return count;
}

/*
 * Returns the conditions for run-time pruning that follow from "conditions".  Those
 * in "context" hold too, and may supply other columns of the key.
 */
static List *
derive_for_executor(Pruner *pruner, List *conditions, List *context)
{
	if (pruner->code == NULL)
	{
		Expr *by_key = slices_key_condition(pruner, conditions);

		return by_key != NULL ? list_make1(by_key) : NIL;
	}

	List *derived = derive_conditions(pruner, conditions, context);
	ListCell *cell;

	foreach(cell, derived)
	{
		if (is_constant(pruner, lfirst(cell)))
			derived = foreach_delete_current(derived, cell);
	}
	return derived;
}

/* Returns a copy of "restrictions" with the conditions from derive_for_executor() added. */
static List *
with_derived(Pruner *pruner, List *restrictions, List *context)
{
	/* An Append's conditions are copied for each partitioned table that it scans. */
	pruner->copies = count_partitioned(pruner->parent);

	MemoryContext planner = enter_scratch();
	List *derived = derive_for_executor(pruner, extract_actual_clauses(restrictions, false),
										extract_actual_clauses(context, false));
	MemoryContext scratch = MemoryContextSwitchTo(planner);
	List *all = list_copy(restrictions);
	ListCell *cell;

	foreach(cell, derived)
		all = add_restriction(pruner->root, all, copyObject((Expr *) lfirst(cell)));
	MemoryContextDelete(scratch);
	return all;
}

/*
 * Prunes a table's tablets by constants.  It is called for each partition that the
 * planner opens.
 *
 * No hook lies between the moment when a parent's restrictions are complete and the
 * loop that opens its live partitions.  So we act as the first one is opened, and
 * take the others out of the set that the loop is going through.
 */
void
pruning_at_plan_time(PlannerInfo *root, RelOptInfo *rel)
{
	Assert(rel->reloptkind == RELOPT_OTHER_MEMBER_REL);

	RelOptInfo *parent = find_base_rel(root, root->append_rel_array[rel->relid]->parent_relid);
	Pruner pruner;

	if (parent->all_partrels != NULL || parent->baserestrictinfo == NIL ||
		!start_pruner(&pruner, root, parent))
		return;

	MemoryContext planner = enter_scratch();
	Bitmapset *needed = needed_partitions(&pruner);
	MemoryContext scratch = MemoryContextSwitchTo(planner);
	int first = bms_next_member(parent->live_parts, -1);

	if (!bms_is_member(first, needed))
		mark_dummy_rel(rel);

	/* The loop is about to store the first one, so that has to stay in the set. */
	parent->live_parts =
		bms_int_members(parent->live_parts, bms_add_member(bms_copy(needed), first));
	MemoryContextDelete(scratch);
}

/*
 * Adds to a parent's restrictions the conditions by which the executor can prune its
 * tablets.  It is called once a relation has its paths.  By then the partitions have
 * their own copies of the restrictions, so only Append's pruning sees the new ones.
 */
void
pruning_at_run_time(PlannerInfo *root, RelOptInfo *rel)
{
	Pruner pruner;

	if (!IS_PARTITIONED_REL(rel) || bms_num_members(rel->live_parts) <= 1 ||
		!start_pruner(&pruner, root, rel))
		return;

	Node *conditions = (Node *) extract_actual_clauses(rel->baserestrictinfo, false);

	if (contains_param(conditions, NULL) || contain_mutable_functions(conditions))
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
		ListCell *cell;

		if (rel == NULL)
			continue;
		foreach(cell, rel->ppilist)
		{
			ParamPathInfo *probe = lfirst_node(ParamPathInfo, cell);
			Pruner pruner;

			if (probe->ppi_clauses != NIL && start_pruner(&pruner, root, rel))
				probe->ppi_clauses =
					with_derived(&pruner, probe->ppi_clauses, rel->baserestrictinfo);
		}
	}
}
