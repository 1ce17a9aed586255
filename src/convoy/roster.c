/*
 * roster.c
 *	  The large sequential scans that are running on this server.
 *
 * Scans read each other's entries without the lock.  What they see may be stale,
 * or half one scan's and half its successor's, and is only advice.  The view
 * takes the lock, so that it never shows a scan to the wrong role.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "common/result.h"
#include "common/stats.h"
#include "convoy/convoy.h"
#include "convoy/roster.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/acl.h"

#define ROSTER_NAME "pg_furrow convoys"

typedef struct Roster
{
	LWLock *lock;
	int used; /* the entries from here on are free */
	RosterEntry entries[ROSTER_SIZE];
} Roster;

static Roster *roster;

PG_FUNCTION_INFO_V1(furrow_get_convoys);

void
convoy_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(Roster));
	RequestNamedLWLockTranche(ROSTER_NAME, 1);
}

/* Can scans form convoys?  That needs shared memory, and so the library must be preloaded. */
bool
convoy_is_available(void)
{
	return roster != NULL;
}

void
convoy_shmem_startup(void)
{
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	roster = ShmemInitStruct(ROSTER_NAME, sizeof(Roster), &found);
	if (!found)
	{
		memset(roster, 0, sizeof(Roster));
		roster->lock = &GetNamedLWLockTranche(ROSTER_NAME)->lock;
		for (int i = 0; i < ROSTER_SIZE; i++)
			pg_atomic_init_u64(&roster->entries[i].waited_ns, 0);
	}
	LWLockRelease(AddinShmemInitLock);
}

/*
 * Frees this process's entries when it exits.  The callback on a query's memory usually
 * does that, but a process can exit without deleting that memory.
 */
static void
leave_all(int code, Datum arg)
{
	for (int i = 0; i < ROSTER_SIZE; i++)
	{
		if (roster->entries[i].pid == MyProcPid)
			roster_leave(&roster->entries[i]);
	}
}

/* Takes a free entry for a scan, with its first report.  Returns NULL if the roster is full. */
RosterEntry *
roster_enter(Oid table, const Report *report)
{
	static bool will_leave;
	RosterEntry *entry = NULL;

	if (!will_leave)
		on_shmem_exit(leave_all, 0);
	will_leave = true;

	LWLockAcquire(roster->lock, LW_EXCLUSIVE);
	for (int i = 0; i < ROSTER_SIZE && entry == NULL; i++)
	{
		if (roster->entries[i].pid != 0)
			continue;
		entry = &roster->entries[i];
		entry->report = *report;
		entry->waiting = false;
		pg_atomic_write_u64(&entry->waited_ns, 0);
		entry->pid = MyProcPid;
		entry->database = MyDatabaseId;
		entry->table = table;
		entry->role = GetSessionUserId();
		roster->used = Max(roster->used, i + 1);
	}
	LWLockRelease(roster->lock);
	return entry;
}

/* Frees an entry of this process. */
void
roster_leave(RosterEntry *entry)
{
	Assert(entry->pid == MyProcPid);
	LWLockAcquire(roster->lock, LW_EXCLUSIVE);
	entry->pid = 0;
	entry->table = InvalidOid;
	while (roster->used > 0 && roster->entries[roster->used - 1].pid == 0)
		roster->used--;
	LWLockRelease(roster->lock);
}

/* Copies the reports of a table's scans that are not idle, and returns their number. */
int
roster_read(Oid table, const RosterEntry *except, uint32 now_ms, Report *reports)
{
	const volatile Roster *shared = roster;
	int used = shared->used;
	int count = 0;

	for (int i = 0; i < used; i++)
	{
		const volatile RosterEntry *entry = &shared->entries[i];

		if (entry == except || entry->table != table || entry->database != MyDatabaseId)
			continue;
		reports[count] = entry->report;
		if ((int32) (now_ms - reports[count].reported_ms) < IDLE_MS)
			count++;
	}
	return count;
}

/* The columns of furrow.get_convoys(). */
enum
{
	COLUMN_PID,
	COLUMN_DATID,
	COLUMN_LEADER_PID, /* others' scans are hidden from here on */
	COLUMN_RELID,
	COLUMN_POSITION,
	COLUMN_BLOCKS_DONE,
	COLUMN_BLOCKS_TOTAL,
	COLUMN_WAITING,
	COLUMN_WAIT_TIME,
	NCOLUMNS
};

Datum
furrow_get_convoys(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Roster *copy = palloc(sizeof(Roster));

	stats_require_preload();
	InitMaterializedSRF(fcinfo, 0);

	LWLockAcquire(roster->lock, LW_SHARED);
	memcpy(copy, roster, sizeof(Roster));
	LWLockRelease(roster->lock);

	for (RosterEntry *entry = copy->entries; entry < copy->entries + copy->used; entry++)
	{
		if (entry->pid == 0)
			continue;

		const Report *report = &entry->report;
		bool visible = has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS) ||
					   has_privs_of_role(GetUserId(), entry->role);
		double waited_ms = (double) pg_atomic_read_u64(&entry->waited_ns) / NS_PER_MS;
		bool nulls[NCOLUMNS] = {[COLUMN_LEADER_PID] = report->query == entry->pid};
		Datum values[NCOLUMNS] = {
			[COLUMN_PID] = Int32GetDatum(entry->pid),
			[COLUMN_DATID] = ObjectIdGetDatum(entry->database),
			[COLUMN_LEADER_PID] = Int32GetDatum(report->query),
			[COLUMN_RELID] = ObjectIdGetDatum(entry->table),
			[COLUMN_POSITION] = Int64GetDatum(report->position),
			[COLUMN_BLOCKS_DONE] = Int64GetDatum(report->nblocks - report->remaining),
			[COLUMN_BLOCKS_TOTAL] = Int64GetDatum(report->nblocks),
			[COLUMN_WAITING] = BoolGetDatum(entry->waiting),
			[COLUMN_WAIT_TIME] = Float8GetDatum(waited_ms),
		};

		if (!visible)
			memset(&nulls[COLUMN_LEADER_PID], true, NCOLUMNS - COLUMN_LEADER_PID);
		result_add_row(result, values, nulls, NCOLUMNS);
	}
	return (Datum) 0;
}
