/*
 * lookahead.c
 *	  Keeps a scout, and the reads that it calls for, ahead of one scan.
 *
 * The scout's entries are reduced to the visits that the scan should make,
 * and queued.  Each real visit normally takes the oldest off the queue:
 *
 *		  scan				  queue of visits				scout
 *		 "here"	-->	 [ 17 | 18 | 93 | 18 | 40 | ... ]  <--	"front"
 *
 * A visit that is not there is a stray.  It may be harmless, as when a merge
 * join goes over some rows again, so the scout is sent to the scan's place
 * only if the queue is empty or a stray had to be read.
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "prefetch/leaves.h"
#include "prefetch/lookahead.h"
#include "prefetch/prefetch.h"
#include "prefetch/stalls.h"
#include "readahead/readahead.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/* Visits to queue for each read allowed, so that hits among the misses do not thin the reads. */
#define VISITS_PER_READ 16

/* The scan skips queued visits whose entries have died.  We look this far for the next. */
#define MAX_SKIPPED_VISITS 16

/* Running totals along the scout's way.  Only differences matter, so they may wrap. */
typedef struct Mileage
{
	uint32 fetches; /* entries that need the table */
	uint32 pages;	/* index pages passed */
	uint32 reads;	/* those that were not in the pool */
} Mileage;

typedef struct Visit
{
	ItemPointerData tid; /* the first entry fetched from the block */
	bool requested;
	Mileage mileage;
} Visit;

struct Lookahead
{
	IndexScanDesc scan;
	Policy *policy;
	Scout *scout;
	Readahead *readahead;
	Leaves *leaves; /* NULL if they are not read ahead */
	int depth;

	Visit *queue;
	uint32 mask; /* its size, less one */
	uint32 head; /* the next visit expected */
	uint32 tail;

	Mileage here;
	Mileage front;
	BlockNumber front_block;
	int next_found; /* in scout->found */
	bool adrift;	/* the last visit was a stray, and we let it pass */
	bool lost;		/* and it had to be read */

	Tally tally;
	MemoryContextCallback cleanup;
};

static inline uint32
queued_visits(const Lookahead *la)
{
	return la->tail - la->head;
}

static inline int
requests_ahead(const Lookahead *la)
{
	return counts_ahead(&la->tally.counts);
}

/* Table and index pages that were read for nothing if the scan ends now. */
static inline int
reads_ahead(const Lookahead *la)
{
	return requests_ahead(la) + (int) (la->front.reads - la->here.reads);
}

static void
discard_queue(Lookahead *la)
{
	if (la->leaves != NULL)
		leaves_discard(la->leaves);
	la->tally.counts.wasted += requests_ahead(la);
	la->head = la->tail;
	la->here = la->front;
	la->next_found = la->scout->nfound;
	la->scout->done = true;
}

/* Runs when the query's memory goes, whether it ended or failed. */
static void
cleanup(void *arg)
{
	Lookahead *la = arg;

	tally_end_run(&la->tally);
	readahead_end(la->readahead);
	if (la->leaves != NULL)
		leaves_end(la->leaves);
}

/*
 * Returns NULL if this scan cannot be helped.  "keys" and "orderbys" are what
 * the executor passes to index_rescan().
 */
Lookahead *
lookahead_begin(IndexScanDesc scan, ScanKey keys, ScanKey orderbys, Policy *policy)
{
	bool native = scout_is_native(scan);

	if (prefetch_depth == 0 || !readahead_possible(scan->heapRelation))
		return NULL;
	if (!native && !scout_replay_possible(scan))
		return NULL;

	/* The checks leak a little, and the caller's context is the query's. */
	MemoryContext context = AllocSetContextCreate(GetMemoryChunkContext(scan),
												  "pg_furrow lookahead", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	if (!scout_can_trust(scan))
	{
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(context);
		return NULL;
	}

	Lookahead *la = palloc0(sizeof(Lookahead));

	la->scan = scan;
	la->policy = policy;
	la->scout = native ? scout_begin_native(scan) : scout_replay_begin(scan, keys, orderbys);
	la->readahead = readahead_begin(scan->heapRelation);
	la->depth = Min(prefetch_depth, readahead_max_blocks(scan->heapRelation));
	la->mask = pg_nextpower2_32(la->depth * VISITS_PER_READ) - 1;
	la->queue = palloc(sizeof(Visit) * (la->mask + 1));
	if (la->scout->methods->foresee_leaf != NULL && readahead_possible(scan->indexRelation))
		la->leaves = leaves_begin(scan->indexRelation, la->depth, &la->tally.counts);
	la->cleanup = (MemoryContextCallback){.func = cleanup, .arg = la};
	MemoryContextRegisterResetCallback(context, &la->cleanup);

	MemoryContextSwitchTo(caller);
	return la;
}

/* Has the scout seek, if a place is given, or step, and charges its pages to the front. */
static void
move_scout(Lookahead *la, const ScanPlace *place, int max_pages)
{
	int64 pages = pages_touched();
	int64 reads = pages_read();

	CHECK_FOR_INTERRUPTS();
	if (place != NULL)
		la->scout->methods->seek(la->scout, place);
	else
		la->scout->methods->step(la->scout, max_pages);

	la->next_found = 0;
	la->front.pages += pages_touched() - pages;
	la->front.reads += pages_read() - reads;
}

static void
step_scout(Lookahead *la, int window, int max_pages)
{
	uint32 reads = la->front.reads;

	move_scout(la, NULL, max_pages);
	if (la->leaves == NULL)
		return;

	/* A leaf that was read ahead into the pool looks like a hit. */
	bool requested = leaves_arrive(la->leaves, la->scout->leaf);
	bool missed = !requested && la->front.reads != reads;

	if (requested && la->front.reads == reads)
		la->front.reads++;

	int allowed =
		policy_leaf_window(la->policy, la->depth, (int) (la->front.reads - la->here.reads));

	leaves_request(la->leaves, la->scout, missed, allowed, window - reads_ahead(la));
}

static void
advance_here(Lookahead *la, Mileage to)
{
	la->policy->pages += to.pages - la->here.pages;
	la->policy->page_reads += to.reads - la->here.reads;
	la->here = to;
}

static void
reposition(Lookahead *la, const ScanPlace *place)
{
	/* With nothing left in the queue, the scan has overtaken the scout. */
	if (queued_visits(la) == 0)
		advance_here(la, la->front);
	discard_queue(la);

	policy_spend(la->policy, COST_REPOSITION);
	if (!policy_buy_replay(la->policy, la->scout->methods->seek_distance(la->scout, place)))
		return;

	move_scout(la, place, 0);
	advance_here(la, la->front);
	la->front_block = ItemPointerGetBlockNumber(&place->tid);
}

/* Takes the visit for "tid" off the queue, with any before it.  Returns NULL for a stray. */
static const Visit *
take_visit(Lookahead *la, ItemPointerData tid)
{
	uint32 nearby = Min(queued_visits(la), MAX_SKIPPED_VISITS);
	uint32 skipped = 0;

	while (skipped < nearby &&
		   memcmp(&la->queue[(la->head + skipped) & la->mask].tid, &tid, sizeof(tid)) != 0)
		skipped++;

	/* The right block by another of its entries is as good. */
	if (skipped == nearby)
	{
		if (nearby == 0 || ItemPointerGetBlockNumber(&la->queue[la->head & la->mask].tid) !=
							   ItemPointerGetBlockNumber(&tid))
			return NULL;
		skipped = 0;
	}

	for (; skipped > 0; skipped--)
		la->tally.counts.wasted += la->queue[la->head++ & la->mask].requested;

	const Visit *visit = &la->queue[la->head++ & la->mask];

	la->tally.counts.used += visit->requested;
	la->policy->useful += visit->requested;
	advance_here(la, visit->mileage);
	return visit;
}

static void
queue_visit(Lookahead *la, ItemPointer tid)
{
	static const int costs[] = {
		[REQUEST_NEEDLESS] = COST_VISIT,
		[REQUEST_MADE] = COST_REQUEST,
		[REQUEST_DUPLICATES_KERNEL] = COST_LONE_READ,
	};
	Visit *visit = &la->queue[la->tail++ & la->mask];

	Assert(queued_visits(la) <= la->mask + 1);

	la->front_block = ItemPointerGetBlockNumber(tid);
	visit->tid = *tid;
	visit->mileage = la->front;

	RequestResult result = readahead_request(la->readahead, la->front_block);

	policy_spend(la->policy, costs[result]);
	visit->requested = result != REQUEST_NEEDLESS;
	la->tally.counts.requested += visit->requested;
}

/* Queues visits until one of the limits is reached. */
static void
fill_queue(Lookahead *la, int window, uint32 max_visits, int64 fetch_limit)
{
	Scout *scout = la->scout;
	int page_limit = policy_page_limit(la->policy, la->depth);
	BlockNumber all_visible = InvalidBlockNumber;
	Buffer map = InvalidBuffer;

	while (la->front.fetches - la->here.fetches < fetch_limit)
	{
		if (la->next_found == scout->nfound)
		{
			int pages_left = page_limit - (int) (la->front.pages - la->here.pages);

			if (scout->done || pages_left <= 0 || reads_ahead(la) >= window)
				break;
			step_scout(la, window, page_limit);
			continue;
		}

		ItemPointer tid = &scout->found[la->next_found];
		BlockNumber block = ItemPointerGetBlockNumberNoCheck(tid);

		if (block == la->front_block)
			la->front.fetches++;
		else if (reads_ahead(la) >= window || queued_visits(la) >= max_visits)
			break;
		else if (la->scan->xs_want_itup &&
				 (block == all_visible || VM_ALL_VISIBLE(la->scan->heapRelation, block, &map)))
			all_visible = block; /* an index-only scan will not go there */
		else
		{
			la->front.fetches++;
			queue_visit(la, tid);
		}
		la->next_found++;
	}

	if (BufferIsValid(map))
		ReleaseBuffer(map);
	readahead_submit(la->readahead);
}

/* Is there a balance to go on with, after counting what has been read since we last asked? */
static bool
can_pay(Lookahead *la)
{
	if (!policy_is_broke(la->policy))
		return true;
	policy_earn(la->policy, readahead_waits_saved(la->readahead));
	return !policy_is_broke(la->policy);
}

/*
 * The scan is about to fetch from a new block, and is not expected to make
 * more than "fetch_limit" fetches after this one.  Returns true if the visit
 * was foreseen.
 */
bool
lookahead_visit(Lookahead *la, const ScanPlace *place, int64 fetch_limit)
{
	const Visit *visit = take_visit(la, place->tid);
	bool requested = visit != NULL && visit->requested;

	/* The settings can change while a cursor is open. */
	if (readahead_would_hide_damage())
		return visit != NULL;

	la->scout->exact = fetch_limit < PG_INT32_MAX;
	la->adrift = visit == NULL && !la->lost && queued_visits(la) > 0;
	la->lost = false;
	if (visit == NULL && !la->adrift)
		reposition(la, place);

	int window = policy_window(la->policy, la->depth);
	uint32 max_visits = window * VISITS_PER_READ;

	/* Waiting for a quarter of the window to come free gives neighbours a chance to merge. */
	int batch = Min(Max(window / 4, 1), READAHEAD_BATCH);

	if (reads_ahead(la) + batch <= window &&
		queued_visits(la) + batch * VISITS_PER_READ <= max_visits &&
		!(la->scout->done && la->next_found == la->scout->nfound) && can_pay(la))
	{
		fill_queue(la, window, max_visits, fetch_limit);
		tally_publish(&la->tally);
	}

	if (requested)
		readahead_await(la->readahead, ItemPointerGetBlockNumber(&place->tid));
	return visit != NULL;
}

/* The last visit was a stray, and its block was not in the pool. */
void
lookahead_missed(Lookahead *la)
{
	la->lost = la->adrift;
}

/* Is it time to stop?  If so, the next visit after a new start finds the place again. */
bool
lookahead_is_spent(Lookahead *la)
{
	if (requests_ahead(la) > 0 || can_pay(la))
		return false;
	discard_queue(la);
	return true;
}

/* The scan may be going back to a mark.  The queue holds, since it would come this way again. */
void
lookahead_forget_keys(Lookahead *la)
{
	la->scout->methods->forget_keys(la->scout);
}

void
lookahead_end_run(Lookahead *la)
{
	discard_queue(la);
	lookahead_forget_keys(la);

	PrefetchCounts run = tally_end_run(&la->tally);

	policy_end_run(la->policy, run.used, run.wasted);
}

void
lookahead_end(Lookahead *la)
{
	la->scout->methods->end(la->scout);
	MemoryContextDelete(GetMemoryChunkContext(la));
}

void
lookahead_count(const Lookahead *la, PrefetchCounts *sum)
{
	counts_add(sum, &la->tally);
}
