/*
 * load.h
 *	  Loads one batch, exactly once.
 */
#ifndef FURROW_CLI_LOAD_H
#define FURROW_CLI_LOAD_H

#include "import/batch.h"

extern int64 load_batch(const Node *node, const Batch *batch);

#endif /* FURROW_CLI_LOAD_H */
