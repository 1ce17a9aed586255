/*
 * join.c
 *	  Stands between a nested loop and its outer side.
 *
 * A Feeder notices when the probes between its calls stall.  It then takes rows
 * from the outer side before the join asks for them, and lets a Pipeline read
 * ahead for each.  The join gets the same rows in the same order.
 *
 * Looking for one more row can take as long as the whole outer scan, which a
 * query that stops early must not pay for.  So rows are taken early only until a
 * deadline.  The scan at the bottom is made to return then, by having its filter
 * pass a row that we throw away.  To the nested loops above it that looks like
 * the end of their input, after which they can simply be called again.
 */
#include "postgres.h"

#include "exec/limit.h"
#include "access/xact.h"
#include "common/compat.h"
#include "executor/executor.h"
#include "lib/ilist.h"
#include "prefetch/join.h"
#include "prefetch/pipeline.h"
#include "prefetch/prefetch.h"
#include "prefetch/probe.h"
#include "prefetch/stalls.h"
#include "prefetch/tap.h"
#include "readahead/readahead.h"
#include "utils/memutils.h"

/* Rows between looks at the clock, if none of them reads a block. */
#define CLOCK_INTERVAL 64

typedef struct Deadline
{
	ExprState filter; /* takes the place of the bottom scan's */
	ExprState *real_filter;
	int64 at_ns;
	int64 reads;
	int rows;
	bool passed;
	bool bogus_row; /* the bottom scan is returning a row that its filter rejects */
} Deadline;

typedef struct Feeder
{
	dlist_node link;
	PlanState *outer;
	ExecProcNodeMtd outer_next;
	NestLoopState *join;

	int64 reads;   /* pages_read() when the last row was handed over */
	int64 ignored; /* reads to let pass while dormant */
	bool watching;
	int64 handed_ns;
	bool foreseen; /* that row's blocks were looked up ahead */
	Policy policy;

	int64 rows;		/* handed over since the last end of a run that we heard of */
	bool will_hear; /* of the end of this run */
	bool checked;	/* this run may be looked ahead in */
	bool exhausted; /* the outer side has no more rows */
	bool paused;	/* a deadline has passed since the pipeline was last empty */
	Pipeline *pipeline;
	LimitState *limit;
	Deadline *deadline; /* while this join or one above it is looking ahead */
	Deadline own_deadline;
	MemoryContextCallback unlink;
} Feeder;

/* The last one used comes first. */
static dlist_head feeders = DLIST_STATIC_INIT(feeders);

static TupleTableSlot *feeder_next(PlanState *outer);

static inline Feeder *
find_feeder(const PlanState *outer)
{
	dlist_iter iter;

	dlist_foreach(iter, &feeders)
	{
		Feeder *feeder = dlist_container(Feeder, link, iter.cur);

		if (feeder->outer == outer)
		{
			dlist_move_head(&feeders, &feeder->link);
			return feeder;
		}
	}
	return NULL;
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

/* That of the join on this one's outer side, or NULL. */
static Feeder *
feeder_below(const Feeder *feeder)
{
	return IsA(feeder->outer, NestLoopState) ? find_feeder(outerPlanState(feeder->outer)) : NULL;
}

/* Gives the joins from this one down a deadline, or takes it away.  Returns the node below them. */
static PlanState *
share_deadline(Feeder *feeder, Deadline *deadline)
{
	PlanState *bottom = feeder->outer;

	for (; feeder != NULL; feeder = feeder_below(feeder))
	{
		feeder->deadline = deadline;
		bottom = feeder->outer;
	}
	return bottom;
}

static inline TupleTableSlot *
call_outer(Feeder *feeder)
{
	PlanState *outer = feeder->outer;
	TupleTableSlot *row = feeder->outer_next(outer);

	/* A node's first call replaces its function. */
	if (unlikely(outer->ExecProcNode != feeder_next))
	{
		feeder->outer_next = outer->ExecProcNode;
		outer->ExecProcNode = feeder_next;
	}
	return row;
}

/* Returns NULL at the end of the outer side, or for now if the deadline has passed. */
static TupleTableSlot *
pull(Feeder *feeder)
{
	Deadline *deadline = feeder->deadline;
	Instrumentation *counts = feeder->outer->instrument;

	if (feeder->exhausted ||
		(deadline != NULL && deadline != &feeder->own_deadline && deadline_passed(deadline)))
		return NULL;

	TupleTableSlot *row = call_outer(feeder);

	if (deadline != NULL && deadline->bogus_row)
	{
		deadline->bogus_row = false;
		if (counts != NULL)
		{
			counts->tuplecount--;
			counts->nfiltered1++;
		}
		return NULL;
	}
	if (!TupIsNull(row))
		return row;

	/*
	 * Only a join stops for the deadline, and it can be asked again whatever
	 * stopped it.  A scan that is asked again after its end starts over.
	 */
	feeder->exhausted = feeder->will_hear && !IsA(feeder->outer, NestLoopState);
	return NULL;
}

/* The join is being rescanned, or has ended. */
static void
end_run(Datum arg)
{
	Feeder *feeder = (Feeder *) DatumGetPointer(arg);

	if (feeder->pipeline != NULL)
		pipeline_end_run(feeder->pipeline);
	feeder->will_hear = feeder->checked = feeder->exhausted = feeder->paused = false;
	feeder->rows = 0;
}

/* Early reads would take predicate locks, and could find the snapshot too old. */
static bool
may_run_early(Feeder *feeder)
{
	if (IsolationIsSerializable() || compat_snapshots_expire() ||
		!IsMVCCSnapshot(feeder->outer->state->es_snapshot) ||
		IsA(share_deadline(feeder, feeder->deadline), NestLoopState))
		return false;

	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow check", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool harmless = join_outer_is_harmless(feeder->join);

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return harmless;
}

/* Returns false if the join cannot be helped. */
static bool
prepare_run(Feeder *feeder)
{
	if (!may_run_early(feeder))
		return false;
	if (feeder->pipeline == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(feeder->outer->state->es_query_cxt);

		feeder->pipeline = pipeline_begin(feeder->join, &feeder->policy);
		feeder->limit = limit_above(&feeder->join->js.ps);
		MemoryContextSwitchTo(caller);
		if (feeder->pipeline == NULL)
			return false;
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

static void
fill_pipeline(Feeder *feeder, int room)
{
	Deadline *own = feeder->deadline == NULL ? &feeder->own_deadline : NULL;
	PlanState *bottom = NULL;

	if (own != NULL)
	{
		bottom = share_deadline(feeder, own);
		own->filter.flags = EEO_FLAG_IS_QUAL;
		own->filter.evalfunc = filter_until_deadline;
		own->real_filter = bottom->qual;
		own->at_ns = clock_ns() + policy_time_ahead(&feeder->policy, prefetch_depth);
		own->passed = false;
		if (bottom->qual != NULL)
			bottom->qual = &own->filter;
	}

	for (TupleTableSlot *row; room > 0 && (row = pull(feeder)) != NULL; room--)
	{
		if (!pipeline_put(feeder->pipeline, row))
			break;
	}
	feeder->paused = feeder->deadline->passed;

	if (own != NULL)
	{
		bottom->qual = own->real_filter;
		share_deadline(feeder, NULL);
	}
}

/* How many more outer rows the join is likely to take, the next one included. */
static int64
rows_wanted(const Feeder *feeder)
{
	return scan_fetch_limit(feeder->limit, feeder->rows + 1) + 1;
}

/* Judges the probe that has just ended. */
static void
judge_probe(Feeder *feeder)
{
	if (!feeder->watching)
		policy_probe(&feeder->policy);
	else if (!feeder->foreseen && pages_read() != feeder->reads)
		stalls_judge(&feeder->policy, 0, feeder->handed_ns);
	else
		policy_spend(&feeder->policy, COST_VISIT);
	if (prefetch_forced)
		policy_force(&feeder->policy);

	Pipeline *pipeline = feeder->pipeline;

	feeder->watching = pipeline != NULL ? !pipeline_is_empty(pipeline) || pipeline_can_pay(pipeline)
										: !policy_is_broke(&feeder->policy);
	if (!feeder->watching)
		feeder->ignored =
			policy_rest(&feeder->policy) + (pipeline != NULL ? pipeline_rest(pipeline) : 0);
}

static pg_noinline TupleTableSlot *
listen_and_feed(Feeder *feeder)
{
	judge_probe(feeder);
	feeder->foreseen = false;

	bool awake = policy_wants_prefetch(&feeder->policy) && !readahead_would_hide_damage() &&
				 feeder->rows > 0; /* so that the inner side has run */

	/* The join has asked for this row, so it is never too early for it. */
	if (feeder->pipeline == NULL || pipeline_is_empty(feeder->pipeline))
	{
		TupleTableSlot *row = pull(feeder);

		if (row == NULL || !awake)
			return row;
		if (!feeder->checked && !prepare_run(feeder))
		{
			feeder->watching = false;
			feeder->ignored = PG_INT64_MAX;
			return row;
		}
		if (pipeline_room(feeder->pipeline, rows_wanted(feeder)) < 2)
			return row;
		pipeline_put(feeder->pipeline, row);
		feeder->paused = false;
	}

	if (awake)
	{
		int room = pipeline_room(feeder->pipeline, rows_wanted(feeder));

		if (room > 0 && !feeder->paused)
			fill_pipeline(feeder, room);
		pipeline_advance(feeder->pipeline);
	}
	return pipeline_take(feeder->pipeline, &feeder->foreseen);
}

static TupleTableSlot *
feeder_next(PlanState *outer)
{
	Feeder *feeder = find_feeder(outer);
	TupleTableSlot *row;

	/* Only a feeder that is watching has rows in its pipeline. */
	if (unlikely(feeder->watching || (feeder->ignored -= pages_read() - feeder->reads) < 0))
	{
		row = listen_and_feed(feeder);
		feeder->handed_ns = clock_ns();
	}
	else
		row = pull(feeder);
	feeder->rows++;
	feeder->reads = pages_read();
	return row;
}

static void
unlink_feeder(void *arg)
{
	dlist_delete(&((Feeder *) arg)->link);
}

/* Call this just before the join's first row. */
void
join_attach(NestLoopState *join)
{
	if (((NestLoop *) join->js.ps.plan)->nestParams == NIL || probe_inner_scan(join) == NULL ||
		!join_outer_may_be_harmless(join))
		return;

	MemoryContext context = join->js.ps.state->es_query_cxt;
	Feeder *feeder = MemoryContextAllocZero(context, sizeof(Feeder));

	feeder->join = join;
	feeder->outer = outerPlanState(join);
	feeder->outer_next = feeder->outer->ExecProcNode;
	feeder->reads = pages_read();
	feeder->ignored = prefetch_forced ? -1 : 0;
	policy_init(&feeder->policy);
	feeder->unlink = (MemoryContextCallback){.func = unlink_feeder, .arg = feeder};
	MemoryContextRegisterResetCallback(context, &feeder->unlink);
	dlist_push_head(&feeders, &feeder->link);
	feeder->outer->ExecProcNode = feeder_next;
}

void
join_count(NestLoopState *join, PrefetchCounts *sum)
{
	Feeder *feeder = find_feeder(outerPlanState(join));

	if (feeder != NULL && feeder->pipeline != NULL)
		pipeline_count(feeder->pipeline, sum);
}
