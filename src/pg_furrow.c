/*
 * pg_furrow.c
 *	  Settings, shared memory and hooks.  The work is done elsewhere.
 */
#include "postgres.h"

#include "compat.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "prefetch/prefetch.h"
#include "stats.h"
#include "storage/ipc.h"
#include "utils/guc.h"

#if HAVE_EXPLAIN_NODE_HOOK
#include "commands/explain.h"
#endif

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

static bool preloaded;

static shmem_request_hook_type next_shmem_request;
static shmem_startup_hook_type next_shmem_startup;
static ExecutorStart_hook_type next_executor_start;

static void
furrow_shmem_request(void)
{
	if (next_shmem_request)
		next_shmem_request();
	stats_shmem_request();
}

static void
furrow_shmem_startup(void)
{
	if (next_shmem_startup)
		next_shmem_startup();
	stats_shmem_startup();
}

static void
furrow_executor_start(QueryDesc *query, int eflags)
{
	if (next_executor_start)
		next_executor_start(query, eflags);
	else
		standard_ExecutorStart(query, eflags);

	if (prefetch_enabled && !(eflags & EXEC_FLAG_EXPLAIN_ONLY))
		prefetch_prepare_plan(query->planstate);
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
#endif

/* Tells a user who switches on a feature that cannot work. */
static bool
check_preloaded(bool *value, void **extra, GucSource source)
{
	if (*value && !preloaded && source >= PGC_S_INTERACTIVE)
		ereport(WARNING, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						  errmsg("this setting has no effect because pg_furrow is not preloaded"),
						  errhint(PRELOAD_HINT)));
	return true;
}

static void
define_settings(void)
{
	DefineCustomBoolVariable("furrow.prefetch", "Lets index scans read table blocks ahead.", NULL,
							 &prefetch_enabled, true, PGC_USERSET, 0, check_preloaded, NULL, NULL);
	DefineCustomIntVariable("furrow.prefetch_depth",
							"Sets how many blocks an index scan may read ahead.",
							"0 turns prefetching off.", &prefetch_depth, PREFETCH_DEFAULT_DEPTH, 0,
							PREFETCH_MAX_DEPTH, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("furrow.debug_force_prefetch",
							 "Makes index scans prefetch at full depth from their first row.",
							 "This is meant for testing.", &prefetch_forced, false, PGC_USERSET,
							 GUC_NOT_IN_SAMPLE, check_preloaded, NULL, NULL);
	MarkGUCPrefixReserved("furrow");
}

void
_PG_init(void)
{
	preloaded = process_shared_preload_libraries_in_progress;
	define_settings();
	if (!preloaded)
		return;

	prefetch_init();

	next_shmem_request = shmem_request_hook;
	shmem_request_hook = furrow_shmem_request;
	next_shmem_startup = shmem_startup_hook;
	shmem_startup_hook = furrow_shmem_startup;
	next_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = furrow_executor_start;
#if HAVE_EXPLAIN_NODE_HOOK
	next_explain_node = explain_per_node_hook;
	explain_per_node_hook = furrow_explain_node;
#endif
}
