/*
 * steps.c
 *	  Takes a conversion from its start to the swap.
 *
 *	  step                                         clients wait
 *	  1. make the empty copy
 *	  2. start the trigger, which logs keys        writers, briefly
 *	  3. copy the slices, catch up, build indexes
 *	  4. catch up, and verify the whole copy
 *	  5. apply the last of the log; mirror         writers, briefly
 *	  6. wait for snapshots from before step 5
 *	  7. swap, if the log is still empty           everyone, briefly
 *
 * Steps 5 and 6 are for old snapshots.  A transaction may take its snapshot before
 * the swap and first touch the table after it, and everyone who queues behind the
 * swap's lock does just that.  It then reads the copy as of that snapshot.  From
 * step 5 on, each write reaches both tables in one transaction, so it finds there
 * exactly the rows that it would have found in the old table.
 *
 * Each step that returns false has found the table altered.
 */
#include "postgres_fe.h"

#include "convert/copy_indexes.h"
#include "convert/empty_copy.h"
#include "convert/obstacles.h"
#include "convert/replace.h"
#include "convert/slices.h"
#include "convert/steps.h"
#include "shared/catch_up.h"
#include "shared/definition.h"
#include "shared/horizon.h"
#include "shared/locks.h"
#include "shared/options.h"
#include "shared/report.h"

#define SERIALIZABLE_PAUSE_MICROSECONDS 200000

/* The OID of the last copy that this process has verified. */
static char *verified_copy;

/* Step 1, in the caller's transaction.  It fails if anything is in the way. */
void
steps_begin(Db *db, Conversion *conversion)
{
	db_use_portable_formats(db);
	obstacles_refuse(db, conversion);
	obstacles_warn_of_functions(db, conversion);
	db_do(db, "LOCK TABLE %s IN ACCESS SHARE MODE", conversion->table->name);

	/* Some DDL gets past that lock.  The fingerprint comes first, so it will be noticed. */
	conversion_create(db, conversion);
	empty_copy_create(db, conversion);
	copy_indexes_rehearse(db, conversion);
}

/* Begins a transaction with writers locked out.  Returns NULL if the table has been altered. */
static Db *
lock_out_writers(const Conversion *conversion)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	locks_take(db,
			   conversion->phase == PHASE_CREATED ? psprintf("{%s}", conversion->table->oid)
												  : capture_tables(db, conversion->prefix),
			   LOCK_OUT_WRITERS);
	if (conversion_is_current(db, conversion))
		return db;
	db_rollback(db);
	return NULL;
}

/* Step 2, or the way back from step 5. */
static bool
start_logging(Conversion *conversion, const Capture *capture)
{
	Db *db = lock_out_writers(conversion);

	if (db == NULL)
		return false;
	if (conversion->phase == PHASE_CREATED)
	{
		capture_start(db, capture, conversion->table->owner);
		slices_plan(db, conversion);
	}
	else
		capture_stop_mirroring(db, capture);
	conversion_advance(db, conversion, PHASE_LOGGING);
	db_commit(db);
	return true;
}

/* Applies the log once.  Returns as catch_up(), which is also the answer to DDL. */
static int64
apply_log(const Conversion *conversion, const Capture *capture, bool has_indexes)
{
	Db *db = conversion_open_to_read(conversion, ONE_SNAPSHOT);

	if (db == NULL)
		return CATCH_UP_LOST;

	int64 entries = catch_up(&(Copying){capture, db, db, conversion->copy, has_indexes});

	db_commit(db);
	return entries;
}

static bool
apply_log_until_close(const Conversion *conversion, const Capture *capture)
{
	for (int64 before = PG_INT64_MAX;;)
	{
		int64 entries = apply_log(conversion, capture, true);

		if (entries == CATCH_UP_LOST || catch_up_is_close(entries, before))
			return entries != CATCH_UP_LOST;
		say("caught up with " INT64_FORMAT " changes", entries);
		before = entries;
	}
}

/* A copy that differs is of no use to a later run either. */
static bool
give_up_on_copy(Conversion *conversion)
{
	Db *db = conversion_open_to_read(conversion, READ_WRITE);

	if (db == NULL)
		return false;
	db_commit(db);
	conversion_remove(conversion);
	fail(EXIT_SERVER,
		 "the copy of %s differs from the table, and has been dropped; the table is unchanged" HINT
		 "Something has written to the copy or to its log, or past the table's triggers.",
		 conversion->table->name);
}

/* Step 4.  It need not be repeated when a later step is. */
static bool
verify(Conversion *conversion, const Capture *capture)
{
	Db *db = conversion_open_to_read(conversion, ONE_SNAPSHOT);

	if (db == NULL)
		return false;

	Copying copying = {capture, db, db, conversion->copy, true};
	char *copy = db_value(db, "SELECT $1::regclass::oid", PARAMS(conversion->copy));
	bool is_whole = catch_up(&copying) != CATCH_UP_LOST;
	int64 rows;

	if (is_whole && (verified_copy == NULL || strcmp(verified_copy, copy) != 0))
	{
		if (!catch_up_verify(&copying, &rows))
		{
			db_rollback(db);
			return give_up_on_copy(conversion);
		}
		say("verified " INT64_FORMAT " rows", rows);
		verified_copy = copy;
	}
	db_commit(db);
	return is_whole;
}

/* Step 5, unless the log has grown past "most" entries while we waited for the lock. */
static Outcome
try_to_mirror(Conversion *conversion, const Capture *capture, int64 most, int failures)
{
	Db *db = lock_out_writers(conversion);
	Outcome outcome = OUTCOME_DONE;

	if (db == NULL)
		return OUTCOME_ALTERED;
	if (capture_log_exceeds(db, capture, most))
		outcome = OUTCOME_AGAIN;
	else if (catch_up(&(Copying){capture, db, db, conversion->copy, true}) == CATCH_UP_LOST)
		outcome = OUTCOME_ALTERED;
	else
	{
		capture_mirror_to(db, capture, conversion->copy, failures);
		conversion_advance(db, conversion, PHASE_MIRRORING);
	}
	db_commit(db);
	return outcome;
}

/* If every transaction writes many rows, the log is never short, so the limit gives way. */
static bool
start_mirroring(Conversion *conversion, const Capture *capture, int failures)
{
	Outcome outcome = OUTCOME_AGAIN;

	for (int64 most = CATCH_UP_UNDER_LOCK; outcome == OUTCOME_AGAIN; most *= 2)
		outcome = apply_log_until_close(conversion, capture)
					  ? try_to_mirror(conversion, capture, most, failures)
					  : OUTCOME_ALTERED;
	return outcome == OUTCOME_DONE;
}

/*
 * The predicate locks of a serializable transaction outlast it, as long as any
 * transaction that overlapped with it runs.  They would go with the old table, and
 * that transaction could then commit an anomaly.
 */
static bool
has_predicate_locks(Db *db, const Table *table)
{
	return db_has_row(
		db,
		"SELECT FROM pg_locks LEFT JOIN pg_index ON indexrelid = relation "
		"WHERE mode = 'SIReadLock' AND coalesce(indrelid, relation) = ANY " FAMILY
		"    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
		PARAMS(table->oid));
}

static Db *
lock_out_everyone(const Conversion *conversion)
{
	for (int tries = 0;; tries++)
	{
		Db *db = db_open(&coordinator, READ_WRITE);

		locks_take(db, replace_relations_to_lock(db, conversion), LOCK_OUT_EVERYONE);
		if (!has_predicate_locks(db, conversion->table))
			return db;
		db_rollback(db);
		if (tries == 0)
			warn("waiting for a moment at which no serializable transaction depends on %s",
				 conversion->table->name);
		pg_usleep(SERIALIZABLE_PAUSE_MICROSECONDS);
	}
}

/* Steps 6 and 7. */
static Outcome
swap(Conversion *conversion, const Capture *capture)
{
	Horizon horizon = horizon_mark(conversion->prefix, conversion->table->owner);

	while (!horizon_has_passed(&horizon))
		continue;

	Db *db = lock_out_everyone(conversion);
	Outcome outcome = OUTCOME_DONE;

	if (!conversion_is_current(db, conversion))
		outcome = OUTCOME_ALTERED;
	else if (capture_log_exceeds(db, capture, 0))
		outcome = OUTCOME_AGAIN;
	else
	{
		obstacles_refuse(db, conversion);
		capture_drop(db, conversion->prefix);
		replace_table(db, conversion);
		conversion_advance(db, conversion, PHASE_SWAPPED);
	}
	db_commit(db);
	return outcome;
}

/* Steps 2 to 4. */
static bool
fill_copy(Conversion *conversion, const Capture *capture)
{
	return (conversion->phase == PHASE_LOGGING || start_logging(conversion, capture)) &&
		   slices_copy(conversion, capture) &&
		   apply_log(conversion, capture, false) != CATCH_UP_LOST &&
		   copy_indexes_build(conversion, capture) && verify(conversion, capture);
}

/* Goes on from any phase before the swap.  Returns false if the table has been altered. */
bool
steps_reach_swap(Conversion *conversion)
{
	const Table *table = conversion->table;
	Db *db = conversion_open_to_read(conversion, READ_WRITE);

	if (db == NULL)
		return false;

	Capture capture =
		capture_describe(db, table->name, conversion->prefix,
						 conversion->layout.tablets > 0 ? conversion->layout.key
														: definition_partition_key(db, table->oid));

	db_commit(db);
	if (!capture.is_indexed)
		warn("%s has no unique key, so writers may wait for a scan of it", table->name);
	if (!fill_copy(conversion, &capture))
		return false;
	for (int failures = 0; start_mirroring(conversion, &capture, failures); failures++)
	{
		Outcome outcome = swap(conversion, &capture);

		if (outcome != OUTCOME_AGAIN)
			return outcome == OUTCOME_DONE;
		if (!start_logging(conversion, &capture))
			break;
		if (failures >= options.retries)
			fail(
				EXIT_SERVER,
				"some writes to %s cannot be repeated in the copy as they are made" HINT
				"The server's log says why. Run the same command again to go on, or give up with --undo.",
				table->name);
		warn("retrying the swap: a write could not be repeated in the copy");
	}
	return false;
}
