/*
 * board.c
 *	  The marks in shared memory.
 *
 * The board is a set-associative cache with a slot for each slice in use.  A
 * slot can be taken for another slice at any moment, which costs one walk from
 * the slice's start and nothing else.  The README argues why.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "common/pg_prng.h"
#include "queue/board.h"
#include "queue/queue.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#define BOARD_NAME "pg_furrow queue marks"

/* With this many slots to a set, a board that is half full evicts next to nothing. */
#define SET_SLOTS 16

typedef struct SlotKey
{
	BoardKey queue;
	int32 slice;
} SlotKey;

typedef struct Slot
{
	uint64 last_read;
	BoardStamp stamp;
	Position lowest_arrival; /* since the mark was published */
	uint32 turn;			 /* in slice 0 only: counts the queue's claims */
	Mark mark;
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
queue_shmem_request(void)
{
	RequestAddinShmemSpace(mul_size(count_sets(), sizeof(SlotSet)));
	RequestNamedLWLockTranche(BOARD_NAME, count_sets());
}

void
queue_shmem_startup(void)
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

bool
board_exists(void)
{
	return sets != NULL;
}

/* A queue's slices go to consecutive sets, so that they do not evict each other. */
static SlotSet *
lock_set(SlotKey key)
{
	uint32 start = hash_combine(murmurhash32(key.queue.database), murmurhash32(key.queue.filenode));
	uint32 number = (start + key.slice) % count_sets();

	LWLockAcquire(&locks[number].lock, LW_EXCLUSIVE);
	return &sets[number];
}

static void
unlock_set(const SlotSet *set)
{
	LWLockRelease(&locks[set - sets].lock);
}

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
		slot->lowest_arrival = POSITION_END;
		slot->turn = pg_prng_uint32(&pg_global_prng_state);
		mark_reset(&slot->mark);
	}
	slot->last_read = ++set->clock;
	return slot;
}

/* A number that rises by one with each claim on the queue, as long as the board keeps it. */
uint32
board_next_turn(BoardKey queue)
{
	if (!board_exists())
		return pg_prng_uint32(&pg_global_prng_state);

	SlotKey key = {queue, 0};
	SlotSet *set = lock_set(key);
	uint32 turn = find_or_take_slot(set, key)->turn++;

	unlock_set(set);
	return turn;
}

/* Must come before the look at the index on which a new mark is to rest. */
BoardStamp
board_read(BoardKey queue, int slice, Mark *mark)
{
	SlotKey key = {queue, slice};
	SlotSet *set = lock_set(key);
	Slot *slot = find_or_take_slot(set, key);
	BoardStamp stamp = slot->stamp;

	mark_copy(mark, &slot->mark);
	unlock_set(set);
	return stamp;
}

/*
 * Of the claims that read one edition, the first to finish publishes the next.
 * Arrivals do not stop it, or a busy sender could keep a mark still for ever.
 */
void
board_publish(BoardKey queue, int slice, BoardStamp stamp, const Mark *mark)
{
	SlotKey key = {queue, slice};
	SlotSet *set = lock_set(key);
	Slot *slot = find_slot(set, key);

	if (slot != NULL && slot->stamp.edition == stamp.edition)
	{
		mark_copy(&slot->mark, mark);
		if (slot->stamp.arrivals != stamp.arrivals)
			mark_lower(&slot->mark, slot->lowest_arrival);
		slot->lowest_arrival = POSITION_END;
		slot->stamp.edition = ++set->clock;
	}
	unlock_set(set);
}

/* Must come after the insertion of the index entry, and before its transaction commits. */
void
board_announce(BoardKey queue, int slice, Position position)
{
	if (!board_exists())
		return;

	SlotKey key = {queue, slice};
	SlotSet *set = lock_set(key);
	Slot *slot = find_slot(set, key);

	if (slot != NULL)
	{
		mark_lower(&slot->mark, position);
		if (position_precedes(position, slot->lowest_arrival))
			slot->lowest_arrival = position;
		slot->stamp.arrivals++;
	}
	unlock_set(set);
}
