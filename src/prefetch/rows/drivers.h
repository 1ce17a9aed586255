/*
 * drivers.h
 *	  Decides whether a node's raw rows can be taken early unnoticed.
 */
#ifndef FURROW_PREFETCH_DRIVERS_H
#define FURROW_PREFETCH_DRIVERS_H

#include "prefetch/rows/raw_rows.h"

extern bool values_have_expressions(const ValuesScan *plan);
extern const char *table_obstacle(Relation table);
extern const char *driver_obstacle(const Driver *driver);
extern const char *driver_obstacle_in_run(PlanState *node);

#endif /* FURROW_PREFETCH_DRIVERS_H */
