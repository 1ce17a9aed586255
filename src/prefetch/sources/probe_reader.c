/*
 * probe_reader.c
 *	  Reads ahead for the probes that a driver's coming rows will lead to.
 *
 * Each row that is taken early gets a pass of the forecast, which names the
 * blocks that it needs and does not find in the pool.  When those that it awaits
 * have arrived and are in the pool, we make another pass.  So all the
 * rows held go down their chains side by side, each at its own pace.
 *
 * A step lasts from one row that probes to the next.
 */
#include "postgres.h"

#include "exec/limit.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "prefetch/report/counts.h"
#include "prefetch/prefetch.h"
#include "prefetch/sources/probe_reader.h"

/* A row that needs more passes is losing its blocks as fast as it reads them. */
#define MAX_PASSES 32

/* Of rows that do not probe, one in this many is a step, so that the engine hears of us. */
#define ROWS_PER_STEP 32

/* Rows between looks at the clock, if none of them reads a block. */
#define CLOCK_INTERVAL 64

/* Processor time for a row that is dropped, and for one that a pass goes through. */
#define COST_DROPPED_ROW 30
#define COST_ROW 150

/* After this many blocks that follow on from the last, the kernel is left to it for a while. */
#define ASCENDING_BLOCKS 8
#define ASCENDING_REST 256

/* The length of the moving average of the blocks that a row has to read */
#define AVERAGED_ROWS 16

/* A node that keeps rows back may probe for one this many steps later. */
#define MAX_LAG 256

/* A row's step.  The number is doubled so that the low half can never be UNKNOWN_STEP. */
static inline uint64
step_of(uint32 row_number)
{
	return (uint64) row_number << 1;
}

/*
 * Starts or stops the driver's instrumentation.  We run inside the driver's call, but
 * EXPLAIN should charge our own work to the nodes above.
 */
static void
set_driver_running(const ProbeReader *reader, bool running)
{
	PlanState *driver = reader->rows.driver->intercept.node;

	if (driver->instrument != NULL && running)
		InstrStartNode(driver->instrument);
	else if (driver->instrument != NULL)
		InstrStopNode(driver->instrument, 0);
}

/*
 * Counts how many blocks in a row have each followed on from the last.  On a fast
 * device the kernel keeps up with such a run, and our advice would get in its way.
 */
static void
note_ascent(ProbeReader *reader, const ForecastPass *pass)
{
	uint32 farthest = 0;

	for (int i = 0; i < pass->nblocks; i++)
		farthest = Max(farthest, pass->blocks[i].distance);
	if (farthest > 1 || !prefetcher_kernel_suffices(&reader->prefetcher))
		reader->ascending = 0;
	else
		reader->ascending += (int) farthest;
}

static void advance_row(Prefetcher *prefetcher, const Target *target);

/* Makes a pass for a row, and adds its targets.  Returns true if it has searched an index. */
static bool
make_pass(ProbeReader *reader, uint32 number)
{
	Prefetcher *prefetcher = &reader->prefetcher;
	const ForecastPass *pass =
		forecast_row(reader->forecast, early_rows_peek(&reader->rows, number));
	EarlyRow *row = early_rows_find(&reader->rows, number);

	policy_spend(&prefetcher->policy, COST_DESCENT * pass->searches + COST_ROW * (1 + pass->rows));
	note_ascent(reader, pass);
	row->passes++;
	row->blocks += pass->nblocks;

	/* The first block that is awaited keeps room in the window for all those to come. */
	int expected = Max(row->expected - row->blocks + 1, 0);

	for (const NamedBlock *named = pass->blocks; named < pass->blocks + pass->nblocks; named++)
	{
		Target *target =
			named->awaited
				? prefetcher_add_chain(prefetcher, step_of(number), named->rel, named->block,
									   advance_row, row->awaited++ == 0 ? expected : 0)
				: prefetcher_add(prefetcher, step_of(number), named->rel, named->block);

		target->relid = named->relid;
		target->data[0] = named->scan;
	}
	return pass->searches > 0;
}

static void
advance_row(Prefetcher *prefetcher, const Target *target)
{
	ProbeReader *reader = (ProbeReader *) prefetcher;
	uint32 number = (uint32) (target->step >> 1);
	EarlyRow *row = early_rows_find(&reader->rows, number);

	if (row != NULL && --row->awaited == 0 && row->passes < MAX_PASSES)
		make_pass(reader, number);
}

/*
 * Looking for one more row can take as long as the whole scan, which a query
 * that stops early must not pay for.  Returns false if none is to be had now.
 */
static bool
hold_another(ProbeReader *reader)
{
	Prefetcher *prefetcher = &reader->prefetcher;
	TakeResult result = TAKE_DROPPED;

	if (reader->deadline_ns == 0)
		reader->deadline_ns = clock_ns() + policy_time_ahead(&prefetcher->policy, prefetch_depth);

	while (result == TAKE_DROPPED && !reader->paused)
	{
		int64 reads = pages_read();
		int64 taken = reader->rows.taken;

		CHECK_FOR_INTERRUPTS();
		set_driver_running(reader, true);
		result = early_rows_take(&reader->rows);
		set_driver_running(reader, false);
		policy_spend(&prefetcher->policy, COST_DROPPED_ROW * (reader->rows.taken - taken));

		/* The driver may wait for its next block too, and our requests should not. */
		if (pages_read() != reads)
			prefetcher_submit(prefetcher);
		if (pages_read() != reads || reader->rows.taken / CLOCK_INTERVAL != taken / CLOCK_INTERVAL)
			reader->paused = clock_ns() > reader->deadline_ns;
	}
	return result == TAKE_HELD;
}

/* Is a LIMIT likely to need another row that probes? */
static bool
limit_wants_more(const ProbeReader *reader)
{
	const LimitState *limit = reader->rows.limit;
	int64 left = limit_rows_left(limit);

	if (left == PG_INT64_MAX)
		return true;

	double per_result = (double) (reader->rows_probed + 1) /
						(double) (Max(limit->position - reader->first_position, 0) + 1);

	return (double) reader->rows_to_probe < per_result * (double) left;
}

/*
 * How many reads the next row is expected to need.  Neighbouring rows often share their
 * blocks, so the average may be a fraction, whose remainder is carried over.
 */
static int
expect_reads(ProbeReader *reader)
{
	int reads = (int) (reader->reads_owed += reader->reads_per_row);

	reader->reads_owed -= reads;
	return reads;
}

/* Makes the first pass for each row up to the next step. */
static bool
reader_produce(Prefetcher *prefetcher)
{
	ProbeReader *reader = (ProbeReader *) prefetcher;
	EarlyRows *rows = &reader->rows;

	/* The driver may have gone on without us, while a setting kept us from looking ahead. */
	if ((int32) (reader->next_row - rows->oldest) < 0)
		reader->next_row = rows->oldest;
	if (reader->ascending >= ASCENDING_BLOCKS || !limit_wants_more(reader))
		return false;

	for (int count = 1; reader->next_row != rows->next || hold_another(reader); count++)
	{
		uint32 number = reader->next_row++;
		EarlyRow *row = early_rows_find(rows, number);

		row->passes = row->awaited = 0;
		row->blocks = 0;
		row->expected = expect_reads(reader);
		row->probes = make_pass(reader, number);
		row->is_step =
			row->probes || row->blocks > 0 || number == rows->oldest || count == ROWS_PER_STEP;
		if (!row->is_step)
			continue;
		if (row->blocks == 0)
			prefetcher_add(prefetcher, step_of(number), prefetcher->rel, InvalidBlockNumber);
		prefetcher_count_row(prefetcher);
		reader->rows_to_probe += row->probes;
		return true;
	}
	return false;
}

static void
reader_seek(Prefetcher *prefetcher)
{
	ProbeReader *reader = (ProbeReader *) prefetcher;

	reader->next_row = reader->rows.oldest;
	reader->rows_to_probe = 0;
}

static void
reader_count_outcome(Prefetcher *prefetcher, const Target *target, bool used)
{
	ProbeReader *reader = (ProbeReader *) prefetcher;

	reader->reads_per_row += 1.0 / AVERAGED_ROWS;
	forecast_count_outcome(reader->forecast, (int) target->data[0], used);
}

static Relation
reader_open_relation(Prefetcher *prefetcher, Oid relid)
{
	return brief_open(forecast_locks(((ProbeReader *) prefetcher)->forecast), relid);
}

static void
reader_close_relations(Prefetcher *prefetcher)
{
	brief_close_all(forecast_locks(((ProbeReader *) prefetcher)->forecast));
}

/* Frees the forecast.  The reader starts afresh if its driver stalls again. */
void
probe_reader_end(ProbeReader *reader)
{
	ListCell *cell;

	if (reader->forecast == NULL)
		return;
	prefetcher_end_run(&reader->prefetcher);
	foreach(cell, forecast_relations(reader->forecast))
		RelationDecrementReferenceCount(lfirst(cell));
	prefetcher_end(&reader->prefetcher);
	prefetcher_rest(&reader->prefetcher, 0);
	reader->forecast = NULL;
}

/* The executor has closed its relations.  Our references keep them valid for this last look. */
static void
end_query(Datum arg)
{
	probe_reader_end((ProbeReader *) DatumGetPointer(arg));
}

static bool
reader_begin(Prefetcher *prefetcher)
{
	ProbeReader *reader = (ProbeReader *) prefetcher;
	ListCell *cell;

	/* One block at a time is what the executor reads anyway. */
	const char *reason = "furrow.prefetch_depth is 1";

	reader->forecast = prefetch_depth > 1 ? forecast_begin(reader->pipeline, &reason) : NULL;
	if (reader->forecast == NULL)
	{
		counts_give_reason(prefetcher->node, reason);
		return false;
	}
	foreach(cell, forecast_relations(reader->forecast))
		RelationIncrementReferenceCount(lfirst(cell));

	/* Expression contexts are shut down newest first, so this one goes before the driver's. */
	if (!reader->hears_end)
		RegisterExprContextCallback(CreateExprContext(prefetcher->node->state), end_query,
									PointerGetDatum(reader));
	reader->hears_end = true;
	return true;
}

#define READER_SOURCE                                                                              \
	.begin = reader_begin, .seek = reader_seek, .produce = reader_produce,                         \
	.open_relation = reader_open_relation, .close_relations = reader_close_relations,              \
	.count_outcome = reader_count_outcome, .proof = PROOF_PIN, .long_steps = true,                 \
	.outruns_kernel = true, .step_cost_ns = COST_DROPPED_ROW

/* The probe detector has counted one stall already. */
static const PrefetchSource probe_source = {READER_SOURCE, .kind = WORK_PROBES,
											.patience = USUAL_PATIENCE - 1};

static const PrefetchSource write_source = {READER_SOURCE, .kind = WORK_WRITES, .patience = 1,
											.credit = WRITE_CREDIT};

/* "reader" must be all zeros.  The caller sets up its rows before it holds the first. */
void
probe_reader_init(ProbeReader *reader, const Pipeline *pipeline)
{
	prefetcher_init(&reader->prefetcher, pipeline->writes ? &write_source : &probe_source,
					pipeline->table, pipeline->prober, NULL);
	prefetcher_watch_now(&reader->prefetcher);
	reader->prefetcher.lag = pipeline->lags ? MAX_LAG : 0;
	reader->pipeline = pipeline;
	reader->reads_per_row = 1;
}

/* Begins the step of the oldest row held. */
static void
look_ahead(ProbeReader *reader)
{
	Prefetcher *prefetcher = &reader->prefetcher;

	if (early_rows_count(&reader->rows) == 1)
	{
		reader->paused = false;
		if (reader->ascending >= ASCENDING_BLOCKS)
		{
			reader->ascending = 0;
			prefetcher_rest(prefetcher, ASCENDING_REST);
			return;
		}
	}

	/* What we have learnt of the LIMIT holds only while we see every row of one run. */
	if (reader->rows.limit != NULL &&
		(prefetcher->state != PREFETCHER_AWAKE || reader->rows.given == 0))
	{
		reader->first_position = reader->rows.limit->position;
		reader->rows_probed = 0;
	}
	reader->deadline_ns = 0;
	set_driver_running(reader, false);
	prefetcher_enter(prefetcher, step_of(reader->rows.oldest), 0);
	set_driver_running(reader, true);
}

/* Gives the driver the oldest row held, having read ahead from there. */
RawRow
probe_reader_next(ProbeReader *reader)
{
	EarlyRows *rows = &reader->rows;

	Assert(early_rows_count(rows) > 0);
	if ((int32) (rows->oldest - reader->next_row) >= 0 ||
		early_rows_find(rows, rows->oldest)->is_step)
	{
		prefetcher_leave(&reader->prefetcher, 0);
		if (!prefetcher_is_dormant(&reader->prefetcher))
			look_ahead(reader);
	}

	bool probes = early_rows_find(rows, rows->oldest)->probes;

	if (probes)
		reader->reads_per_row -= reader->reads_per_row / AVERAGED_ROWS;
	reader->rows_probed += probes;
	reader->rows_to_probe -= probes && reader->rows_to_probe > 0;
	return early_rows_release(rows);
}
