/*
 * notify.c
 *	  Tells a queue's listeners that a job is ready.
 *
 * PostgreSQL cannot prepare a transaction that has notified.  A client gets that
 * error and can act on it, but a subscription's worker would get it at every
 * restart, and while it applies a streamed transaction it cannot know whether a
 * PREPARE will follow.
 *
 * So a worker only notes the channel, and notifies when it is about to commit.  If
 * it prepares instead, the note waits for the worker's first commit after the
 * prepared transaction has ended.  That is the transaction in which it applies
 * COMMIT PREPARED.  If another process applies that, as after a restart or in
 * parallel apply, the notification is late or lost, and the listeners find the
 * job when their wait times out.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/async.h"
#include "queue/notify.h"
#include "replication/logicalworker.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

/* A notification that a worker owes once a top-level transaction commits. */
typedef struct Note
{
	TransactionId xid;
	NameData channel;
} Note;

/* In TopMemoryContext, as are its elements. */
static List *notes;

/*
 * Transaction callback of a subscription's worker.  Just before a commit, it sends
 * the notifications of this transaction and of prepared ones that have ended.
 */
static void
settle_notes(XactEvent event, void *arg)
{
	ListCell *cell;

	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
		return;

	foreach(cell, notes)
	{
		Note *note = lfirst(cell);
		bool is_current = TransactionIdIsCurrentTransactionId(note->xid);
		bool committing = event == XACT_EVENT_PRE_COMMIT;

		if (is_current ? !committing : TransactionIdIsInProgress(note->xid))
			continue;

		/*
		 * A rollback notifies too, which is harmless, whereas pg_xact may no longer
		 * reach back to an old note.  A worker that is preparing has to drop its old
		 * notes, or they could pile up.
		 */
		if (committing)
			Async_Notify(NameStr(note->channel), "");
		notes = foreach_delete_current(notes, cell);
		pfree(note);
	}
}

static void
add_note(TransactionId xid, const char *channel)
{
	static bool registered;
	ListCell *cell;

	foreach(cell, notes)
	{
		Note *note = lfirst(cell);

		if (note->xid == xid && namestrcmp(&note->channel, channel) == 0)
			return;
	}
	if (!registered)
		RegisterXactCallback(settle_notes, NULL);
	registered = true;

	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Note *note = palloc(sizeof(Note));

	note->xid = xid;
	namestrcpy(&note->channel, channel);
	notes = lappend(notes, note);
	MemoryContextSwitchTo(caller);
}

/* Has the channel notified when the current transaction commits. */
void
notify_listeners(const char *channel)
{
	if (IsLogicalWorker())
		add_note(GetTopTransactionId(), channel);
	else
		Async_Notify(channel, "");
}
