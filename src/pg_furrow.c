/*
 * pg_furrow.c
 *	  Settings, shared memory and hooks.  The work is done elsewhere.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "catalog/objectaccess.h"
#include "common/compat.h"
#include "convoy/convoy.h"
#include "executor/executor.h"
#include "index/index.h"
#include "miscadmin.h"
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
#include "storage/ipc.h"
#include "tcop/utility.h"
#include "trial.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"

#if HAVE_EXPLAIN_NODE_HOOK
#include "commands/explain.h"
#endif

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

static bool preloaded;

/* The executor's hooks are there: by the preload, or because this session has asked for them. */
static bool following_queries;

/* A hidden setting, by which parallel workers learn of the latter. */
#define TRIAL_SETTING "furrow.loaded_for_session"

static bool trial;

static shmem_request_hook_type next_shmem_request;
static shmem_startup_hook_type next_shmem_startup;
static ExecutorStart_hook_type next_executor_start;
static set_rel_pathlist_hook_type next_set_rel_pathlist;
static get_relation_info_hook_type next_get_relation_info;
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

static void
furrow_get_relation_info(PlannerInfo *root, Oid relation, bool is_parent, RelOptInfo *rel)
{
	if (next_get_relation_info)
		next_get_relation_info(root, relation, is_parent, rel);
	planner_describe_indexes(root, rel);
	if (rel->reloptkind == RELOPT_OTHER_MEMBER_REL)
		pruning_at_plan_time(root, rel);
}

static void
furrow_create_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
						  RelOptInfo *output, void *extra)
{
	if (next_create_upper_paths)
		next_create_upper_paths(root, stage, input, output, extra);
	if (stage == UPPERREL_FINAL && root->append_rel_list != NIL)
		pruning_in_joins(root);
}

/* As an override, this outlasts a rollback and RESET ALL, like the library itself. */
static void
start_trial(void)
{
	SetConfigOption(TRIAL_SETTING, "on", PGC_SUSET, PGC_S_OVERRIDE);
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
		start_trial();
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
assign_trial(bool value, void *extra)
{
	if (!value || following_queries)
		return;

	/* A session that has been running without us may have called setseed(). */
	prefetch_seed_is_set |= !trial_is_configured();
	governor_start_alone();
	follow_queries();
}

/* A parallel worker only inherits the setting, perhaps before it learns of a trial. */
static inline bool
is_switched_on_by_user(bool value, GucSource source)
{
	return value && source >= PGC_S_INTERACTIVE && !IsParallelWorker();
}

/* Tells a user who switches on a feature that cannot work. */
static bool
check_preloaded(bool *value, void **extra, GucSource source)
{
	if (!preloaded && is_switched_on_by_user(*value, source))
		ereport(WARNING, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						  errmsg("this setting has no effect because pg_furrow is not preloaded"),
						  errhint(PRELOAD_HINT)));
	return true;
}

static bool
check_following(bool *value, void **extra, GucSource source)
{
	if (!following_queries && is_switched_on_by_user(*value, source))
		ereport(WARNING, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						  errmsg("this setting has no effect because pg_furrow is not preloaded"),
						  errhint("Run LOAD 'pg_furrow' for this session, or add pg_furrow to "
								  "\"shared_preload_libraries\" and restart the server.")));
	return true;
}

/*
 * Only we may give a hidden setting its value: workers write into the segment that one of them
 * names.  The context PGC_INTERNAL would say so, but such settings do not reach workers.
 */
static bool
check_hidden(GucSource source)
{
	if (source == PGC_S_DEFAULT || source == PGC_S_OVERRIDE)
		return true;
	GUC_check_errcode(ERRCODE_CANT_CHANGE_RUNTIME_PARAM);
	GUC_check_errdetail("Only pg_furrow itself changes this setting.");
	return false;
}

static bool
check_trial(bool *value, void **extra, GucSource source)
{
	return check_hidden(source);
}

static bool
check_mailbox(int *value, void **extra, GucSource source)
{
	return check_hidden(source);
}

static void
define_hidden_settings(void)
{
	int hidden = GUC_NO_SHOW_ALL | GUC_NO_RESET_ALL | GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE;

	DefineCustomBoolVariable(TRIAL_SETTING,
							 "Shows that this session has loaded pg_furrow for itself.", NULL,
							 &trial, false, PGC_SUSET, hidden, check_trial, assign_trial, NULL);
	DefineCustomIntVariable(PREFETCH_MAILBOX_SETTING,
							"Shows where parallel workers report to EXPLAIN.", NULL,
							&prefetch_mailbox_handle, 0, INT_MIN, INT_MAX, PGC_SUSET, hidden,
							check_mailbox, NULL, NULL);
}

static void
define_settings(void)
{
	DefineCustomBoolVariable("furrow.prefetch",
							 "Lets scans, joins, large values and writes be read ahead.", NULL,
							 &prefetch_enabled, true, PGC_USERSET, 0, check_following, NULL, NULL);
	DefineCustomIntVariable("furrow.prefetch_depth",
							"Sets how many blocks one scan may read ahead.",
							"0 turns prefetching off.", &prefetch_depth, PREFETCH_DEFAULT_DEPTH, 0,
							PREFETCH_MAX_DEPTH, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"furrow.max_prefetch_reads",
		"Sets how many reads ahead the server may have in flight on one tablespace.",
		"Below this, pg_furrow finds how many the device can use.", &governor_max_depth,
		GOVERNOR_DEFAULT_MAX_DEPTH, 1, GOVERNOR_MAX_DEPTH, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("furrow.debug_force_prefetch",
							 "Makes scans prefetch at full depth from their first row.",
							 "This is meant for testing.", &prefetch_forced, false, PGC_USERSET,
							 GUC_NOT_IN_SAMPLE, check_following, NULL, NULL);
	DefineCustomBoolVariable("furrow.convoy", "Lets sequential scans of a table share one pass.",
							 NULL, &convoy_enabled, true, PGC_USERSET, 0, check_preloaded, NULL,
							 NULL);
	DefineCustomRealVariable("furrow.convoy_wait_fraction",
							 "Sets how much of its running time a scan may wait for others.",
							 "0 turns waiting off.", &convoy_wait_fraction,
							 CONVOY_DEFAULT_WAIT_FRACTION, 0, CONVOY_MAX_WAIT_FRACTION, PGC_USERSET,
							 0, NULL, NULL, NULL);
	DefineCustomIntVariable("furrow.index_cache_size",
							"Sets how much of the indexes' directories a backend may keep.", NULL,
							&index_cache_kb, INDEX_DEFAULT_CACHE_KB, 0, MAX_KILOBYTES, PGC_USERSET,
							GUC_UNIT_KB, NULL, NULL, NULL);
	if (preloaded)
		DefineCustomIntVariable("furrow.queue_marks",
								"Sets how many slices of job queues the server keeps marks for.",
								NULL, &queue_marks, QUEUE_DEFAULT_MARKS, 1, QUEUE_MAX_MARKS,
								PGC_POSTMASTER, 0, NULL, NULL, NULL);
	MarkGUCPrefixReserved("furrow");
}

void
_PG_init(void)
{
	preloaded = process_shared_preload_libraries_in_progress;
	define_hidden_settings();

	/* This comes first, or a setting that was made before LOAD would be said to have no effect. */
	if (!preloaded && !IsParallelWorker() && (trial_is_configured() || trial_is_being_asked()))
		start_trial();
	define_settings();

	/* The index needs no preload: opening one loads the library, in time for its paths. */
	index_am_init(planner_estimate_cost);
	next_set_rel_pathlist = set_rel_pathlist_hook;
	set_rel_pathlist_hook = furrow_set_rel_pathlist;
	next_get_relation_info = get_relation_info_hook;
	get_relation_info_hook = furrow_get_relation_info;
	next_create_upper_paths = create_upper_paths_hook;
	create_upper_paths_hook = furrow_create_upper_paths;
	next_process_utility = ProcessUtility_hook;
	ProcessUtility_hook = furrow_process_utility;
	next_object_access = object_access_hook;
	object_access_hook = furrow_object_access;
	if (!preloaded)
		return;

	next_shmem_request = shmem_request_hook;
	shmem_request_hook = furrow_shmem_request;
	next_shmem_startup = shmem_startup_hook;
	shmem_startup_hook = furrow_shmem_startup;
	follow_queries();
	prefetch_init_apply();
}
