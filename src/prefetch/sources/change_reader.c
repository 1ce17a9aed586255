/*
 * change_reader.c
 *	  Reads ahead for a numbered series of row changes that are known before they are made.
 *
 * Such are the rows of a COPY, the queued checks of foreign keys, and the messages
 * of logical replication.  As in probe_reader.c, each gets a pass, and another when
 * the blocks that it awaits have arrived.  No relation stays open between steps,
 * so a reader can outlast a statement or a transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "prefetch/sources/change_reader.h"
#include "utils/memutils.h"

/* A change that needs more passes is losing its blocks as fast as it reads them. */
#define MAX_PASSES 16

#define MAX_BLOCKS_IN_PASS 256

/* Processor time for a pass beside its descents, and for a step with its locks */
#define COST_PASS 1000
#define COST_LOCKS 2000

/* The length of the moving average of the blocks that a change has to read */
#define AVERAGED_CHANGES 16

typedef struct Progress
{
	int16 passes;
	int16 awaited;
	int16 expected; /* blocks that it is likely to name yet */
} Progress;

typedef struct ChangeAhead
{
	ChangeReader *reader;
	MemoryContextCallback forget;
	MemoryContext scratch;
	BriefLocks locks;
	WriteForecast forecast;
	uint32 next;			 /* the first change that has had no pass yet */
	double reads_per_change; /* a moving average */

	/* The present pass */
	uint32 number;
	int nblocks;

	Progress progress[MAX_CHANGES_AHEAD];
} ChangeAhead;

/* A change's step.  The number is doubled so that the low half can never be UNKNOWN_STEP. */
static inline uint64
step_of(uint32 number)
{
	return (uint64) number << 1;
}

static inline ChangeAhead *
ahead_of(Prefetcher *prefetcher)
{
	return ((ChangeReader *) prefetcher)->ahead;
}

static inline Progress *
progress_of(ChangeAhead *ahead, uint32 number)
{
	return &ahead->progress[number % MAX_CHANGES_AHEAD];
}

static PassResult
make_pass(ChangeAhead *ahead, uint32 number)
{
	MemoryContextReset(ahead->scratch);

	MemoryContext caller = MemoryContextSwitchTo(ahead->scratch);

	ahead->number = number;
	ahead->nblocks = 0;
	progress_of(ahead, number)->passes++;
	write_pass_begin(&ahead->forecast);

	PassResult result = ahead->reader->pass(ahead->reader, &ahead->forecast, number);

	MemoryContextSwitchTo(caller);
	if (result == PASS_MADE)
		policy_spend(&ahead->reader->prefetcher.policy,
					 COST_PASS + COST_DESCENT * ahead->forecast.searches);
	return result;
}

static void
advance_change(Prefetcher *prefetcher, const Target *target)
{
	uint32 number = (uint32) (target->step >> 1);
	Progress *progress = progress_of(ahead_of(prefetcher), number);

	if (number - ((ChangeReader *) prefetcher)->present < MAX_CHANGES_AHEAD &&
		--progress->awaited == 0 && progress->passes < MAX_PASSES)
		make_pass(ahead_of(prefetcher), number);
}

/* A TargetAdvance that does nothing, for a block that only has to be read into the pool. */
static void
end_chain(Prefetcher *prefetcher, const Target *target)
{
}

static void
add_target(void *arg, Relation rel, BlockNumber block, bool awaited)
{
	ChangeAhead *ahead = arg;
	Prefetcher *prefetcher = &ahead->reader->prefetcher;
	Progress *progress = progress_of(ahead, ahead->number);
	uint64 step = step_of(ahead->number);
	Target *target;

	if (ahead->nblocks++ >= MAX_BLOCKS_IN_PASS)
		return;
	progress->expected = (int16) Max(progress->expected - 1, 0);

	/* The first block that is awaited keeps room in the window for all those to come. */
	if (awaited)
		target = prefetcher_add_chain(prefetcher, step, NULL, block, advance_change,
									  progress->awaited++ == 0 ? progress->expected + 1 : 0);
	else if (prefetcher->source->proof == PROOF_STEP)
		target = prefetcher_add_chain(prefetcher, step, NULL, block, end_chain, 0);
	else
		target = prefetcher_add(prefetcher, step, NULL, block);
	target->relid = RelationGetRelid(rel);
}

static bool
changes_produce(Prefetcher *prefetcher)
{
	ChangeAhead *ahead = ahead_of(prefetcher);
	uint32 present = ahead->reader->present;
	PassResult result = PASS_NO_CHANGE;

	/* The consumer may have left some out. */
	if ((int32) (ahead->next - present) < 0)
		ahead->next = present;
	if (ahead->next != present && policy_over_budget(&prefetcher->policy))
		return false;

	while (result == PASS_NO_CHANGE && ahead->next - present < MAX_CHANGES_AHEAD)
	{
		*progress_of(ahead, ahead->next) =
			(Progress){.expected = (int16) Min(ahead->reads_per_change, MAX_BLOCKS_IN_PASS)};
		result = make_pass(ahead, ahead->next);
		ahead->next += result != PASS_NOT_YET;
	}
	if (result != PASS_MADE)
		return false;
	if (ahead->nblocks == 0)
		prefetcher_add(prefetcher, step_of(ahead->number), NULL, InvalidBlockNumber);
	prefetcher_count_row(prefetcher);
	return true;
}

static void
changes_seek(Prefetcher *prefetcher)
{
	ahead_of(prefetcher)->next = ((ChangeReader *) prefetcher)->present;
}

static void
changes_count_outcome(Prefetcher *prefetcher, const Target *target, bool used)
{
	ahead_of(prefetcher)->reads_per_change += 1.0 / AVERAGED_CHANGES;
}

static Relation
changes_open_relation(Prefetcher *prefetcher, Oid relid)
{
	return IsTransactionState() ? brief_open(&ahead_of(prefetcher)->locks, relid) : NULL;
}

static void
changes_close_relations(Prefetcher *prefetcher)
{
	brief_close_all(&ahead_of(prefetcher)->locks);
}

/* The queue's memory is going, perhaps with a statement that has failed. */
static void
forget_ahead(void *arg)
{
	ChangeReader *reader = arg;

	reader->ahead = NULL;
	prefetcher_lose_queue(&reader->prefetcher);
}

static bool
changes_begin(Prefetcher *prefetcher)
{
	ChangeReader *reader = (ChangeReader *) prefetcher;
	ChangeAhead *ahead = palloc(sizeof(ChangeAhead));

	ahead->reader = reader;
	ahead->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow changes", ALLOCSET_DEFAULT_SIZES);
	ahead->locks = (BriefLocks){.context = CurrentMemoryContext};
	ahead->forecast = (WriteForecast){.name = add_target, .arg = ahead, .locks = &ahead->locks};
	ahead->reads_per_change = 1;
	ahead->forget = (MemoryContextCallback){.func = forget_ahead, .arg = reader};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &ahead->forget);
	reader->ahead = ahead;
	return true;
}

#define CHANGE_SOURCE                                                                              \
	.begin = changes_begin, .seek = changes_seek, .produce = changes_produce,                      \
	.open_relation = changes_open_relation, .close_relations = changes_close_relations,            \
	.count_outcome = changes_count_outcome, .long_steps = true, .outruns_kernel = true,            \
	.patience = 2, .credit = WRITE_CREDIT, .max_skip = MAX_CHANGES_AHEAD,                          \
	.step_cost_ns = COST_STEP

static const PrefetchSource sources[] = {
	[STEP_IS_CHANGE] = {CHANGE_SOURCE, .proof = PROOF_PIN},
	[STEP_READS_BLOCKS] = {CHANGE_SOURCE, .proof = PROOF_STEP},
};

/*
 * The reader must outlast any memory context that is given to change_reader_enter().
 * Steps are timed and ended, and the reader too, through its prefetcher.
 */
void
change_reader_init(ChangeReader *reader, ChangePass pass, StepKind steps, WorkKind kind)
{
	prefetcher_init(&reader->prefetcher, &sources[steps], NULL, NULL, NULL);
	reader->prefetcher.kind = kind;
	reader->pass = pass;
	reader->ahead = NULL;
}

/*
 * Begins the step of a change, in a transaction.  If the reader has no queue, that is
 * made below "context".
 */
void
change_reader_enter(ChangeReader *reader, uint32 number, MemoryContext context)
{
	Prefetcher *prefetcher = &reader->prefetcher;

	Assert(IsTransactionState());

	/* The reader may be there for as long as the session, and the settings may change. */
	if (reader->ahead == NULL && !prefetcher_possible(NULL))
	{
		prefetcher_rest(prefetcher, 0);
		return;
	}

	MemoryContext caller = MemoryContextSwitchTo(context);

	reader->present = number;
	prefetcher_enter(prefetcher, step_of(number), 0);
	MemoryContextSwitchTo(caller);

	if (reader->ahead != NULL)
	{
		reader->ahead->reads_per_change -= reader->ahead->reads_per_change / AVERAGED_CHANGES;
		policy_spend(&prefetcher->policy, COST_LOCKS);
	}
}

/* Drops the queue without touching a relation.  This is safe after an error, wherever that came. */
void
change_reader_abandon(ChangeReader *reader)
{
	if (reader->ahead != NULL)
		MemoryContextDelete(GetMemoryChunkContext(reader->ahead));
	reader->prefetcher.in_step = false;
}
