/*
 * adopt.h
 *	  Finds out whether an index without a fingerprint fits its composite types.
 */
#ifndef FURROW_INDEX_ADOPT_H
#define FURROW_INDEX_ADOPT_H

#include "index/state.h"
#include "index/types.h"

extern bool adopt_index_fits(IndexState *state, const Composites *composites);

#endif /* FURROW_INDEX_ADOPT_H */
