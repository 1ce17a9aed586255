/*
 * roster.h
 *	  The large sequential scans that are running on this server.
 */
#ifndef FURROW_CONVOY_ROSTER_H
#define FURROW_CONVOY_ROSTER_H

#include "convoy/pace.h"
#include "port/atomics.h"

/* Scans beyond this many run as on stock.  Each looks at all the others, hence the limit. */
#define ROSTER_SIZE 256

/* Only its owner writes to an entry. */
typedef struct RosterEntry
{
	Report report;
	bool waiting;
	pg_atomic_uint64 waited_ns;

	/* These change only under the roster's lock. */
	int pid; /* 0 if the entry is free */
	Oid database;
	Oid table;
	Oid role;
} RosterEntry;

extern RosterEntry *roster_enter(Oid table, const Report *report);
extern void roster_leave(RosterEntry *entry);
extern int roster_read(Oid table, const RosterEntry *except, uint32 now_ms, Report *reports);

#endif /* FURROW_CONVOY_ROSTER_H */
