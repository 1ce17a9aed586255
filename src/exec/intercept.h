/*
 * intercept.h
 *	  Steps in front of a plan node, beside any other extension that does so.
 */
#ifndef FURROW_EXEC_INTERCEPT_H
#define FURROW_EXEC_INTERCEPT_H

#include "nodes/execnodes.h"

/* Enough that the chains stay short in a plan with thousands of partitions. */
#define INTERCEPT_BUCKETS 1024

/* The caller makes this the first field of its own struct, in the query's memory. */
typedef struct Intercept
{
	PlanState *node;
	ExecProcNodeMtd function; /* ours */
	ExecProcNodeMtd next;	  /* the one that the node had before */
	PlanState *root;		  /* of the node's plan */
	bool keeps_place;		  /* set by the caller; see intercept_begin_late() */
	struct Intercept *chain;
	MemoryContextCallback unlink;
} Intercept;

extern Intercept *intercept_buckets[INTERCEPT_BUCKETS];

extern void intercept_begin(Intercept *intercept, PlanState *root, PlanState *node,
							ExecProcNodeMtd function);
extern void intercept_begin_late(Intercept *intercept, PlanState *root, PlanState *node,
								 ExecProcNodeMtd function);
extern Intercept *intercept_find_place(const PlanState *node);
extern void intercept_step_aside(Intercept *intercept);
extern bool intercept_is_innermost(const Intercept *intercept);

static inline Intercept **
intercept_bucket(const PlanState *node)
{
	/* Plan nodes are allocated at least 256 bytes apart. */
	return &intercept_buckets[((uintptr_t) node >> 8) % INTERCEPT_BUCKETS];
}

/* What intercept_begin() was given for this node and function, or NULL. */
static inline Intercept *
intercept_find(const PlanState *node, ExecProcNodeMtd function)
{
	Intercept *intercept = *intercept_bucket(node);

	while (intercept != NULL && (intercept->node != node || intercept->function != function))
		intercept = intercept->chain;
	return intercept;
}

#endif /* FURROW_EXEC_INTERCEPT_H */
