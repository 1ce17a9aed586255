/*
 * tidy.h
 *	  Makes room on a leaf by removing entries that nobody needs.
 */
#ifndef FURROW_INDEX_TIDY_H
#define FURROW_INDEX_TIDY_H

#include "index/state.h"

/* A leaf with old versions splits unless it can free this much, or it would soon be full again. */
#define WORTHWHILE_ROOM (BLCKSZ / 16)

extern bool tidy_has_marks(const NodePage *node);
extern void tidy_leaf(IndexState *state, Relation table, Buffer leaf, bool seek_versions);

#endif /* FURROW_INDEX_TIDY_H */
