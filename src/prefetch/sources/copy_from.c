/*
 * copy_from.c
 *	  Calls in the sources that a COPY FROM needs, for each table that it opens.
 *
 * COPY mostly collects up to 1,000 rows, puts them all into the heap, and only then
 * makes their entries.  index_inserts.c reads ahead within such a batch.  With a
 * volatile default or a BEFORE trigger it takes one row at a time, and that is for
 * copy_lines.c.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "prefetch/prefetch.h"
#include "prefetch/sources/write_sources.h"
#include "utils/memutils.h"

typedef struct RunningCopy
{
	dlist_node link;
	EState *estate;
	ResultCursor followed;
	ResultRelInfo *last_found; /* by copy_batch_for() */
	CopyLines *lines;		   /* NULL if it works in batches */
	MemoryContextCallback forget;
} RunningCopy;

/* The innermost first.  A trigger can run another. */
static dlist_head copies = DLIST_STATIC_INIT(copies);

static void
forget_copy(void *copy)
{
	dlist_delete(&((RunningCopy *) copy)->link);
}

static RunningCopy *
begin_copy(CopyFromState copy, EState *estate)
{
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	const TriggerDesc *triggers = copy->rel->trigdesc;
	RunningCopy *running = palloc0(sizeof(RunningCopy));

	dlist_push_head(&copies, &running->link);
	running->estate = estate;
	running->forget = (MemoryContextCallback){.func = forget_copy, .arg = running};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &running->forget);
	if (copy->volatile_defexprs || (triggers != NULL && triggers->trig_insert_before_row))
		running->lines = copy_lines_begin(copy, estate);
	writing_first_row = false;
	MemoryContextSwitchTo(caller);
	return running;
}

/* A CopyRowCallback. */
bool
prefetch_copy_row(CopyFromState copy, ExprContext *context, void **state)
{
	if (unlikely(*state == NULL))
		*state = begin_copy(copy, context->ecxt_estate);

	RunningCopy *own = *state;
	ResultRelInfo *result;

	while (unlikely((result = result_cursor_next(&own->followed, own->estate)) != NULL))
	{
		index_inserts_follow(result);
		if (result->ri_TrigDesc != NULL)
			key_checks_follow(result, own->estate);
	}
	if (own->lines == NULL)
		return copy->rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	copy_lines_step(own->lines, context->ecxt_scantuple);
	return true;
}

/*
 * The rows that a running COPY has collected for a table, or NULL.  If there are
 * any, "context" becomes one that lasts as long as they may.
 */
const CompatCopyBuffer *
copy_batch_for(Relation table, MemoryContext *context)
{
	if (dlist_is_empty(&copies))
		return NULL;

	RunningCopy *running = dlist_head_element(RunningCopy, link, &copies);
	ResultCursor cursor = {0};
	ResultRelInfo *result = running->last_found;

	if (result == NULL || result->ri_RelationDesc != table)
	{
		do
			result = result_cursor_next(&cursor, running->estate);
		while (result != NULL && result->ri_RelationDesc != table);
	}
	if (result == NULL)
		return NULL;
	running->last_found = result;

	CompatCopyBuffer *batch = (CompatCopyBuffer *) result->ri_CopyMultiInsertBuffer;

	/* This makes sure of the struct's layout. */
	if (batch == NULL || GetMemoryChunkSpace(batch) < sizeof(CompatCopyBuffer) ||
		batch->result != result)
		return NULL;
	*context = running->estate->es_query_cxt;
	return batch;
}
