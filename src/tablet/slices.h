/*
 * slices.h
 *	  Which hash partitions a query's conditions on the hash code can touch.
 */
#ifndef FURROW_TABLET_SLICES_H
#define FURROW_TABLET_SLICES_H

#include "tablet/derive.h"

extern bool slices_can_prune(RelOptInfo *rel);
extern Bitmapset *slices_needed_partitions(Pruner *pruner, List *conditions);
extern Expr *slices_key_condition(Pruner *pruner, List *conditions);

#endif /* FURROW_TABLET_SLICES_H */
