/*
 * key_checks.c
 *	  Reads ahead for the checks and the actions of foreign keys.
 *
 * Each such trigger runs a query, which passes through the executor's hook.  That
 * query is the step, and its table and parameters tell which of the checks in
 * our record it is.  So it does not matter what has fired the trigger: the end of a
 * statement, a cascade, SET CONSTRAINTS or a commit.
 *
 * From PostgreSQL 19, most checks for a parent run no query.  See direct_checks.c.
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

/* The server leaves out the check of a row that has been changed again, so we look this far. */
#define NEAR_CHECKS 16

/* For longer runs of those, each query that is not found looks this much further than the last. */
#define SEARCH_STRIDE 64

/* While checks do not wait, looking one in this many up is enough to keep our place. */
#define DORMANT_INTERVAL 7

/* What tells a query's check from others. */
typedef struct KeyQuery
{
	Oid table;
	uint32 hash;		/* of its parameters */
	uint32 second_half; /* of them, which for ON UPDATE CASCADE are the new key and then the old */
} KeyQuery;

static ChangeReader reader;

/* The queue that the reader's targets are for, if it has any */
static CheckQueue *reader_queue;

/* The last check was for NO ACTION, and is likely to go on with a query for this key's children. */
static bool awaits_children;
static uint32 awaited_hash;

static PassResult
pass_for_check(ChangeReader *unused, WriteForecast *forecast, uint32 number)
{
	return check_foresee(reader_queue, number, false, forecast);
}

bool
key_checks_are_waiting(void)
{
	return prefetch_forced || direct_checks_are_waiting() ||
		   (reader.pass != NULL && policy_wants_prefetch(&reader.prefetcher.policy));
}

/* If the query's check is in a stretch of the queue, moves "next" to just after it. */
static bool
search_checks(CheckQueue *queue, uint32 first, uint32 count, const KeyQuery *query)
{
	for (uint32 number = first; number < queue->length && number - first < count; number++)
	{
		const QueuedCheck *check = check_queue_at(queue, number);

		if ((check->hash != query->hash && check->hash != query->second_half) ||
			check->table != query->table || check->direct)
			continue;
		if (number == queue->next && queue->on_track)
			queue->sure = number;
		queue->on_track = number == queue->next;
		queue->next = number + 1;
		return true;
	}
	return false;
}

/*
 * A check that we have not recorded, such as the first row's, may be taken for a later
 * one with the same key.  So we also look around the place where we were last sure.
 */
static bool
find_check(CheckQueue *queue, const KeyQuery *query)
{
	static uint32 stride;

	if (queue == NULL || queue->subtransaction != GetCurrentSubTransactionId())
		return false;
	if (search_checks(queue, queue->next, NEAR_CHECKS, query) ||
		search_checks(queue, queue->sure - Min(queue->sure, NEAR_CHECKS), 2 * NEAR_CHECKS, query))
	{
		stride = 0;
		return true;
	}
	queue->on_track = false;
	if (stride >= queue->length - queue->next)
		stride = 0;
	stride += SEARCH_STRIDE;
	return search_checks(queue, queue->next + stride - SEARCH_STRIDE, 2 * SEARCH_STRIDE, query);
}

static KeyQuery
describe_query(const QueryDesc *query)
{
	static Oid type;
	static int16 length;
	static bool by_value;
	KeyQuery result = {.table = linitial_node(RangeTblEntry, query->plannedstmt->rtable)->relid};
	int count = query->params->numParams;

	for (int i = 0; i < count; i++)
	{
		const ParamExternData *param = &query->params->params[i];

		if (param->isnull)
			continue;
		if (type != param->ptype)
			get_typlenbyval(param->ptype, &length, &by_value);
		type = param->ptype;
		result.hash = check_hash(result.hash, param->value, by_value, length);
		if (query->operation == CMD_UPDATE && i >= count / 2)
			result.second_half = check_hash(result.second_half, param->value, by_value, length);
	}
	return result;
}

/*
 * Returns the queue that has the query's check, or NULL.  "goes_on" is true if it is the
 * last one's second.
 */
static CheckQueue *
find_query(const QueryDesc *query, bool *goes_on)
{
	bool awaited = awaits_children;

	*goes_on = awaits_children = false;
	if (immediate_checks == NULL && deferred_checks == NULL)
		return NULL;

	KeyQuery key = describe_query(query);

	*goes_on = awaited && key.hash == awaited_hash;
	if (*goes_on)
		return NULL;

	CheckQueue *queue = find_check(immediate_checks, &key)	? immediate_checks
						: find_check(deferred_checks, &key) ? deferred_checks
															: NULL;

	awaits_children =
		queue != NULL && check_queue_at(queue, queue->next - 1)->task == TASK_FIND_HEIR;
	awaited_hash = key.hash;
	return queue;
}

/*
 * Is the reader free, or working for the present subtransaction?  We must not use it
 * from another, where an error could leave it half way through a step.
 */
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
}

/* Call this when the executor has started for a query of a foreign key's trigger. */
void
prefetch_key_query(QueryDesc *query)
{
	if (query->params == NULL || query->params->numParams == 0 ||
		query->params->paramFetch != NULL || query->plannedstmt->rtable == NIL || !reader_is_ours())
		return;
	if (reader.pass == NULL)
		change_reader_init(&reader, pass_for_check, STEP_IS_CHANGE, WORK_FOREIGN_KEYS);
	if (prefetch_forced)
		prefetcher_watch_now(&reader.prefetcher);

	static uint32 dormant_queries;
	bool goes_on;

	if (prefetcher_is_dormant(&reader.prefetcher) && ++dormant_queries % DORMANT_INTERVAL != 0)
		return;

	CheckQueue *queue = find_query(query, &goes_on);

	if (prefetcher_is_dormant(&reader.prefetcher))
		return;
	if (!goes_on)
		begin_step(queue);
	RegisterExprContextCallback(GetPerTupleExprContext(query->estate), end_query, (Datum) 0);
}
