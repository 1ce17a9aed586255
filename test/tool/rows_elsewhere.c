/*
 * rows_elsewhere.c
 *	  Plans the scans of two heaps as an extension does that keeps their rows elsewhere.
 *
 * A table called refuses_ctid raises an error if the query uses ctid, like a
 * compressed chunk of TimescaleDB.  One called custom_scan is read by a node of
 * our own, which returns no rows.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "fmgr.h"
#include "nodes/extensible.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/lsyscache.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

static set_rel_pathlist_hook_type previous_hook;

static void
begin_scan(CustomScanState *node, EState *estate, int flags)
{
}

static TupleTableSlot *
next_row(CustomScanState *node)
{
	return NULL;
}

static void
do_nothing(CustomScanState *node)
{
}

static const CustomExecMethods exec_methods = {
	.CustomName = "Elsewhere",
	.BeginCustomScan = begin_scan,
	.ExecCustomScan = next_row,
	.EndCustomScan = do_nothing,
	.ReScanCustomScan = do_nothing,
};

static Node *
create_state(CustomScan *plan)
{
	CustomScanState *state = makeNode(CustomScanState);

	state->methods = &exec_methods;
	return (Node *) state;
}

static const CustomScanMethods scan_methods = {"Elsewhere", create_state};

static Plan *
create_scan_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *clauses,
				 List *children)
{
	CustomScan *plan = makeNode(CustomScan);

	plan->scan.scanrelid = rel->relid;
	plan->scan.plan.targetlist = targets;
	plan->methods = &scan_methods;
	return &plan->scan.plan;
}

static const CustomPathMethods path_methods = {.CustomName = "Elsewhere",
											   .PlanCustomPath = create_scan_plan};

static bool
uses_ctid(RelOptInfo *rel)
{
	Bitmapset *columns = NULL;

	pull_varattnos((Node *) rel->reltarget->exprs, rel->relid, &columns);
	pull_varattnos((Node *) extract_actual_clauses(rel->baserestrictinfo, false), rel->relid,
				   &columns);
	return bms_is_member(SelfItemPointerAttributeNumber - FirstLowInvalidHeapAttributeNumber,
						 columns);
}

static void
set_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry)
{
	const char *name = entry->rtekind == RTE_RELATION ? get_rel_name(entry->relid) : "";

	if (previous_hook != NULL)
		previous_hook(root, rel, index, entry);
	if (strcmp(name, "refuses_ctid") == 0 && uses_ctid(rel))
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
				errmsg("these rows have no ctid"));
	if (strcmp(name, "custom_scan") == 0)
	{
		CustomPath *path = makeNode(CustomPath);

		path->path.pathtype = T_CustomScan;
		path->path.parent = rel;
		path->path.pathtarget = rel->reltarget;
		path->methods = &path_methods;
		rel->pathlist = list_make1(path);
		rel->partial_pathlist = NIL;
	}
}

void
_PG_init(void)
{
	previous_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = set_paths;
}
