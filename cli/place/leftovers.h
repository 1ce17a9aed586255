/*
 * leftovers.h
 *	  Removes what an interrupted move has left, and keeps two moves apart.
 */
#ifndef FURROW_CLI_LEFTOVERS_H
#define FURROW_CLI_LEFTOVERS_H

#include "shared/table.h"

extern Db *leftovers_keep_others_out(const Table *table);
extern void leftovers_drop(const Table *table, const Node *node);
extern void leftovers_drop_everywhere(const Table *table);

#endif /* FURROW_CLI_LEFTOVERS_H */
