/*
 * probes.c
 *	  Follows the nodes whose rows lead to probes, and starts taking those rows early.
 *
 * A probe is a search of an index that a join or a subquery makes for one row.
 * When the first has to read, we step in front of every driver in the statement.
 * At first we only time what happens between one row and the next.  Once that
 * stalls, the driver's rows go through a ProbeReader, and we do the second half
 * of the driver's work for it.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "prefetch/report/counts.h"
#include "prefetch/rows/drivers.h"
#include "prefetch/rows/early_plans.h"
#include "prefetch/sources/probe_reader.h"
#include "prefetch/sources/sources.h"

/* Stands between a driver and its parent. */
typedef struct Feeder
{
	Driver driver;
	ProbeReader *reader; /* NULL until the detector has fired */
	bool probes_itself;	 /* the driver's own expressions have subqueries */
	bool checked;		 /* "obstacle" is known */
	const char *obstacle;
	bool hears_end;		/* of this run */
	bool listens_again; /* it has lost its callback in this call, but the run goes on */
	bool in_call;

	bool in_driver; /* the driver's own function is running */
	ScanBreak scan_break;

	/* Of the partition that was last finished, shared by the drivers below one node that probes. */
	Policy *handed_down;
	bool started;
} Feeder;

static TupleTableSlot *feeder_next(PlanState *node);

/* The statement whose drivers were last found, while it lasts. */
static PlanState *attached_root;

static inline Feeder *
feeder_of(const PlanState *node)
{
	return (Feeder *) intercept_find(node, feeder_next);
}

/*
 * Might the driver's own filter make the probes?  Such a scan may go through all its
 * rows in one call.
 */
static inline bool
probes_in_filter(const Feeder *feeder)
{
	return feeder->probes_itself && feeder->driver.intercept.node->qual != NULL;
}

/* The driver is being rescanned, or has ended. */
static void
end_run(Datum arg)
{
	Feeder *feeder = (Feeder *) DatumGetPointer(arg);

	feeder->hears_end = false;

	/* A sorted aggregate also resets its expression context for each group. */
	feeder->listens_again = feeder->in_call && IsA(feeder->driver.intercept.node, AggState);
	if (feeder->listens_again)
		return;
	prefetcher_end_run(&feeder->reader->prefetcher);
	early_rows_clear(&feeder->reader->rows);
}

/* A rescan resets a node's expression context.  A sort has none, and is seen to start afresh. */
static void
listen_for_end(Feeder *feeder)
{
	ExprContext *context = feeder->driver.intercept.node->ps_ExprContext;

	if (!feeder->hears_end && context != NULL)
		RegisterExprContextCallback(context, end_run, PointerGetDatum(feeder));
	feeder->hears_end = true;
	feeder->listens_again = false;
}

/* The driver has no more rows in this run. */
static TupleTableSlot *
finish_run(Feeder *feeder)
{
	ProbeReader *reader = feeder->reader;

	if (reader->prefetcher.state != PREFETCHER_DORMANT)
		*feeder->handed_down = reader->prefetcher.policy;

	/* Thousands of partitions would otherwise keep a forecast each. */
	if (feeder->driver.intercept.node->plan->extParam == NULL && !reader->pipeline->lags)
		probe_reader_end(reader);
	return NULL;
}

/* Takes a row that the driver has just fetched when its parent asked, and returns it. */
static RawRow
begin_step(Feeder *feeder, RawRow row)
{
	ProbeReader *reader = feeder->reader;

	if (row.slot == NULL || prefetcher_is_dormant(&reader->prefetcher))
		return row;
	listen_for_end(feeder);
	if (!prefetcher_wants_help(&reader->prefetcher) ||
		(reader->pipeline->early_plan != NIL && !early_plan_is_ready(reader->pipeline->early_plan)))
	{
		prefetcher_watch(&reader->prefetcher);
		return row;
	}

	const char *obstacle = feeder->obstacle != NULL
							   ? feeder->obstacle
							   : driver_obstacle_in_run(feeder->driver.intercept.node);

	if (obstacle != NULL)
	{
		prefetcher_give_up(&feeder->reader->prefetcher, obstacle);
		return row;
	}
	if (reader->rows.driver == NULL)
		early_rows_init(&reader->rows, &feeder->driver);
	early_rows_hold(&reader->rows, row);
	return probe_reader_next(reader);
}

static RawRow
next_raw_row(Feeder *feeder)
{
	ProbeReader *reader = feeder->reader;

	if (early_rows_count(&reader->rows) > 0)
		return probe_reader_next(reader);
	if (reader->rows.taken > 0 || reader->rows.ended)
		early_rows_release(&reader->rows);
	prefetcher_leave(&reader->prefetcher, 0);
	return reader->rows.ended ? (RawRow){0} : begin_step(feeder, raw_row_fetch(&feeder->driver));
}

/* Do we have to come between the two halves of the driver's work? */
static inline bool
needs_raw_rows(const Feeder *feeder)
{
	const ProbeReader *reader = feeder->reader;

	if (reader->rows.taken > 0 || reader->rows.ended)
		return true;
	if (!feeder->checked || feeder->obstacle != NULL)
		return false;
	return probes_in_filter(feeder) ||
		   (!prefetcher_is_dormant(&reader->prefetcher) &&
			(feeder->probes_itself || prefetcher_wants_help(&reader->prefetcher)));
}

static void
check_driver(Feeder *feeder)
{
	MemoryContext caller =
		MemoryContextSwitchTo(feeder->driver.intercept.node->state->es_query_cxt);

	feeder->obstacle = feeder->reader->pipeline->reversible ? "the rows may be read again"
															: driver_obstacle(&feeder->driver);
	feeder->checked = true;
	if (IsA(feeder->driver.intercept.node, SeqScanState) && feeder->obstacle == NULL)
		seq_scan_attach((SeqScanState *) feeder->driver.intercept.node,
						feeder->driver.intercept.root);
	MemoryContextSwitchTo(caller);

	/* We cannot time subqueries that run within the driver's call. */
	if (feeder->obstacle != NULL && feeder->probes_itself)
		prefetcher_give_up(&feeder->reader->prefetcher, feeder->obstacle);
}

static void
break_into_filter(Feeder *feeder)
{
	if (!feeder->checked && probes_in_filter(feeder) &&
		intercept_is_innermost(&feeder->driver.intercept))
		scan_break_request(&feeder->scan_break, feeder->driver.intercept.node);
}

/*
 * Call this at the driver's first call after the detector has fired.  It takes over the policy that
 * was handed down, if that has seen enough stalls.
 */
static void
start_following(Feeder *feeder)
{
	Prefetcher *prefetcher = &feeder->reader->prefetcher;

	feeder->started = true;
	if (policy_wants_prefetch(feeder->handed_down) && feeder->handed_down->patience > 0)
		prefetcher->policy = *feeder->handed_down;
}

/* Lets the driver do all its work for one row.  Returns true if it has given a raw row instead. */
static bool
call_driver(Feeder *feeder, RawRow *row)
{
	PlanState *node = feeder->driver.intercept.node;

	if (feeder->reader != NULL)
	{
		prefetcher_leave(&feeder->reader->prefetcher, 0);
		break_into_filter(feeder);
	}
	feeder->in_driver = true;
	row->slot = feeder->driver.intercept.next(node);
	feeder->in_driver = false;
	return unlikely(feeder->scan_break.filter != NULL) &&
		   scan_break_finish(&feeder->scan_break, node, row);
}

/* Takes a row that the driver has finished by itself. */
static TupleTableSlot *
watch_row(Feeder *feeder, TupleTableSlot *row)
{
	Prefetcher *prefetcher = &feeder->reader->prefetcher;

	if (TupIsNull(row))
		return finish_run(feeder);
	if (!feeder->checked)
		check_driver(feeder);
	if (prefetcher_is_dormant(prefetcher))
		return row;
	if (feeder->obstacle != NULL && prefetcher_wants_help(prefetcher))
		prefetcher_give_up(&feeder->reader->prefetcher, feeder->obstacle);
	else
	{
		listen_for_end(feeder);
		prefetcher_watch(prefetcher);
	}
	return row;
}

static inline TupleTableSlot *
next_result(Feeder *feeder, PlanState *node)
{
	RawRow row;

	for (;;)
	{
		if (feeder->reader != NULL && needs_raw_rows(feeder))
			row = next_raw_row(feeder);
		else if (call_driver(feeder, &row))
		{
			check_driver(feeder);
			row = begin_step(feeder, row);
		}
		else
			return feeder->reader != NULL ? watch_row(feeder, row.slot) : row.slot;
		if (row.slot == NULL)
			return finish_run(feeder);

		TupleTableSlot *result = raw_row_finish(&feeder->driver, row);

		if (result != NULL)
			return result;
		CHECK_FOR_INTERRUPTS();
	}
}

static TupleTableSlot *
feeder_next(PlanState *node)
{
	Feeder *feeder = feeder_of(node);

	if (feeder->reader != NULL && unlikely(!feeder->started))
		start_following(feeder);
	if (feeder->hears_end && IsA(node, SortState) && !((SortState *) node)->sort_Done)
		end_run(PointerGetDatum(feeder));

	feeder->in_call = true;
	TupleTableSlot *result = next_result(feeder, node);
	feeder->in_call = false;

	if (unlikely(feeder->listens_again))
		listen_for_end(feeder);
	return result;
}

static Feeder *
attach_feeder(PlanState *node, PlanState *root)
{
	Feeder *feeder = feeder_of(node);

	if (feeder == NULL)
	{
		feeder = MemoryContextAllocZero(node->state->es_query_cxt, sizeof(Feeder));
		feeder->probes_itself = subqueries_probe(node) != NULL;
		intercept_begin_late(&feeder->driver.intercept, root, node, feeder_next);
	}
	return feeder;
}

/*
 * Takes a node with a filter and subqueries, before it has run.  We could not
 * step in front of it later, in the middle of a call that goes through all its rows.
 */
void
probes_attach_filter(PlanState *node, PlanState *root)
{
	if (node_can_be_split(node) && subqueries_probe(node) != NULL)
		attach_feeder(node, root);
}

static void
forget_root(void *root)
{
	if (attached_root == root)
		attached_root = NULL;
}

/* A probe of the statement has had to read.  Any of its nodes may be running. */
void
probes_attach_drivers(PlanState *root)
{
	if (root == attached_root)
		return;

	MemoryContext caller = MemoryContextSwitchTo(root->state->es_query_cxt);
	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));
	const Feeder *last = NULL;
	ListCell *cell;

	*callback = (MemoryContextCallback){.func = forget_root, .arg = root};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	attached_root = root;

	foreach(cell, pipelines_of_plan(root))
	{
		const Pipeline *pipeline = lfirst(cell);
		PlanState *driver = pipeline_driver(pipeline);

		if (!node_can_be_split(driver) && pipeline->early_plan == NIL)
		{
			counts_give_reason(pipeline->prober, "the rows cannot be taken early from their node");
			continue;
		}

		Feeder *feeder = attach_feeder(driver, root);

		if (feeder->reader != NULL)
			continue;
		feeder->driver.whole = pipeline->early_plan != NIL;
		feeder->reader = palloc0(sizeof(ProbeReader));
		probe_reader_init(feeder->reader, pipeline);
		feeder->handed_down = last != NULL && last->reader->pipeline->prober == pipeline->prober
								  ? last->handed_down
								  : palloc0(sizeof(Policy));
		if (feeder->in_driver)
			break_into_filter(feeder);
		last = feeder;
	}
	MemoryContextSwitchTo(caller);
}

/* May this node's rows come to be taken early for the probes that they lead to? */
bool
probes_may_drive(const PlanState *node)
{
	return feeder_of(node) != NULL || intercept_find_place(node) != NULL;
}

/* How many rows a scan has fetched that its parent has yet to come to. */
int64
probes_rows_taken_early(const PlanState *node)
{
	const Feeder *feeder = feeder_of(node);

	return feeder != NULL && feeder->reader != NULL ? feeder->reader->rows.taken : 0;
}
