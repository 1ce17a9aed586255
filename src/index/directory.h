/*
 * directory.h
 *	  Finds the page that owns a position.
 */
#ifndef FURROW_INDEX_DIRECTORY_H
#define FURROW_INDEX_DIRECTORY_H

#include "index/node.h"

extern Buffer directory_lock_block(IndexState *state, BlockNumber block, int mode,
								   BufferAccessStrategy strategy);
extern Buffer directory_lock_child(IndexState *state, Buffer parent, int slot, int mode);
extern Buffer directory_lock_right(IndexState *state, Buffer left, int mode);
extern Buffer directory_descend(IndexState *state, const Position *position, bool just_below,
								int level, int mode);
extern Buffer directory_find_leaf(IndexState *state, const Position *position, bool just_below,
								  int mode);
extern BlockNumber directory_guess_leaf(IndexState *state, const Position *position,
										bool just_below, PGAlignedBlock *parent, int *slot);
extern int directory_child_slot(const IndexState *state, const NodePage *node,
								const Position *position, bool just_below);
extern void directory_forget_copies(IndexState *state);

#endif /* FURROW_INDEX_DIRECTORY_H */
