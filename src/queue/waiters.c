/*
 * waiters.c
 *	  The claims that are waiting for a job, and which of them is to look next.
 *
 * Each waiter has an alarm: a time at which it must look at its queue.  Whoever
 * knows when a job will be ready sees to it that one waiter's alarm is no later.
 * That waiter finds the time of the job after it, and does the same.  So a job
 * wakes one waiter however many there are.  The README argues why none is missed.
 *
 * Without the preload there is no list, and each waiter looks at intervals.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "queue/queue.h"
#include "queue/waiters.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#define WAITERS_NAME "pg_furrow queue waiters"

typedef struct Waiter
{
	PGPROC *process;
	Oid database;
	NameData queue;
	bool is_looking;
	TimestampTz alarm; /* DT_NOEND if it has none */
} Waiter;

typedef struct WaiterList
{
	pg_atomic_uint32 count; /* changed under the lock, and read without it too */
	Waiter waiters[FLEXIBLE_ARRAY_MEMBER];
} WaiterList;

/* A queue in which this transaction has announced jobs, and when the first is due. */
typedef struct Alert
{
	NameData queue;
	TimestampTz due;
} Alert;

/* NULL unless the library is preloaded. */
static WaiterList *list;
static LWLock *lock;

/* In TopTransactionContext, as are its elements. */
static List *alerts;

static Size
list_size(void)
{
	return add_size(offsetof(WaiterList, waiters), mul_size(MaxBackends, sizeof(Waiter)));
}

void
waiters_shmem_request(void)
{
	RequestAddinShmemSpace(list_size());
	RequestNamedLWLockTranche(WAITERS_NAME, 1);
}

void
waiters_shmem_startup(void)
{
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	list = ShmemInitStruct(WAITERS_NAME, list_size(), &found);
	if (!found)
		pg_atomic_init_u32(&list->count, 0);
	lock = &GetNamedLWLockTranche(WAITERS_NAME)->lock;
	LWLockRelease(AddinShmemInitLock);
}

static Waiter *
end_of_list(void)
{
	Assert(LWLockHeldByMe(lock));
	return &list->waiters[pg_atomic_read_u32(&list->count)];
}

static bool
waits_for(const Waiter *waiter, const char *queue)
{
	return waiter->database == MyDatabaseId && strcmp(NameStr(waiter->queue), queue) == 0;
}

/*
 * Returns this backend's entry, or NULL.  The caller must hold the lock.  Entries
 * move when others leave, so the result is valid only until it is released.
 */
static Waiter *
find_self(void)
{
	for (Waiter *waiter = list->waiters; waiter < end_of_list(); waiter++)
	{
		if (waiter->process == MyProc)
			return waiter;
	}
	return NULL;
}

/*
 * Is "waiter" a better choice for a new alarm than "other"?  We prefer one that is
 * asleep, and then the one with the earlier alarm.  Moving an alarm forward wakes no
 * further waiter.
 */
static bool
is_better(const Waiter *waiter, const Waiter *other)
{
	if (waiter->is_looking != other->is_looking)
		return other->is_looking;
	return waiter->alarm < other->alarm;
}

/*
 * Makes sure that some waiter of this queue, if there is any, has an alarm no later
 * than "time".  If one has to be set, it goes to "volunteer" unless that is NULL.
 * Returns the process whose alarm was set, or NULL.  The caller must hold the lock
 * exclusively, and pass the result to wake() after releasing it.
 */
static PGPROC *
set_alarm(const char *queue, TimestampTz time, Waiter *volunteer)
{
	Waiter *chosen = volunteer;

	for (Waiter *waiter = list->waiters; waiter < end_of_list(); waiter++)
	{
		if (!waits_for(waiter, queue))
			continue;
		if (waiter->alarm <= time)
			return NULL;
		if (volunteer == NULL && (chosen == NULL || is_better(waiter, chosen)))
			chosen = waiter;
	}
	if (chosen == NULL)
		return NULL;
	chosen->alarm = time;
	return chosen->process;
}

static void
wake(PGPROC *process)
{
	if (process != NULL)
		SetLatch(&process->procLatch);
}

/*
 * Adds this backend to a queue's waiters.  Call it before taking the snapshot for the
 * look after which the caller may sleep.  The caller must call waiters_leave(), also
 * after an error.
 */
void
waiters_join(const char *queue)
{
	if (list == NULL)
		return;

	Waiter self = {MyProc, MyDatabaseId, .is_looking = true, .alarm = DT_NOEND};

	namestrcpy(&self.queue, queue);
	LWLockAcquire(lock, LW_EXCLUSIVE);
	if (find_self() != NULL)
	{
		/* The outer claim's clean-up takes the lock, before an abort would release it. */
		LWLockRelease(lock);
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a claim cannot wait inside another claim that is waiting")));
	}
	*end_of_list() = self;
	pg_atomic_fetch_add_u32(&list->count, 1);
	LWLockRelease(lock);
}

/* Returns our alarm.  If that has gone off, clears it: the caller is about to look. */
static TimestampTz
check_alarm(TimestampTz now)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);

	Waiter *self = find_self();
	TimestampTz alarm = self->alarm;

	self->is_looking = alarm <= now;
	if (self->is_looking)
		self->alarm = DT_NOEND;
	LWLockRelease(lock);
	return alarm;
}

/*
 * Sleeps until the caller should look at its queue again, and returns true.  Returns
 * false at the deadline.  "look_again" is the time that the caller's last search
 * gave.
 */
bool
waiters_sleep(TimestampTz look_again, TimestampTz deadline)
{
	static uint32 wait_event;

	if (wait_event == 0)
		wait_event = compat_wait_event("FurrowQueueWait");

	if (list == NULL)
		look_again = Min(look_again, GetCurrentTimestamp() + WAITERS_RECHECK);
	else
	{
		LWLockAcquire(lock, LW_EXCLUSIVE);

		Waiter *self = find_self();

		set_alarm(NameStr(self->queue), look_again, self);
		LWLockRelease(lock);
	}

	for (;;)
	{
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();

		TimestampTz now = GetCurrentTimestamp();

		if (now >= deadline)
			return false;

		TimestampTz alarm = list != NULL ? check_alarm(now) : look_again;

		if (alarm <= now)
			return true;

		/* A timeout has to fit an int of milliseconds. */
		TimestampTz until = Min(Min(alarm, deadline), now + USECS_PER_DAY);

		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 TimestampDifferenceMilliseconds(now, until), wait_event);
	}
}

/* Leaves the list, and hands our alarm, or "look_again" if that is earlier, to another waiter. */
void
waiters_leave(TimestampTz look_again)
{
	if (list == NULL)
		return;

	LWLockAcquire(lock, LW_EXCLUSIVE);

	Waiter *self = find_self();
	Waiter gone = *self;

	*self = end_of_list()[-1];
	pg_atomic_fetch_sub_u32(&list->count, 1);

	PGPROC *heir = set_alarm(NameStr(gone.queue), Min(gone.alarm, look_again), NULL);

	LWLockRelease(lock);
	wake(heir);
}

/* Sets an alarm for each queue in which this transaction has announced or claimed jobs. */
static void
send_alerts(bool committed)
{
	ListCell *cell;

	/* Either we see that a new waiter has joined, or its snapshot sees that we have ended. */
	pg_memory_barrier();
	if (pg_atomic_read_u32(&list->count) == 0)
		return;

	foreach(cell, alerts)
	{
		Alert *alert = lfirst(cell);

		/* The rollback of a claim makes its jobs ready at once. */
		LWLockAcquire(lock, LW_EXCLUSIVE);

		PGPROC *process =
			set_alarm(NameStr(alert->queue), committed ? alert->due : DT_NOBEGIN, NULL);

		LWLockRelease(lock);
		wake(process);
	}
}

/*
 * Transaction callback that sends the alerts.  At a commit or an abort, others can
 * see the outcome by now.  After a PREPARE the waiter finds the jobs held, and goes
 * on looking at intervals.
 */
static void
end_transaction(XactEvent event, void *arg)
{
	if (alerts == NIL ||
		(event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE))
		return;
	send_alerts(event == XACT_EVENT_COMMIT);
	alerts = NIL;
}

static void
end_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (alerts != NIL && event == SUBXACT_EVENT_ABORT_SUB)
		send_alerts(false);
}

/*
 * Arranges that once this transaction has committed, a waiter of the queue looks at
 * it by the time "due".  After a rollback, one looks at once.
 */
void
waiters_alert_at_commit(const char *queue, TimestampTz due)
{
	static bool registered;
	ListCell *cell;

	if (list == NULL)
		return;
	foreach(cell, alerts)
	{
		Alert *alert = lfirst(cell);

		if (strcmp(NameStr(alert->queue), queue) == 0)
		{
			alert->due = Min(alert->due, due);
			return;
		}
	}

	if (!registered)
	{
		RegisterXactCallback(end_transaction, NULL);
		RegisterSubXactCallback(end_subtransaction, NULL);
		registered = true;
	}

	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Alert *alert = palloc(sizeof(Alert));

	namestrcpy(&alert->queue, queue);
	alert->due = due;
	alerts = lappend(alerts, alert);
	MemoryContextSwitchTo(caller);
}

int
waiters_count(const char *queue)
{
	int count = 0;

	if (list == NULL)
		return 0;
	LWLockAcquire(lock, LW_SHARED);
	for (const Waiter *waiter = list->waiters; waiter < end_of_list(); waiter++)
		count += waits_for(waiter, queue);
	LWLockRelease(lock);
	return count;
}
