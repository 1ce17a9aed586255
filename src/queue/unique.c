/*
 * unique.c
 *	  Finds the unfinished job that has a unique key.
 *
 * This is the first half of INSERT ... ON CONFLICT DO NOTHING, and
 * writer_insert_speculatively() is the second.  A job dies by the passing of
 * time, which no index can know.  So a dead job, like one in the history, keeps
 * its key until a sender wants it, and that sender takes it away.
 */
#include "postgres.h"

#include "catalog/index.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "queue/unique.h"

/*
 * Prepares the unique indexes on unique_key alone, and lists them.  There are two
 * during REINDEX CONCURRENTLY.  The writer must have made a draft.
 */
List *
unique_arbiters(Writer *writer)
{
	ResultRelInfo *result = writer->result;
	List *arbiters = NIL;

	for (int i = 0; i < result->ri_NumIndices; i++)
	{
		Relation index = result->ri_IndexRelationDescs[i];
		IndexInfo *info = result->ri_IndexRelationInfo[i];

		if (info->ii_Unique && index->rd_index->indimmediate && info->ii_NumIndexKeyAttrs == 1 &&
			info->ii_IndexAttrNumbers[0] == writer->queue.columns[JOB_UNIQUE_KEY] + 1 &&
			info->ii_Am == BTREE_AM_OID)
		{
			BuildSpeculativeIndexInfo(index, info);
			arbiters = lappend_oid(arbiters, RelationGetRelid(index));
		}
	}
	return arbiters;
}

/*
 * Sets the unique key of a dead or finished job to null.  If another transaction has
 * changed the job meanwhile, this does nothing, and the caller meets it again.
 */
static void
take_key_away(const Queue *queue, TupleTableSlot *job)
{
	Writer writer;

	writer_begin_nested(&writer, queue, CMD_UPDATE, COLUMN_BIT(JOB_UNIQUE_KEY));
	writer_draft(&writer, job);
	writer_set_null(&writer, JOB_UNIQUE_KEY);
	(void) writer_update(&writer, &job->tts_tid);
	writer_end(&writer);
}

/*
 * Returns true, and sets *id, if an unfinished job has the draft's unique key,
 * whether or not our snapshot sees it.  It waits for any transaction that is writing
 * such a job.  A dead or finished job loses the key instead.
 */
bool
unique_find_holder(Writer *writer, List *arbiters, int64 *id)
{
	const Queue *queue = &writer->queue;
	ItemPointerData tid;
	bool found = false;

	while (!found && !compat_check_index_constraints(writer->result, writer->draft, writer->estate,
													 &tid, arbiters))
	{
		TupleTableSlot *job = table_slot_create(queue->table, NULL);

		CHECK_FOR_INTERRUPTS();

		/* It was live after our snapshot was taken, so it cannot have been pruned. */
		if (!table_tuple_fetch_row_version(queue->table, &tid, SnapshotAny, job))
			elog(ERROR, "could not fetch the job that has a unique key");
		*id = DatumGetInt64(job_get(queue, job, JOB_ID));

		JobState state = queue_job_state(queue, job, writer->now);

		found = state != JOB_DEAD && state != JOB_DONE;
		if (!found)
			take_key_away(queue, job);
		ExecDropSingleTupleTableSlot(job);
	}
	return found;
}
