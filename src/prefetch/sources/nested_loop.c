/*
 * nested_loop.c
 *	  Reads ahead for the coming index searches of a nested loop.
 *
 * We step in front of the join's outer node.  A step lasts from one outer row
 * to the next, and so takes in the search of the inner index for that row.  Once
 * those stall, we take rows from the outer side before the join asks for them,
 * and start a chain for each: inner pages, the leaf, and the table's blocks.
 * The join gets the same rows in the same order.
 *
 * Looking for one more row can take as long as the whole outer scan, which a
 * query that stops early must not pay for.  So rows are taken early only until a
 * deadline.  The scan at the bottom is made to return then, by having its filter
 * pass a row that we throw away.  To the nested loops above it that looks like
 * the end of their input, after which they can simply be called again.
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "access/xact.h"
#include "common/compat.h"
#include "exec/index_node.h"
#include "exec/intercept.h"
#include "executor/executor.h"
#include "prefetch/index/btree_parent.h"
#include "prefetch/prefetch.h"
#include "prefetch/rows/harmless.h"
#include "prefetch/rows/held_rows.h"
#include "prefetch/rows/join_keys.h"
#include "prefetch/sources/sources.h"
#include "utils/memutils.h"

/* Rows between looks at the clock, if none of them reads a block. */
#define CLOCK_INTERVAL 64

/* A search that finds more rows than this soon starts to prefetch for itself. */
#define MAX_ROWS_PER_SEARCH 16

/* If a key had to be left out, a search with more matches than this would mostly guess wrong. */
#define MAX_DOUBTFUL_ROWS 2

/* Outer rows to hold for each block of depth, so that cached searches do not thin the reads. */
#define ROWS_PER_READ 8

/* After this many blocks that follow on from the last, the kernel is left to it for a while. */
#define ASCENDING_BLOCKS 8
#define ASCENDING_REST 256

typedef struct Deadline
{
	ExprState filter; /* takes the place of the bottom scan's */
	ExprState *real_filter;
	PlanState *bottom;
	int64 at_ns;
	int64 reads;
	int rows;
	bool passed;
	bool bogus_row; /* the bottom scan is returning a row that its filter rejects */
} Deadline;

/* What is needed only once the searches have stalled. */
typedef struct JoinAhead
{
	JoinKeys keys;
	IndexScanDesc scan;
	Relation index;
	MemoryContext scratch;
	int max_rows;
	uint32 next_row;		/* the number of the first held row that has no target yet */
	double blocks_per_leaf; /* a moving average */
	BlockNumber last_leaf;
	BlockNumber last_block;
	int ascending; /* blocks left to the kernel, less those requested */
	bool paused;   /* a deadline has passed since we last held no rows */
	Deadline deadline;
} JoinAhead;

/* Stands between a nested loop and its outer side. */
typedef struct Feeder
{
	Intercept intercept;
	NestLoopState *join;
	Prefetcher prefetcher;
	HeldRows held;
	TupleTableSlot *output; /* of the kind that the join's expressions were compiled for */
	JoinAhead *ahead;

	int64 rows;			/* asked for since the last end of a run that we know of */
	bool will_hear;		/* of the end of this run */
	bool checked;		/* this run may be looked ahead in */
	bool exhausted;		/* the outer side has no more rows */
	Deadline *deadline; /* while this join or one above it is looking ahead */
} Feeder;

static TupleTableSlot *feeder_next(PlanState *outer);

static inline Feeder *
feeder_for(Prefetcher *prefetcher)
{
	return prefetcher_owner(Feeder, prefetcher, prefetcher);
}

/* That of the join on this one's outer side, or NULL. */
static Feeder *
feeder_below(const Feeder *feeder)
{
	PlanState *outer = feeder->intercept.node;

	return IsA(outer, NestLoopState) ? (Feeder *) intercept_find(outerPlanState(outer), feeder_next)
									 : NULL;
}

/* Gives the joins from this one down a deadline, or takes it away.  Returns the node below them. */
static PlanState *
share_deadline(Feeder *feeder, Deadline *deadline)
{
	PlanState *bottom = feeder->intercept.node;

	for (; feeder != NULL; feeder = feeder_below(feeder))
	{
		feeder->deadline = deadline;
		bottom = feeder->intercept.node;
	}
	return bottom;
}

static bool
deadline_passed(Deadline *deadline)
{
	if (++deadline->rows % CLOCK_INTERVAL == 0 || pages_read() != deadline->reads)
	{
		deadline->reads = pages_read();
		deadline->passed |= clock_ns() > deadline->at_ns;
	}
	return deadline->passed;
}

static Datum
filter_until_deadline(ExprState *filter, ExprContext *context, bool *isnull)
{
	Deadline *deadline = (Deadline *) filter;

	if (DatumGetBool(ExecEvalExpr(deadline->real_filter, context, isnull)))
		return BoolGetDatum(true);
	deadline->bogus_row = deadline_passed(deadline);
	return BoolGetDatum(deadline->bogus_row);
}

static void
set_deadline(Feeder *feeder)
{
	Deadline *deadline = &feeder->ahead->deadline;

	deadline->bottom = share_deadline(feeder, deadline);
	deadline->filter.flags = EEO_FLAG_IS_QUAL;
	deadline->filter.evalfunc = filter_until_deadline;
	deadline->real_filter = deadline->bottom->qual;
	deadline->at_ns = clock_ns() + policy_time_ahead(&feeder->prefetcher.policy, prefetch_depth);
	deadline->passed = false;
	if (deadline->real_filter != NULL)
		deadline->bottom->qual = &deadline->filter;
}

static inline bool
has_own_deadline(const Feeder *feeder)
{
	return feeder->ahead != NULL && feeder->deadline == &feeder->ahead->deadline;
}

static void
lift_deadline(Feeder *feeder)
{
	Assert(has_own_deadline(feeder));
	feeder->deadline->bottom->qual = feeder->deadline->real_filter;
	share_deadline(feeder, NULL);
}

/* Returns NULL at the end of the outer side, or for now if the deadline has passed. */
static TupleTableSlot *
pull(Feeder *feeder)
{
	PlanState *outer = feeder->intercept.node;
	Deadline *deadline = feeder->deadline;

	if (feeder->exhausted ||
		(deadline != NULL && !has_own_deadline(feeder) && deadline_passed(deadline)))
		return NULL;

	TupleTableSlot *row = feeder->intercept.next(outer);

	if (deadline != NULL && deadline->bogus_row)
	{
		deadline->bogus_row = false;
		InstrCountFiltered1(outer, 1);
		return NULL;
	}
	if (!TupIsNull(row))
		return row;

	/*
	 * Only a join stops for the deadline, and it can be asked again whatever
	 * stopped it.  A scan that is asked again after its end starts over.
	 */
	feeder->exhausted = feeder->will_hear && !IsA(outer, NestLoopState);
	if (!feeder->will_hear)
		feeder->rows = 0;
	return NULL;
}

/* We run inside the outer node's call, but EXPLAIN should charge our own work to the join. */
static void
set_outer_running(Feeder *feeder, bool running)
{
	Instrumentation *instrument = feeder->intercept.node->instrument;

	if (instrument != NULL && running)
		InstrStartNode(instrument);
	else if (instrument != NULL)
		InstrStopNode(instrument, 0);
}

/* Takes one more outer row early.  Returns false if there is none to be had now. */
static bool
hold_another(Feeder *feeder)
{
	if (feeder->ahead->paused || !held_rows_have_room(&feeder->held))
		return false;
	if (feeder->deadline == NULL)
		set_deadline(feeder);

	MemoryContext caller = MemoryContextSwitchTo(feeder->join->js.ps.state->es_query_cxt);

	set_outer_running(feeder, true);
	TupleTableSlot *row = pull(feeder);
	set_outer_running(feeder, false);

	MemoryContextSwitchTo(caller);
	feeder->ahead->paused = feeder->deadline->passed;
	if (row != NULL)
		held_rows_put(&feeder->held, row);
	return row != NULL;
}

/* A row's step is its number, less the one bit that could make it UNKNOWN_STEP. */
static inline uint64
step_of(uint32 row_number)
{
	return (uint64) row_number << 1;
}

/*
 * Returns the block, or InvalidBlockNumber if it follows on from the last.  The
 * kernel reads ahead of such a run by itself, and advice would get in its way.
 */
static BlockNumber
unless_ascending(JoinAhead *ahead, BlockNumber *last, BlockNumber block)
{
	bool left_to_kernel = block - *last <= 1 && readahead_kernel_caches();

	if (left_to_kernel)
		ahead->ascending += block != *last;
	else
		ahead->ascending -= ahead->ascending > 0;
	*last = block;
	return left_to_kernel ? InvalidBlockNumber : block;
}

/* Aims the lookup for a target's row, in scratch memory.  Returns false if nothing can be found. */
static bool
aim_for(Feeder *feeder, const Target *target)
{
	TupleTableSlot *row = held_rows_peek(&feeder->held, (uint32) (target->step >> 1));

	MemoryContextReset(feeder->ahead->scratch);
	MemoryContextSwitchTo(feeder->ahead->scratch);
	policy_spend(&feeder->prefetcher.policy, COST_DESCENT);
	return row != NULL && join_keys_compute(&feeder->ahead->keys, row);
}

/* The last stage of a chain: reads the leaf in data[0], and adds the table's blocks. */
static void
advance_from_leaf(Prefetcher *prefetcher, const Target *target)
{
	Feeder *feeder = feeder_for(prefetcher);
	JoinAhead *ahead = feeder->ahead;
	MemoryContext caller = CurrentMemoryContext;
	ItemPointerData rows[MAX_ROWS_PER_SEARCH];
	Buffer map = InvalidBuffer;
	int count = 0;

	if (aim_for(feeder, target))
		count = lookup_rows(ahead->keys.lookup, target->data[0], rows, MAX_ROWS_PER_SEARCH);
	MemoryContextSwitchTo(caller);

	count = !ahead->keys.complete && count > MAX_DOUBTFUL_ROWS ? 0 : Min(count, ahead->max_rows);
	ahead->blocks_per_leaf += (count - ahead->blocks_per_leaf) / 8;
	for (int i = 0; i < count; i++)
	{
		BlockNumber block = ItemPointerGetBlockNumberNoCheck(&rows[i]);

		if (!index_tid_is_possible(&rows[i]) ||
			(ahead->scan->xs_want_itup && VM_ALL_VISIBLE(prefetcher->rel, block, &map)))
			continue;
		if (BlockNumberIsValid(unless_ascending(ahead, &ahead->last_block, block)))
			prefetcher_add(prefetcher, target->step, prefetcher->rel, block);
	}
	if (BufferIsValid(map))
		ReleaseBuffer(map);
}

/* The first stages: goes down the index as far as its pages are in the pool. */
static void
advance_to_leaf(Prefetcher *prefetcher, const Target *target)
{
	Feeder *feeder = feeder_for(prefetcher);
	JoinAhead *ahead = feeder->ahead;
	Relation index = ahead->index;
	MemoryContext caller = CurrentMemoryContext;
	BlockNumber page = InvalidBlockNumber;
	int expected = (int) ahead->blocks_per_leaf + 1;
	bool is_leaf = true;

	if (aim_for(feeder, target))
		page = lookup_next_page(ahead->keys.lookup, target->block, &is_leaf);
	MemoryContextSwitchTo(caller);

	if (!BlockNumberIsValid(page))
		return;
	if (is_leaf)
		prefetcher_add_chain(prefetcher, target->step, index,
							 unless_ascending(ahead, &ahead->last_leaf, page), advance_from_leaf,
							 expected)
			->data[0] = page;
	else if (target->data[0] < BTREE_MAX_STAGES)
		prefetcher_add_chain(prefetcher, target->step, index, page, advance_to_leaf, expected + 1)
			->data[0] = target->data[0] + 1;
}

/* The executor has closed its relations.  Our references keep them valid for this last look. */
static void
end_query(Datum arg)
{
	Feeder *feeder = (Feeder *) DatumGetPointer(arg);

	prefetcher_end_run(&feeder->prefetcher);
	RelationDecrementReferenceCount(feeder->prefetcher.rel);
	RelationDecrementReferenceCount(feeder->ahead->index);
}

static bool
join_begin(Prefetcher *prefetcher)
{
	Feeder *feeder = feeder_for(prefetcher);
	JoinAhead *ahead = palloc0(sizeof(JoinAhead));
	JoinType type = feeder->join->js.jointype;

	ahead->scan = index_node(join_inner_scan(feeder->join)).scan;
	if (prefetch_depth == 1 || !join_keys_begin(&ahead->keys, feeder->join) ||
		!readahead_possible(ahead->scan->indexRelation))
		return false;

	ahead->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow join keys", ALLOCSET_SMALL_SIZES);
	ahead->max_rows = type == JOIN_SEMI || type == JOIN_ANTI ? 1 : MAX_ROWS_PER_SEARCH;
	ahead->last_leaf = ahead->last_block = MaxBlockNumber;
	ahead->index = ahead->scan->indexRelation;
	feeder->ahead = ahead;

	/* Expression contexts are shut down newest first, so this one goes before the join's. */
	RelationIncrementReferenceCount(prefetcher->rel);
	RelationIncrementReferenceCount(ahead->index);
	RegisterExprContextCallback(CreateExprContext(feeder->join->js.ps.state), end_query,
								PointerGetDatum(feeder));
	return true;
}

static void
join_seek(Prefetcher *prefetcher)
{
	Feeder *feeder = feeder_for(prefetcher);

	feeder->ahead->next_row = feeder->held.oldest + 1;
}

static bool
join_produce(Prefetcher *prefetcher)
{
	Feeder *feeder = feeder_for(prefetcher);
	JoinAhead *ahead = feeder->ahead;

	/* The join may have gone on without us, while a setting kept us from looking ahead. */
	if ((int32) (ahead->next_row - feeder->held.oldest) < 0)
		ahead->next_row = feeder->held.oldest;
	if (ahead->ascending >= ASCENDING_BLOCKS ||
		(ahead->next_row == feeder->held.next && !hold_another(feeder)))
		return false;
	prefetcher_count_row(prefetcher);
	prefetcher_add_chain(prefetcher, step_of(ahead->next_row++), prefetcher->rel,
						 InvalidBlockNumber, advance_to_leaf, 0);
	return true;
}

static const PrefetchSource join_source = {
	.begin = join_begin,
	.seek = join_seek,
	.produce = join_produce,
	.proof = PROOF_PIN,
	.patience = USUAL_PATIENCE,
	.step_cost_ns = COST_STEP,
};

/* The join is being rescanned, or has ended. */
static void
end_run(Datum arg)
{
	Feeder *feeder = (Feeder *) DatumGetPointer(arg);

	prefetcher_end_run(&feeder->prefetcher);
	held_rows_clear(&feeder->held);
	feeder->will_hear = feeder->checked = feeder->exhausted = false;
	feeder->rows = 0;
}

static bool
may_run_early(Feeder *feeder)
{
	/* Early reads would take predicate locks, and could find the snapshot too old. */
	if (IsolationIsSerializable() || compat_snapshots_expire() ||
		IsA(share_deadline(feeder, feeder->deadline), NestLoopState))
		return false;

	/* Another extension must not see the row that a deadline lets through the filter. */
	Feeder *lowest = feeder;

	while (feeder_below(lowest) != NULL)
		lowest = feeder_below(lowest);
	if (lowest->intercept.node->qual != NULL && !intercept_is_innermost(&lowest->intercept))
		return false;

	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow check", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool harmless = join_outer_is_harmless(feeder->join);

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return harmless;
}

/* Gets ready to hold rows in this run.  Returns false if none may be taken early. */
static bool
prepare_run(Feeder *feeder)
{
	PlanState *outer = feeder->intercept.node;

	if (!may_run_early(feeder))
		return false;
	if (feeder->output == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(outer->state->es_query_cxt);
		TupleDesc desc = ExecGetResultType(outer);

		held_rows_init(&feeder->held, desc, prefetch_depth * ROWS_PER_READ);
		feeder->output =
			ExecInitExtraTupleSlot(outer->state, desc, ExecGetResultSlotOps(outer, NULL));
		MemoryContextSwitchTo(caller);
	}

	/* A rescan resets a join's expression context, which is the only notice that we can get. */
	for (Feeder *each = feeder; each != NULL; each = feeder_below(each))
	{
		if (!each->will_hear)
			RegisterExprContextCallback(each->join->js.ps.ps_ExprContext, end_run,
										PointerGetDatum(each));
		each->will_hear = true;
	}
	return feeder->checked = true;
}

/* Looks ahead from the oldest row held, which the join is about to get. */
static void
look_ahead(Feeder *feeder)
{
	Prefetcher *prefetcher = &feeder->prefetcher;

	if (feeder->ahead != NULL && held_rows_count(&feeder->held) == 1)
	{
		feeder->ahead->paused = false;
		if (feeder->ahead->ascending >= ASCENDING_BLOCKS)
		{
			feeder->ahead->ascending = 0;
			prefetcher_rest(prefetcher, ASCENDING_REST);
			return;
		}
	}
	set_outer_running(feeder, false);
	prefetcher_enter(prefetcher, step_of(feeder->held.oldest), feeder->rows);
	set_outer_running(feeder, true);
	if (has_own_deadline(feeder))
		lift_deadline(feeder);
}

static pg_noinline TupleTableSlot *
feed_as_step(Feeder *feeder)
{
	Prefetcher *prefetcher = &feeder->prefetcher;

	prefetcher_leave(prefetcher, 0);

	/* The join has asked for this row, so it is never too early for it. */
	if (held_rows_count(&feeder->held) == 0)
	{
		TupleTableSlot *row = pull(feeder);

		if (row == NULL || prefetcher_is_dormant(prefetcher))
			return row;

		/* The inner side must have run before its keys can be looked at. */
		if (feeder->rows == 1 || !prefetcher_wants_help(prefetcher))
		{
			prefetcher_watch(prefetcher);
			return row;
		}
		if (!feeder->checked && !prepare_run(feeder))
		{
			prefetcher_disable(prefetcher);
			return row;
		}
		held_rows_put(&feeder->held, row);
	}
	if (!prefetcher_is_dormant(prefetcher))
		look_ahead(feeder);
	return held_rows_take(&feeder->held, feeder->output);
}

static TupleTableSlot *
feeder_next(PlanState *outer)
{
	Feeder *feeder = (Feeder *) intercept_find(outer, feeder_next);

	feeder->rows++;
	if (unlikely(!prefetcher_is_dormant(&feeder->prefetcher) || held_rows_count(&feeder->held) > 0))
		return feed_as_step(feeder);
	return pull(feeder);
}

/* May this node's rows be taken early by a nested loop, or be cut off by its deadline? */
bool
nested_loop_is_fed_by(const PlanState *node)
{
	return intercept_find(node, feeder_next) != NULL;
}

void
nested_loop_attach(NestLoopState *join, PlanState *root)
{
	if (((NestLoop *) join->js.ps.plan)->nestParams == NIL || join_inner_scan(join) == NULL ||
		!join_outer_may_be_harmless(join))
		return;

	Feeder *feeder = MemoryContextAllocZero(join->js.ps.state->es_query_cxt, sizeof(Feeder));

	feeder->join = join;
	prefetcher_init(&feeder->prefetcher, &join_source, join_inner_table(join), &join->js.ps, root);
	intercept_begin(&feeder->intercept, root, outerPlanState(join), feeder_next);
}
