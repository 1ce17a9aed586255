/*
 * leaves.h
 *	  Reads index leaves ahead of a scout.
 */
#ifndef FURROW_PREFETCH_LEAVES_H
#define FURROW_PREFETCH_LEAVES_H

#include "prefetch/lookahead.h"

typedef struct Leaves Leaves;

extern Leaves *leaves_begin(Relation index, int capacity, PrefetchCounts *counts);
extern bool leaves_arrive(Leaves *leaves, BlockNumber leaf);
extern void leaves_request(Leaves *leaves, Scout *scout, bool missed, int window, int room);
extern int64 leaves_waits_saved(Leaves *leaves);
extern void leaves_discard(Leaves *leaves);
extern void leaves_end(Leaves *leaves);

#endif /* FURROW_PREFETCH_LEAVES_H */
