/*
 * repath.c
 *	  Enforces a scan hint by throwing a table's paths away and making them anew.
 *
 * repath.scan names the one kind of scan to allow, and repath.index, if it is
 * set, the one index.  The settings that enforce this hold only while the
 * server's path builders run.
 */
#include "postgres.h"

#include "fmgr.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

static char *hinted_scan;
static char *hinted_index;
static set_rel_pathlist_hook_type next_hook;

static void
allow_if_hinted(const char *setting, const char *scan)
{
	set_config_option(setting, strcmp(hinted_scan, scan) == 0 ? "on" : "off", PGC_USERSET,
					  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

static void
enforce_hint(PlannerInfo *root, RelOptInfo *rel, Index rti, RangeTblEntry *rte)
{
	ListCell *cell;

	if (next_hook)
		next_hook(root, rel, rti, rte);
	if (hinted_scan[0] == '\0' || rel->indexlist == NIL || rte->inh || IS_DUMMY_REL(rel))
		return;

	foreach(cell, rel->indexlist)
	{
		char *name = get_rel_name(lfirst_node(IndexOptInfo, cell)->indexoid);

		if (hinted_index[0] != '\0' && strcmp(name, hinted_index) != 0)
			rel->indexlist = foreach_delete_current(rel->indexlist, cell);
	}

	int level = NewGUCNestLevel();

	allow_if_hinted("enable_seqscan", "seq");
	allow_if_hinted("enable_indexscan", "index");
	allow_if_hinted("enable_bitmapscan", "bitmap");
#ifdef PGS_SCAN_ANY
	/* From PostgreSQL 19, the planner goes by the relation's own copy of those settings. */
	rel->pgs_mask &= ~(uint64) PGS_SCAN_ANY;
	rel->pgs_mask |= (enable_seqscan ? PGS_SEQSCAN : 0) | (enable_bitmapscan ? PGS_BITMAPSCAN : 0) |
					 (enable_indexscan ? PGS_INDEXSCAN | PGS_INDEXONLYSCAN : 0);
#endif

	list_free_deep(rel->pathlist);
	rel->pathlist = rel->partial_pathlist = NIL;
	add_path(rel, create_seqscan_path(root, rel, rel->lateral_relids, 0));
	create_index_paths(root, rel);
	AtEOXact_GUC(true, level);
}

void
_PG_init(void)
{
	DefineCustomStringVariable("repath.scan", "One of seq, index and bitmap, or empty for no hint.",
							   NULL, &hinted_scan, "", PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomStringVariable("repath.index", "The only index that may be used.", NULL,
							   &hinted_index, "", PGC_USERSET, 0, NULL, NULL, NULL);
	next_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = enforce_hint;
}
