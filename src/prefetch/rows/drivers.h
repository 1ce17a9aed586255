/*
 * drivers.h
 *	  Decides whether a node's raw rows can be taken early unnoticed.
 */
#ifndef FURROW_PREFETCH_DRIVERS_H
#define FURROW_PREFETCH_DRIVERS_H

#include "exec/intercept.h"

extern const char *table_obstacle(Relation table);
extern const char *driver_obstacle(const Intercept *intercept);
extern const char *driver_obstacle_in_run(PlanState *node);

#endif /* FURROW_PREFETCH_DRIVERS_H */
