/*
 * apply.c
 *	  Reads ahead for the changes that an apply worker has received and not yet applied.
 *
 * The worker gets each message from a table of functions, in which we take the
 * place of one.  When its changes have stalled, we take what else has already
 * arrived, and hand that on in the same order.  The worker learns of a position,
 * a keepalive, the stream's end or a lost connection only from us, and so no sooner
 * than it would have.  We never wait for a message.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/compat.h"
#include "libpq/pqformat.h"
#include "prefetch/prefetch.h"
#include "prefetch/rows/early_expr.h"
#include "prefetch/sources/message_queue.h"
#include "replication/walreceiver.h"
#include "replication/worker_internal.h"

/* Before a logical message come the letter 'w', two positions and a time. */
#define HEADER_SIZE (1 + 3 * (int) sizeof(int64))

/* A leader does not feel its parallel worker's stalls, so it tries reading ahead this often. */
#define FORWARDED_PER_TRY 1024

/* It reads the blocks of this many changes in one transaction of its own. */
#define FORWARDED_PER_TRANSACTION 128

static WalReceiverFunctionsType our_functions;
static walrcv_receive_fn real_receive;
static ClientAuthentication_hook_type next_authentication;

static MessageQueue *queue;
static MemoryContext message_context; /* the worker's, which it resets after each message */
static bool applying_change;		  /* the last message was one, and is not part of a stream */
static bool in_spool;				  /* the last message was the end of a streamed transaction */

/* What the real function has said, after the messages that are held */
static bool stream_ended;
static ErrorData *stream_error;

/* For the changes that a leader passes on to a parallel apply worker */
static ChangeReader forwarder;
static uint32 forwarded;
static uint32 read_until; /* the number of the first message that has had no step */

static inline HeldMessage
as_message(char *data, int length)
{
	return (HeldMessage){data, length,
						 length > HEADER_SIZE && data[0] == 'w' ? HEADER_SIZE : length};
}

/*
 * Receives a message ahead of the worker.  If the connection has failed, the error is
 * kept in stream_error, since the changes that came before it must still be applied.
 */
static int
receive_holding_error(char **data)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile int length = 0;
	pgsocket ignored;

	PG_TRY();
	{
		length = real_receive(LogRepWorkerWalRcvConn, data, &ignored);
	}
	PG_CATCH();
	{
		if (geterrcode() != ERRCODE_CONNECTION_FAILURE &&
			geterrcode() != ERRCODE_PROTOCOL_VIOLATION)
			PG_RE_THROW();
		MemoryContextSwitchTo(queue->context);
		stream_error = CopyErrorData();
		FlushErrorState();
		MemoryContextSwitchTo(caller);
	}
	PG_END_TRY();
	return length;
}

static bool
pull_message(MessageQueue *unused, HeldMessage *message)
{
	char *data;

	if (stream_ended || stream_error != NULL || !early_error_can_be_dropped())
		return false;

	int length = receive_holding_error(&data);

	stream_ended = length < 0;
	if (length <= 0)
		return false;

	/* As libpq does, we put a zero after the end. */
	char *copy = MemoryContextAllocHuge(queue->context, (Size) length + 1);

	copy[length] = '\0';
	*message = as_message(memcpy(copy, data, length), length);
	return true;
}

static PassResult
pass_for_forwarded(ChangeReader *reader, WriteForecast *forecast, uint32 number)
{
	return queue->reader.pass(&queue->reader, forecast, number);
}

/* Reads the blocks of the next changes into the pool, where the parallel worker will find them. */
static void
read_for_parallel_worker(void)
{
	Prefetcher *prefetcher = &forwarder.prefetcher;
	MemoryContext caller = CurrentMemoryContext;

	if (forwarded++ % FORWARDED_PER_TRY == 0 && prefetch_enabled)
		prefetcher_presume_stalls(prefetcher);
	if (prefetcher_is_dormant(prefetcher) || !prefetcher_wants_help(prefetcher) ||
		(int32) (read_until - queue->oldest) > 0)
		return;
	read_until = queue->oldest;
	if (!message_queue_find_change(queue, &read_until))
		return;

	StartTransactionCommand();
	for (int i = 0; i < FORWARDED_PER_TRANSACTION && !prefetcher_is_dormant(prefetcher) &&
					message_queue_find_change(queue, &read_until);
		 i++)
	{
		change_reader_enter(&forwarder, read_until++, queue->context);
		prefetcher_leave(prefetcher, 0);
	}
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
}

static TransactionId
first_xid(RemoteMessage message, int offset)
{
	StringInfoData body = {.data = message.data, .len = message.length, .cursor = offset};

	return pq_getmsgint(&body, sizeof(TransactionId));
}

/* Takes a message that is about to be handed on, and is not a change. */
static pg_noinline void
note_other_message(HeldMessage message)
{
	RemoteMessage body = message_body(queue, message);

	switch (message_type(message))
	{
		case LOGICAL_REP_MSG_RELATION:
			remote_relation_note(body);
			break;
		case LOGICAL_REP_MSG_STREAM_START:
			queue->in_stream = true;
			forwarded = 0;
			break;
		case LOGICAL_REP_MSG_STREAM_STOP:
			queue->in_stream = false;
			change_reader_abandon(&forwarder);
			break;
		case LOGICAL_REP_MSG_STREAM_COMMIT:
		case LOGICAL_REP_MSG_STREAM_PREPARE:
			/* The second has flags, two positions and a time before its XID. */
			in_spool = prefetch_enabled;
			if (in_spool)
				spool_follow(first_xid(body, body.data[0] == LOGICAL_REP_MSG_STREAM_COMMIT
												 ? 1
												 : 2 + 3 * (int) sizeof(int64)),
							 message_context);
			break;
		default:
			break;
	}
}

static pg_noinline int
report_end(void)
{
	if (stream_error != NULL)
		ReThrowError(stream_error);
	stream_ended = false;
	return -1;
}

/* Stops reading ahead, because the subscription has caught up and no message is waiting. */
static pg_noinline void
note_idle(void)
{
	Prefetcher *prefetcher = &queue->reader.prefetcher;

	prefetcher_end(prefetcher);
	prefetcher->policy.stalls = 0;
}

static int
receive(WalReceiverConn *connection, char **data, pgsocket *socket)
{
	Prefetcher *prefetcher = &queue->reader.prefetcher;
	HeldMessage message;

	if (unlikely(in_spool))
	{
		spool_end(false);
		in_spool = false;
	}
	if (unlikely(applying_change))
		message_queue_after_change(queue);
	else if (unlikely(queue->in_stream) && !IsTransactionState())
		read_for_parallel_worker();
	applying_change = false;

	if (unlikely(queue->oldest != queue->next))
		message = message_queue_take(queue);
	else if (unlikely(stream_ended || stream_error != NULL))
		return report_end();
	else
	{
		int length = real_receive(connection, data, socket);

		if (length <= 0)
		{
			note_idle();
			return length;
		}
		message = as_message(*data, length);
	}

	if (!remote_type_is_change(message_type(message)))
		note_other_message(message);
	else if (unlikely(!prefetcher_is_dormant(prefetcher)) && !queue->in_stream && prefetch_enabled)
	{
		applying_change = true;
		if (!prefetcher->in_step)
			prefetcher_watch(prefetcher);
	}
	*data = message.data;
	return message.length;
}

/*
 * Our walrcv_receive for the worker's first call only.  It notes the worker's message
 * context, which only at that call is sure to be the current one.
 */
static int
receive_first(WalReceiverConn *connection, char **data, pgsocket *socket)
{
	message_context = CurrentMemoryContext;
	our_functions.walrcv_receive = receive;
	return receive(connection, data, socket);
}

/*
 * A worker loads its library before its first transaction, and has no hook in between.
 * One that copies a table is left alone, since that table starts out empty.
 */
static void
note_transaction_end(XactEvent event, void *arg)
{
	if (unlikely(in_spool))
		spool_end(event == XACT_EVENT_ABORT);
	if (likely(queue != NULL) || WalReceiverFunctions == NULL || MyLogicalRepWorker == NULL ||
		OidIsValid(MyLogicalRepWorker->relid) || event != XACT_EVENT_PRE_COMMIT)
		return;

	queue = message_queue_begin(pull_message);
	change_reader_init(&forwarder, pass_for_forwarded, STEP_READS_BLOCKS, WORK_APPLY);
	our_functions = *WalReceiverFunctions;
	real_receive = our_functions.walrcv_receive;
	our_functions.walrcv_receive = receive_first;
	WalReceiverFunctions = &our_functions;
}

/* Unregisters our transaction callback in a client's session, which is no apply worker. */
static void
note_client(struct Port *port, int status)
{
	UnregisterXactCallback(note_transaction_end, NULL);
	if (next_authentication != NULL)
		next_authentication(port, status);
}

/* Arranges for each apply worker to get our walrcv_receive.  Call this in the postmaster. */
void
prefetch_init_apply(void)
{
	RegisterXactCallback(note_transaction_end, NULL);
	next_authentication = ClientAuthentication_hook;
	ClientAuthentication_hook = note_client;
}
