/*
 * early_draws.h
 *	  Decides which volatile functions a write may call early.
 */
#ifndef FURROW_PREFETCH_EARLY_DRAWS_H
#define FURROW_PREFETCH_EARLY_DRAWS_H

#include "nodes/execnodes.h"

typedef enum DrawKind
{
	DRAW_NONE,	   /* it is not one that may be */
	DRAW_UUID,	   /* a random one, which nobody can tell from another */
	DRAW_RANDOM,   /* in a session that has set no seed, and a statement that is quiet */
	DRAW_ASCENDING /* from a sequence or the clock, in a statement that is quiet */
} DrawKind;

extern DrawKind early_draw_kind(const Node *call);
extern bool early_draw_is_uuid(const Expr *expr);
extern bool statement_is_quiet(ModifyTableState *node, PlanState *root);

#endif /* FURROW_PREFETCH_EARLY_DRAWS_H */
