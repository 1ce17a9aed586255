/*
 * lag.h
 *	  Holds slices back while a standby lags by more than --max-lag.
 */
#ifndef FURROW_CLI_LAG_H
#define FURROW_CLI_LAG_H

#include "shared/workers.h"

extern void lag_start(const Pieces *pieces);
extern void lag_wait(const Node *node);

#endif /* FURROW_CLI_LAG_H */
