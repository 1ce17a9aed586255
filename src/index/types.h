/*
 * types.h
 *	  What the types of an index's key columns allow it to promise.
 */
#ifndef FURROW_INDEX_TYPES_H
#define FURROW_INDEX_TYPES_H

#include "hash/hash.h"
#include "utils/relcache.h"

/* Why an index with some definition would give wrong results.  The message is NULL if it won't. */
typedef struct Objection
{
	int sqlstate;
	const char *message;
	const char *hint;
} Objection;

/* Two values that no fingerprint has. */
#define FINGERPRINT_NONE 0	  /* no composite type is involved, or 0.1.0 built the index */
#define FINGERPRINT_SPOILED 1 /* 0.1.0 built it, and it may not fit its types any more */

/* The composite types in an index's key columns, however nested, as they are now. */
typedef struct Composites
{
	uint32 fingerprint;		 /* of all about them that an entry's place depends on */
	bool hashed;			 /* a hashed column has one */
	bool sorted_has_dropped; /* one in a sorted column has a dropped attribute */
} Composites;

extern bool types_find_encoder(Relation index, int column, KeyEncoder *encoder);
extern Oid types_overridden_equality(Relation index, int column);
extern Objection types_objection(Relation index, int nhashed, bool unique);
extern Composites types_composites(Relation index, int nhashed);

#endif /* FURROW_INDEX_TYPES_H */
