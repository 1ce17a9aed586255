/*
 * intercept.c
 *	  Steps in front of a plan node, beside any other extension that does so.
 *
 * A node has two functions.  Its parent calls ExecProcNode, which for a node
 * that has not run is the same ExecProcNodeFirst() whatever its type, and which
 * ends up calling ExecProcNodeReal.  Some extensions rely on that: they save
 * one node's ExecProcNode, and call it for every node.  So we leave it alone,
 * and take the place of ExecProcNodeReal.  That also puts us inside the node's
 * instrumentation, which then counts just the rows that its parent gets.
 *
 * Another extension may have saved our function, and may call it at any time
 * until the query ends.  So what we know of a node lasts that long, even after
 * we have stepped aside.  A node has no field for it, hence the hash table.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "exec/intercept.h"
#include "executor/executor.h"

Intercept *intercept_buckets[INTERCEPT_BUCKETS];

static void
unlink_intercept(void *arg)
{
	Intercept *intercept = arg;
	Intercept **link = intercept_bucket(intercept->node);

	while (*link != intercept)
		link = &(*link)->chain;
	*link = intercept->chain;
}

static void
replace_function(PlanState *node, ExecProcNodeMtd from, ExecProcNodeMtd to)
{
	/* Once a node without instrumentation has run, its parent calls the function directly. */
	if (node->ExecProcNode == from)
		node->ExecProcNode = to;
	if (node->ExecProcNodeReal == from)
		node->ExecProcNodeReal = to;
}

static inline void
begin_before(Intercept *intercept, PlanState *root, PlanState *node, ExecProcNodeMtd function,
			 ExecProcNodeMtd next)
{
	Intercept **bucket = intercept_bucket(node);

	Assert(intercept_find(node, function) == NULL);
	*intercept = (Intercept){
		.node = node,
		.function = function,
		.next = next,
		.root = root,
		.chain = *bucket,
		.unlink = {.func = unlink_intercept, .arg = intercept},
	};
	*bucket = intercept;
	MemoryContextRegisterResetCallback(node->state->es_query_cxt, &intercept->unlink);
	replace_function(node, intercept->next, function);
}

/* Has "function" called for each of the node's rows.  It gets them from intercept->next. */
void
intercept_begin(Intercept *intercept, PlanState *root, PlanState *node, ExecProcNodeMtd function)
{
	begin_before(intercept, root, node, function, node->ExecProcNodeReal);
}

/* The node's intercept that has "keeps_place" set, or NULL. */
Intercept *
intercept_find_place(const PlanState *node)
{
	Intercept *intercept = *intercept_bucket(node);

	while (intercept != NULL && (intercept->node != node || !intercept->keeps_place))
		intercept = intercept->chain;
	return intercept;
}

/*
 * Like intercept_begin(), for a query that is running.  If we have kept a place
 * at the node since the start, the function goes there, and so beneath any
 * extension that has come since.
 */
void
intercept_begin_late(Intercept *intercept, PlanState *root, PlanState *node,
					 ExecProcNodeMtd function)
{
	Intercept *place = intercept_find_place(node);

	begin_before(intercept, root, node, function,
				 place != NULL ? place->next : node->ExecProcNodeReal);
	if (place != NULL)
		place->next = function;
}

/* Takes our function out of the node's calls, unless another extension has stepped in front. */
void
intercept_step_aside(Intercept *intercept)
{
	replace_function(intercept->node, intercept->function, intercept->next);
	for (Intercept *other = *intercept_bucket(intercept->node); other != NULL; other = other->chain)
	{
		if (other->node == intercept->node && other->next == intercept->function)
			other->next = intercept->next;
	}
}

/*
 * Do our rows come straight from the server's function for the node?  That one is
 * static, so all that we can ask is which file its code is from.
 */
bool
intercept_is_innermost(const Intercept *intercept)
{
	static ExecProcNodeMtd last_found; /* dladdr() goes through all the server's symbols */
	Dl_info next;
	Dl_info server;

	if (intercept->next != last_found && dladdr((void *) intercept->next, &next) &&
		dladdr((void *) ExecInitNode, &server) && next.dli_fbase == server.dli_fbase)
		last_found = intercept->next;
	return intercept->next == last_found;
}
