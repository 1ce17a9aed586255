/*
 * recheck.h
 *	  Looks again at the keys that differed, for a copy that is catching up.
 */
#ifndef FURROW_CLI_RECHECK_H
#define FURROW_CLI_RECHECK_H

#include "compare/merge.h"

extern void recheck_rows(const Comparison *comparison, const Selection *within,
						 DifferenceFound found, void *argument);

#endif /* FURROW_CLI_RECHECK_H */
