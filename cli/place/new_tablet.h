/*
 * new_tablet.h
 *	  Makes the table that will hold a tablet's rows on its new server.
 */
#ifndef FURROW_CLI_NEW_TABLET_H
#define FURROW_CLI_NEW_TABLET_H

#include "shared/capture.h"
#include "shared/table.h"

typedef struct NewTablet
{
	const Table *table;
	const Tablet *tablet;
	const Node *node;
	const char *name; /* on that server, until the swap */
	const char *token;
} NewTablet;

extern bool new_tablet_check_parent(Db *db, const Table *table);
extern char *new_tablet_bounds(Db *db, const Tablet *tablet);
extern char *new_tablet_bound_check(Db *db, const Table *table, const Tablet *tablet);
extern void new_tablet_make(const NewTablet *new, const Capture *capture);

#endif /* FURROW_CLI_NEW_TABLET_H */
