/*
 * route.h
 *	  Whether a placed table is loaded on its leaders.
 */
#ifndef FURROW_CLI_ROUTE_H
#define FURROW_CLI_ROUTE_H

#include "import/target.h"

extern void route_choose(Db *db, Target *target);
extern void route_pin(Db *db, const Target *target);

#endif /* FURROW_CLI_ROUTE_H */
