/*
 * selection.h
 *	  The tables that --table and --schema stand for.
 */
#ifndef FURROW_CLI_SELECTION_H
#define FURROW_CLI_SELECTION_H

#include "export/split.h"

extern Split *selection_split(Db *db);

#endif /* FURROW_CLI_SELECTION_H */
