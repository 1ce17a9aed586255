/*
 * unique.c
 *	  Looks for another live row with the key that is being inserted.
 */
#include "postgres.h"

#include "index/directory.h"
#include "index/unique.h"
#include "index/wal.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/predicate.h"
#include "utils/snapmgr.h"

/*
 * A row version that has turned out to have another key than ours.  Its xmin tells it
 * from a later row with the same TID.
 */
typedef struct Stranger
{
	ItemPointerData tid;
	TransactionId xmin;
} Stranger;

/* A live or undecided row that has, or may have, our key.  The reader is on it. */
typedef struct Rival
{
	Stranger row;
	bool key_known;
	TransactionId wait_for;
	uint32 speculative_token;
} Rival;

/* Must this key be unique?  Not if it has a null, unless the index has NULLS NOT DISTINCT. */
bool
unique_applies(const IndexState *state, const bool *isnull)
{
	for (int i = 0; i < state->nhashed + state->nsorted; i++)
	{
		if (isnull[i] && !state->index->rd_index->indnullsnotdistinct)
			return false;
	}
	return true;
}

/* Are the hashed columns of two keys equal?  Two nulls count as equal here. */
bool
unique_keys_equal(const IndexState *state, const Datum *a, const bool *a_isnull, const Datum *b,
				  const bool *b_isnull)
{
	for (int i = 0; i < state->nhashed; i++)
	{
		if (a_isnull[i] != b_isnull[i] ||
			(!a_isnull[i] &&
			 DatumGetInt32(FunctionCall2Coll(state->compare[i], state->index->rd_indcollation[i],
											 a[i], b[i])) != 0))
			return false;
	}
	return true;
}

static bool
is_stranger(const UniqueCheck *check, Stranger *row)
{
	ListCell *cell;

	foreach(cell, check->strangers)
	{
		Stranger *known = lfirst(cell);

		if (ItemPointerEquals(&known->tid, &row->tid) && known->xmin == row->xmin)
			return true;
	}
	return false;
}

/*
 * Tests an entry that equals ours in its hash and sorted columns.  Returns true, and
 * fills in *rival, if its row is live or undecided and has or may have our key.  The
 * leaf must be locked exclusively, since we mark the entry if its row is dead to
 * everyone.
 */
static bool
is_rival(UniqueCheck *check, Buffer leaf, uint16 slot, Rival *rival)
{
	IndexState *state = check->state;
	NodePage *node = buffer_node(leaf);
	NodeItem entry = node_item(state, node, &node->slots[slot]);
	ItemPointerData ours = check->position->tid;

	if (entry.dead || ItemPointerEquals(&entry.tuple->t_tid, &ours))
		return false;

	rival->key_known = entry_has_key(entry.tuple);
	if (rival->key_known)
	{
		Datum values[INDEX_MAX_KEYS];
		bool isnull[INDEX_MAX_KEYS];

		index_deform_tuple(entry.tuple, RelationGetDescr(state->index), values, isnull);
		if (!unique_keys_equal(state, values, isnull, check->values, check->isnull))
			return false;
	}

	SnapshotData dirty;
	bool all_dead = false;
	bool isnull;

	check->met_key = true;
	InitDirtySnapshot(dirty);
	if (check->reader == NULL)
		check->reader = rows_begin(check->table, state->index);
	if (!rows_fetch(check->reader, entry.tuple->t_tid, &dirty, &all_dead))
	{
		if (all_dead)
			wal_mark_dead(state->index, leaf, &slot, 1);
		return false;
	}

	rival->row.tid = check->reader->slot->tts_tid;
	rival->row.xmin = DatumGetTransactionId(
		slot_getsysattr(check->reader->slot, MinTransactionIdAttributeNumber, &isnull));
	rival->wait_for = TransactionIdIsValid(dirty.xmin) ? dirty.xmin : dirty.xmax;
	rival->speculative_token = dirty.speculativeToken;
	return rival->key_known || !is_stranger(check, &rival->row);
}

/* Does is_rival() for a leaf's entries between "first" and "last", until one is a rival. */
static bool
find_rival(UniqueCheck *check, Buffer leaf, const Position *first, const Position *last,
		   Rival *rival)
{
	IndexState *state = check->state;
	NodePage *node = buffer_node(leaf);

	for (int i = node_count_before(state, node, first, false);
		 i < node->nsorted && position_compare(state, last, node, &node->slots[i]) > 0; i++)
	{
		if (is_rival(check, leaf, i, rival))
			return true;
	}
	for (int i = node->nsorted; i < node_nslots(node); i++)
	{
		const Slot *slot = &node->slots[i];

		if (slot_hash(slot) == first->hash && position_compare(state, first, node, slot) < 0 &&
			position_compare(state, last, node, slot) > 0 && is_rival(check, leaf, i, rival))
			return true;
	}
	return false;
}

/*
 * Deals with a rival: compares its key if that is not known yet, and then waits for
 * its transaction or raises a unique violation.  The caller must hold no buffer lock.
 * If this returns without setting check->settled, the search must start again.
 */
static void
face_rival(UniqueCheck *check, Rival *rival, BlockNumber leaf)
{
	Relation index = check->state->index;
	RowReader *reader = check->reader;

	/* An undecided upsert can lose its TOAST at any moment, so it counts as equal until decided. */
	if (!rival->key_known && rival->speculative_token == 0)
	{
		rows_compute_values(reader);
		if (!unique_keys_equal(check->state, reader->values, reader->isnull, check->values,
							   check->isnull))
		{
			check->strangers = lappend(
				check->strangers, memcpy(palloc(sizeof(Stranger)), &rival->row, sizeof(Stranger)));
			return;
		}
	}

	if (check->mode == UNIQUE_CHECK_PARTIAL)
		check->settled = check->maybe_duplicate = true;
	else if (TransactionIdIsValid(rival->wait_for))
	{
		/* A pin would hold up VACUUM for as long as we wait. */
		rows_end(reader);
		check->reader = NULL;
		if (rival->speculative_token != 0)
			SpeculativeInsertionWait(rival->wait_for, rival->speculative_token);
		else
			XactLockTableWait(rival->wait_for, check->table, &rival->row.tid,
							  XLTW_InsertIndexUnique);
	}
	else if (!rows_fetch(reader, check->position->tid, SnapshotSelf, NULL))
		check->settled = true; /* a concurrent build is adding a row that has since been deleted */
	else
	{
		char *key = BuildIndexValueDescription(index, check->values, check->isnull);

		/* Where this is also a serialization failure, that is the error to retry on. */
		CheckForSerializableConflictIn(index, NULL, leaf);
		ereport(ERROR, (errcode(ERRCODE_UNIQUE_VIOLATION),
						errmsg("duplicate key value violates unique constraint \"%s\"",
							   RelationGetRelationName(index)),
						key != NULL ? errdetail("Key %s already exists.", key) : 0,
						errtableconstraint(check->table, RelationGetRelationName(index))));
	}
}

/*
 * Checks that no other live row has the new entry's key, and returns the leaf for the
 * entry, locked exclusively.  It may wait for other transactions, so the caller must
 * hold no buffer lock.  A caller that unlocks the leaf without inserting must call
 * again.  See "Uniqueness" in README.md.
 */
Buffer
unique_lock_leaf(UniqueCheck *check)
{
	IndexState *state = check->state;
	Position first = *check->position;
	Position last = *check->position;

	first.tie = TIE_BEFORE;
	last.tie = TIE_AFTER;

	while (!check->settled)
	{
		Buffer gate = directory_find_leaf(state, &first, false, BUFFER_LOCK_EXCLUSIVE);
		BlockNumber gate_block = BufferGetBlockNumber(gate);
		Buffer target = InvalidBuffer;
		Rival rival;
		bool found = false;

		/*
		 * Walk right over the key's leaves.  We keep the locks on the first, the "gate", and
		 * on the one for our entry, the "target", and of the others only on the latest.
		 */
		for (Buffer leaf = gate; BufferIsValid(leaf);)
		{
			NodePage *node = buffer_node(leaf);
			Buffer next = InvalidBuffer;

			found = find_rival(check, leaf, &first, &last, &rival);
			if (!found && node_owns(state, node, check->position, false))
				target = leaf;
			if (!found && !node_owns(state, node, &last, false))
			{
				if (node->right == gate_block || !node_has_high(node) ||
					(BufferIsValid(target) && node->right == BufferGetBlockNumber(target)))
					page_damaged(state->index, gate_block, "its leaves are linked in a circle");
				next = directory_lock_right(state, leaf, BUFFER_LOCK_EXCLUSIVE);
			}
			if (leaf != gate && leaf != target)
				UnlockReleaseBuffer(leaf);
			leaf = next;
		}

		/* The next insert of this key will have to lock the target too, so we can free the gate. */
		if (gate != target)
			UnlockReleaseBuffer(gate);
		if (!found && BufferIsValid(target))
			return target;
		if (!found)
			page_damaged(state->index, gate_block, "its leaves leave a gap");
		if (BufferIsValid(target))
			UnlockReleaseBuffer(target);

		face_rival(check, &rival, gate_block);
		CHECK_FOR_INTERRUPTS();
	}
	return directory_find_leaf(state, check->position, false, BUFFER_LOCK_EXCLUSIVE);
}
