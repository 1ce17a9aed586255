/*
 * sequences.h
 *	  Moves sequences past the values that have been loaded.
 */
#ifndef FURROW_CLI_SEQUENCES_H
#define FURROW_CLI_SEQUENCES_H

#include "import/target.h"

extern void sequences_check(Db *db, const Target *target);
extern void sequences_advance(Db *db, const Target *target);

#endif /* FURROW_CLI_SEQUENCES_H */
