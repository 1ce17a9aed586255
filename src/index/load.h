/*
 * load.h
 *	  Writes a whole index from entries that come in order.
 */
#ifndef FURROW_INDEX_LOAD_H
#define FURROW_INDEX_LOAD_H

#include "index/entry.h"

typedef struct Loader Loader;

extern Loader *load_begin(const IndexState *state, ForkNumber fork, int fillfactor);
extern void load_add(Loader *loader, const NodeItem *entry);
extern void load_finish(Loader *loader);

#endif /* FURROW_INDEX_LOAD_H */
