/*
 * split.h
 *	  Grows the index by a page.
 */
#ifndef FURROW_INDEX_SPLIT_H
#define FURROW_INDEX_SPLIT_H

#include "index/entry.h"

extern bool split_leaf(IndexState *state, const Position *position, Size needed);

#endif /* FURROW_INDEX_SPLIT_H */
