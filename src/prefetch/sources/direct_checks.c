/*
 * direct_checks.c
 *	  Reads ahead for the checks of foreign keys that run no query, from PostgreSQL 19.
 *
 * If the parent is a plain table with a B-tree, the trigger only adds its row to a
 * batch, and the server searches that index itself when the batch is full.  It makes
 * one search for all the keys if they have one column, and else one for each.  We
 * stand in front of the index's amrescan, which gets those keys, and look them up in
 * our record of the queued checks.
 *
 * A search has no moment between its keys at which we could step in.  So we read the
 * blocks of all its checks before it begins, and meanwhile request those of later ones.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_am.h"
#include "miscadmin.h"
#include "prefetch/core/brief_locks.h"
#include "prefetch/prefetch.h"
#include "prefetch/sources/check_queue.h"
#include "prefetch/sources/write_sources.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/*
 * Each foreign key has its own batch of 64, while their checks alternate in the queue.
 * With up to eight of them, a search's checks are this near to those of the last.
 */
#define NEAR_CHECKS 512

/* While checks do not wait, looking one search in this many up is enough to keep our place. */
#define DORMANT_INTERVAL 7

static ChangeReader reader;

/* The queue that the reader's targets are for, if it has any */
static CheckQueue *reader_queue;

/* The scan whose search is being timed, if any */
static IndexScanDesc timed_scan;

static PassResult
pass_for_check(ChangeReader *unused, WriteForecast *forecast, uint32 number)
{
	return check_foresee(reader_queue, number, true, forecast);
}

bool
direct_checks_are_waiting(void)
{
	return reader.pass != NULL && policy_wants_prefetch(&reader.prefetcher.policy);
}

/* Returns the hashes of the keys that a search is for, as in QueuedCheck. */
static uint32 *
hash_keys(Relation index, const ScanKeyData *keys, int nkeys, int *count)
{
	int16 length;
	bool by_value;
	char alignment;

	if (!(keys[0].sk_flags & SK_SEARCHARRAY))
	{
		uint32 *hash = palloc0(sizeof(uint32));

		for (const ScanKeyData *key = keys; key < keys + nkeys; key++)
		{
			get_typlenbyval(OidIsValid(key->sk_subtype) ? key->sk_subtype
														: index->rd_opcintype[key->sk_attno - 1],
							&length, &by_value);
			*hash += check_hash(0, key->sk_argument, by_value, length);
		}
		*count = 1;
		return hash;
	}

	ArrayType *array = DatumGetArrayTypeP(keys[0].sk_argument);
	Datum *values;

	get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &alignment);
	deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, alignment, &values, NULL,
					  count);

	uint32 *hashes = palloc(sizeof(uint32) * *count);

	for (int i = 0; i < *count; i++)
		hashes[i] = check_hash(0, values[i], by_value, length);
	pfree(values);
	return hashes;
}

/* Looks for a key's check among "count" from "number" on, and moves "number" to it. */
static bool
search_checks(const CheckQueue *queue, Oid table, uint32 hash, uint32 *number, uint32 count)
{
	for (uint32 end = Min(*number + count, queue->length); *number < end; ++*number)
	{
		const QueuedCheck *check = check_queue_at(queue, *number);

		if (check->hash == hash && check->table == table && check->direct)
			return true;
	}
	return false;
}

/*
 * Moves the queue's "next_direct" beyond a key's check, unless it is there already.
 * Returns false if the check is not found.  The server leaves out the check of a row
 * that has been changed again, so each miss looks further ahead than the last.
 */
static bool
pass_check(CheckQueue *queue, Oid table, uint32 hash)
{
	static uint32 stride;
	uint32 next = queue->next_direct;
	uint32 number = next - Min(next, NEAR_CHECKS);

	if (!search_checks(queue, table, hash, &number, next - number + NEAR_CHECKS))
	{
		stride = stride < queue->length - next ? stride + NEAR_CHECKS : NEAR_CHECKS;
		number = next + stride;
		if (!search_checks(queue, table, hash, &number, 2 * NEAR_CHECKS))
			return false;
	}
	stride = 0;
	queue->next_direct = Max(next, number + 1);
	return true;
}

/* Reads the blocks of the direct checks from "first" up to the queue's "next_direct". */
static void
read_for_checks(CheckQueue *queue, uint32 first)
{
	Prefetcher *prefetcher = &reader.prefetcher;

	if (queue != reader_queue)
		prefetcher_end(prefetcher);
	reader_queue = queue;

	/* Those further back have been left out, or have run while we had lost our place. */
	first = Max(first, queue->next_direct - Min(queue->next_direct, NEAR_CHECKS));
	for (uint32 number = first; number < queue->next_direct && !prefetcher_is_dormant(prefetcher);
		 number++)
	{
		if (!check_queue_at(queue, number)->direct)
			continue;
		change_reader_enter(&reader, number, queue->context);
		prefetcher_leave(prefetcher, 0);
	}
	if (queue->next_direct == queue->length)
		prefetcher_end(prefetcher);
}

/* Moves on in one queue past a search's checks, and with "read" reads their blocks. */
static bool
follow_in_queue(CheckQueue *queue, Oid table, const uint32 *hashes, int count, bool read)
{
	if (queue == NULL || queue->subtransaction != GetCurrentSubTransactionId())
		return false;

	uint32 first = queue->next_direct;
	bool found = false;

	for (int i = 0; i < count; i++)
		found |= pass_check(queue, table, hashes[i]);
	if (found && read)
		read_for_checks(queue, first);
	return found;
}

static void
follow_search(IndexScanDesc scan, const ScanKeyData *keys, int nkeys, bool read)
{
	Oid table = RelationGetRelid(scan->heapRelation);
	int count;

	if (immediate_checks == NULL && deferred_checks == NULL)
		return;

	uint32 *hashes = hash_keys(scan->indexRelation, keys, nkeys, &count);

	/* Only to keep our place, the last key will do. */
	int first = read ? 0 : count - 1;

	if (!follow_in_queue(immediate_checks, table, hashes + first, count - first, read))
		follow_in_queue(deferred_checks, table, hashes + first, count - first, read);
	pfree(hashes);
}

/* An error in another subtransaction could leave the reader half way through a step. */
static inline bool
reader_is_ours(void)
{
	return reader.ahead == NULL || reader_queue->subtransaction == GetCurrentSubTransactionId();
}

static void
forget_scan(void *scan)
{
	if (timed_scan == scan)
		timed_scan = NULL;
}

/* A scan that fails is never ended, and a later one may get its address. */
static void
time_scan(IndexScanDesc scan)
{
	MemoryContext context = GetMemoryChunkContext(scan);
	MemoryContextCallback *forget = MemoryContextAlloc(context, sizeof(MemoryContextCallback));

	*forget = (MemoryContextCallback){.func = forget_scan, .arg = scan};
	MemoryContextRegisterResetCallback(context, forget);
	prefetcher_watch(&reader.prefetcher);
	timed_scan = scan;
}

static pg_noinline void
begin_search(IndexScanDesc scan, const ScanKeyData *keys, int nkeys)
{
	static uint32 dormant_searches;
	Prefetcher *prefetcher = &reader.prefetcher;

	/* The step of another scan is still open only if that has failed. */
	if (scan == timed_scan)
		prefetcher_leave(prefetcher, 0);
	prefetcher->in_step = false;
	timed_scan = NULL;

	if (prefetch_forced)
		prefetcher_watch_now(prefetcher);
	if (!prefetcher_is_dormant(prefetcher))
		follow_search(scan, keys, nkeys, prefetcher_wants_help(prefetcher));
	else if ((keys[0].sk_flags & SK_SEARCHARRAY) || ++dormant_searches % DORMANT_INTERVAL == 0)
		follow_search(scan, keys, nkeys, false);

	if (!prefetcher_is_dormant(prefetcher))
		time_scan(scan);
}

/*
 * Could this search be a direct check?  If so, each of its keys has a value, or its only
 * key has an array of values.
 *
 * The triggers that a cascade fires can search the index too.  Their queries have the
 * active snapshot, unless they are parallel, and a check has one of its own.  But so have
 * an upsert and the planner's look at the index's ends, whose keys may be tests for null.
 */
static bool
may_be_check(IndexScanDesc scan, const ScanKeyData *keys, int nkeys)
{
	if (keys == NULL || nkeys == 0 || scan->heapRelation == NULL || scan->parallel_scan != NULL ||
		!IsMVCCSnapshot(scan->xs_snapshot) ||
		(ActiveSnapshotSet() && scan->xs_snapshot == GetActiveSnapshot()))
		return false;
	if (nkeys == 1 && keys[0].sk_flags == SK_SEARCHARRAY)
		return !ARR_HASNULL(DatumGetArrayTypeP(keys[0].sk_argument));
	for (int i = 0; i < nkeys; i++)
	{
		if (keys[i].sk_flags != 0)
			return false;
	}
	return true;
}

static void
rescan_parent(IndexScanDesc scan, ScanKey keys, int nkeys, ScanKey orderbys, int norderbys)
{
	if (unlikely(InNoForceRLSOperation()) && prefetch_enabled && may_be_check(scan, keys, nkeys) &&
		reader_is_ours())
		begin_search(scan, keys, nkeys);
	btrescan(scan, keys, nkeys, orderbys, norderbys);
}

static void
end_parent_scan(IndexScanDesc scan)
{
	if (unlikely(scan == timed_scan))
	{
		timed_scan = NULL;
		if (reader_is_ours())
			prefetcher_leave(&reader.prefetcher, 0);
	}
	btendscan(scan);
}

/*
 * Takes the index that a foreign key refers to.  Returns true if the server will search
 * it without a query, and we will hear of that.
 */
bool
direct_checks_follow(Oid parent_index)
{
	if (!HAVE_DIRECT_KEY_CHECKS)
		return false;
	if (reader.pass == NULL)
		change_reader_init(&reader, pass_for_check, STEP_READS_BLOCKS, WORK_FOREIGN_KEYS);

	BriefLocks locks = {.context = CurrentMemoryContext};
	Relation index = brief_open(&locks, parent_index);
	bool direct = index != NULL && index->rd_rel->relkind == RELKIND_INDEX &&
				  index->rd_rel->relam == BTREE_AM_OID;

	if (direct && index->rd_indam->amrescan == btrescan && index->rd_indam->amendscan == btendscan)
	{
		IndexAmRoutine *methods = compat_own_index_methods(index);

		methods->amrescan = rescan_parent;
		methods->amendscan = end_parent_scan;
	}
	direct = direct && index->rd_indam->amrescan == rescan_parent;
	brief_close_all(&locks);
	return direct;
}
