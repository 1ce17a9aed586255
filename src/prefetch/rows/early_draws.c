/*
 * early_draws.c
 *	  Decides which volatile functions a write may call early.
 *
 * A sequence's value can be drawn before the rows ahead of it are written, provided
 * that nothing in between looks at the sequence or draws from it.  We call a statement
 * "quiet" if, apart from the input of one ModifyTable, it runs only the server's own
 * code and nothing volatile until its last row is written.  Then no setting can change
 * either.  Functions that are declared immutable, as in indexes, are taken at their word.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "common/compat.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/core/brief_locks.h"
#include "prefetch/prefetch.h"
#include "prefetch/rows/early_draws.h"
#include "prefetch/core/invalidations.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* Opening more partitions than this would cost a small statement more than it could gain. */
#define MAX_OPENED_TABLES 256

/* What has been found of a table and all its partitions. */
typedef struct Verdict
{
	Oid table;
	bool only_inserts;
	bool is_quiet;
	uint64 age; /* see invalidations_seen() */
} Verdict;

static Verdict verdicts[16];

/* After setseed(), a failed statement's early calls of random() would show in the later ones. */
bool prefetch_seed_is_set;

static GucRealAssignHook real_assign_seed;

static void
assign_seed(double value, void *extra)
{
	prefetch_seed_is_set = true;
	real_assign_seed(value, extra);
}

/*
 * Wraps the assign hook of "seed".  SET seed calls setseed() directly, so
 * object_access_hook does not hear of it.
 */
void
prefetch_init_seed(void)
{
	struct config_real *setting = compat_real_setting(compat_find_setting("seed"));

	real_assign_seed = setting->assign_hook;
	setting->assign_hook = assign_seed;
}

DrawKind
early_draw_kind(const Node *call)
{
	if (IsA(call, NextValueExpr))
		return DRAW_ASCENDING;

	const FuncExpr *function = (const FuncExpr *) call;

	if (!IsA(call, FuncExpr) || function->funcid >= FirstGenbkiObjectId ||
		func_volatile(function->funcid) != PROVOLATILE_VOLATILE)
		return DRAW_NONE;

	/* Some of these have come with later versions, or have several forms. */
	const char *name = get_func_name(function->funcid);

	if (strcmp(name, "gen_random_uuid") == 0 || strcmp(name, "uuidv4") == 0)
		return DRAW_UUID;
	if (strcmp(name, "random") == 0 || strcmp(name, "random_normal") == 0)
		return prefetch_seed_is_set ? DRAW_NONE : DRAW_RANDOM;
	if (strcmp(name, "nextval") == 0)
		return IsA(linitial(function->args), Const) ? DRAW_ASCENDING : DRAW_NONE;
	return strcmp(name, "uuidv7") == 0 || strcmp(name, "clock_timestamp") == 0 ? DRAW_ASCENDING
																			   : DRAW_NONE;
}

/* Is it a random UUID, perhaps as text, and so can neither fail nor be null? */
bool
early_draw_is_uuid(const Expr *expr)
{
	const CoerceViaIO *cast = (const CoerceViaIO *) expr;

	if (IsA(expr, RelabelType))
		return early_draw_is_uuid(((const RelabelType *) expr)->arg);
	if (IsA(expr, CoerceViaIO) && (cast->resulttype == TEXTOID || cast->resulttype == VARCHAROID))
		return early_draw_is_uuid(cast->arg);
	return early_draw_kind((const Node *) expr) == DRAW_UUID;
}

static bool
function_is_noisy(Oid function, void *context)
{
	char volatility = func_volatile(function);

	return volatility == PROVOLATILE_VOLATILE ||
		   (volatility == PROVOLATILE_STABLE && function >= FirstGenbkiObjectId);
}

/*
 * A domain's constraints are not part of the expression, and may call anything.  They
 * also run when an array or a record that has such a domain is made from text or JSON.
 */
static bool
expr_is_noisy(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if ((IsA(node, CoerceViaIO) || IsA(node, FuncExpr)) && exprType(node) >= FirstGenbkiObjectId &&
		!type_is_enum(exprType(node)))
		return true;
	return IsA(node, NextValueExpr) || IsA(node, CoerceToDomain) ||
		   check_functions_in_node(node, function_is_noisy, NULL) ||
		   expression_tree_walker(node, expr_is_noisy, NULL);
}

/*
 * Does writing a row to this table run only the server's own code, and nothing
 * volatile?  An AFTER trigger does not matter, since it runs when all the rows have
 * been written, unless it has a WHEN condition, which is evaluated at once.
 */
static bool
heap_is_quiet(Relation table, bool only_inserts)
{
	const TriggerDesc *triggers = table->trigdesc;
	const TupleConstr *constraints = RelationGetDescr(table)->constr;

	if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE &&
		table->rd_tableam != GetHeapamTableAmRoutine())
		return false;
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if ((!only_inserts || TRIGGER_FOR_INSERT(trigger->tgtype)) &&
			(!TRIGGER_FOR_AFTER(trigger->tgtype) || trigger->tgqual != NULL))
			return false;
	}
	for (int i = 0; constraints != NULL && i < constraints->num_check; i++)
	{
		if (expr_is_noisy(stringToNode(constraints->check[i].ccbin), NULL))
			return false;
	}
	for (int i = 0; constraints != NULL && i < constraints->num_defval; i++)
	{
		const AttrDefault *value = &constraints->defval[i];

		if (TupleDescAttr(RelationGetDescr(table), value->adnum - 1)->attgenerated &&
			expr_is_noisy(stringToNode(value->adbin), NULL))
			return false;
	}
	return true;
}

/* Can we tell without opening a partition that it runs nothing which its parent does not? */
static bool
adds_nothing(Oid partition)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(partition));

	if (!HeapTupleIsValid(tuple))
		return false;

	Form_pg_class form = (Form_pg_class) GETSTRUCT(tuple);
	bool plain = form->relam == HEAP_TABLE_AM_OID && !form->relhastriggers && form->relchecks == 0;

	ReleaseSysCache(tuple);
	return plain;
}

static bool
table_is_quiet(Oid root, bool only_inserts)
{
	Verdict *verdict = &verdicts[root % lengthof(verdicts)];
	uint64 age = invalidations_seen();
	BriefLocks locks = {.context = CurrentMemoryContext};
	bool is_quiet = true;
	int opened = 0;
	ListCell *cell;

	if (verdict->table == root && verdict->only_inserts == only_inserts && verdict->age == age)
		return verdict->is_quiet;

	invalidations_watch(root);
	foreach(cell, find_all_inheritors(root, NoLock, NULL))
	{
		invalidations_watch(lfirst_oid(cell));
		if (lfirst_oid(cell) != root && adds_nothing(lfirst_oid(cell)))
			continue;

		Relation table = brief_open(&locks, lfirst_oid(cell));

		if (table == NULL)
			return false;
		is_quiet = ++opened <= MAX_OPENED_TABLES && heap_is_quiet(table, only_inserts);
		brief_close_all(&locks);
		if (!is_quiet)
			break;
	}
	*verdict = (Verdict){root, only_inserts, is_quiet, age};
	return is_quiet;
}

static bool
modify_is_noisy(const ModifyTableState *node)
{
	const ModifyTable *plan = (ModifyTable *) node->ps.plan;
	bool only_inserts =
		plan->operation == CMD_INSERT && plan->onConflictAction != ONCONFLICT_UPDATE;

	/*
	 * What is left of each row is inserted as if by a statement, whose AFTER triggers run
	 * at once.
	 */
	if (compat_changes_portion(plan))
		return true;
	return expr_is_noisy((Node *) list_make5(plan->withCheckOptionLists, plan->returningLists,
											 plan->onConflictSet, plan->onConflictWhere,
											 plan->mergeActionLists),
						 NULL) ||
		   !table_is_quiet(RelationGetRelid(node->rootResultRelInfo->ri_RelationDesc),
						   only_inserts);
}

/*
 * Conditions for an index, a hash or a merge are never volatile, and the caller has
 * ruled out users' functions.
 */
static bool
node_is_noisy(PlanState *node, void *input)
{
	Plan *plan = node->plan;
	List *others = NIL;

	if (node == input)
		return false;
	switch (nodeTag(node))
	{
		case T_ModifyTableState:
			if (modify_is_noisy((ModifyTableState *) node))
				return true;
			break;
		case T_NestLoopState:
		case T_HashJoinState:
		case T_MergeJoinState:
			others = ((Join *) plan)->joinqual;
			break;
		case T_ResultState:
			others = list_make1(((Result *) plan)->resconstantqual);
			break;
		case T_LimitState:
			others = list_make2(((Limit *) plan)->limitOffset, ((Limit *) plan)->limitCount);
			break;
		case T_ValuesScanState:
			others = ((ValuesScan *) plan)->values_lists;
			break;
		case T_FunctionScanState:
			others = ((FunctionScan *) plan)->functions;
			break;
		case T_AggState:
		case T_AppendState:
		case T_BitmapHeapScanState:
		case T_BitmapIndexScanState:
		case T_CteScanState:
		case T_HashState:
		case T_IndexOnlyScanState:
		case T_IndexScanState:
		case T_MaterialState:
		case T_MemoizeState:
		case T_SeqScanState:
		case T_SortState:
		case T_SubqueryScanState:
			break;
		default:
			return true;
	}
	return expr_is_noisy((Node *) list_make3(plan->targetlist, plan->qual, others), NULL) ||
		   planstate_tree_walker(node, node_is_noisy, input);
}

/* The caller has to look at the node's input itself.  "root" is the top of the plan. */
bool
statement_is_quiet(ModifyTableState *node, PlanState *root)
{
	const EState *estate = node->ps.state;
	ListCell *cell;

	/* A plan depends on each function in it that is not built in. */
	foreach(cell, estate->es_plannedstmt->invalItems)
	{
		if (lfirst_node(PlanInvalItem, cell)->cacheId == PROCOID)
			return false;
	}
	foreach(cell, estate->es_range_table)
	{
		if (lfirst_node(RangeTblEntry, cell)->relkind == RELKIND_SEQUENCE)
			return false;
	}
	return !node_is_noisy(root, outerPlanState(node));
}
