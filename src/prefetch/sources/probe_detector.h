/*
 * probe_detector.h
 *	  Lets an index scan tell probes.c that a statement's probes have to read.
 *
 * Until then we do not wrap the nodes of a join or a subquery, so that they cost nothing
 * extra on cached data.
 */
#ifndef FURROW_PREFETCH_PROBE_DETECTOR_H
#define FURROW_PREFETCH_PROBE_DETECTOR_H

#include "prefetch/prefetch.h"
#include "prefetch/sources/sources.h"

typedef struct ProbeDetector
{
	const int64 *reads; /* see read_counter() */
	int64 fire_at;		/* the value of that at which to act; PG_INT64_MAX for never */
	PlanState *root;
} ProbeDetector;

/*
 * Sets up the detector of a scan of an index of "table".  It never fires unless the
 * scan takes parameters, since only then is it a probe.
 */
static inline void
probe_detector_init(ProbeDetector *detector, const PlanState *node, Relation table, PlanState *root)
{
	detector->reads = read_counter(table);
	detector->fire_at =
		node->plan->extParam != NULL ? *detector->reads + !prefetch_forced : PG_INT64_MAX;
	detector->root = root;
}

/*
 * Call this when the scan ends or is rescanned.  The first time that a block has been
 * read, it has probes.c attach to the statement's drivers.
 */
static inline void
probe_detector_check(ProbeDetector *detector)
{
	if (unlikely(*detector->reads >= detector->fire_at))
	{
		detector->fire_at = PG_INT64_MAX;
		probes_attach_drivers(detector->root);
	}
}

#endif /* FURROW_PREFETCH_PROBE_DETECTOR_H */
