/*
 * harmless.h
 *	  Decides whether the outer side of a join can be run early unnoticed.
 */
#ifndef FURROW_PREFETCH_HARMLESS_H
#define FURROW_PREFETCH_HARMLESS_H

#include "nodes/execnodes.h"

extern bool join_outer_may_be_harmless(NestLoopState *join);
extern bool join_outer_is_harmless(NestLoopState *join);

#endif /* FURROW_PREFETCH_HARMLESS_H */
