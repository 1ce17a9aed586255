/*
 * apply_spool.c
 *	  Reads ahead for a streamed transaction that the apply worker replays from its file.
 *
 * The worker asks for no message meanwhile.  But it resets a memory context after
 * each change, which tells us how far it is, and we read the same file ahead of it.
 *
 * A reset callback cannot register itself again.  So two take turns: that of a child
 * context, which the reset deletes first, and the context's own, which makes a new child.
 */
#include "postgres.h"

#include "access/xact.h"
#include "prefetch/sources/message_queue.h"
#include "replication/worker_internal.h"
#include "storage/buffile.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

typedef struct Spool
{
	MessageQueue *queue; /* NULL unless a transaction is being replayed */
	TransactionId xid;
	uint64 applied; /* messages */
	uint64 taken;	/* from the file and the queue, which is fewer while we are dormant */
	BufFile *file;	/* NULL until we first look ahead */
	bool ended;

	MemoryContext message_context;
	bool listening;
	MemoryContextCallback on_child;
	MemoryContextCallback on_reset;
} Spool;

static Spool spool;

static bool
read_exactly(void *data, size_t length)
{
	spool.ended = spool.ended || BufFileRead(spool.file, data, length) != length;
	return !spool.ended;
}

/* The file has the length of each message, and then the message without its XID. */
static bool
pull_from_file(MessageQueue *queue, HeldMessage *message)
{
	int length;

	if (!read_exactly(&length, sizeof(length)))
		return false;
	spool.ended = length <= 0;
	if (spool.ended)
		return false;
	*message = (HeldMessage){MemoryContextAllocHuge(queue->context, length), length, 0};
	return read_exactly(message->data, length);
}

static void
open_file(void)
{
	MemoryContext caller = MemoryContextSwitchTo(spool.queue->context);
	ResourceOwner owner = CurrentResourceOwner;

	CurrentResourceOwner = TopTransactionResourceOwner;
	if (MyLogicalRepWorker->stream_fileset != NULL)
		spool.file = BufFileOpenFileSet(
			MyLogicalRepWorker->stream_fileset,
			psprintf("%u-%u.changes", MyLogicalRepWorker->subid, spool.xid), O_RDONLY, true);
	spool.ended = spool.file == NULL;
	CurrentResourceOwner = owner;
	MemoryContextSwitchTo(caller);
}

/* Drops the messages that have been applied.  Returns false if the file has too few. */
static bool
catch_up(void)
{
	MessageQueue *queue = spool.queue;

	if (spool.file == NULL && !spool.ended)
		open_file();
	for (; spool.taken < spool.applied; spool.taken++)
	{
		if (!message_queue_has(queue, queue->oldest))
			return false;

		HeldMessage message = message_queue_take(queue);

		if (message_type(message) == LOGICAL_REP_MSG_RELATION)
			remote_relation_note(message_body(queue, message));
	}
	return true;
}

static void
after_message(void)
{
	Prefetcher *prefetcher = &spool.queue->reader.prefetcher;

	spool.applied++;
	if (prefetcher_is_dormant(prefetcher))
		return;
	if (prefetcher_wants_help(prefetcher) && catch_up())
		message_queue_after_change(spool.queue);
	else
		prefetcher_leave(prefetcher, 0);
	if (!prefetcher_is_dormant(prefetcher) && !prefetcher->in_step)
		prefetcher_watch(prefetcher);
}

static void
note_child_deleted(void *arg)
{
	MemoryContextRegisterResetCallback(spool.message_context, &spool.on_reset);
}

static void
listen_for_reset(void)
{
	MemoryContext child =
		AllocSetContextCreate(spool.message_context, "pg_furrow spool", ALLOCSET_SMALL_SIZES);

	MemoryContextRegisterResetCallback(child, &spool.on_child);
	spool.listening = true;
}

static void
note_reset(void *arg)
{
	spool.listening = false;
	if (spool.queue == NULL || !IsTransactionState())
		return;
	after_message();
	listen_for_reset();
}

/* The worker is about to commit or prepare a streamed transaction, which it may have in a file. */
void
spool_follow(TransactionId xid, MemoryContext message_context)
{
	if (spool.listening)
		return;
	spool = (Spool){
		.queue = message_queue_begin(pull_from_file),
		.xid = xid,
		.message_context = message_context,
		.on_child.func = note_child_deleted,
		.on_reset.func = note_reset,
	};
	listen_for_reset();
}

/*
 * Call this before the transaction ends, or with "failed" when it has been aborted,
 * which closes the file by itself.
 */
void
spool_end(bool failed)
{
	if (spool.queue == NULL)
		return;
	if (!failed)
		prefetcher_end(&spool.queue->reader.prefetcher);
	if (!failed && spool.file != NULL)
		BufFileClose(spool.file);
	MemoryContextDelete(spool.queue->context);
	spool.queue = NULL;
}
