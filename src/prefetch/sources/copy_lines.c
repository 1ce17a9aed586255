/*
 * copy_lines.c
 *	  Reads ahead for a COPY FROM that takes one row at a time.
 *
 * The coming rows are the lines in its input buffer.  We only peek at those, so that
 * triggers and errors come as they would.  A default that is a random UUID is drawn
 * early, and handed out when COPY asks for that line's.  Nobody can tell one random
 * UUID from another, so it does no harm if a line is mistaken or never reached.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "prefetch/rows/early_draws.h"
#include "prefetch/rows/early_expr.h"
#include "prefetch/sources/write_sources.h"
#include "prefetch/writes/copy_fields.h"
#include "utils/datum.h"

/* Stands in for the expression of a default. */
typedef struct Default
{
	ExprState state;
	CopyLines *lines;
	AttrNumber column;
	ExprState *real;
	EarlyExpr *early; /* NULL unless it gives the same for every row */
	void **drawn;	  /* for each of the lines; NULL unless it is a random UUID */
} Default;

struct CopyLines
{
	ChangeReader reader;
	CopyFromState copy;
	ExprContext *context; /* for drawing */
	List *defaults;

	TupleTableSlot *row; /* the present one */
	uint32 present;		 /* its number */
	uint32 end;			 /* the lines after it up to here have been found */
	uint64 loaded;		 /* bytes that had come into the buffer then */
	LineSpan spans[MAX_CHANGES_AHEAD];
};

/* The source of a PartialRow. */
typedef struct LineRow
{
	CopyLines *lines;
	uint32 number;
} LineRow;

/* Finds the line that COPY has just read.  Returns false if it is not among ours. */
static bool
find_present_line(const CopyLines *lines, uint32 *number)
{
	if (lines->loaded != lines->copy->bytes_processed)
		return false;
	for (*number = lines->present + 1; *number != lines->end; ++*number)
	{
		if (lines->spans[*number % MAX_CHANGES_AHEAD].end == copy_position(lines->copy))
			return true;
	}
	return false;
}

static inline int16
length_of(const Default *given)
{
	return TupleDescAttr(RelationGetDescr(given->lines->copy->rel), given->column - 1)->attlen;
}

/*
 * Stands in for a column's default.  Returns the value that was drawn early for the
 * present line, at most once, and otherwise evaluates the real default.
 */
static Datum
give_default(ExprState *state, ExprContext *context, bool *isnull)
{
	Default *given = (Default *) state;
	uint32 number;

	if (!find_present_line(given->lines, &number) ||
		given->drawn[number % MAX_CHANGES_AHEAD] == NULL)
		return ExecEvalExpr(given->real, context, isnull);

	void **drawn = &given->drawn[number % MAX_CHANGES_AHEAD];
	Datum value = datumCopy(PointerGetDatum(*drawn), false, length_of(given));

	pfree(*drawn);
	*drawn = NULL;
	*isnull = false;
	return value;
}

static Datum
draw_default(Default *given, uint32 number)
{
	void **drawn = &given->drawn[number % MAX_CHANGES_AHEAD];
	bool isnull;

	if (*drawn == NULL)
	{
		Datum value = ExecEvalExpr(given->real, given->lines->context, &isnull);
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(given));

		*drawn = DatumGetPointer(datumCopy(value, false, length_of(given)));
		MemoryContextSwitchTo(caller);
	}
	return PointerGetDatum(*drawn);
}

static ColumnState
fetch_default(const LineRow *line, AttrNumber column, NullableDatum *value)
{
	ListCell *cell;

	foreach(cell, line->lines->defaults)
	{
		Default *given = lfirst(cell);

		if (given->column != column)
			continue;
		if (given->drawn != NULL)
			*value = (NullableDatum){draw_default(given, line->number), false};
		else if (given->early == NULL ||
				 !early_expr_eval(given->early, NULL, &value->value, &value->isnull))
			return COLUMN_UNKNOWN;
		break;
	}
	return COLUMN_KNOWN;
}

static ColumnState
fetch_from_line(const PartialRow *row, AttrNumber column, NullableDatum *value)
{
	const LineRow *line = row->source;
	CopyFromState copy = line->lines->copy;
	StringInfoData field;
	ListCell *cell;

	foreach(cell, copy->attnumlist)
	{
		if (lfirst_int(cell) != column)
			continue;
		initStringInfo(&field);

		FieldResult result =
			copy_find_field(copy, line->lines->spans[line->number % MAX_CHANGES_AHEAD],
							foreach_current_index(cell), &field);

		if (result != FIELD_FOUND)
			return result == FIELD_NULL ? COLUMN_KNOWN : COLUMN_UNKNOWN;
		return column_from_field(row, column, field.data, field.len, compat_copy_is_binary(copy),
								 value);
	}
	return fetch_default(line, column, value);
}

static bool
find_next_line(CopyLines *lines)
{
	int start = lines->end == lines->present + 1
					? copy_position(lines->copy)
					: lines->spans[(lines->end - 1) % MAX_CHANGES_AHEAD].end;

	if (!copy_find_line(lines->copy, start, &lines->spans[lines->end % MAX_CHANGES_AHEAD]))
		return false;
	lines->end++;
	lines->loaded = lines->copy->bytes_processed;
	return true;
}

static PassResult
pass_for_line(ChangeReader *reader, WriteForecast *forecast, uint32 number)
{
	CopyLines *lines = (CopyLines *) reader;
	LineRow line = {lines, number};

	if (number == lines->end && !find_next_line(lines))
		return PASS_NOT_YET;

	WriteTable *table = write_table_open(forecast, RelationGetRelid(lines->copy->rel));

	if (table != NULL && number - lines->present < lines->end - lines->present)
		foresee_insert(forecast, number == lines->present
									 ? row_from_slot(table, lines->row, true)
									 : row_begin(table, fetch_from_line, &line, true));
	return PASS_MADE;
}

/* COPY has parsed a row, and is about to insert it. */
void
copy_lines_step(CopyLines *lines, TupleTableSlot *row)
{
	Prefetcher *prefetcher = &lines->reader.prefetcher;
	uint32 number;

	if (prefetcher_is_dormant(prefetcher))
		return;
	prefetcher_leave(prefetcher, 0);

	if (find_present_line(lines, &number))
		lines->present = number;
	else
		lines->present = lines->end++;
	lines->row = row;
	if (prefetcher_is_dormant(prefetcher))
		lines->end = lines->present + 1;
	else
		change_reader_enter(&lines->reader, lines->present, GetMemoryChunkContext(lines));
}

static void
end_copy(Datum arg)
{
	prefetcher_end(&((CopyLines *) DatumGetPointer(arg))->reader.prefetcher);
}

/* Call this in the memory of COPY's executor state. */
CopyLines *
copy_lines_begin(CopyFromState copy, EState *estate)
{
	CopyLines *lines = palloc0(sizeof(CopyLines));

	change_reader_init(&lines->reader, pass_for_line, STEP_IS_CHANGE, WORK_COPY);
	lines->copy = copy;
	lines->end = 1;
	lines->context = CreateExprContext(estate);
	RegisterExprContextCallback(lines->context, end_copy, PointerGetDatum(lines));

	for (int i = 0; i < copy->num_defaults; i++)
	{
		Default *given = palloc0(sizeof(Default));

		given->lines = lines;
		given->column = (AttrNumber) (copy->defmap[i] + 1);
		given->real = compat_copy_default(copy, i);
		given->early = early_expr_begin(given->real->expr, NULL);
		if (early_draw_is_uuid(given->real->expr))
		{
			NodeSetTag(&given->state, T_ExprState);
			given->state.evalfunc = give_default;
			given->drawn = palloc0(sizeof(void *) * MAX_CHANGES_AHEAD);
			compat_copy_default(copy, i) = &given->state;
		}
		lines->defaults = lappend(lines->defaults, given);
	}
	return lines;
}
