/*
 * modify_table.c
 *	  Listens to an INSERT, UPDATE, DELETE or MERGE, and calls in the sources that it needs.
 *
 * We stand between a ModifyTable node and its input, and so get a turn after each
 * row has been written.  On cached data, all that we do there is count.
 */
#include "postgres.h"

#include "exec/intercept.h"
#include "executor/executor.h"
#include "prefetch/prefetch.h"
#include "prefetch/sources/sources.h"
#include "prefetch/sources/write_sources.h"
#include "prefetch/writes/foreign_keys.h"

typedef struct WriteWatch
{
	Intercept intercept; /* in front of the input */
	int64 rows;
	int64 reads;		 /* pages_read() when the last row was handed on */
	int64 look_again_at; /* the row after which to look for newly opened indexes */
	bool has_read;		 /* since we last did so */
	bool has_drivers;
	bool has_one_table;
	bool takes_all_rows;
	ResultCursor keyed; /* the tables whose foreign keys are followed */
} WriteWatch;

/*
 * A lone row's checks are not recorded, but we have to know whether they wait.  They
 * cannot have if the backend has read nothing since the last such row.
 */
static void
follow_parents(const EState *estate)
{
	static int64 reads;
	ResultCursor cursor = {0};
	const ResultRelInfo *result;

	if (reads == pages_read())
		return;
	reads = pages_read();
	while ((result = result_cursor_next(&cursor, estate)) != NULL)
	{
		for (int i = 0; result->ri_TrigDesc != NULL && i < result->ri_TrigDesc->numtriggers; i++)
		{
			const Trigger *trigger = &result->ri_TrigDesc->triggers[i];

			if (key_task_of(trigger->tgfoid) == TASK_FIND_PARENT)
				direct_checks_follow(trigger->tgconstrindid);
		}
	}
}

static void
follow_indexes(WriteWatch *watch)
{
	ResultCursor cursor = {0};
	const ResultRelInfo *result;

	while ((result = result_cursor_next(&cursor, watch->intercept.node->state)) != NULL)
		index_inserts_follow(result);

	/* There may be thousands of partitions. */
	watch->look_again_at = 2 * watch->rows;
	watch->has_read = false;
}

/* Attaches the sources that the statement needs, once writing a row has had to read a block. */
static pg_noinline void
note_reads(WriteWatch *watch)
{
	watch->has_read = true;
	if (watch->rows >= watch->look_again_at)
		follow_indexes(watch);

	/* Most statements have one row, and should not pay for a look at their plan. */
	if (!watch->has_drivers && (watch->rows > 1 || watch->intercept.node->plan->plan_rows > 1))
	{
		watch->has_drivers = true;
		probes_attach_drivers(watch->intercept.root);
	}
}

static void
follow_keys(WriteWatch *watch, EState *estate)
{
	ResultRelInfo *result;

	while ((result = result_cursor_next(&watch->keyed, estate)) != NULL)
	{
		if (result->ri_TrigDesc != NULL)
			key_checks_follow(result, estate);
	}
}

static TupleTableSlot *
watch_next(PlanState *input)
{
	WriteWatch *watch = (WriteWatch *) intercept_find(input, watch_next);

	if (unlikely(pages_read() != watch->reads || prefetch_forced) && watch->rows > 0)
		note_reads(watch);

	TupleTableSlot *row = watch->intercept.next(input);

	watch->reads = pages_read();
	if (TupIsNull(row))
	{
		writing_first_row = false;
		if (unlikely(watch->has_read))
			follow_indexes(watch);
		return row;
	}

	/* One row's checks are not worth recording, unless such checks have been waiting lately. */
	writing_first_row = ++watch->rows == 1;
	if (watch->rows > 1 || key_checks_are_waiting())
		follow_keys(watch, input->state);
	else if (HAVE_DIRECT_KEY_CHECKS)
		follow_parents(input->state);

	/* With one table, there is then nothing more to find out. */
	if (unlikely(watch->has_drivers) && watch->has_one_table)
		intercept_step_aside(&watch->intercept);
	return row;
}

/*
 * Call this when the executor has started, and any other function of ours is in front of
 * the input.
 */
void
prefetch_attach_write(ModifyTableState *node, const QueryDesc *query)
{
	PlanState *input = outerPlanState(node);

	/* A CTE's plan can be reached twice. */
	if (intercept_find(input, watch_next) != NULL)
		return;

	WriteWatch *watch = MemoryContextAllocZero(node->ps.state->es_query_cxt, sizeof(WriteWatch));

	intercept_begin(&watch->intercept, query->planstate, input, watch_next);
	watch->intercept.keeps_place = true;
	watch->has_one_table =
		node->mt_nrels == 1 &&
		node->rootResultRelInfo->ri_RelationDesc->rd_rel->relkind == RELKIND_RELATION;

	/* A caller of SPI can end a statement after some rows of its RETURNING. */
	watch->takes_all_rows = !query->plannedstmt->hasReturning || query->dest->mydest != DestSPI;
}

/* Can only an error keep the node from asking for all the rows of its input? */
bool
modify_table_takes_all_rows(const ModifyTableState *node)
{
	const WriteWatch *watch = (WriteWatch *) intercept_find(outerPlanState(node), watch_next);

	return watch != NULL && watch->takes_all_rows;
}
