/*
 * batch.c
 *	  Inserts many new jobs at a time, as COPY does.
 *
 * The table gets one WAL record for each page.  The jobs have no unique key and no
 * place, so only two of the queue's indexes need an entry, and we know the values
 * of those without the executor.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "executor/executor.h"
#include "queue/batch.h"
#include "utils/timestamp.h"

/*
 * A batch is written once it has this many rows or bytes.  Either fills several pages
 * of the table, so a larger batch would save little WAL.
 */
#define MAX_ROWS 256
#define MAX_BYTES 65536

struct Batch
{
	Writer *writer;
	int id_index; /* these two count among the writer's open indexes */
	int due_index;
	bool has_checked[2]; /* the constraints, on a job with a key and on one without */

	int nrows;
	Size bytes;
	TupleTableSlot *rows[MAX_ROWS]; /* made when first needed */
	Lane lanes[MAX_ROWS];
	Position positions[MAX_ROWS];
};

/*
 * Finds the primary key and the lanes' index among the writer's open indexes.
 * Returns false if the owner has added or changed an index, so that the executor must
 * make the entries.
 */
static bool
find_indexes(Batch *batch)
{
	const Queue *queue = &batch->writer->queue;
	const ResultRelInfo *result = batch->writer->result;

	for (int i = 0; i < result->ri_NumIndices; i++)
	{
		Form_pg_index index = result->ri_IndexRelationDescs[i]->rd_index;

		if (index->indnatts != index->indnkeyatts || !index->indimmediate)
			return false;
		if (index->indexrelid == queue->id_index)
			batch->id_index = i;
		else if (index->indexrelid == queue->due_index && !index->indisunique)
			batch->due_index = i;
		else if (index->indexrelid != queue->unique_index &&
				 index->indexrelid != queue->history_index)
			return false;
	}
	return true;
}

/*
 * Starts a batch for a writer that inserts into a queue that is not ordered.  Returns
 * NULL if the owner has added columns, triggers, constraints or indexes.  The caller
 * must then use writer_insert() for each job.
 */
Batch *
batch_begin(Writer *writer)
{
	const TupleConstr *constraints = RelationGetDescr(writer->queue.table)->constr;
	Batch *batch = palloc0(sizeof(Batch));

	Assert(!writer->queue.options.ordered);
	batch->writer = writer;

	/* This opens the indexes. */
	writer_draft(writer, NULL);
	return writer->extras == NULL && constraints->num_check == 0 && find_indexes(batch) ? batch
																						: NULL;
}

static void
insert_entry(Batch *batch, int index, int row, Datum *values)
{
	const ResultRelInfo *result = batch->writer->result;
	IndexInfo *info = result->ri_IndexRelationInfo[index];
	bool nulls[INDEX_MAX_KEYS] = {0};

	index_insert(result->ri_IndexRelationDescs[index], values, nulls, &batch->rows[row]->tts_tid,
				 result->ri_RelationDesc, info->ii_Unique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO,
				 false, info);
}

/* Inserts the collected rows and their index entries, and then has them announced. */
static void
flush(Batch *batch)
{
	Writer *writer = batch->writer;
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));

	table_multi_insert(writer->queue.table, batch->rows, batch->nrows, writer->command, 0, NULL);
	for (int i = 0; i < batch->nrows; i++)
		insert_entry(batch, batch->id_index, i, &(Datum){Int64GetDatum(batch->positions[i].id)});
	for (int i = 0; i < batch->nrows; i++)
	{
		Datum values[] = {
			Int16GetDatum(batch->lanes[i].priority), Int16GetDatum(batch->lanes[i].slice),
			TimestampTzGetDatum(batch->positions[i].due), Int64GetDatum(batch->positions[i].id)};

		/* The index of format 1 lacks the priority. */
		insert_entry(batch, batch->due_index, i,
					 writer->queue.options.format == 1 ? values + 1 : values);
	}
	MemoryContextSwitchTo(caller);

	for (int i = 0; i < batch->nrows; i++)
		writer_announce_soon(writer, batch->lanes[i], batch->positions[i]);
	batch->nrows = 0;
	batch->bytes = 0;
}

/* Copies the writer's draft into the batch.  It is inserted by batch_end() at the latest. */
void
batch_add_draft(Batch *batch)
{
	Writer *writer = batch->writer;
	TupleTableSlot *job = writer->draft;
	int row = batch->nrows++;

	/* There is only NOT NULL to check, and only the key is null in some jobs and not in others. */
	if (!batch->has_checked[job->tts_isnull[JOB_KEY]])
		ExecConstraints(writer->result, job, writer->estate);
	batch->has_checked[job->tts_isnull[JOB_KEY]] = true;

	if (!queue_locate_job(&writer->queue, job, &batch->lanes[row], &batch->positions[row]))
		elog(ERROR, "new job is in no lane");

	HeapTuple tuple = heap_form_tuple(job->tts_tupleDescriptor, job->tts_values, job->tts_isnull);

	if (batch->rows[row] == NULL)
		batch->rows[row] = MakeSingleTupleTableSlot(job->tts_tupleDescriptor, &TTSOpsHeapTuple);
	ExecStoreHeapTuple(tuple, batch->rows[row], true);
	batch->bytes += tuple->t_len;
	if (batch->nrows == MAX_ROWS || batch->bytes >= MAX_BYTES)
		flush(batch);
}

/* Inserts the remaining rows and frees the batch.  Call it before writer_end(). */
void
batch_end(Batch *batch)
{
	if (batch->nrows > 0)
		flush(batch);
	for (int i = 0; i < MAX_ROWS && batch->rows[i] != NULL; i++)
		ExecDropSingleTupleTableSlot(batch->rows[i]);
	pfree(batch);
}
