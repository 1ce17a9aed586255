/*
 * usable.c
 *	  Tells whether an index can still be relied on, or must be rebuilt.
 *
 * There are two reasons why not.  0.1.0 accepted some definitions that cannot
 * be right.  And ALTER TYPE or ALTER TABLE can change a composite type in a key
 * column, without locking or invalidating the index, and perhaps in a session
 * that has not loaded us.  So the metapage has a fingerprint of those types,
 * which we compare with the catalog's after each invalidation of any relation.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "index/adopt.h"
#include "index/types.h"
#include "index/usable.h"
#include "index/wal.h"
#include "utils/inval.h"
#include "utils/memutils.h"

/* Of any relation, in this backend.  It starts above a new state's "assessed_at". */
static uint64 invalidations = 1;

static void
count_invalidation(Datum arg, Oid relation)
{
	invalidations++;
}

/*
 * Starts counting relcache invalidations.  A backend has few slots for such
 * callbacks, so we take one only when it first uses an index on a composite type.
 */
static void
watch_invalidations(void)
{
	static bool watching;

	if (watching)
		return;
	CacheRegisterRelcacheCallback(count_invalidation, 0);
	watching = true;

	/* We may have missed one already. */
	invalidations++;
}

/*
 * Returns the fingerprint for an index whose metapage had none, as release 0.1.0 left
 * it.  The first backend that uses such an index tests whether it fits the types as
 * they are, and records the answer for all others.  On a standby each backend keeps
 * its own answer, until the primary's arrives.
 */
static uint32
supply_fingerprint(IndexState *state, const Composites *now, bool can_hash)
{
	state->fingerprint = page_read_meta(state->index).fingerprint;
	if (state->fingerprint != FINGERPRINT_NONE)
		return state->fingerprint;

	if (state->presumed_fingerprint == FINGERPRINT_NONE)
	{
		bool fits = can_hash && adopt_index_fits(state, now);

		state->presumed_fingerprint = fits ? now->fingerprint : FINGERPRINT_SPOILED;
	}
	if (RecoveryInProgress())
		return state->presumed_fingerprint;

	state->fingerprint = wal_record_fingerprint(state->index, state->presumed_fingerprint);
	return state->fingerprint;
}

static Objection
objection_to(const IndexState *state)
{
	return types_objection(state->index, state->nhashed, state->index->rd_index->indisunique);
}

/* Tests the index against the catalogs, and fills in its encoders.  It leaks memory. */
static Usability
assess(IndexState *state)
{
	Composites now = types_composites(state->index, state->nhashed);
	bool can_hash = state_find_encoders(state);
	uint32 built_for = state->fingerprint;

	if (now.fingerprint != FINGERPRINT_NONE)
	{
		watch_invalidations();
		if (built_for == FINGERPRINT_NONE)
			built_for = supply_fingerprint(state, &now, can_hash);
		if (built_for != now.fingerprint)
			return UNUSABLE_TYPE_CHANGED;
	}
	if (objection_to(state).message != NULL)
		return UNUSABLE_DEFINITION;
	return now.fingerprint == FINGERPRINT_NONE ? USABLE_FOR_GOOD : USABLE_FOR_NOW;
}

/* The slow part of usable_status(). */
Usability
usable_assess(IndexState *state)
{
	/* Our snapshot may see rows from a session that already knows of a change. */
	AcceptInvalidationMessages();

	if (state->assessed_at != invalidations || state->fingerprint == FINGERPRINT_NONE)
	{
		uint64 started_at = invalidations;
		MemoryContext scratch =
			AllocSetContextCreate(CurrentMemoryContext, "pg_furrow types", ALLOCSET_SMALL_SIZES);
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		state->usability = assess(state);
		state->assessed_at = started_at;
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(scratch);
	}
	return state->usability;
}

/*
 * Reports at "elevel" why an index was found unusable.  A session gets at most one
 * warning for each index.
 */
void
usable_complain(IndexState *state, int elevel)
{
	const char *name = RelationGetRelationName(state->index);

	if (elevel < ERROR && state->warned)
		return;
	state->warned |= elevel < ERROR;

	if (state->usability == UNUSABLE_DEFINITION)
	{
		Objection objection = objection_to(state);

		ereport(elevel, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						 errmsg("index \"%s\" must be rebuilt: %s", name, objection.message),
						 errdetail("REINDEX is not enough, because it keeps the definition."),
						 errhint("Drop the index and rebuild it differently. %s", objection.hint)));
		return;
	}

	Assert(state->usability == UNUSABLE_TYPE_CHANGED);
	ereport(elevel, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					 errmsg("index \"%s\" must be rebuilt: a composite type in its key may have "
							"gained or lost an attribute",
							name),
					 errhint(REINDEX_HINT)));
}
