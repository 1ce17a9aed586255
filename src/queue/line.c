/*
 * line.c
 *	  The order among the jobs of one key, in an ordered queue.
 *
 * A key's jobs stand in a line, by their column "place".  Only a job with no
 * unfinished one before it may be claimed.
 *
 *		place		 4		5		6		7		8
 *				   acked  leased  waits   waits  uncommitted
 *		has_turn	yes	   yes		no		no		no
 *
 * Marks move past the jobs that wait, so whoever takes a job out of its line has
 * to make the next one known again.  Nobody waits for another transaction here.
 * The README argues why the order holds and no job is stranded.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "catalog/pg_class.h"
#include "common/compat.h"
#include "common/hashfn.h"
#include "queue/line.h"
#include "queue/writer.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

/* The columns of the index. */
#define KEY_COLUMN 1
#define PLACE_COLUMN 2

/* Bounds the memory of Line.seen to some megabytes.  Further keys are looked up each time. */
#define MAX_SEEN_KEYS 8192

/*
 * A key is busy if its next job's id is within this much of the one before.  Such a
 * job is promoted, so that other keys get their turn; see is_worth_promoting().
 */
#define BUSY_KEY_GAP 64

typedef struct SeenJob
{
	Datum key;
	int64 place;
} SeenJob;

/* Opens nothing yet, so it costs nothing in a queue that is not ordered. */
void
line_init(Line *line, const Queue *queue)
{
	*line = (Line){.queue = queue};
}

void
line_close(Line *line)
{
	line_forget(line);
	fate_scan_close(&line->entries);
}

/*
 * Starts a scan of a key's entries whose place is less than, equal to or greater than
 * "place", according to "strategy".
 */
static void
seek(Line *line, Datum key, StrategyNumber strategy, int64 place)
{
	static const RegProcedure comparisons[] = {[BTLessStrategyNumber] = F_INT8LT,
											   [BTEqualStrategyNumber] = F_INT8EQ,
											   [BTGreaterEqualStrategyNumber] = F_INT8GE,
											   [BTGreaterStrategyNumber] = F_INT8GT};
	ScanKeyData keys[2];

	if (line->entries.scan == NULL)
		fate_scan_open(&line->entries, line->queue->table, line->queue->line_index, lengthof(keys));

	/* ScanKeyInit() compares in the collation "C", which is the index's. */
	ScanKeyInit(&keys[0], KEY_COLUMN, BTEqualStrategyNumber, F_TEXTEQ, key);
	ScanKeyInit(&keys[1], PLACE_COLUMN, strategy, comparisons[strategy], Int64GetDatum(place));
	index_rescan(line->entries.scan, keys, lengthof(keys), NULL, 0);
}

static int64
current_place(const Line *line)
{
	return DatumGetInt64(fate_entry_column(&line->entries, PLACE_COLUMN));
}

static uint32
hash_key(const void *key, Size size)
{
	return datum_image_hash(*(const Datum *) key, false, -1);
}

static int
compare_keys(const void *a, const void *b, Size size)
{
	return !datum_image_eq(*(const Datum *) a, *(const Datum *) b, false, -1);
}

/*
 * Locks the end of a key's line, and returns the place for a new job.  The caller
 * must insert the job's index entries and then call line_unlock(), and should not
 * wait for another transaction in between.
 */
int64
line_lock_end(Line *line, Datum key)
{
	int64 last = 0;

	line->locked = (uint16) hash_key(&key, sizeof(key));
	LockDatabaseObject(RelationRelationId, RelationGetRelid(line->queue->table), line->locked,
					   ExclusiveLock);

	/* An entry that is marked dead will do, and there may be many of those to skip. */
	seek(line, key, BTLessStrategyNumber, PG_INT64_MAX);
	line->entries.scan->ignore_killed_tuples = false;
	if (fate_next_entry(&line->entries, BackwardScanDirection))
		last = current_place(line);
	line->entries.scan->ignore_killed_tuples = true;
	return last + 1;
}

void
line_unlock(Line *line)
{
	UnlockDatabaseObject(RelationRelationId, RelationGetRelid(line->queue->table), line->locked,
						 ExclusiveLock);
}

/*
 * Was this version removed after the snapshot was taken?  If that was an update,
 * the scan may have read the index too early to meet the new version.
 */
static bool
finished_lately(Verdict verdict, Snapshot snapshot)
{
	return verdict.fate == FATE_FINISHED && TransactionIdIsValid(verdict.writer) &&
		   XidInMVCCSnapshot(verdict.writer, snapshot);
}

/*
 * Searches backward for an unfinished job before "place" in a key's line, and returns
 * whether it is that place's turn.  If it finds one, sets *blocker to the transaction
 * that is adding or removing it, if any.
 */
static Turn
look_back(Line *line, Datum key, int64 place, Snapshot snapshot, TransactionId *blocker)
{
	int64 floor = PG_INT64_MIN;
	bool passed_own_removal = false;
	Verdict verdict;

	seek(line, key, BTLessStrategyNumber, place);
	while (fate_next_entry(&line->entries, BackwardScanDirection) && current_place(line) >= floor)
	{
		while (fate_next_version(&line->entries, snapshot, &verdict))
		{
			if (finished_lately(verdict, snapshot))
				return TURN_UNSURE;
			if (fate_is_own_removal(verdict))
				passed_own_removal = true;
			else if (verdict.fate != FATE_FINISHED)
			{
				*blocker = verdict.writer;
				return verdict.fate == FATE_PRESENT && !passed_own_removal ? TURN_LATER
																		   : TURN_UNSURE;
			}

			/* Nothing is left before a job that had the turn, unless that was rolled back. */
			if (TransactionIdIsValid(verdict.writer) &&
				DatumGetBool(job_get(line->queue, line->entries.row, JOB_HAS_TURN)))
				floor = current_place(line);
		}
	}
	return TURN_NOW;
}

/* Notes in line->seen that a key has a committed job at this place, which waits for its turn. */
static void
remember(Line *line, Datum key, int64 place)
{
	if (line->seen == NULL)
	{
		line->memory =
			AllocSetContextCreate(CurrentMemoryContext, "pg_furrow line", ALLOCSET_DEFAULT_SIZES);

		HASHCTL control = {.keysize = sizeof(Datum),
						   .entrysize = sizeof(SeenJob),
						   .hash = hash_key,
						   .match = compare_keys,
						   .hcxt = line->memory};

		line->seen = hash_create("pg_furrow line", 16, &control,
								 HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	}
	if (hash_get_num_entries(line->seen) == MAX_SEEN_KEYS)
		return;

	MemoryContext caller = MemoryContextSwitchTo(line->memory);
	Datum copy = PointerGetDatum(PG_DETOAST_DATUM_COPY(key));

	MemoryContextSwitchTo(caller);
	((SeenJob *) hash_search(line->seen, &copy, HASH_ENTER, NULL))->place = place;
}

/*
 * Empties line->seen.  Call it after each reading of a mark: a job may be left out of
 * the new mark for TURN_LATER only on evidence from after that.
 */
void
line_forget(Line *line)
{
	if (line->seen != NULL)
		MemoryContextDelete(line->memory);
	line->seen = NULL;
}

/*
 * Tells whether a job that "snapshot" sees may be claimed, as far as its key's order
 * goes.  If the answer cannot change before some transaction ends, sets *blocker to
 * that one.
 */
Turn
line_turn(Line *line, TupleTableSlot *job, Fate fate, Snapshot snapshot, TransactionId *blocker)
{
	const Queue *queue = line->queue;

	if (!queue->options.ordered || job_is_null(queue, job, JOB_KEY) ||
		job_is_null(queue, job, JOB_PLACE) || DatumGetBool(job_get(queue, job, JOB_HAS_TURN)))
		return TURN_NOW;

	Datum key = job_get(queue, job, JOB_KEY);
	int64 place = DatumGetInt64(job_get(queue, job, JOB_PLACE));
	SeenJob *seen = line->seen != NULL ? hash_search(line->seen, &key, HASH_FIND, NULL) : NULL;

	/* In a backlog, each job waits for one that we have just passed. */
	Turn turn = seen != NULL && seen->place < place && seen->place + 1 == place
					? TURN_LATER
					: look_back(line, key, place, snapshot, blocker);

	if (turn != TURN_NOW && fate == FATE_PRESENT)
	{
		if (seen != NULL)
			seen->place = place;
		else
			remember(line, key, place);
	}
	return turn;
}

/* Is there another job at this one's place, or one after it that has had the turn? */
static bool
is_overtaken(Line *line, TupleTableSlot *job, Datum key, int64 place)
{
	const Queue *queue = line->queue;
	TupleTableSlot *row;
	Verdict verdict;

	seek(line, key, BTGreaterEqualStrategyNumber, place);
	row = line->entries.row;
	for (int64 ceiling = PG_INT64_MAX;
		 fate_next_entry(&line->entries, ForwardScanDirection) && current_place(line) <= ceiling;)
	{
		while (fate_next_version(&line->entries, GetActiveSnapshot(), &verdict))
		{
			bool is_gone = verdict.fate == FATE_FINISHED || fate_is_own_removal(verdict);

			if (DatumGetInt64(job_get(queue, row, JOB_ID)) ==
				DatumGetInt64(job_get(queue, job, JOB_ID)))
				continue;
			if (DatumGetBool(job_get(queue, row, JOB_HAS_TURN)) ||
				(!is_gone && current_place(line) == place))
				return true;
			if (!is_gone)
				ceiling = current_place(line);
		}
	}
	return false;
}

/*
 * Tests a job that plain SQL has inserted with a place, as a restore does.  Returns
 * false if that place could let two jobs of its key be leased at once.
 */
bool
line_admits(const Queue *queue, TupleTableSlot *job)
{
	Datum key = job_get(queue, job, JOB_KEY);
	int64 place = DatumGetInt64(job_get(queue, job, JOB_PLACE));
	TransactionId blocker;
	Line line;

	line_init(&line, queue);

	bool admits = !is_overtaken(&line, job, key, place) &&
				  (!DatumGetBool(job_get(queue, job, JOB_HAS_TURN)) ||
				   look_back(&line, key, place, GetActiveSnapshot(), &blocker) == TURN_NOW);

	line_close(&line);
	return admits;
}

/*
 * Returns a palloc'd note of what is needed to find a job's successor once the job is
 * removed, or NULL if it stands in no line.
 */
Departure *
line_departure(const Queue *queue, TupleTableSlot *job)
{
	if (!queue->options.ordered || job_is_null(queue, job, JOB_KEY) ||
		job_is_null(queue, job, JOB_PLACE))
		return NULL;

	Departure *departure = palloc(sizeof(Departure));

	departure->key = PointerGetDatum(PG_DETOAST_DATUM_COPY(job_get(queue, job, JOB_KEY)));
	departure->id = DatumGetInt64(job_get(queue, job, JOB_ID));
	departure->place = DatumGetInt64(job_get(queue, job, JOB_PLACE));
	departure->had_turn = DatumGetBool(job_get(queue, job, JOB_HAS_TURN));
	return departure;
}

/*
 * Should the successor of a removed job be promoted, and not merely recalled?
 * Promotion costs an update.  It is worth that if the mark has no span to spare for a
 * recall, or if the key is busy, since its jobs would otherwise all be served before
 * those that other keys sent later.
 */
static bool
is_worth_promoting(const Queue *queue, const Departure *departure, TupleTableSlot *job)
{
	Lane lane;
	Position position;

	return queue_locate_job(queue, job, &lane, &position) &&
		   ((uint64) position.id - (uint64) departure->id <= BUSY_KEY_GAP ||
			!board_can_recall_cheaply(queue->key, lane, position));
}

/*
 * Sets a job's has_turn, and its due time to now, which puts it behind the due jobs
 * of other keys.  Returns false if it is not due, or if its row cannot be locked
 * without waiting.
 */
static bool
try_to_promote(Writer *writer, TupleTableSlot *job)
{
	ItemPointerData tid = job->tts_tid;

	if (queue_job_state(&writer->queue, job, writer->now - 1) != JOB_READY ||
		!writer_try_lock(writer, job))
		return false;

	/* The time is a new one, so the job gets a new index entry, which is announced. */
	writer_draft(writer, job);
	writer_set(writer, JOB_DUE_AT, TimestampTzGetDatum(writer->now));
	writer_set(writer, JOB_HAS_TURN, BoolGetDatum(true));
	if (writer_update(writer, &tid) != TM_Ok)
		elog(ERROR, "could not update a job that is locked");
	return true;
}

/*
 * Makes the first unfinished job of the current scan known to claims, and returns
 * false if there is none.  It promotes the job if *may_promote is true and that is
 * worthwhile and possible.  Otherwise it recalls the job, which is as safe.  It
 * clears *may_promote if the scan may have missed a version.
 */
static bool
call_first(Line *line, const Departure *departure, Writer *writer, bool *may_promote)
{
	Snapshot snapshot = GetActiveSnapshot();
	int64 ceiling = PG_INT64_MAX;
	Verdict verdict;

	while (fate_next_entry(&line->entries, ForwardScanDirection) && current_place(line) <= ceiling)
	{
		while (fate_next_version(&line->entries, snapshot, &verdict))
		{
			if (finished_lately(verdict, snapshot))
				*may_promote = false;
			if (verdict.fate == FATE_FINISHED)
				continue;

			/* Several versions of the job may be unfinished, and any may be the one that stays. */
			ceiling = current_place(line);
			if (*may_promote && verdict.visible &&
				is_worth_promoting(line->queue, departure, line->entries.row) &&
				try_to_promote(writer, line->entries.row))
				return true;
			if (!fate_is_own_removal(verdict))
				writer_recall_row(line->queue, line->entries.row);
		}
	}
	return ceiling != PG_INT64_MAX;
}

/*
 * Does call_first() for the jobs after a departure.  "writer" is NULL if none may be
 * promoted.
 *
 * The successor nearly always has the next place, so we first search for that alone.
 * A B-tree scan tests and copies all the matches on a page before it returns the
 * first.
 */
static void
call_next(Line *line, const Departure *departure, Writer *writer)
{
	bool may_promote = writer != NULL && departure->had_turn;
	int64 next = Min(departure->place, PG_INT64_MAX - 1) + 1;

	seek(line, departure->key, BTEqualStrategyNumber, next);
	if (call_first(line, departure, writer, &may_promote))
		return;
	seek(line, departure->key, BTGreaterStrategyNumber, next);
	call_first(line, departure, writer, &may_promote);
}

/*
 * Recalls the successor of a removed job.  It writes and locks no row, so the queue's
 * trigger can call it without making a subscriber's rows differ from its publisher's.
 */
void
line_announce_next(const Queue *queue, const Departure *departure)
{
	Line line;

	line_init(&line, queue);
	call_next(&line, departure, NULL);
	line_close(&line);
}

/*
 * Promotes or recalls the successor of each job that a call has removed.  To triggers
 * this is an UPDATE statement of its own.
 */
void
line_promote_next(const Queue *queue, List *departures)
{
	Writer writer;
	Line line;
	ListCell *cell;

	if (departures == NIL)
		return;
	writer_begin_nested(&writer, queue, CMD_UPDATE,
						COLUMN_BIT(JOB_DUE_AT) | COLUMN_BIT(JOB_HAS_TURN));
	line_init(&line, queue);
	foreach(cell, departures)
		call_next(&line, lfirst(cell), &writer);
	line_close(&line);
	writer_end(&writer);
}
