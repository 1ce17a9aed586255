/*
 * seek.c
 *	  Moves a position on to the nearest place where an entry could match.
 *
 * The sorted columns are like the wheels of an odometer.  The first column that
 * is short of what the bounds allow is turned on to that, and those after it go
 * to their first allowed values.  If it is past all that they allow, the column
 * before it is turned instead: to its list's next value, or else just past the
 * value that it has.  That last step lets a scan skip along a column that has
 * no condition, since the next leaf tells it the next value.
 *
 * A position may stop short of the next match, which costs the scan a leaf.  It
 * never passes one and never moves back.  "Near" and "far" are the two sides of
 * a range in the direction of travel.
 */
#include "postgres.h"

#include "index/bounds.h"

/* Where a value lies, in the direction of travel, beside what is allowed. */
typedef enum Side
{
	SHORT_OF = -1,
	WITHIN = 0,
	PAST = 1
} Side;

static inline const Bound *
near_bound(const ColumnBounds *column, bool forward)
{
	return forward ? &column->lower : &column->upper;
}

static inline const Bound *
far_bound(const ColumnBounds *column, bool forward)
{
	return forward ? &column->upper : &column->lower;
}

/* Positive if a position's column lies beyond a bound, in the direction of travel. */
static int
compare_with(const Bounds *bounds, const Position *position, int column, const Bound *bound,
			 bool forward)
{
	int32 order = (int) position->columns[column].isnull - (int) bound->isnull;

	if (order == 0 && !bound->isnull)
		order = DatumGetInt32(FunctionCall2Coll(bound->compare, bounds->columns[column].collation,
												position->columns[column].value, bound->value));
	return order == 0 ? 0 : (order > 0) == forward ? 1 : -1;
}

static inline void
set_column(Position *position, int column, const Bound *bound)
{
	position->columns[column].value = bound->value;
	position->columns[column].isnull = bound->isnull;
	position->columns[column].compare = bound->compare;
}

/*
 * Truncates a position to "ncolumns".  With "meeting" it then lies where a scan in
 * this direction reaches the entries that have those values, and otherwise where it
 * leaves them.
 */
static inline void
cut_at(Position *position, int ncolumns, bool meeting, bool forward)
{
	position->ncolumns = ncolumns;
	position->tie = meeting == forward ? TIE_BEFORE : TIE_AFTER;
}

/* Moves a position to the first place in the direction of travel that a row bound allows. */
static void
move_to_row(const Bounds *bounds, Position *position, const RowBound *row, bool forward)
{
	for (int i = 0; i < row->count; i++)
		set_column(position, row->first + i, &row->members[i]);
	if (row->inclusive)
		seek_first(bounds, position, row->first + row->count, forward);
	else
		cut_at(position, row->first + row->count, false, forward);
}

/*
 * Moves a position to the first place where an entry could match, among those that
 * have its hash and its values in the sorted columns before "column".
 */
void
seek_first(const Bounds *bounds, Position *position, int column, bool forward)
{
	for (; column < bounds->ncolumns; column++)
	{
		const Bound *near = near_bound(&bounds->columns[column], forward);

		for (int i = 0; i < bounds->nrows; i++)
		{
			const RowBound *row = &bounds->rows[i];

			if (row->first == column && row->is_upper != forward && row->is_tightest)
			{
				move_to_row(bounds, position, row, forward);
				return;
			}
		}
		if (near->compare == NULL)
			break;
		set_column(position, column, near);
		if (!near->inclusive)
		{
			cut_at(position, column + 1, false, forward);
			return;
		}
	}
	cut_at(position, column, true, forward);
}

/*
 * Finds the nearest value of a column's list that lies beyond the position's, or
 * at it if "or_equal".  Returns SHORT_OF or WITHIN accordingly, or PAST for none.
 */
static Side
find_point(const Bounds *bounds, const Position *position, int column, bool or_equal, bool forward,
		   Bound *point)
{
	const ColumnBounds *allowed = &bounds->columns[column];
	Bound candidate = allowed->point;
	Side side = PAST;

	for (int low = 0, high = allowed->npoints; low < high;)
	{
		int middle = low + (high - low) / 2;

		candidate.value = allowed->points[forward ? middle : allowed->npoints - 1 - middle];

		int order = compare_with(bounds, position, column, &candidate, forward);

		if (order == 0 && or_equal)
			return WITHIN;
		if (order >= 0)
			low = middle + 1;
		else
		{
			high = middle;
			*point = candidate;
			side = SHORT_OF;
		}
	}
	return side;
}

/*
 * Tells where a position's value lies relative to its column's bounds and list.  With
 * SHORT_OF, sets *next to the nearest value that they allow.
 */
static Side
locate_in_column(const Bounds *bounds, const Position *position, int column, bool forward,
				 Bound *next)
{
	const ColumnBounds *allowed = &bounds->columns[column];
	const Bound *near = near_bound(allowed, forward);
	const Bound *far = far_bound(allowed, forward);

	if (far->compare != NULL &&
		compare_with(bounds, position, column, far, forward) >= (far->inclusive ? 1 : 0))
		return PAST;
	if (near->compare != NULL &&
		compare_with(bounds, position, column, near, forward) < (near->inclusive ? 0 : 1))
	{
		*next = *near;
		return SHORT_OF;
	}
	return allowed->npoints > 0 ? find_point(bounds, position, column, true, forward, next)
								: WITHIN;
}

/* Tells where a position lies relative to what a row bound allows. */
static Side
locate_beside_row(const Bounds *bounds, const Position *position, const RowBound *row, bool forward)
{
	Side outside = row->is_upper == forward ? PAST : SHORT_OF;

	for (int i = 0; i < row->count; i++)
	{
		int order = compare_with(bounds, position, row->first + i, &row->members[i], forward);

		if (order != 0)
			return order == (int) outside ? outside : WITHIN;
	}
	return row->inclusive ? WITHIN : outside;
}

/*
 * Does an entry's position satisfy all the row bounds?  A null counts as the greatest
 * value and not as unknown, so this can admit too much.  The executor's filter
 * removes those rows.
 */
bool
seek_rows_admit(const Bounds *bounds, const Position *position)
{
	for (int i = 0; i < bounds->nrows; i++)
	{
		if (locate_beside_row(bounds, position, &bounds->rows[i], true) != WITHIN)
			return false;
	}
	return true;
}

/*
 * Tells where a position lies relative to a column's bounds and to the row bounds
 * that begin there.  With SHORT_OF, also moves it up to them.
 */
static Side
approach_column(const Bounds *bounds, Position *position, int column, bool forward)
{
	Bound next;
	Side side = locate_in_column(bounds, position, column, forward, &next);
	const RowBound *ahead = NULL;

	for (int i = 0; i < bounds->nrows && side != PAST; i++)
	{
		const RowBound *row = &bounds->rows[i];
		Side beside =
			row->first == column ? locate_beside_row(bounds, position, row, forward) : WITHIN;

		if (beside == PAST)
			side = PAST;
		else if (beside == SHORT_OF && (side == WITHIN || row->is_tightest))
			ahead = row;
	}
	if (side == PAST || (side == WITHIN && ahead == NULL))
		return side;

	if (ahead != NULL)
		move_to_row(bounds, position, ahead, forward);
	else
	{
		set_column(position, column, &next);
		if (next.inclusive)
			seek_first(bounds, position, column + 1, forward);
		else
			cut_at(position, column + 1, false, forward);
	}
	return SHORT_OF;
}

/*
 * Moves a position past its present value in a column: to the next value of the
 * column's list, or else just beyond all entries with that value.  Returns false if
 * no further value is allowed.
 */
static bool
turn_column(const Bounds *bounds, Position *position, int column, bool forward)
{
	const ColumnBounds *allowed = &bounds->columns[column];
	const Bound *far = far_bound(allowed, forward);
	Bound next;

	if (far->compare != NULL && compare_with(bounds, position, column, far, forward) >= 0)
		return false;
	if (allowed->npoints == 0)
	{
		cut_at(position, column + 1, false, forward);
		return true;
	}
	if (find_point(bounds, position, column, false, forward, &next) == PAST)
		return false;
	set_column(position, column, &next);
	seek_first(bounds, position, column + 1, forward);
	return true;
}

/*
 * Moves the position of an entry or of a pivot's key to the nearest place with the
 * same hash where an entry could match, which may be where it is.  Returns false if
 * there is none.
 */
bool
seek_within_hash(const Bounds *bounds, Position *position, bool forward)
{
	Assert(position->tie == TIE_BY_TID && position->ncolumns >= bounds->ncolumns);

	for (int column = 0; column < bounds->ncolumns; column++)
	{
		Side side = approach_column(bounds, position, column, forward);

		if (side == SHORT_OF)
			return true;
		if (side == WITHIN)
			continue;
		while (--column >= 0)
		{
			if (turn_column(bounds, position, column, forward))
				return true;
		}
		return false;
	}
	return true;
}
