/*
 * message_queue.h
 *	  Messages of logical replication that have been read ahead of the apply worker.
 */
#ifndef FURROW_PREFETCH_MESSAGE_QUEUE_H
#define FURROW_PREFETCH_MESSAGE_QUEUE_H

#include "prefetch/sources/change_reader.h"
#include "prefetch/writes/remote_changes.h"

typedef struct HeldMessage
{
	char *data;
	int length;
	int start; /* of the logical message in it; "length" if it has none */
} HeldMessage;

/* Messages are numbered as they come in, and leave in the same order.  The numbers may wrap. */
typedef struct MessageQueue
{
	ChangeReader reader;
	MemoryContext context;

	/* Gets one more message without waiting, into "context".  Returns false if there is none. */
	bool (*pull)(struct MessageQueue *queue, HeldMessage *message);

	bool in_stream; /* the changes begin with an XID */
	uint32 oldest;
	uint32 next;

	/* Private to message_queue.c */
	Size bytes;
	HeldMessage given; /* the last to leave */
	HeldMessage ring[MAX_CHANGES_AHEAD];
} MessageQueue;

extern MessageQueue *message_queue_begin(bool (*pull)(MessageQueue *, HeldMessage *));
extern bool message_queue_has(MessageQueue *queue, uint32 number);
extern HeldMessage message_queue_take(MessageQueue *queue);
extern bool message_queue_find_change(MessageQueue *queue, uint32 *number);
extern void message_queue_after_change(MessageQueue *queue);

/* apply_spool.c */
extern void spool_follow(TransactionId xid, MemoryContext message_context);
extern void spool_end(bool failed);

/* The type of its logical message, or '\0'. */
static inline char
message_type(HeldMessage message)
{
	if (message.start == message.length)
		return '\0';
	return message.data[message.start];
}

static inline RemoteMessage
message_body(const MessageQueue *queue, HeldMessage message)
{
	return (RemoteMessage){message.data + message.start, message.length - message.start,
						   queue->in_stream};
}

#endif /* FURROW_PREFETCH_MESSAGE_QUEUE_H */
