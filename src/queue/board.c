/*
 * board.c
 *	  The marks in shared memory.
 *
 * The board is a set-associative cache with a slot for each lane in use, and one
 * for each queue's overview.  A slot can be taken for another purpose at any
 * moment, which costs one walk from the lane's start and nothing else.  The
 * README argues why.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "common/pg_prng.h"
#include "queue/board.h"
#include "queue/queue.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#define BOARD_NAME "pg_furrow queue marks"

/* With this many slots to a set, a board that is half full evicts next to nothing. */
#define SET_SLOTS 16

/* The slot that holds an overview instead of a mark. */
#define OVERVIEW_LANE ((Lane){0, -3})

/*
 * A slot remembers this many recalled positions, which the next publication puts back
 * into the mark one by one.  Any further ones lower its frontier instead, which is
 * safe but slower.
 */
#define MAX_RECALLED 4

/* A recall is cheap if it leaves this many spans to the claims that are in progress. */
#define SPARE_SPANS 2

typedef struct SlotKey
{
	BoardKey queue;
	Lane lane;
} SlotKey;

typedef struct Slot
{
	uint64 last_read;
	BoardStamp stamp;

	/* What has been announced and recalled since the mark was published. */
	Position lowest_arrival;
	Position recalled[MAX_RECALLED];
	int nrecalled;

	union
	{
		Mark mark;
		Overview overview;
	};
} Slot;

typedef struct SlotSet
{
	uint64 clock; /* gives out editions and ages, neither of which ever repeats */
	SlotKey keys[SET_SLOTS];
	Slot slots[SET_SLOTS];
} SlotSet;

int queue_marks = QUEUE_DEFAULT_MARKS;

/* NULL unless the library is preloaded. */
static SlotSet *sets;
static LWLockPadded *locks;

static int
count_sets(void)
{
	return (queue_marks + SET_SLOTS - 1) / SET_SLOTS;
}

void
board_shmem_request(void)
{
	RequestAddinShmemSpace(mul_size(count_sets(), sizeof(SlotSet)));
	RequestNamedLWLockTranche(BOARD_NAME, count_sets());
}

void
board_shmem_startup(void)
{
	Size size = mul_size(count_sets(), sizeof(SlotSet));
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	sets = ShmemInitStruct(BOARD_NAME, size, &found);
	if (!found)
		memset(sets, 0, size);
	locks = GetNamedLWLockTranche(BOARD_NAME);
	LWLockRelease(AddinShmemInitLock);
}

/* Is there a board?  Without the preload there is none. */
bool
board_exists(void)
{
	return sets != NULL;
}

/*
 * Returns the set in which a key's slot must be, locked exclusively.  A queue's
 * slices go to consecutive sets, so that they do not evict each other.
 */
static SlotSet *
lock_set(SlotKey key)
{
	uint32 start = hash_combine(murmurhash32(key.queue.database), murmurhash32(key.queue.filenode));
	uint32 number = (start + murmurhash32(key.lane.priority) + key.lane.slice) % count_sets();

	LWLockAcquire(&locks[number].lock, LW_EXCLUSIVE);
	return &sets[number];
}

static void
unlock_set(const SlotSet *set)
{
	LWLockRelease(&locks[set - sets].lock);
}

/* Returns the key's slot in a locked set, or NULL if it has none. */
static Slot *
find_slot(SlotSet *set, SlotKey key)
{
	for (int i = 0; i < SET_SLOTS; i++)
	{
		if (memcmp(&set->keys[i], &key, sizeof(key)) == 0)
			return &set->slots[i];
	}
	return NULL;
}

static Overview
new_overview(void)
{
	return (Overview){.turn = pg_prng_uint32(&pg_global_prng_state),
					  .counted_since = GetCurrentTimestamp()};
}

/*
 * Returns the key's slot in a locked set.  If it has none, evicts the least recently
 * read, and starts that afresh with a new edition.
 */
static Slot *
find_or_take_slot(SlotSet *set, SlotKey key)
{
	Slot *slot = find_slot(set, key);

	if (slot == NULL)
	{
		slot = &set->slots[0];
		for (int i = 1; i < SET_SLOTS; i++)
		{
			if (set->slots[i].last_read < slot->last_read)
				slot = &set->slots[i];
		}
		set->keys[slot - set->slots] = key;
		slot->stamp.edition = ++set->clock;
		slot->stamp.busy_until = DT_NOBEGIN;
		slot->lowest_arrival = POSITION_END;
		slot->nrecalled = 0;
		if (key.lane.slice == OVERVIEW_LANE.slice)
			slot->overview = new_overview();
		else
			mark_reset(&slot->mark);
	}
	slot->last_read = ++set->clock;
	return slot;
}

/*
 * Copies a lane's mark into *mark, and returns the stamp to pass to board_publish().
 * The board must exist.  Call this before reading the index for a new mark; see "Why
 * no job is stranded" in README.md.
 */
BoardStamp
board_read(BoardKey queue, Lane lane, Mark *mark)
{
	SlotKey key = {queue, lane};
	SlotSet *set = lock_set(key);
	Slot *slot = find_or_take_slot(set, key);
	BoardStamp stamp = slot->stamp;

	mark_copy(mark, &slot->mark);
	unlock_set(set);
	return stamp;
}

/*
 * Replaces a lane's mark, unless another has been published since "stamp" was read.
 * Entries that were announced meanwhile are added to it.  They do not prevent the
 * publication, or a busy sender could keep a mark from ever advancing.
 */
void
board_publish(BoardKey queue, Lane lane, BoardStamp stamp, const Mark *mark)
{
	SlotKey key = {queue, lane};
	SlotSet *set = lock_set(key);
	Slot *slot = find_slot(set, key);

	if (slot != NULL && slot->stamp.edition == stamp.edition)
	{
		mark_copy(&slot->mark, mark);
		if (slot->stamp.arrivals != stamp.arrivals)
		{
			mark_lower(&slot->mark, slot->lowest_arrival);
			for (int i = 0; i < slot->nrecalled; i++)
				mark_insert(&slot->mark, slot->recalled[i]);
		}
		slot->lowest_arrival = POSITION_END;
		slot->nrecalled = 0;
		slot->stamp.edition = ++set->clock;
	}
	unlock_set(set);
}

/*
 * Could board_recall() cover this position without making claims read other entries?
 * That is so if the mark's frontier has not passed it, or if the mark has spans to
 * spare.
 */
bool
board_can_recall_cheaply(BoardKey queue, Lane lane, Position position)
{
	if (!board_exists())
		return true;

	SlotKey key = {queue, lane};
	SlotSet *set = lock_set(key);
	Slot *slot = find_slot(set, key);
	bool is_cheap = slot == NULL || !position_precedes(position, slot->mark.frontier) ||
					slot->mark.nspans < MARK_SPANS - SPARE_SPANS;

	unlock_set(set);
	return is_cheap;
}

/* Advises other searches to try this lane last.  Nothing but speed depends on it. */
void
board_set_busy(BoardKey queue, Lane lane, TimestampTz until)
{
	SlotKey key = {queue, lane};
	SlotSet *set = lock_set(key);
	Slot *slot = find_slot(set, key);

	if (slot != NULL)
		slot->stamp.busy_until = until;
	unlock_set(set);
}

/*
 * Makes a lane's mark cover a position, and unless "alone" everything after it too.
 * It also records that for a publication in progress.  A lane without a slot needs
 * nothing.
 */
static void
cover(BoardKey queue, Lane lane, Position position, bool alone)
{
	SlotKey key = {queue, lane};
	SlotSet *set = lock_set(key);
	Slot *slot = find_slot(set, key);

	if (slot != NULL)
	{
		if (alone)
			mark_insert(&slot->mark, position);
		else
			mark_lower(&slot->mark, position);

		if (alone && slot->nrecalled < MAX_RECALLED)
			slot->recalled[slot->nrecalled++] = position;
		else if (position_precedes(position, slot->lowest_arrival))
			slot->lowest_arrival = position;
		slot->stamp.arrivals++;
	}
	unlock_set(set);
}

/* Adds a priority to those that claims search in this queue. */
static void
list_priority(BoardKey queue, int priority)
{
	SlotKey key = {queue, OVERVIEW_LANE};
	SlotSet *set = lock_set(key);
	Slot *slot = find_slot(set, key);

	if (slot != NULL)
		priorities_add(&slot->overview.priorities, priority);
	unlock_set(set);
}

static void
announce(BoardKey queue, Lane lane, Position position, bool alone)
{
	if (!board_exists())
		return;

	/* A search computes the summary from the lanes' marks, so the lane must be covered first. */
	cover(queue, lane, position, alone);
	if (lane.slice >= 0)
		cover(queue, SUMMARY_LANE(lane.priority), position, false);
	if (lane.priority != 0)
		list_priority(queue, lane.priority);
}

/*
 * Makes the lane's mark cover a new index entry.  Call it after inserting the entry,
 * and before its transaction commits.
 */
void
board_announce(BoardKey queue, Lane lane, Position position)
{
	announce(queue, lane, position, false);
}

/* Announces an old entry again, without having claims read all that lies after it. */
void
board_recall(BoardKey queue, Lane lane, Position position)
{
	announce(queue, lane, position, true);
}

/* Copies a queue's overview, and returns its edition.  Without a board, it is a new one. */
uint64
board_read_overview(BoardKey queue, bool take_turn, Overview *overview)
{
	if (!board_exists())
	{
		*overview = new_overview();
		return 0;
	}

	SlotKey key = {queue, OVERVIEW_LANE};
	SlotSet *set = lock_set(key);
	Slot *slot = find_or_take_slot(set, key);
	uint64 edition = slot->stamp.edition;

	*overview = slot->overview;
	if (take_turn)
		slot->overview.turn++;
	unlock_set(set);
	return edition;
}

/*
 * Adds the priorities that the caller has found in the index, after it read this
 * edition of the queue's overview.  The list is then known to be complete.  Does
 * nothing if the slot has been evicted since.
 */
void
board_complete_overview(BoardKey queue, uint64 edition, const PrioritySet *found)
{
	SlotKey key = {queue, OVERVIEW_LANE};
	SlotSet *set = lock_set(key);
	Slot *slot = find_slot(set, key);

	if (slot != NULL && slot->stamp.edition == edition)
	{
		for (int i = 0; i < PRIORITY_WORDS; i++)
			slot->overview.priorities.words[i] |= found->words[i];
		slot->overview.is_complete = true;
	}
	unlock_set(set);
}

/*
 * Adds to a count of furrow.queue_metrics.  As in pg_stat_all_tables, a rollback does
 * not undo it.
 */
void
board_count(BoardKey queue, JobEvent event, int jobs)
{
	if (!board_exists() || jobs == 0)
		return;

	SlotKey key = {queue, OVERVIEW_LANE};
	SlotSet *set = lock_set(key);

	find_or_take_slot(set, key)->overview.counts[event] += jobs;
	unlock_set(set);
}
