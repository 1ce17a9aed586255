/*
 * message_queue.c
 *	  Messages of logical replication that have been read ahead of the apply worker.
 *
 * Some messages change how the later ones are to be understood.  We read nothing
 * beyond such a one until it has left the queue, so all that are held are understood
 * in the same way.
 *
 * A pass needs a transaction, and between two of the publisher's there is none.  So
 * the step of a change begins as soon as the change before it has been applied.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "prefetch/sources/message_queue.h"
#include "utils/memutils.h"

static inline HeldMessage *
message_at(MessageQueue *queue, uint32 number)
{
	return &queue->ring[number % MAX_CHANGES_AHEAD];
}

static bool
is_barrier(char type)
{
	return type == LOGICAL_REP_MSG_RELATION || type == LOGICAL_REP_MSG_STREAM_START ||
		   type == LOGICAL_REP_MSG_STREAM_STOP || type == LOGICAL_REP_MSG_STREAM_COMMIT ||
		   type == LOGICAL_REP_MSG_STREAM_PREPARE;
}

/* Is a message held, or can it be now?  "number" must be at most the next to come in. */
bool
message_queue_has(MessageQueue *queue, uint32 number)
{
	uint32 count = queue->next - queue->oldest;

	if (number != queue->next)
		return number - queue->oldest < count;
	if (count == MAX_CHANGES_AHEAD || queue->bytes >= (Size) work_mem * 1024 ||
		(count > 0 && is_barrier(message_type(*message_at(queue, number - 1)))) ||
		!queue->pull(queue, message_at(queue, number)))
		return false;
	queue->bytes += message_at(queue, queue->next++)->length;
	return true;
}

/* The oldest message leaves.  It lasts until the next does. */
HeldMessage
message_queue_take(MessageQueue *queue)
{
	Assert(queue->oldest != queue->next);
	if (queue->given.data != NULL)
		pfree(queue->given.data);
	queue->given = *message_at(queue, queue->oldest++);
	queue->bytes -= queue->given.length;
	return queue->given;
}

/* Moves "number" on to the first change from there.  Returns false if none is to be had now. */
bool
message_queue_find_change(MessageQueue *queue, uint32 *number)
{
	for (; message_queue_has(queue, *number); ++*number)
	{
		if (remote_type_is_change(message_type(*message_at(queue, *number))))
			return true;
	}
	return false;
}

static PassResult
pass_for_message(ChangeReader *reader, WriteForecast *forecast, uint32 number)
{
	MessageQueue *queue = (MessageQueue *) reader;

	if (!message_queue_has(queue, number))
		return PASS_NOT_YET;
	if (!remote_type_is_change(message_type(*message_at(queue, number))))
		return PASS_NO_CHANGE;
	foresee_remote_change(forecast, message_body(queue, *message_at(queue, number)));
	return PASS_MADE;
}

/* The worker has applied a change, and its transaction is still open unless it skips them. */
void
message_queue_after_change(MessageQueue *queue)
{
	Prefetcher *prefetcher = &queue->reader.prefetcher;
	uint32 number = queue->oldest;

	prefetcher_leave(prefetcher, 0);
	if (prefetcher_is_dormant(prefetcher) || !IsTransactionState())
		prefetcher_end(prefetcher);
	else if (prefetcher_wants_help(prefetcher) && message_queue_find_change(queue, &number))
		change_reader_enter(&queue->reader, number, queue->context);
}

/* Makes a queue in a new memory context, which lasts until the caller deletes it. */
MessageQueue *
message_queue_begin(bool (*pull)(MessageQueue *, HeldMessage *))
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "pg_furrow messages", ALLOCSET_DEFAULT_SIZES);
	MessageQueue *queue = MemoryContextAllocZero(context, sizeof(MessageQueue));

	change_reader_init(&queue->reader, pass_for_message, STEP_IS_CHANGE, WORK_APPLY);
	queue->context = context;
	queue->pull = pull;
	return queue;
}
