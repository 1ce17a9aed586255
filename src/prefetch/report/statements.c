/*
 * statements.c
 *	  The counts for each statement, behind furrow.statements.
 *
 * The table has a fixed size.  A statement can be in one bucket only, which has a
 * few entries and a spinlock.  A new one takes the place of the entry in its bucket
 * that has had least to do with the disk lately.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "common/hashfn.h"
#include "common/result.h"
#include "common/stats.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "prefetch/report/calls.h"
#include "prefetch/report/statements.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#define BUCKETS 256
#define ENTRIES_PER_BUCKET 8

/* Each newcomer takes this share off its bucket's weights, so that old heavy entries go too. */
#define DECAY_SHARE 16

/* Enough to find the commonest reason, if that has more than a third of them. */
#define TALLIES 2

/* A call's processes each report it, and other calls may come in between. */
#define RECENT_CALLS 4

/* A call that has stalled this often with no help and no reason is given a general one. */
#define UNEXPLAINED_STALLS 16

typedef struct Tally
{
	int64 count;
	char reason[MAX_REASON_BYTES];
} Tally;

typedef struct Entry
{
	Oid database; /* InvalidOid if the entry is free */
	Oid user;
	int64 query_id;
	int64 weight_ns;
	int64 calls_helped;
	uint64 recent_calls[RECENT_CALLS];
	PrefetchCounts counts;
	Tally tallies[TALLIES];
	int encoding;
	char query[MAX_QUERY_BYTES];
} Entry;

typedef struct Bucket
{
	slock_t mutex;
	Entry entries[ENTRIES_PER_BUCKET];
} Bucket;

/* What this process has reported of its present call. */
typedef struct Reported
{
	uint64 call;
	bool helped;
	int stalls;
	uint32 reason; /* the last one's hash, or 0 */
} Reported;

/* NULL unless the library is preloaded. */
static Bucket *buckets;
static Reported reported;

PG_FUNCTION_INFO_V1(furrow_get_statements);

void
statements_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(Bucket) * BUCKETS);
}

void
statements_shmem_startup(void)
{
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	buckets = ShmemInitStruct("pg_furrow statements", sizeof(Bucket) * BUCKETS, &found);
	for (int i = 0; !found && i < BUCKETS; i++)
		SpinLockInit(&buckets[i].mutex);
	if (!found)
		statements_reset();
	LWLockRelease(AddinShmemInitLock);
}

void
statements_reset(void)
{
	for (Bucket *bucket = buckets; bucket < buckets + BUCKETS; bucket++)
	{
		SpinLockAcquire(&bucket->mutex);
		for (int i = 0; i < ENTRIES_PER_BUCKET; i++)
		{
			bucket->entries[i].database = InvalidOid;
			bucket->entries[i].weight_ns = -1;
		}
		SpinLockRelease(&bucket->mutex);
	}
}

/* The client's statement that is running, or NULL if there is none or no table to count it in. */
static const Call *
present_call(const PlanState *node)
{
	const Call *call = buckets != NULL ? call_current(node) : NULL;

	if (call != NULL && call->id != reported.call)
		reported = (Reported){.call = call->id};
	return call;
}

/* Finds or makes the call's entry.  The caller must release the bucket's lock. */
static Entry *
lock_entry(const Call *call, Bucket **bucket)
{
	uint64 hash =
		hash_combine64((uint64) call->query_id, murmurhash32(MyDatabaseId ^ (call->user << 16)));
	int encoding = GetDatabaseEncoding();

	*bucket = &buckets[hash % BUCKETS];

	Entry *entries = (*bucket)->entries;
	Entry *lightest = entries;

	SpinLockAcquire(&(*bucket)->mutex);
	for (Entry *entry = entries; entry < entries + ENTRIES_PER_BUCKET; entry++)
	{
		if (entry->query_id == call->query_id && entry->database == MyDatabaseId &&
			entry->user == call->user)
			return entry;
		if (entry->weight_ns < lightest->weight_ns)
			lightest = entry;
	}

	for (Entry *entry = entries; entry < entries + ENTRIES_PER_BUCKET; entry++)
		entry->weight_ns -= entry->weight_ns / DECAY_SHARE;
	*lightest = (Entry){.database = MyDatabaseId,
						.user = call->user,
						.query_id = call->query_id,
						.encoding = encoding};
	memcpy(lightest->query, call->query, sizeof(lightest->query));
	return lightest;
}

static void
count_call(Entry *entry, uint64 call)
{
	for (int i = 0; i < RECENT_CALLS; i++)
	{
		if (entry->recent_calls[i] == call)
			return;
	}
	entry->recent_calls[entry->calls_helped++ % RECENT_CALLS] = call;
}

/* Adds counts to the running statement's row of furrow.statements.  Safe during abort. */
void
statements_add(const PlanState *node, const PrefetchCounts *counts)
{
	const Call *call = present_call(node);
	Bucket *bucket;

	if (call == NULL)
		return;

	uint64 id = IsInParallelMode() ? call->message : call->id;
	Entry *entry = lock_entry(call, &bucket);

	counts_add(&entry->counts, *counts);
	entry->weight_ns += Max(counts->saved_ns, 0) + counts->waited_ns;
	if (counts->requested > 0 && !reported.helped)
		count_call(entry, id);
	SpinLockRelease(&bucket->mutex);
	reported.helped |= counts->requested > 0;
}

/* Misra and Gries's summary: a reason for which there is no tally cancels one of each. */
static void
tally_reason(Tally *tallies, const Tally *new)
{
	Tally *least = tallies;

	for (Tally *tally = tallies; tally < tallies + TALLIES; tally++)
	{
		if (memcmp(tally->reason, new->reason, MAX_REASON_BYTES) == 0)
		{
			tally->count++;
			return;
		}
		if (tally->count < least->count)
			least = tally;
	}
	if (least->count == 0)
	{
		*least = *new;
		return;
	}
	for (Tally *tally = tallies; tally < tallies + TALLIES; tally++)
		tally->count--;
}

/* The same reason from many partitions counts once. */
void
statements_add_reason(const PlanState *node, const char *reason)
{
	const Call *call = present_call(node);
	int length = pg_mbcliplen(reason, (int) strlen(reason), MAX_REASON_BYTES - 1);
	uint32 hash = hash_bytes((const unsigned char *) reason, length) | 1;
	Tally new = {.count = 1};
	Bucket *bucket;

	if (call == NULL || hash == reported.reason)
		return;
	reported.reason = hash;
	memcpy(new.reason, reason, length);
	tally_reason(lock_entry(call, &bucket)->tallies, &new);
	SpinLockRelease(&bucket->mutex);
}

/* Returns true, once for a call, if it keeps stalling and nobody has helped it or said why not. */
bool
statements_note_stall(void)
{
	return present_call(NULL) != NULL && ++reported.stalls == UNEXPLAINED_STALLS &&
		   !reported.helped && reported.reason == 0;
}

/* Text from a database with another encoding is shown as far as it is ASCII. */
static Datum
entry_text(const Entry *entry, char *text)
{
	for (char *c = text; entry->encoding != GetDatabaseEncoding() && *c != '\0'; c++)
	{
		if (IS_HIGHBIT_SET(*c))
			*c = '?';
	}
	return CStringGetTextDatum(text);
}

static void
add_row(ReturnSetInfo *result, Entry *entry, bool sees_all)
{
	enum
	{
		QUERY_ID = 2,
		CALLS,
		REASON = CALLS + 1 + COUNT_COLUMNS,
		QUERY,
		NCOLUMNS
	};
	Datum values[NCOLUMNS] = {ObjectIdGetDatum(entry->database), ObjectIdGetDatum(entry->user),
							  Int64GetDatum(entry->query_id), Int64GetDatum(entry->calls_helped)};
	bool nulls[NCOLUMNS] = {0};
	Tally *commonest = entry->tallies;

	for (Tally *tally = entry->tallies; tally < entry->tallies + TALLIES; tally++)
	{
		if (tally->count > commonest->count)
			commonest = tally;
	}
	counts_to_datums(&entry->counts, values + CALLS + 1);
	values[REASON] = entry_text(entry, commonest->reason);
	values[QUERY] = entry_text(entry, entry->query);

	/* This is the rule of pg_stat_statements. */
	nulls[QUERY_ID] = nulls[QUERY] = !sees_all && entry->user != GetUserId();
	nulls[REASON] = nulls[QUERY] || commonest->reason[0] == '\0';
	result_add_row(result, values, nulls, NCOLUMNS);
}

Datum
furrow_get_statements(PG_FUNCTION_ARGS)
{
	bool sees_all = has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);

	stats_require_preload();
	InitMaterializedSRF(fcinfo, 0);
	for (Bucket *bucket = buckets; bucket < buckets + BUCKETS; bucket++)
	{
		for (int i = 0; i < ENTRIES_PER_BUCKET; i++)
		{
			SpinLockAcquire(&bucket->mutex);
			Entry entry = bucket->entries[i];
			SpinLockRelease(&bucket->mutex);

			if (OidIsValid(entry.database))
				add_row((ReturnSetInfo *) fcinfo->resultinfo, &entry, sees_all);
		}
	}
	return (Datum) 0;
}
