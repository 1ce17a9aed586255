/*
 * key_checks.c
 *	  Reads ahead for the checks and the actions of foreign keys.
 *
 * Each such trigger runs a query, which passes through the executor's hook.  That
 * query is the step, and its table and last parameter tell which of the checks in
 * our record it is.  So it does not matter what has fired the trigger: the end of a
 * statement, a cascade, SET CONSTRAINTS or a commit.
 *
 * There is one reader for the backend, which so remembers whether checks have been
 * waiting.  Its targets are in the memory of the queue that it is working on.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "prefetch/prefetch.h"
#include "prefetch/sources/check_queue.h"
#include "prefetch/sources/write_sources.h"
#include "utils/lsyscache.h"

/* The server leaves out the check of a row that has been changed again. */
#define MAX_SKIPPED_CHECKS 16

/* After a longer run of those, each query looks this much further than the last. */
#define SEARCH_STRIDE 64

static ChangeReader reader;

/* The queue that the reader's targets are for, if it has any */
static CheckQueue *reader_queue;

/* The step goes on with a second query, on the children of a parent that has no heir. */
static bool awaits_children;

static PassResult
pass_for_check(ChangeReader *unused, WriteForecast *forecast, uint32 number)
{
	if (number >= reader_queue->length)
		return PASS_NOT_YET;

	const QueuedCheck *check = check_queue_at(reader_queue, number);
	const ForeignKey *key = foreign_key_find(check->constraint);
	PartialRow *row =
		key != NULL ? find_own_version(forecast, key_near_end(key, check->task)->table, &check->tid)
					: NULL;

	if (row != NULL)
		foresee_key_task(forecast, key, check->task, row);
	return PASS_MADE;
}

bool
key_checks_are_waiting(void)
{
	return prefetch_forced ||
		   (reader.pass != NULL && policy_wants_prefetch(&reader.prefetcher.policy));
}

/* The table that a check's first query reads. */
static Oid
first_table(const QueuedCheck *check)
{
	const ForeignKey *key = foreign_key_find(check->constraint);

	if (key == NULL)
		return InvalidOid;
	return check->task == TASK_FIND_HEIR ? key->parent.table : key_far_end(key, check->task)->table;
}

static bool
search_checks(CheckQueue *queue, uint32 first, uint32 count, Oid table, uint32 hash)
{
	for (uint32 number = first; number < queue->length && number - first < count; number++)
	{
		const QueuedCheck *check = check_queue_at(queue, number);

		if (check->hash == hash && first_table(check) == table)
		{
			queue->next = number + 1;
			return true;
		}
	}
	return false;
}

/* Looks for a query's check, and if that is found moves the queue's "next" to just after it. */
static bool
find_check(CheckQueue *queue, Oid table, uint32 hash)
{
	static uint32 strides;

	if (queue == NULL || queue->next == queue->length ||
		queue->subtransaction != GetCurrentSubTransactionId())
		return false;
	if (search_checks(queue, queue->next, MAX_SKIPPED_CHECKS, table, hash))
	{
		strides = 0;
		return true;
	}
	if (++strides * SEARCH_STRIDE > queue->length - queue->next + SEARCH_STRIDE)
		strides = 1;
	return search_checks(queue, queue->next + (strides - 1) * SEARCH_STRIDE, 2 * SEARCH_STRIDE,
						 table, hash);
}

/* Returns the queue that has the query's check, or NULL. */
static CheckQueue *
find_query(const QueryDesc *query)
{
	if (immediate_checks == NULL && deferred_checks == NULL)
		return NULL;

	const ParamExternData *last = &query->params->params[query->params->numParams - 1];
	Oid table = linitial_node(RangeTblEntry, query->plannedstmt->rtable)->relid;
	static Oid type;
	static int16 length;
	static bool by_value;

	if (last->isnull)
		return NULL;
	if (type != last->ptype)
		get_typlenbyval(last->ptype, &length, &by_value);
	type = last->ptype;

	uint32 hash = check_hash(last->value, by_value, length);

	if (find_check(immediate_checks, table, hash))
		return immediate_checks;
	return find_check(deferred_checks, table, hash) ? deferred_checks : NULL;
}

/* An error in another subtransaction could leave the reader half way through a step. */
static inline bool
reader_is_ours(void)
{
	return reader.ahead == NULL || reader_queue->subtransaction == GetCurrentSubTransactionId();
}

static void
end_query(Datum arg)
{
	if (awaits_children || !reader_is_ours())
		return;
	prefetcher_leave(&reader.prefetcher, 0);
	if (reader.ahead != NULL && reader_queue->next == reader_queue->length)
		prefetcher_end(&reader.prefetcher);
}

/* Takes the queue in which the query's check has been found, or NULL. */
static void
begin_step(CheckQueue *queue)
{
	Prefetcher *prefetcher = &reader.prefetcher;

	/* With no targets, a step is still open only if its query has failed. */
	if (reader.ahead == NULL)
		change_reader_abandon(&reader);
	prefetcher_leave(prefetcher, 0);
	if (prefetcher_is_dormant(prefetcher))
		return;

	if (queue == NULL || (reader.ahead == NULL && queue->next == queue->length))
	{
		prefetcher_watch(prefetcher);
		return;
	}
	if (queue != reader_queue)
		prefetcher_end(prefetcher);
	reader_queue = queue;
	change_reader_enter(&reader, queue->next - 1, queue->context);
	awaits_children = check_queue_at(queue, queue->next - 1)->task == TASK_FIND_HEIR;
}

/* Call this when the executor has started for a query of a foreign key's trigger. */
void
prefetch_key_query(QueryDesc *query)
{
	if (query->params == NULL || query->params->numParams == 0 ||
		query->params->paramFetch != NULL || query->plannedstmt->rtable == NIL || !reader_is_ours())
		return;
	if (reader.pass == NULL)
		change_reader_init(&reader, pass_for_check, STEP_IS_CHANGE);
	if (prefetch_forced)
		prefetcher_watch_now(&reader.prefetcher);

	CheckQueue *queue = find_query(query);
	bool goes_on = awaits_children && queue == NULL && reader.prefetcher.in_step;

	awaits_children = false;
	if (prefetcher_is_dormant(&reader.prefetcher))
		return;
	if (!goes_on)
		begin_step(queue);
	RegisterExprContextCallback(GetPerTupleExprContext(query->estate), end_query, (Datum) 0);
}
