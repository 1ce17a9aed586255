/*
 * order.h
 *	  The order in which foreign keys let the tables be loaded.
 */
#ifndef FURROW_CLI_ORDER_H
#define FURROW_CLI_ORDER_H

#include "import/target.h"

extern int order_targets(Db *db, Target *targets, int count);

#endif /* FURROW_CLI_ORDER_H */
