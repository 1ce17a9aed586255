/*
 * invalidations.c
 *	  Tells whether what has been found out about some relations may be out of date.
 *
 * There is one count for all of them.  A filter by OID keeps other sessions'
 * temporary tables and the like from raising it all the time.
 */
#include "postgres.h"

#include "prefetch/core/invalidations.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#define FILTER_SIZE 4093

static bool watched[FILTER_SIZE];
static bool listening;
static uint64 count;

static void
note_invalidation(Datum arg, Oid relid)
{
	count += !OidIsValid(relid) || watched[relid % FILTER_SIZE];
}

static void
note_function(Datum arg, int cache, uint32 hash)
{
	count++;
}

/*
 * Makes invalidations_seen() notice changes of this relation.  Call it before looking
 * at the relation, so that none is missed.
 */
void
invalidations_watch(Oid relid)
{
	if (!listening)
	{
		CacheRegisterRelcacheCallback(note_invalidation, (Datum) 0);
		CacheRegisterSyscacheCallback(PROCOID, note_function, (Datum) 0);
	}
	listening = true;
	watched[relid % FILTER_SIZE] = true;
}

/*
 * A number that grows whenever a watched relation's relcache entry is invalidated, or any
 * function.
 */
uint64
invalidations_seen(void)
{
	return count;
}
