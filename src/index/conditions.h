/*
 * conditions.h
 *	  Where a scan's keys can match, and whether an entry does.
 */
#ifndef FURROW_INDEX_CONDITIONS_H
#define FURROW_INDEX_CONDITIONS_H

#include "access/relscan.h"
#include "index/bounds.h"
#include "index/hashes.h"

typedef struct Conditions
{
	bool satisfiable; /* if not, the rest means nothing */
	Keys keys;
	Hashes hashes;
	Bounds bounds;

	/* Every match lies between these.  No entry is at either. */
	Position start;
	Position stop;
} Conditions;

extern void conditions_prepare(Conditions *c, const IndexState *state, IndexScanDesc scan);
extern void conditions_end(Conditions *c);
extern bool conditions_seek(const Conditions *c, Position *position, bool forward);
extern bool conditions_match(const Conditions *c, IndexTuple entry, bool *recheck);
extern bool conditions_match_row(const Conditions *c, const Datum *values, const bool *isnull);

static inline void
conditions_init(Conditions *c)
{
	c->satisfiable = false;
	c->keys.context = NULL;
	c->bounds.columns = NULL;
}

#endif /* FURROW_INDEX_CONDITIONS_H */
