/*
 * probe_alarm.h
 *	  Lets an index scan tell probes.c that a statement's probes have to read.
 *
 * Until then, nothing stands between a join or a subquery and its rows.
 */
#ifndef FURROW_PREFETCH_PROBE_ALARM_H
#define FURROW_PREFETCH_PROBE_ALARM_H

#include "prefetch/prefetch.h"
#include "prefetch/sources/sources.h"

typedef struct ProbeAlarm
{
	const int64 *reads; /* see read_counter() */
	int64 ring_at;
	PlanState *root;
} ProbeAlarm;

/* Takes a scan of an index of "table". */
static inline void
probe_alarm_set(ProbeAlarm *alarm, const PlanState *node, Relation table, PlanState *root)
{
	alarm->reads = read_counter(table);
	alarm->ring_at = node->plan->extParam != NULL ? *alarm->reads + !prefetch_forced : PG_INT64_MAX;
	alarm->root = root;
}

/* Call this when the scan ends or is rescanned. */
static inline void
probe_alarm_check(ProbeAlarm *alarm)
{
	if (unlikely(*alarm->reads >= alarm->ring_at))
	{
		alarm->ring_at = PG_INT64_MAX;
		probes_attach_drivers(alarm->root);
	}
}

#endif /* FURROW_PREFETCH_PROBE_ALARM_H */
