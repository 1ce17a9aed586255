/*
 * unique.h
 *	  Looks for another live row with the key that is being inserted.
 */
#ifndef FURROW_INDEX_UNIQUE_H
#define FURROW_INDEX_UNIQUE_H

#include "index/rows.h"

typedef struct UniqueCheck
{
	/* Set by the caller, who zeroes the rest. */
	IndexState *state;
	Relation table;
	Datum *values;
	bool *isnull;
	const Position *position;
	IndexUniqueCheck mode;

	bool maybe_duplicate; /* the answer to UNIQUE_CHECK_PARTIAL */
	bool met_key; /* another entry may have the key, as one does after a DELETE and an INSERT */
	bool settled; /* no more checking is needed */
	RowReader *reader;
	List *strangers; /* rows that have the hash and are known to have another key */
} UniqueCheck;

extern bool unique_applies(const IndexState *state, const bool *isnull);
extern bool unique_keys_equal(const IndexState *state, const Datum *a, const bool *a_isnull,
							  const Datum *b, const bool *b_isnull);
extern Buffer unique_lock_leaf(UniqueCheck *check);

#endif /* FURROW_INDEX_UNIQUE_H */
