/*
 * search.c
 *	  Finds the jobs that could be claimed, and keeps the marks up to date.
 *
 * A search takes the priorities from the highest down.  For each it goes once
 * round the slices, from the one whose turn it is.  In each of these lanes it
 * walks only where the mark says that there may be something, and draws up a
 * new mark from what it finds.  A lane in which another search is on a long
 * walk is left for last.
 */
#include "postgres.h"

#include "queue/search.h"
#include "queue/waiters.h"
#include "utils/timestamp.h"

/*
 * A search publishes its progress in a lane after it has passed this many entries
 * that the mark can drop, and then at twice as many each time.  See search_lane().
 */
#define FIRST_STRIDE 1024

/*
 * If this many jobs that wait for their key lie between two that a claim takes, those
 * two get separate spans.  A span over both would make later claims read all the
 * waiting jobs again.
 */
#define LARGE_BACKLOG 256

/*
 * How long a lane counts as busy after each pass of a long walk.  The flag has to
 * lapse by itself, since a search that is cancelled cannot clear it.
 */
#define BUSY_TIME USECS_PER_SEC

/*
 * Called when we meet due jobs that we cannot take now.  Another transaction may release
 * them without waking anyone, so a waiter has to look again soon.
 */
static void
look_again_soon(Search *search)
{
	search->look_again = Min(search->look_again, search->now + WAITERS_RECHECK);
}

/*
 * Offers the job at the cursor if it could be claimed.  The new mark keeps the
 * entry, unless it is finished or someone is bound to announce it again.
 */
static void
visit_entry(Search *search, Mark *mark)
{
	Cursor *cursor = &search->cursor;
	TupleTableSlot *job = cursor->entries.row;
	Verdict verdict = cursor_judge(cursor, search->snapshot);
	Span span = {.first = cursor->position, .last = cursor->position};
	TransactionId blocker = InvalidTransactionId;
	Turn turn = TURN_UNSURE;

	if (verdict.visible)
		turn = search->ignores_order
				   ? TURN_NOW
				   : line_turn(&search->line, job, verdict.fate, search->snapshot, &blocker);

	if (verdict.fate == FATE_FINISHED || (verdict.fate == FATE_PRESENT && turn == TURN_LATER))
	{
		search->stride--;
		search->backlog += verdict.fate == FATE_PRESENT;
		return;
	}
	if (turn == TURN_NOW && search->offer(search, job))
	{
		span.writer = GetCurrentFullTransactionId();
		span.leaving = true;
		span.is_apart = search->backlog >= LARGE_BACKLOG;
		search->backlog = 0;
		mark_append(mark, span);
		return;
	}

	if (verdict.fate != FATE_PRESENT)
	{
		span.writer = fate_widen(verdict.writer);
		span.leaving = verdict.fate == FATE_LEAVING;
	}
	else if (TransactionIdIsValid(blocker))
		span.writer = fate_widen(blocker);
	look_again_soon(search);
	mark_append(mark, span);
}

/* Should the search go on to this position?  If it is not due yet, notes when to look again. */
static bool
wants(Search *search, Position position)
{
	if (position.due > search->now)
	{
		search->look_again = Min(search->look_again, position.due);
		return false;
	}
	return !search->is_done && !search->is_done_with_lane && search->stride > 0;
}

/*
 * Visits the entries between *first and "last", for as long as wants() says so.
 * Returns true if it stopped early, and then moves *first to where it stopped.
 */
static bool
walk(Search *search, Position *first, Position last, Mark *mark)
{
	Cursor *cursor = &search->cursor;

	if (!wants(search, *first))
		return true;

	for (cursor_seek(cursor, *first); !cursor->at_end && !position_precedes(last, cursor->position);
		 cursor_next(cursor))
	{
		if (!wants(search, cursor->position))
		{
			*first = cursor->position;
			return true;
		}
		visit_entry(search, mark);
	}
	return false;
}

/* The SpanVisitor of a search. */
static bool
visit_span(void *arg, Span *span, Mark *new)
{
	Search *search = arg;
	bool has_more = walk(search, &span->first, span->last, new);

	/* A job that was recalled can be anywhere in its key's backlog. */
	if (search->queue->options.ordered && !FullTransactionIdIsValid(span->writer))
		search->backlog = LARGE_BACKLOG;
	return has_more;
}

/* Does board_read(), or without marks returns one that covers the whole lane. */
static BoardStamp
read_mark(const Search *search, Lane lane, Mark *mark)
{
	if (search->use_marks)
		return board_read(search->queue->key, lane, mark);
	mark_reset(mark);
	return (BoardStamp){.busy_until = DT_NOBEGIN};
}

/*
 * Visits the entries that the mark "old" covers, and publishes a new mark from what
 * it finds.  Returns the lowest position that the new one covers.
 */
static Position
pass_over_lane(Search *search, Lane lane, const Mark *old, BoardStamp stamp)
{
	Mark new;

	/* What we saw before we read the mark may be out of date. */
	cursor_enter(&search->cursor, lane);
	line_forget(&search->line);

	search->backlog = 0;
	if (fate_walk_mark(old, &new, search->snapshot, visit_span, search))
		look_again_soon(search);

	/* Unless the cursor came here, there is nothing new to say. */
	if (search->use_marks && search->cursor.has_sought)
		board_publish(search->queue->key, lane, stamp, &new);
	return mark_lowest(&new);
}

/*
 * Searches one lane, and lowers "summary" to cover what is left in it.  With
 * "skip_if_busy", it does nothing and returns false if another search is on a long
 * walk there, whose steps we would only repeat.
 *
 * A long walk is made in several passes, so that not all of it is lost if the
 * statement is cancelled.  The stride doubles because a pass has to start afresh if
 * the mark is evicted.
 */
static bool
search_lane(Search *search, Lane lane, bool skip_if_busy, Mark *summary)
{
	int64 first_stride = search->use_marks ? FIRST_STRIDE : PG_INT64_MAX;
	int64 stride = first_stride;
	Mark mark;
	BoardStamp stamp = read_mark(search, lane, &mark);
	Position lowest;

	if (skip_if_busy && stamp.busy_until > search->now)
		return false;

	search->is_done_with_lane = false;
	for (;; stride *= 2)
	{
		search->stride = stride;
		lowest = pass_over_lane(search, lane, &mark, stamp);
		if (search->stride > 0)
			break;
		board_set_busy(search->queue->key, lane, GetCurrentTimestamp() + BUSY_TIME);
		stamp = read_mark(search, lane, &mark);
	}
	if (stride > first_stride)
		board_set_busy(search->queue->key, lane, DT_NOBEGIN);
	mark_lower(summary, lowest);
	return true;
}

/*
 * Searches the lanes of one priority, from "first_slice" round.  The priority's
 * summary mark tells if none has a due job, so that an idle priority costs one look
 * at the board.
 */
static void
search_priority(Search *search, int priority, int first_slice)
{
	int slices = search->queue->options.slices;
	Mark summary;
	BoardStamp stamp = read_mark(search, SUMMARY_LANE(priority), &summary);

	if (summary.frontier.due > search->now)
	{
		search->look_again = Min(search->look_again, summary.frontier.due);
		return;
	}

	int16 busy[QUEUE_MAX_SLICES];
	int nbusy = 0;

	summary.frontier = POSITION_END;
	for (int i = 0; i < slices && !search->is_done; i++)
	{
		Lane lane = {(int16) priority, (int16) ((first_slice + i) % slices)};

		if (!search_lane(search, lane, true, &summary))
			busy[nbusy++] = lane.slice;
	}
	for (int i = 0; i < nbusy && !search->is_done; i++)
		search_lane(search, (Lane){(int16) priority, busy[i]}, false, &summary);

	if (search->use_marks && !search->is_done)
		board_publish(search->queue->key, SUMMARY_LANE(priority), stamp, &summary);
}

/*
 * Calls search->offer for each job that could be claimed, in the order of claiming,
 * until that sets search->is_done or there are no more.  It updates the marks as it
 * goes.
 */
void
search_queue(Search *search)
{
	const Queue *queue = search->queue;
	Overview overview;
	int priority;

	search->look_again = DT_NOEND;
	search->use_marks = queue_has_marks(queue);
	cursor_init(&search->cursor, queue);
	line_init(&search->line, queue);

	uint64 edition = board_read_overview(queue->key, search->takes_turn, &overview);

	if (queue->options.format > 1 && !(search->use_marks && overview.is_complete))
	{
		cursor_find_priorities(queue, &overview.priorities);
		if (search->use_marks)
			board_complete_overview(queue->key, edition, &overview.priorities);
	}
	priorities_add(&overview.priorities, 0);

	while (!search->is_done && priorities_take_highest(&overview.priorities, &priority))
		search_priority(search, priority, (int) (overview.turn % queue->options.slices));

	line_close(&search->line);
	cursor_close(&search->cursor);
}
