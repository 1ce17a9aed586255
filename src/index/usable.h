/*
 * usable.h
 *	  Tells whether an index can still be relied on, or must be rebuilt.
 *
 * The caller of any of these must hold no buffer lock.
 */
#ifndef FURROW_INDEX_USABLE_H
#define FURROW_INDEX_USABLE_H

#include "index/state.h"

extern Usability usable_assess(IndexState *state);
extern void usable_complain(IndexState *state, int elevel);

static inline Usability
usable_status(IndexState *state)
{
	return likely(state->usability == USABLE_FOR_GOOD) ? USABLE_FOR_GOOD : usable_assess(state);
}

static inline bool
usable_now(IndexState *state)
{
	Usability status = usable_status(state);

	return status == USABLE_FOR_GOOD || status == USABLE_FOR_NOW;
}

static inline void
usable_require(IndexState *state)
{
	if (unlikely(!usable_now(state)))
		usable_complain(state, ERROR);
}

#endif /* FURROW_INDEX_USABLE_H */
