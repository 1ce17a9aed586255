/*
 * ranges.h
 *	  Where to cut a heap into ctid ranges of about equal work.
 */
#ifndef FURROW_CLI_RANGES_H
#define FURROW_CLI_RANGES_H

#include "shared/db.h"

extern char **ranges_choose_cuts(Db *db, const char *relation, bool only, int wanted);

#endif /* FURROW_CLI_RANGES_H */
