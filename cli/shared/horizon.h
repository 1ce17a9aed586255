/*
 * horizon.h
 *	  Waits until no snapshot from before a given moment is left.
 */
#ifndef FURROW_CLI_HORIZON_H
#define FURROW_CLI_HORIZON_H

#include "shared/db.h"

/* Ends the name of the table that it makes, and that an interrupted wait leaves behind. */
#define HORIZON_SUFFIX "_horizon"

typedef struct Horizon
{
	char *table;
	char *xid;		/* the first transaction after the moment */
	char *suspects; /* the text of an array of virtual transaction IDs, or NULL */
	int lists_ended;
	long pause;
	bool has_said_so;
} Horizon;

extern Horizon horizon_mark(const char *prefix, const char *owner);
extern bool horizon_has_passed(Horizon *horizon);

#endif /* FURROW_CLI_HORIZON_H */
