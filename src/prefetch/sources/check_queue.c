/*
 * check_queue.c
 *	  Our own record of the foreign key triggers that the server has queued.
 *
 * The server's queue of AFTER triggers is private.  But before it queues an event
 * it evaluates the trigger's WHEN condition, and each statement has its own copy
 * of the triggers.  So we give those of foreign keys a condition that is always
 * true, and that notes the row.  A record takes 20 bytes, to the event's 12 or 20.
 *
 * The triggers of a cascade's rows are queued behind those of the statement that
 * began it, so one queue covers all its levels.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "common/hashfn.h"
#include "prefetch/sources/check_queue.h"
#include "prefetch/sources/write_sources.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"

#define CHECKS_PER_CHUNK 256

/* Stands in for a trigger's WHEN condition. */
typedef struct Listener
{
	ExprState condition;
	const Trigger *trigger;
	KeyTask task;
	Oid table; /* see QueuedCheck */
	bool direct;
	int ncolumns;
	AttrNumber columns[INDEX_MAX_KEYS];
} Listener;

CheckQueue *immediate_checks;
CheckQueue *deferred_checks;

const QueuedCheck *
check_queue_at(const CheckQueue *queue, uint32 number)
{
	Assert(number < queue->length);
	return (QueuedCheck *) list_nth(queue->chunks, (int) (number / CHECKS_PER_CHUNK)) +
		   number % CHECKS_PER_CHUNK;
}

/*
 * Adds a column to a key's hash, which starts at 0.  A value out of line is not fetched
 * for this.
 */
uint32
check_hash(uint32 hash, Datum value, bool by_value, int16 length)
{
	if (by_value)
		return hash_combine(hash, murmurhash32((uint32) value));
	if (length == -1 && VARATT_IS_EXTERNAL(DatumGetPointer(value)))
		return hash;
	return hash_combine(hash, datum_image_hash(value, false, length));
}

/* Makes a pass for a check, unless it is of the other kind than "direct" says. */
PassResult
check_foresee(const CheckQueue *queue, uint32 number, bool direct, WriteForecast *forecast)
{
	if (number >= queue->length)
		return PASS_NOT_YET;

	const QueuedCheck *check = check_queue_at(queue, number);

	if (check->direct != direct)
		return PASS_NO_CHANGE;

	const ForeignKey *key = foreign_key_find(check->constraint);
	PartialRow *row =
		key != NULL ? find_own_version(forecast, key_near_end(key, check->task)->table, &check->tid)
					: NULL;

	if (row != NULL)
		foresee_key_task(forecast, key, check->task, row);
	return PASS_MADE;
}

static void
forget_queue(void *queue)
{
	if (immediate_checks == queue)
		immediate_checks = NULL;
	if (deferred_checks == queue)
		deferred_checks = NULL;
}

static CheckQueue *
begin_queue(MemoryContext parent, SubTransactionId subtransaction)
{
	MemoryContext context =
		AllocSetContextCreate(parent, "pg_furrow checks", ALLOCSET_DEFAULT_SIZES);
	CheckQueue *queue = MemoryContextAllocZero(context, sizeof(CheckQueue));

	queue->context = context;
	queue->subtransaction = subtransaction;
	queue->forget = (MemoryContextCallback){.func = forget_queue, .arg = queue};
	MemoryContextRegisterResetCallback(context, &queue->forget);
	return queue;
}

static void
add_check(CheckQueue *queue, QueuedCheck check)
{
	if (queue == NULL || queue->length == PG_INT32_MAX)
		return;
	if (queue->length % CHECKS_PER_CHUNK == 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(queue->context);

		queue->chunks = lappend(queue->chunks, palloc(sizeof(QueuedCheck) * CHECKS_PER_CHUNK));
		MemoryContextSwitchTo(caller);
	}
	((QueuedCheck *) llast(queue->chunks))[queue->length++ % CHECKS_PER_CHUNK] = check;
}

static void
add_deferred_check(QueuedCheck check)
{
	if (deferred_checks == NULL)
		deferred_checks = begin_queue(TopTransactionContext, TopSubTransactionId);
	add_check(deferred_checks, check);
}

/*
 * Will the trigger run a query for this row?  Not if the key has a null or is the same
 * as in "other", the row's other version, which may be NULL.
 */
static bool
key_matters(const Listener *listener, TupleTableSlot *row, TupleTableSlot *other)
{
	bool changed = other == NULL;

	for (int i = 0; i < listener->ncolumns; i++)
	{
		AttrNumber column = listener->columns[i];
		Form_pg_attribute attribute = TupleDescAttr(row->tts_tupleDescriptor, column - 1);
		bool isnull;
		Datum value = slot_getattr(row, column, &isnull);

		if (isnull)
			return false;
		if (changed)
			continue;

		Datum before = slot_getattr(other, column, &isnull);

		changed = isnull || !datumIsEqual(value, before, attribute->attbyval, attribute->attlen);
	}
	return changed;
}

static uint32
hash_key(const Listener *listener, TupleTableSlot *row)
{
	uint32 hash = 0;

	for (int i = 0; i < listener->ncolumns; i++)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(row->tts_tupleDescriptor, listener->columns[i] - 1);
		bool isnull;
		Datum value = slot_getattr(row, listener->columns[i], &isnull);

		/* A direct check has its columns in the order of the parent's index. */
		if (listener->direct)
			hash += check_hash(0, value, attribute->attbyval, attribute->attlen);
		else
			hash = check_hash(hash, value, attribute->attbyval, attribute->attlen);
	}
	return hash;
}

static Datum
note_event(ExprState *condition, ExprContext *context, bool *isnull)
{
	const Listener *listener = (Listener *) condition;
	bool is_child = listener->task == TASK_FIND_PARENT;
	TupleTableSlot *row = is_child ? context->ecxt_outertuple : context->ecxt_innertuple;
	TupleTableSlot *other = is_child ? context->ecxt_innertuple : context->ecxt_outertuple;

	if (!TupIsNull(row) && ItemPointerIsValid(&row->tts_tid) &&
		key_matters(listener, row, TupIsNull(other) ? NULL : other))
	{
		QueuedCheck check = {
			.constraint = listener->trigger->tgconstraint,
			.table = listener->table,
			.hash = hash_key(listener, row),
			.tid = row->tts_tid,
			.task = (uint8) listener->task,
			.deferrable = listener->trigger->tgdeferrable,
			.direct = listener->direct,
		};

		if (listener->trigger->tginitdeferred)
			add_deferred_check(check);
		else
			add_check(immediate_checks, check);
	}
	*isnull = false;
	return BoolGetDatum(true);
}

/*
 * The statement has ended without an error.  SET CONSTRAINTS may have put some of its
 * checks off.
 */
static void
end_statement(Datum arg)
{
	const CheckQueue *queue = immediate_checks;

	if (queue == NULL || queue->statement != (EState *) DatumGetPointer(arg))
		return;
	for (uint32 number = queue->next; number < queue->length; number++)
	{
		if (check_queue_at(queue, number)->deferrable)
			add_deferred_check(*check_queue_at(queue, number));
	}
}

/*
 * Makes sure of the queue for a statement's immediate checks.  Returns false if another
 * statement's are still to run, since ours would then be queued in the wrong order.
 */
static bool
claim_queue(EState *estate)
{
	CheckQueue *queue = immediate_checks;
	SubTransactionId subtransaction = GetCurrentSubTransactionId();

	/* A foreign key's own queries leave their triggers to the statement that caused them. */
	bool is_cascade = estate->es_top_eflags & EXEC_FLAG_SKIP_TRIGGERS;

	if (queue != NULL)
	{
		if (queue->subtransaction == subtransaction && (is_cascade || queue->statement == estate))
			return true;
		if (queue->statement != NULL ||
			(queue->next < queue->length &&
			 DatumGetInt32(OidFunctionCall0(F_PG_TRIGGER_DEPTH)) > is_cascade))
			return false;
		MemoryContextDelete(queue->context);
	}

	immediate_checks =
		begin_queue(is_cascade ? CurTransactionContext : estate->es_query_cxt, subtransaction);
	if (!is_cascade)
	{
		immediate_checks->statement = estate;
		RegisterExprContextCallback(GetPerTupleExprContext(estate), end_statement,
									PointerGetDatum(estate));
	}
	return true;
}

/* Can the statement fire the trigger?  Anything but a DELETE may insert, update and move rows. */
static bool
may_fire(const Trigger *trigger, const EState *estate)
{
	const PlannedStmt *statement = estate->es_plannedstmt;

	if (statement == NULL)
		return TRIGGER_FOR_INSERT(trigger->tgtype);
	return statement->commandType != CMD_DELETE || statement->hasModifyingCTE ||
		   TRIGGER_FOR_DELETE(trigger->tgtype);
}

/* Records the checks that are queued for a table from now on.  It must have triggers. */
void
key_checks_follow(ResultRelInfo *result, EState *estate)
{
	static char never_parsed[] = "";
	Relation table = result->ri_RelationDesc;

	if (table->rd_rel->relkind != RELKIND_RELATION || RelationUsesLocalBuffers(table))
		return;
	for (int i = 0; i < result->ri_TrigDesc->numtriggers; i++)
	{
		Trigger *trigger = &result->ri_TrigDesc->triggers[i];
		KeyTask task = key_task_of(trigger->tgfoid);

		if (task == TASK_NONE || trigger->tgqual != NULL || !may_fire(trigger, estate) ||
			(!trigger->tginitdeferred && !claim_queue(estate)))
			continue;

		const ForeignKey *key = foreign_key_find(trigger->tgconstraint);

		if (key == NULL || key_near_end(key, task)->table != RelationGetRelid(table))
			continue;

		Listener *listener = MemoryContextAllocZero(estate->es_query_cxt, sizeof(Listener));

		NodeSetTag(&listener->condition, T_ExprState);
		listener->condition.flags = EEO_FLAG_IS_QUAL;
		listener->condition.evalfunc = note_event;
		listener->trigger = trigger;
		listener->task = task;
		listener->table =
			task == TASK_FIND_HEIR ? key->parent.table : key_far_end(key, task)->table;
		listener->ncolumns = key->ncolumns;
		memcpy(listener->columns, key_near_end(key, task)->columns, sizeof(listener->columns));
		listener->direct = task == TASK_FIND_PARENT && direct_checks_follow(trigger->tgconstrindid);
		result->ri_TrigWhenExprs[i] = &listener->condition;
		trigger->tgqual = never_parsed;
	}
}
