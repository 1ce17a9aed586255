/*
 * swap.h
 *	  Replaces a tablet by its copy, on the coordinator.
 */
#ifndef FURROW_CLI_SWAP_H
#define FURROW_CLI_SWAP_H

#include "place/new_tablet.h"

extern char *swap_relations_to_lock(Db *db, const NewTablet *new, bool with_neighbors);
extern void swap_tablet(Db *db, const NewTablet *new);

#endif /* FURROW_CLI_SWAP_H */
