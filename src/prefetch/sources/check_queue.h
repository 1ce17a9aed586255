/*
 * check_queue.h
 *	  Our own record of the foreign key triggers that the server has queued.
 */
#ifndef FURROW_PREFETCH_CHECK_QUEUE_H
#define FURROW_PREFETCH_CHECK_QUEUE_H

#include "nodes/execnodes.h"
#include "prefetch/sources/change_reader.h"
#include "prefetch/writes/foreign_keys.h"

typedef struct QueuedCheck
{
	Oid constraint;
	Oid table;	 /* that its first query reads */
	uint32 hash; /* of the key */
	ItemPointerData tid;
	uint8 task; /* a KeyTask */
	bool deferrable : 1;
	bool direct : 1; /* it runs no query, and its hash ignores the columns' order */
} QueuedCheck;

/* The checks are numbered from 0, in the order in which they will run. */
typedef struct CheckQueue
{
	MemoryContext context;
	SubTransactionId subtransaction; /* in which they will */
	uint32 length;
	uint32 next;		/* the one after the last that has been seen to run */
	uint32 sure;		/* what that was when two in a row last came as expected */
	bool on_track;		/* the last one did */
	uint32 next_direct; /* the one after the last direct check that has been seen to run */

	/* Private to check_queue.c */
	const EState *statement; /* at whose end they run; NULL if that is not known */
	List *chunks;
	MemoryContextCallback forget;
} CheckQueue;

/* Either may be NULL. */
extern CheckQueue *immediate_checks;
extern CheckQueue *deferred_checks;

extern const QueuedCheck *check_queue_at(const CheckQueue *queue, uint32 number);
extern uint32 check_hash(uint32 hash, Datum value, bool by_value, int16 length);
extern PassResult check_foresee(const CheckQueue *queue, uint32 number, bool direct,
								WriteForecast *forecast);

#endif /* FURROW_PREFETCH_CHECK_QUEUE_H */
