/*
 * join.h
 *	  Reads ahead for the coming probes of a nested loop.
 */
#ifndef FURROW_PREFETCH_JOIN_H
#define FURROW_PREFETCH_JOIN_H

#include "nodes/execnodes.h"
#include "prefetch/counts.h"

/* join.c */
extern void join_attach(NestLoopState *join);
extern void join_count(NestLoopState *join, PrefetchCounts *sum);

/* harmless.c */
extern bool join_outer_may_be_harmless(NestLoopState *join);
extern bool join_outer_is_harmless(NestLoopState *join);

#endif /* FURROW_PREFETCH_JOIN_H */
