/*
 * pg_furrow.c
 *	  Shared memory and hooks.  The work is done elsewhere.
 */
#include "postgres.h"

#include "catalog/objectaccess.h"
#include "common/compat.h"
#include "convoy/convoy.h"
#include "executor/executor.h"
#include "index/index.h"
#include "miscadmin.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "index/planner.h"
#include "tablet/pruning.h"
#include "plans.h"
#include "prefetch/prefetch.h"
#include "queue/queue.h"
#include "readahead/governor.h"
#include "common/stats.h"
#include "settings.h"
#include "storage/ipc.h"
#include "tcop/utility.h"
#include "trial.h"
#include "utils/fmgroids.h"

#if HAVE_EXPLAIN_NODE_HOOK
#include "commands/explain.h"
#endif

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

/* The executor's hooks are there: by the preload, or because this session has asked for them. */
static bool following_queries;

static shmem_request_hook_type next_shmem_request;
static shmem_startup_hook_type next_shmem_startup;
static ExecutorStart_hook_type next_executor_start;
static set_rel_pathlist_hook_type next_set_rel_pathlist;
static create_upper_paths_hook_type next_create_upper_paths;
static ProcessUtility_hook_type next_process_utility;
static object_access_hook_type next_object_access;

static void
furrow_shmem_request(void)
{
	if (next_shmem_request)
		next_shmem_request();
	stats_shmem_request();
	governor_shmem_request();
	prefetch_shmem_request();
	convoy_shmem_request();
	board_shmem_request();
	waiters_shmem_request();
}

static void
furrow_shmem_startup(void)
{
	if (next_shmem_startup)
		next_shmem_startup();
	stats_shmem_startup();
	governor_shmem_startup();
	prefetch_shmem_startup();
	convoy_shmem_startup();
	board_shmem_startup();
	waiters_shmem_startup();
}

static void
furrow_executor_start(QueryDesc *query, int eflags)
{
	if (next_executor_start)
		next_executor_start(query, eflags);
	else
		standard_ExecutorStart(query, eflags);

	if (!(eflags & EXEC_FLAG_EXPLAIN_ONLY))
		plans_prepare(query, eflags);
}

static void
furrow_set_rel_pathlist(PlannerInfo *root, RelOptInfo *rel, Index rti, RangeTblEntry *rte)
{
	if (planner_has_furrow_index(rel) && rte->rtekind == RTE_RELATION && !rte->inh &&
		rte->tablesample == NULL && !IS_DUMMY_REL(rel))
		planner_add_paths(root, rel);
	if (rte->inh)
		pruning_at_run_time(root, rel);

	/* Last, so that whoever weeds out paths sees ours. */
	if (next_set_rel_pathlist)
		next_set_rel_pathlist(root, rel, rti, rte);
}

/* The planner has read a table's catalogs, and not yet given it its parent's conditions. */
static void
table_opened(PlannerInfo *root, RelOptInfo *rel)
{
	planner_describe_indexes(root, rel);
	if (rel->reloptkind == RELOPT_OTHER_MEMBER_REL)
		pruning_at_plan_time(root, rel);
}

#if HAVE_SIMPLE_REL_HOOK
static build_simple_rel_hook_type next_build_simple_rel;

static void
furrow_build_simple_rel(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *rte)
{
	if (next_build_simple_rel)
		next_build_simple_rel(root, rel, rte);
	if (rte->rtekind == RTE_RELATION)
		table_opened(root, rel);
}
#else
static get_relation_info_hook_type next_get_relation_info;

static void
furrow_get_relation_info(PlannerInfo *root, Oid relation, bool is_parent, RelOptInfo *rel)
{
	if (next_get_relation_info)
		next_get_relation_info(root, relation, is_parent, rel);
	table_opened(root, rel);
}
#endif

static void
furrow_create_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
						  RelOptInfo *output, void *extra)
{
	if (next_create_upper_paths)
		next_create_upper_paths(root, stage, input, output, extra);
	if (stage == UPPERREL_FINAL && root->append_rel_list != NIL)
		pruning_in_joins(root);
}

static void
furrow_process_utility(PlannedStmt *statement, const char *text, bool read_only,
					   ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *env,
					   DestReceiver *dest, QueryCompletion *completion)
{
	/* Some statements, such as ROLLBACK, may be freed by the time they return. */
	bool alters = IsA(statement->utilityStmt, AlterTableStmt);
	bool loads = !following_queries && trial_is_asked_by(statement->utilityStmt);
	ProcessUtility_hook_type next =
		next_process_utility ? next_process_utility : standard_ProcessUtility;

	if (following_queries && plans_follow_utility(statement->utilityStmt))
	{
		UtilityWatch watch = plans_begin_utility(statement->utilityStmt, dest);

		PG_TRY();
		{
			next(statement, text, read_only, context, params, env, watch.dest, completion);
		}
		PG_FINALLY();
		{
			plans_end_utility(&watch);
		}
		PG_END_TRY();
		return;
	}

	index_check_statement(statement->utilityStmt);
	next(statement, text, read_only, context, params, env, dest, completion);
	if (alters)
		index_check_altered((AlterTableStmt *) statement->utilityStmt);
	if (loads)
		settings_start_trial();
}

static void
furrow_object_access(ObjectAccessType access, Oid catalog, Oid object, int column, void *arg)
{
	if (next_object_access)
		next_object_access(access, catalog, object, column, arg);
	if (object == F_SETSEED && access == OAT_FUNCTION_EXECUTE)
		prefetch_seed_is_set = true;
	if (access == OAT_POST_CREATE && catalog == RelationRelationId && column == 0)
		index_check_created(object);
}

#if HAVE_EXPLAIN_NODE_HOOK
static explain_per_node_hook_type next_explain_node;

static void
furrow_explain_node(PlanState *node, List *ancestors, const char *relationship,
					const char *plan_name, struct ExplainState *es)
{
	if (next_explain_node)
		next_explain_node(node, ancestors, relationship, plan_name, es);
	prefetch_explain(node, es);
}
#else
static ExecutorEnd_hook_type next_executor_end;

static void
furrow_executor_end(QueryDesc *query)
{
	prefetch_explain_query_end(query);
	if (next_executor_end)
		next_executor_end(query);
	else
		standard_ExecutorEnd(query);
}
#endif

static void
follow_queries(void)
{
	following_queries = true;
	prefetch_init_seed();
	next_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = furrow_executor_start;
#if HAVE_EXPLAIN_NODE_HOOK
	next_explain_node = explain_per_node_hook;
	explain_per_node_hook = furrow_explain_node;
#else
	next_executor_end = ExecutorEnd_hook;
	ExecutorEnd_hook = furrow_executor_end;
#endif
}

static void
begin_trial(void)
{
	if (following_queries)
		return;

	/* A session that has been running without us may have called setseed(). */
	prefetch_seed_is_set |= !trial_is_configured();
	governor_start_alone();
	follow_queries();
}

void
_PG_init(void)
{
	settings_define(begin_trial);

	/* The index needs no preload: opening one loads the library, in time for its paths. */
	index_am_init(planner_estimate_cost);
	next_set_rel_pathlist = set_rel_pathlist_hook;
	set_rel_pathlist_hook = furrow_set_rel_pathlist;
#if HAVE_SIMPLE_REL_HOOK
	next_build_simple_rel = build_simple_rel_hook;
	build_simple_rel_hook = furrow_build_simple_rel;
#else
	next_get_relation_info = get_relation_info_hook;
	get_relation_info_hook = furrow_get_relation_info;
#endif
	next_create_upper_paths = create_upper_paths_hook;
	create_upper_paths_hook = furrow_create_upper_paths;
	next_process_utility = ProcessUtility_hook;
	ProcessUtility_hook = furrow_process_utility;
	next_object_access = object_access_hook;
	object_access_hook = furrow_object_access;
	if (!process_shared_preload_libraries_in_progress)
		return;

	next_shmem_request = shmem_request_hook;
	shmem_request_hook = furrow_shmem_request;
	next_shmem_startup = shmem_startup_hook;
	shmem_startup_hook = furrow_shmem_startup;
	follow_queries();
	prefetch_init_apply();
}
