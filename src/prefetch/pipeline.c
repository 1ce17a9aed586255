/*
 * pipeline.c
 *	  Holds outer rows of a join while their probes' blocks are read.
 *
 *		  join  <--  [ table blocks requested | leaf requested ]  <--  outer side
 *					 head				   middle			 tail
 *
 * A row's leaf is requested as it comes in.  Halfway through, the leaf should
 * have arrived, and tells which table blocks to request.  Rows leave in the
 * order in which they came, and only a rescan drops any.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "prefetch/pipeline.h"
#include "prefetch/prefetch.h"
#include "prefetch/probe.h"
#include "readahead/readahead.h"
#include "utils/memutils.h"

/* After this many blocks that follow on from the last, the kernel is left to it for a while. */
#define ASCENDING_BLOCKS 8
#define ASCENDING_REST 256

typedef struct Row
{
	MinimalTuple tuple;
	BlockNumber leaf;
	int requests;
} Row;

/* The index or the table. */
typedef struct Source
{
	Readahead *readahead;
	BlockNumber last;
} Source;

struct Pipeline
{
	Policy *policy;
	Prober *prober;
	Source leaves;
	Source table;
	int depth;

	Row *rows;
	uint32 mask; /* their number, less one */
	uint32 head;
	uint32 middle;
	uint32 tail;
	Size bytes;
	int64 taken;
	int ascending; /* blocks left to the kernel, less those requested */

	TupleTableSlot *peek;
	TupleTableSlot *output; /* of the kind that the join's expressions were compiled for */
	Tally tally;
	MemoryContextCallback cleanup;
};

static void
cleanup(void *arg)
{
	Pipeline *pipeline = arg;

	tally_end_run(&pipeline->tally);
	readahead_end(pipeline->leaves.readahead);
	readahead_end(pipeline->table.readahead);
}

/* Call this in the query's memory.  Returns NULL if the join cannot be helped. */
Pipeline *
pipeline_begin(NestLoopState *join, Policy *policy)
{
	Prober *prober = prefetch_depth > 1 ? probe_begin(join) : NULL;
	Relation table = probe_table(join);
	IndexScanDesc scan = probe_scan_of(probe_inner_scan(join));

	if (prober == NULL || !readahead_possible(table) || !readahead_possible(scan->indexRelation))
		return NULL;

	Pipeline *pipeline = palloc0(sizeof(Pipeline));
	PlanState *outer = outerPlanState(join);
	TupleDesc desc = ExecGetResultType(outer);

	pipeline->policy = policy;
	pipeline->prober = prober;
	pipeline->depth = Min(prefetch_depth, readahead_max_blocks(table));
	pipeline->mask = pg_nextpower2_32(pipeline->depth * MAX_ROWS_PER_READ) - 1;
	pipeline->rows = palloc(sizeof(Row) * (pipeline->mask + 1));
	pipeline->peek = ExecInitExtraTupleSlot(outer->state, desc, &TTSOpsMinimalTuple);
	pipeline->output =
		ExecInitExtraTupleSlot(outer->state, desc, ExecGetResultSlotOps(outer, NULL));
	pipeline->leaves = (Source){readahead_begin(scan->indexRelation), MaxBlockNumber};
	pipeline->table = (Source){readahead_begin(table), MaxBlockNumber};
	pipeline->cleanup = (MemoryContextCallback){.func = cleanup, .arg = pipeline};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &pipeline->cleanup);
	return pipeline;
}

static inline int
queued_rows(const Pipeline *pipeline)
{
	return (int) (pipeline->tail - pipeline->head);
}

static int
rows_allowed(const Pipeline *pipeline)
{
	return policy_rows_ahead(pipeline->policy, pipeline->depth, pipeline->taken,
							 pipeline->tally.counts.used);
}

bool
pipeline_is_empty(const Pipeline *pipeline)
{
	return queued_rows(pipeline) == 0;
}

/* Is there a balance to go on with, after counting what has been read since we last asked? */
bool
pipeline_can_pay(Pipeline *pipeline)
{
	if (pipeline->ascending >= ASCENDING_BLOCKS)
		return false;
	if (policy_is_broke(pipeline->policy))
		policy_earn(pipeline->policy, readahead_waits_saved(pipeline->leaves.readahead) +
										  readahead_waits_saved(pipeline->table.readahead));
	return !policy_is_broke(pipeline->policy);
}

/* The join stops looking ahead.  Returns how many more reads than usual to let pass. */
int
pipeline_rest(Pipeline *pipeline)
{
	int reads = pipeline->ascending >= ASCENDING_BLOCKS ? ASCENDING_REST : 0;

	pipeline->ascending = 0;
	return reads;
}

static bool
has_window_left(const Pipeline *pipeline)
{
	return counts_ahead(&pipeline->tally.counts) < policy_window(pipeline->policy, pipeline->depth);
}

static bool
has_space_left(const Pipeline *pipeline)
{
	return pipeline->bytes < (Size) work_mem * 1024 && has_window_left(pipeline);
}

/* How many rows to put in now, if the join is expected to take "rows_wanted" more. */
int
pipeline_room(Pipeline *pipeline, int64 rows_wanted)
{
	int rows = rows_allowed(pipeline);
	int room = (int) Min(rows, rows_wanted) - queued_rows(pipeline);

	/* Several at a time, so that the two sides do not take turns at the processor's caches. */
	if (room <= 0 || (room < rows / 8 && rows <= rows_wanted) || !has_space_left(pipeline) ||
		!pipeline_can_pay(pipeline))
		return 0;
	return room;
}

static void
request(Pipeline *pipeline, Row *row, Source *source, BlockNumber block)
{
	/* The kernel reads ahead of an ascending run by itself, and advice would get in its way. */
	bool left_to_kernel = block - source->last <= 1 && readahead_kernel_caches();

	pipeline->ascending += left_to_kernel && block != source->last;
	source->last = block;
	if (left_to_kernel || readahead_request(source->readahead, block) == REQUEST_NEEDLESS)
		return;
	policy_spend(pipeline->policy, COST_REQUEST);
	pipeline->ascending -= pipeline->ascending > 0;
	row->requests++;
	pipeline->tally.counts.requested++;
}

/* Returns false if no more rows should follow for now. */
bool
pipeline_put(Pipeline *pipeline, TupleTableSlot *slot)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(pipeline));
	Row *row = &pipeline->rows[pipeline->tail++ & pipeline->mask];

	Assert(queued_rows(pipeline) <= (int) pipeline->mask + 1);
	row->tuple = ExecCopySlotMinimalTuple(slot);
	MemoryContextSwitchTo(caller);

	pipeline->bytes += row->tuple->t_len;
	policy_spend(pipeline->policy, COST_PROBE);
	row->requests = 0;
	row->leaf = probe_leaf(pipeline->prober, slot);
	if (row->leaf != InvalidBlockNumber)
		request(pipeline, row, &pipeline->leaves, row->leaf);
	return has_space_left(pipeline);
}

/* Starts the reads for the rows just put in, and for those that have come halfway. */
void
pipeline_advance(Pipeline *pipeline)
{
	int rows = rows_allowed(pipeline);
	uint32 halfway = pipeline->head + Min((rows + 1) / 2, queued_rows(pipeline));

	readahead_submit(pipeline->leaves.readahead);
	while ((int32) (halfway - pipeline->middle) > 0 && has_window_left(pipeline))
	{
		Row *row = &pipeline->rows[pipeline->middle++ & pipeline->mask];
		BlockNumber blocks[PROBE_MAX_ROWS];

		if (row->leaf == InvalidBlockNumber)
			continue;
		readahead_await(pipeline->leaves.readahead, row->leaf);
		policy_spend(pipeline->policy, COST_PROBE);

		int count = probe_blocks(pipeline->prober,
								 ExecStoreMinimalTuple(row->tuple, pipeline->peek, false), blocks);

		ExecClearTuple(pipeline->peek);
		for (int i = 0; i < count && has_window_left(pipeline); i++)
			request(pipeline, row, &pipeline->table, blocks[i]);
	}
	readahead_submit(pipeline->table.readahead);
	tally_publish(&pipeline->tally);
}

/*
 * The oldest row, which lasts until the next call.  If its blocks were foreseen,
 * a stall on them is one that we could not save, and must earn us nothing.
 */
TupleTableSlot *
pipeline_take(Pipeline *pipeline, bool *foreseen)
{
	Assert(!pipeline_is_empty(pipeline));
	*foreseen = pipeline->middle != pipeline->head;
	if (!*foreseen)
		pipeline->middle++;

	Row *row = &pipeline->rows[pipeline->head++ & pipeline->mask];

	pipeline->tally.counts.used += row->requests;
	pipeline->policy->useful += row->requests;
	pipeline->taken++;
	pipeline->bytes -= row->tuple->t_len;
	ExecForceStoreMinimalTuple(row->tuple, pipeline->output, true);
	return pipeline->output;
}

void
pipeline_end_run(Pipeline *pipeline)
{
	PrefetchCounts run = tally_end_run(&pipeline->tally);

	while (!pipeline_is_empty(pipeline))
		pfree(pipeline->rows[pipeline->head++ & pipeline->mask].tuple);
	pipeline->middle = pipeline->head;
	pipeline->bytes = 0;
	policy_end_run(pipeline->policy, run.used, run.wasted);
}

void
pipeline_count(const Pipeline *pipeline, PrefetchCounts *sum)
{
	counts_add(sum, &pipeline->tally);
}
