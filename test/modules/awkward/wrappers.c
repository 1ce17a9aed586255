/*
 * wrappers.c
 *	  Steps in front of every node of a plan, and counts its calls and rows.
 *
 * awkward.wrap chooses how, and awkward.lazy puts it off from ExecutorStart
 * to ExecutorRun.  The counts come as a notice when the statement ends.
 * Statements that run inside another are left alone.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "fmgr.h"
#include "lib/stringinfo.h"
#include "nodes/nodeFuncs.h"
#include "utils/guc.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

#define MAX_NODES 64

typedef enum Wrap
{
	WRAP_NONE,
	WRAP_TOP,  /* ExecProcNode, calling the top node's for every node, as pg_tracing does */
	WRAP_EACH, /* ExecProcNode, calling what the node had at the start */
	WRAP_LAST, /* ExecProcNode, calling what the node's last call left there */
	WRAP_REAL  /* ExecProcNodeReal */
} Wrap;

static const struct config_enum_entry wraps[] = {
	{"none", WRAP_NONE, false}, {"top", WRAP_TOP, false},	{"each", WRAP_EACH, false},
	{"last", WRAP_LAST, false}, {"real", WRAP_REAL, false}, {NULL, 0, false},
};

typedef struct Wrapped
{
	ExecProcNodeMtd saved;
	int calls;
	int rows;
} Wrapped;

static int wrap;
static bool lazy;

static QueryDesc *wrapped_query;
static Wrapped nodes[MAX_NODES]; /* by plan_node_id */

static ExecutorStart_hook_type next_start;
static ExecutorRun_hook_type next_run;
static ExecutorEnd_hook_type next_end;

static TupleTableSlot *
count_call(PlanState *node)
{
	Wrapped *wrapped = &nodes[node->plan->plan_node_id];
	TupleTableSlot *row = wrapped->saved(node);

	wrapped->calls++;
	wrapped->rows += !TupIsNull(row);

	/* The server's function for a first call replaces ours.  pg_tracing leaves it at that. */
	if (wrap == WRAP_LAST && node->ExecProcNode != count_call)
		wrapped->saved = node->ExecProcNode;
	if (wrap == WRAP_EACH || wrap == WRAP_LAST)
		node->ExecProcNode = count_call;
	return row;
}

static bool
wrap_node(PlanState *node, void *top_function)
{
	ExecProcNodeMtd *function = wrap == WRAP_REAL ? &node->ExecProcNodeReal : &node->ExecProcNode;

	if (node->plan->plan_node_id >= MAX_NODES)
		elog(ERROR, "the plan has too many nodes");
	nodes[node->plan->plan_node_id].saved =
		wrap == WRAP_TOP ? (ExecProcNodeMtd) top_function : *function;
	*function = count_call;
	return planstate_tree_walker(node, wrap_node, top_function);
}

static void
wrap_query(QueryDesc *query)
{
	if (wrap == WRAP_NONE || wrapped_query != NULL)
		return;
	wrapped_query = query;
	memset(nodes, 0, sizeof(nodes));
	wrap_node(query->planstate, query->planstate->ExecProcNode);
}

static void
awkward_start(QueryDesc *query, int eflags)
{
	next_start(query, eflags);
	if (!lazy)
		wrap_query(query);
}

#if PG_VERSION_NUM >= 180000
static void
awkward_run(QueryDesc *query, ScanDirection direction, uint64 count)
{
	wrap_query(query);
	next_run(query, direction, count);
}
#else
static void
awkward_run(QueryDesc *query, ScanDirection direction, uint64 count, bool once)
{
	wrap_query(query);
	next_run(query, direction, count, once);
}
#endif

static void
awkward_end(QueryDesc *query)
{
	if (query == wrapped_query)
	{
		StringInfoData counts;

		initStringInfo(&counts);
		for (int i = 0; i < MAX_NODES && nodes[i].saved != NULL; i++)
			appendStringInfo(&counts, "%s[%d, %d]", i > 0 ? ", " : "", nodes[i].calls,
							 nodes[i].rows);
		elog(NOTICE, "[%s]", counts.data);
		wrapped_query = NULL;
	}
	next_end(query);
}

void
_PG_init(void)
{
	DefineCustomEnumVariable("awkward.wrap", "How to step in front of each node.", NULL, &wrap,
							 WRAP_NONE, wraps, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("awkward.lazy", "Steps in only when the plan is about to run.", NULL,
							 &lazy, false, PGC_USERSET, 0, NULL, NULL, NULL);
	next_start = ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
	next_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
	next_end = ExecutorEnd_hook ? ExecutorEnd_hook : standard_ExecutorEnd;
	ExecutorStart_hook = awkward_start;
	ExecutorRun_hook = awkward_run;
	ExecutorEnd_hook = awkward_end;
}
