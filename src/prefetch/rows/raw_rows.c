/*
 * raw_rows.c
 *	  Splits a node's work in two: fetching a row, and computing expressions on it.
 *
 * Only the second half can fail on a row's values, or call a user's function.
 * So the first may be done early, and the second at the moment when the server
 * would have done both.  To get the first alone, we call the node with stand-ins
 * for its recheck, filter and projection, which pass every row and compute nothing.
 *
 * drivers.c says for which nodes that is safe.  Some others can be run early as a
 * whole (see early_plans.c and early_input.c), and their raw rows are their results.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relscan.h"
#include "common/compat.h"
#include "executor/executor.h"
#include "executor/instrument.h"
#include "executor/nodeAgg.h"
#include "prefetch/rows/early_ctes.h"
#include "prefetch/rows/early_expr.h"
#include "prefetch/rows/early_plans.h"
#include "prefetch/rows/raw_rows.h"

static ExprState *
recheck_of(PlanState *node)
{
	switch (nodeTag(node))
	{
		case T_IndexScanState:
			return ((IndexScanState *) node)->indexqualorig;
		case T_IndexOnlyScanState:
			return ((IndexOnlyScanState *) node)->recheckqual;
		case T_BitmapHeapScanState:
			return ((BitmapHeapScanState *) node)->bitmapqualorig;
		default:
			return NULL;
	}
}

static inline ExprState *
projection_of(PlanState *node)
{
	return node->ps_ProjInfo != NULL ? &node->ps_ProjInfo->pi_state : NULL;
}

/* Do the node's expressions refer to its row as the outer tuple, rather than as the scan tuple? */
static inline bool
row_is_outer(const PlanState *node)
{
	return IsA(node, AggState) || IsA(node, GatherState) || IsA(node, GatherMergeState);
}

static inline bool
has_raw_groups(const Driver *driver)
{
	return IsA(driver->intercept.node, AggState) && !driver->whole;
}

/* Passes any row, and leaves word in the expression's own result that it was called. */
static Datum
stand_in(ExprState *expr, ExprContext *context, bool *isnull)
{
	expr->resvalue = BoolGetDatum(true);
	*isnull = false;
	return BoolGetDatum(true);
}

/* A projection has no value, and may be given no "isnull". */
static Datum
projection_stand_in(ExprState *expr, ExprContext *context, bool *isnull)
{
	return (Datum) 0;
}

/* Returns the expression's function before.  The expression may be NULL. */
static inline ExprStateEvalFunc
replace_function(ExprState *expr, ExprStateEvalFunc function)
{
	if (expr == NULL)
		return NULL;

	ExprStateEvalFunc before = expr->evalfunc;

	expr->evalfunc = function;
	return before;
}

/* Takes what the node has returned with the stand-ins in place. */
static TupleTableSlot *
slot_beneath(PlanState *node, TupleTableSlot *result)
{
	if (TupIsNull(result))
		return NULL;
	if (node->ps_ProjInfo == NULL)
		return result;
	ExecClearTuple(result);
	return row_is_outer(node) ? node->ps_ExprContext->ecxt_outertuple
							  : node->ps_ExprContext->ecxt_scantuple;
}

/* An error leaves the stand-ins in place, but a query that has failed is never run again. */
RawRow
raw_row_fetch(const Driver *driver)
{
	const Intercept *intercept = &driver->intercept;
	PlanState *node = intercept->node;

	if (driver->whole)
	{
		TupleTableSlot *result = intercept->next(node);

		return (RawRow){TupIsNull(result) ? NULL : result, false};
	}

	ExprState *recheck = recheck_of(node);
	ExprStateEvalFunc real_recheck = replace_function(recheck, stand_in);
	ExprStateEvalFunc real_filter = replace_function(node->qual, stand_in);
	ExprStateEvalFunc real_projection = replace_function(projection_of(node), projection_stand_in);

	if (recheck != NULL)
		recheck->resvalue = BoolGetDatum(false);

	TupleTableSlot *slot = slot_beneath(node, intercept->next(node));

	replace_function(recheck, real_recheck);
	replace_function(node->qual, real_filter);
	replace_function(projection_of(node), real_projection);
	return (RawRow){slot, recheck != NULL && DatumGetBool(recheck->resvalue)};
}

/* A hashed aggregate must not go on to the rows that it has spilled. */
static RawRow
fetch_group_in_memory(const Driver *driver, bool *ended)
{
	AggState *agg = castNode(AggState, driver->intercept.node);
	List *batches = agg->hash_batches;

	agg->hash_batches = NIL;
	RawRow row = raw_row_fetch(driver);
	agg->hash_batches = batches;

	*ended = agg->agg_done = row.slot == NULL && batches == NIL;
	return row;
}

/*
 * Fetches a row that the node's parent has not asked for.  If there is none,
 * "ended" tells whether that is for good.  The node must then not be asked
 * again in this run, since some scans would start over.  If it has ended by failing,
 * "error" gets what to raise in the place of that row.
 */
RawRow
raw_row_fetch_early(const Driver *driver, bool *ended, ErrorData **error)
{
	const Intercept *intercept = &driver->intercept;
	MemoryContext caller = MemoryContextSwitchTo(intercept->node->state->es_query_cxt);
	RawRow row;

	if (driver->whole)
	{
		row = (RawRow){early_error_can_be_dropped() ? early_plan_call(intercept, error) : NULL,
					   false};
		*ended = row.slot == NULL && early_error_can_be_dropped();
	}
	else if (IsA(intercept->node, CteScanState))
		row = early_cte_fetch(driver, ended);
	else if (IsA(intercept->node, AggState))
		row = fetch_group_in_memory(driver, ended);
	else
	{
		row = raw_row_fetch(driver);
		*ended = row.slot == NULL;
	}
	MemoryContextSwitchTo(caller);
	return row;
}

/* Does the rest of the node's work for a row.  Returns its result, or NULL if it is rejected. */
TupleTableSlot *
raw_row_finish(const Driver *driver, RawRow row)
{
	PlanState *node = driver->intercept.node;
	ExprContext *context = node->ps_ExprContext;

	if (context == NULL || driver->whole)
		return row.slot;
	if (row_is_outer(node))
		context->ecxt_outertuple = row.slot;
	else
		context->ecxt_scantuple = row.slot;

	if (row.recheck && !ExecQualAndReset(recheck_of(node), context))
	{
		InstrCountFiltered2(node, 1);
		return NULL;
	}
	if (!ExecQual(node->qual, context))
	{
		InstrCountFiltered1(node, 1);
		return NULL;
	}
	return node->ps_ProjInfo != NULL ? ExecProject(node->ps_ProjInfo) : row.slot;
}

/* Finds or makes the slot that the node's rows are put back into. */
TupleTableSlot *
raw_row_home(const Driver *driver)
{
	PlanState *node = driver->intercept.node;

	/* The node may compare its next row with the one in its own slot. */
	if (driver->whole)
		return ExecInitExtraTupleSlot(node->state, ExecGetResultType(node),
									  ExecGetResultSlotOps(node, NULL));
	if (IsA(node, SortState))
		return node->ps_ResultTupleSlot;

	/* Their parents take a slot of any kind. */
	if (IsA(node, GatherState) || IsA(node, GatherMergeState))
		return ExecInitExtraTupleSlot(node->state, ExecGetResultType(outerPlanState(node)),
									  &TTSOpsMinimalTuple);
	return ((ScanState *) node)->ss_ScanTupleSlot;
}

/*
 * Describes the copies of a node's rows.  Those of an aggregate have the
 * group's input columns, and then the aggregates' values.  The result has no
 * reference count, so that a slot for it needs no clean-up.
 */
TupleDesc
raw_row_desc(const Driver *driver, const TupleTableSlot *home)
{
	TupleDesc input = home->tts_tupleDescriptor;

	if (!has_raw_groups(driver))
		return CreateTupleDescCopyConstr(input);

	AggState *agg = (AggState *) driver->intercept.node;
	TupleDesc desc = CreateTemplateTupleDesc(input->natts + agg->numaggs);

	for (int i = 1; i <= input->natts; i++)
		TupleDescCopyEntry(desc, (AttrNumber) i, input, (AttrNumber) i);
	for (int i = 0; i < agg->numaggs; i++)
		TupleDescInitEntry(desc, (AttrNumber) (input->natts + i + 1), NULL,
						   agg->peragg[i].aggref->aggtype, -1, 0);
	TupleDescFinalize(desc);
	return desc;
}

static HeapTuple
copy_group(AggState *agg, TupleTableSlot *group, TupleDesc desc)
{
	const ExprContext *context = agg->ss.ps.ps_ExprContext;
	int ninputs = group->tts_tupleDescriptor->natts;
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];

	for (int i = 0; i < desc->natts; i++)
	{
		values[i] = i < ninputs ? group->tts_values[i] : context->ecxt_aggvalues[i - ninputs];
		nulls[i] = i < ninputs ? group->tts_isnull[i] : context->ecxt_aggnulls[i - ninputs];
	}
	return heap_form_tuple(desc, values, nulls);
}

/* Copies a row that has just been fetched. */
HeapTuple
raw_row_copy(const Driver *driver, RawRow row, TupleDesc desc)
{
	PlanState *node = driver->intercept.node;
	HeapTuple tuple = has_raw_groups(driver) ? copy_group((AggState *) node, row.slot, desc)
											 : ExecCopySlotHeapTuple(row.slot);

	tuple->t_tableOid = row.slot->tts_tableOid;
	tuple->t_self = IsA(node, IndexOnlyScanState)
						? ((IndexOnlyScanState *) node)->ioss_ScanDesc->xs_heaptid
						: row.slot->tts_tid;
	return tuple;
}

static void
restore_group(AggState *agg, TupleTableSlot *group, TupleTableSlot *copy)
{
	ExprContext *context = agg->ss.ps.ps_ExprContext;
	int ninputs = group->tts_tupleDescriptor->natts;

	ExecClearTuple(group);
	slot_getallattrs(copy);
	memcpy(group->tts_values, copy->tts_values, sizeof(Datum) * ninputs);
	memcpy(group->tts_isnull, copy->tts_isnull, sizeof(bool) * ninputs);
	ExecStoreVirtualTuple(group);
	for (int i = 0; i < agg->numaggs; i++)
	{
		context->ecxt_aggvalues[i] = copy->tts_values[ninputs + i];
		context->ecxt_aggnulls[i] = copy->tts_isnull[ninputs + i];
	}
}

/* Leaves the node as if it had just fetched a row, whose copy must last until the next. */
void
raw_row_restore(const Driver *driver, TupleTableSlot *slot, TupleTableSlot *copy)
{
	PlanState *node = driver->intercept.node;
	HeapTuple tuple = ExecFetchSlotHeapTuple(copy, false, NULL);

	if (node->ps_ExprContext != NULL && !driver->whole)
		ResetExprContext(node->ps_ExprContext);
	if (has_raw_groups(driver))
		restore_group((AggState *) node, slot, copy);
	else
		ExecForceStoreHeapTuple(tuple, slot, false);
	slot->tts_tid = tuple->t_self;
	slot->tts_tableOid = tuple->t_tableOid;

	/* That is where WHERE CURRENT OF looks. */
	if (IsA(node, IndexOnlyScanState))
		((IndexOnlyScanState *) node)->ioss_ScanDesc->xs_heaptid = tuple->t_self;
}

/*
 * The real projection of a scan that is on its way out of a break.  It cannot be saved
 * with the request, since a work table scan has none until it is first called.
 */
static ExprStateEvalFunc broken_projection;

static Datum
breaking_filter(ExprState *filter, ExprContext *context, bool *isnull)
{
	filter->evalfunc = stand_in;
	broken_projection = replace_function(projection_of(filter->parent), projection_stand_in);
	return stand_in(filter, context, isnull);
}

/*
 * Makes a scan that is running return the next row that it comes to filter,
 * raw.  The row that it is working on is finished as usual.
 */
void
scan_break_request(ScanBreak *request, PlanState *node)
{
	Assert(request->filter == NULL && node->qual->parent == node);
	request->filter = replace_function(node->qual, breaking_filter);
}

/*
 * Call this when the scan has returned the slot in "row".  Returns true if that
 * was for a break, and then puts the raw row there.
 */
bool
scan_break_finish(ScanBreak *request, PlanState *node, RawRow *row)
{
	if (request->filter == NULL)
		return false;

	bool broken = replace_function(node->qual, request->filter) == stand_in;

	request->filter = NULL;
	if (broken)
	{
		replace_function(projection_of(node), broken_projection);
		*row = (RawRow){slot_beneath(node, row->slot), false};
	}
	return broken;
}
