/*
 * mark.c
 *	  Arithmetic on marks.  Nothing here locks or reads anything.
 *
 *		. . . [a a] . . . . . . . [b] . . |c c c c . c . . c
 *			  span                span    frontier
 *
 * Dots are finished entries.  A frontier alone would be held back by "a", the
 * jobs of a long transaction, and every claim would walk over the dots after
 * them.  So the frontier moves on, and leaves a span behind to come back to.
 */
#include "postgres.h"

#include "queue/mark.h"

/* Makes a mark cover its whole lane, which is always true, and is what no mark at all means. */
void
mark_reset(Mark *mark)
{
	mark->frontier = POSITION_START;
	mark->nspans = 0;
}

void
mark_copy(Mark *to, const Mark *from)
{
	memcpy(to, from, offsetof(Mark, spans) + from->nspans * sizeof(Span));
}

static bool
same_writer(const Span *a, const Span *b)
{
	return FullTransactionIdEquals(a->writer, b->writer) && a->leaving == b->leaving;
}

/* A guess at how much lies between two spans: microseconds, or else ids. */
static uint64
distance(const Span *left, const Span *right)
{
	if (left->last.due != right->first.due)
		return (uint64) right->first.due - (uint64) left->last.due;
	return (uint64) right->first.id - (uint64) left->last.id;
}

/* Extends a span to the end of a later one.  It keeps its writer only if both have the same. */
static void
absorb(Span *left, const Span *right)
{
	left->last = right->last;
	if (!same_writer(left, right))
	{
		left->writer = InvalidFullTransactionId;
		left->leaving = false;
	}
}

/*
 * Adds a span that lies after all the others.  It joins the last one if they have the
 * same writer.  Otherwise, if the mark has no room, the two closest spans become one.
 */
void
mark_append(Mark *mark, Span span)
{
	Span *spans = mark->spans;
	int last = mark->nspans - 1;

	Assert(last < 0 || !position_precedes(span.first, spans[last].last));
	if (last >= 0 && !span.is_apart && FullTransactionIdIsValid(span.writer) &&
		same_writer(&spans[last], &span))
	{
		absorb(&spans[last], &span);
		return;
	}
	if (mark->nspans < MARK_SPANS)
	{
		spans[mark->nspans++] = span;
		return;
	}

	int closest = 0;

	for (int i = 1; i < last; i++)
	{
		if (distance(&spans[i], &spans[i + 1]) <= distance(&spans[closest], &spans[closest + 1]))
			closest = i;
	}
	if (distance(&spans[last], &span) <= distance(&spans[closest], &spans[closest + 1]))
	{
		absorb(&spans[last], &span);
		return;
	}
	absorb(&spans[closest], &spans[closest + 1]);
	for (int i = closest + 1; i < last; i++)
		spans[i] = spans[i + 1];
	spans[last] = span;
}

/* Makes a mark cover one position, with no writer, without moving the frontier back. */
void
mark_insert(Mark *mark, Position position)
{
	const Span alone = {.first = position, .last = position};
	bool is_covered = false;
	Mark old;

	if (!position_precedes(position, mark->frontier))
		return;

	mark_copy(&old, mark);
	mark->nspans = 0;
	for (int i = 0; i < old.nspans; i++)
	{
		Span span = old.spans[i];

		if (!position_precedes(span.last, position))
		{
			if (!position_precedes(position, span.first))
				span = (Span){.first = span.first, .last = span.last};
			else if (!is_covered)
				mark_append(mark, alone);
			is_covered = true;
		}
		mark_append(mark, span);
	}
	if (!is_covered)
		mark_append(mark, alone);
}

/* Makes a mark cover everything from this position on, by moving its frontier back if need be. */
void
mark_lower(Mark *mark, Position position)
{
	if (!position_precedes(position, mark->frontier))
		return;

	mark->frontier = position;
	while (mark->nspans > 0 && !position_precedes(mark->spans[mark->nspans - 1].first, position))
		mark->nspans--;
	if (mark->nspans > 0 && position_precedes(position, mark->spans[mark->nspans - 1].last))
		mark->spans[mark->nspans - 1].last = position;
}
