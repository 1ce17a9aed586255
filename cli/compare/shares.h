/*
 * shares.h
 *	  Which server reads which part of the two tables.
 */
#ifndef FURROW_CLI_SHARES_H
#define FURROW_CLI_SHARES_H

#include "compare/sides.h"

extern void shares_choose(Comparison *comparison);
extern void shares_check_unmoved(void);

#endif /* FURROW_CLI_SHARES_H */
