/*
 * conditions.h
 *	  Turns a scan's keys into ranges to read and a test for their entries.
 */
#ifndef FURROW_INDEX_CONDITIONS_H
#define FURROW_INDEX_CONDITIONS_H

#include "access/relscan.h"
#include "index/entry.h"

typedef struct Conditions
{
	const IndexState *state;
	ScanKey keys;
	int nkeys;
	struct KeyExtra *extras; /* one for each key; NULL unless some key needs more than itself */
	MemoryContext context;	 /* made when first needed */

	/* The ranges, in order: one for each of these hashes, or else a single slice. */
	int nranges;
	uint32 *hashes;
	uint32 one_hash;

	/* The ends of the range last chosen.  No entry is at either. */
	Position start;
	Position stop;
} Conditions;

extern void conditions_prepare(Conditions *c, const IndexState *state, IndexScanDesc scan);
extern bool conditions_match(const Conditions *c, IndexTuple entry, bool *recheck);
extern bool conditions_match_row(const Conditions *c, const Datum *values, const bool *isnull);

static inline void
conditions_choose_range(Conditions *conditions, int range)
{
	if (conditions->hashes != NULL)
		conditions->start.hash = conditions->stop.hash = conditions->hashes[range];
}

#endif /* FURROW_INDEX_CONDITIONS_H */
