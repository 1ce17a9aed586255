/*
 * move.h
 *	  Moves one tablet to another server.
 */
#ifndef FURROW_CLI_MOVE_H
#define FURROW_CLI_MOVE_H

#include "shared/table.h"

extern void move_check(Db *db, const Table *table, const Tablet *tablet, const Node *node);
extern int64 move_tablet(Table *table, const Tablet *tablet, const Node *node);

#endif /* FURROW_CLI_MOVE_H */
