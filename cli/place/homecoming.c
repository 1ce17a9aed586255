/*
 * homecoming.c
 *	  Ends the move of a tablet that comes back to the coordinator.
 *
 * After the swap, any transaction here may read the copy under an older snapshot.  So
 * a trigger on the foreign table mirrors the writes to the copy, and the swap waits
 * until every snapshot from before that has ended.  The trigger's own log only shows
 * that it has failed.  The node's log is what makes the copy whole.
 */
#include "postgres_fe.h"

#include "place/homecoming.h"
#include "shared/catch_up.h"
#include "shared/definition.h"
#include "shared/horizon.h"
#include "shared/options.h"
#include "shared/report.h"

/*
 * The node goes on logging all writes.  Those that come through the coordinator are
 * mirrored too.
 */
static bool
start_mirroring(Move *move, Capture *mirror, int failures)
{
	if (!transfer_catch_up_and_lock(move, LOCK_OUT_WRITERS))
		return false;

	bool is_current = transfer_apply_rest(move);

	if (is_current)
	{
		*mirror = capture_describe(move->db, move->new.name, move->local_prefix, move->key);
		mirror->source = move->new.tablet->name;
		capture_start(move->db, mirror, move->table->owner);
		capture_mirror_to(move->db, mirror, move->new.name, failures);
		move->table_fingerprint = definition_fingerprint(move->db, move->table->oid);
	}
	transfer_unlock(move, is_current ? db_commit : db_rollback);
	return is_current;
}

/* While writes are mirrored, the node's log can be applied only under a lock, so keep it short. */
static bool
keep_log_short(Move *move)
{
	Db *from = db_open(move->old_node, READ_ONLY);
	bool is_long = capture_log_exceeds(from, &move->capture, CATCH_UP_UNDER_LOCK);

	db_commit(from);
	if (!is_long)
		return true;
	transfer_lock(move, false, LOCK_OUT_WRITERS);

	bool is_current = transfer_apply_rest(move);

	transfer_unlock(move, is_current ? db_commit : db_rollback);
	return is_current;
}

/* If a write could not be mirrored, this stops the mirroring instead. */
static Outcome
swap_when_snapshots_have_ended(Move *move, const Capture *mirror)
{
	Horizon horizon = horizon_mark(move->local_prefix, move->table->owner);

	while (!horizon_has_passed(&horizon))
	{
		if (!keep_log_short(move))
			return OUTCOME_ALTERED;
	}
	transfer_lock(move, false, LOCK_OUT_EVERYONE);
	if (!transfer_apply_rest(move))
	{
		transfer_unlock(move, db_rollback);
		return OUTCOME_ALTERED;
	}
	if (capture_log_exceeds(move->db, mirror, 0))
	{
		capture_drop(move->db, move->local_prefix);
		move->table_fingerprint = definition_fingerprint(move->db, move->table->oid);
		transfer_unlock(move, db_commit);
		return OUTCOME_AGAIN;
	}
	transfer_swap(move);
	return OUTCOME_DONE;
}

/* From step 5 on.  Returns false if the table has been altered. */
bool
homecoming_finish(Move *move)
{
	Capture mirror;

	for (int failures = 0; start_mirroring(move, &mirror, failures); failures++)
	{
		Outcome outcome = swap_when_snapshots_have_ended(move, &mirror);

		if (outcome != OUTCOME_AGAIN)
			return outcome == OUTCOME_DONE;
		if (failures >= options.retries)
			fail(EXIT_SERVER,
				 "some writes to %s cannot be repeated in the copy as they are made" HINT
				 "The server's log says why. Run the same command again, or clean up with --undo.",
				 move->new.tablet->name);
		warn("retrying the swap: a write could not be repeated in the copy");
	}
	return false;
}
