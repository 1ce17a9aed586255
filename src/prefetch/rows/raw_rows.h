/*
 * raw_rows.h
 *	  Splits a node's work in two: fetching a row, and computing expressions on it.
 */
#ifndef FURROW_PREFETCH_RAW_ROWS_H
#define FURROW_PREFETCH_RAW_ROWS_H

#include "exec/intercept.h"

/* A row as it is before any of the node's expressions has seen it. */
typedef struct RawRow
{
	TupleTableSlot *slot; /* one of the node's own; NULL if there is no row */
	bool recheck;		  /* the index is not sure that it matches */
} RawRow;

/* Stands in front of a node whose rows are taken early. */
typedef struct Driver
{
	Intercept intercept;
	bool whole; /* the node is run as a whole, so that its raw rows are its results */
} Driver;

/* Is it a kind of node whose fetching we can part from its expressions? */
static inline bool
node_can_be_split(const PlanState *node)
{
	switch (nodeTag(node))
	{
		case T_SeqScanState:
		case T_IndexScanState:
		case T_IndexOnlyScanState:
		case T_BitmapHeapScanState:
		case T_SampleScanState:
		case T_TidScanState:
		case T_TidRangeScanState:
		case T_FunctionScanState:
		case T_TableFuncScanState:
		case T_ValuesScanState:
		case T_CteScanState:
		case T_WorkTableScanState:
		case T_NamedTuplestoreScanState:
		case T_SortState:
		case T_GatherState:
		case T_GatherMergeState:
			return true;
		case T_AggState:
			return ((Agg *) node->plan)->aggstrategy == AGG_HASHED &&
				   ((Agg *) node->plan)->groupingSets == NIL;
		default:
			return false;
	}
}

extern RawRow raw_row_fetch(const Driver *driver);
extern RawRow raw_row_fetch_early(const Driver *driver, bool *ended, ErrorData **error);
extern TupleTableSlot *raw_row_finish(const Driver *driver, RawRow row);

extern TupleTableSlot *raw_row_home(const Driver *driver);
extern TupleDesc raw_row_desc(const Driver *driver, const TupleTableSlot *home);
extern HeapTuple raw_row_copy(const Driver *driver, RawRow row, TupleDesc desc);
extern void raw_row_restore(const Driver *driver, TupleTableSlot *slot, TupleTableSlot *copy);

/* Ends a scan's search for a row that passes its filter, from within that filter. */
typedef struct ScanBreak
{
	ExprStateEvalFunc filter; /* the real one, while it is replaced */
} ScanBreak;

extern void scan_break_request(ScanBreak *request, PlanState *node);
extern bool scan_break_finish(ScanBreak *request, PlanState *node, RawRow *row);

#endif /* FURROW_PREFETCH_RAW_ROWS_H */
