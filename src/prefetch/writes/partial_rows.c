/*
 * partial_rows.c
 *	  Rows of which only some columns can be known, and only those are computed that are needed.
 *
 * Which columns matter is known only once a row has been routed to its partition.
 * So a row is a function from columns to values, and one row can be defined in
 * terms of another: in a partition's column order, or with an update's changes.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/compat.h"
#include "prefetch/writes/tables.h"
#include "utils/datum.h"

/*
 * Makes a row whose columns "fetch" will supply on demand, from "source".  With
 * "is_new", the stored generated columns are computed from the others instead.
 */
PartialRow *
row_begin(WriteTable *table, ColumnFetch fetch, void *source, bool is_new)
{
	PartialRow *row = palloc(sizeof(PartialRow));

	*row = (PartialRow){
		.table = table,
		.fetch = fetch,
		.source = source,
		.is_new = is_new,
		.slot = ExecStoreAllNullTuple(MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual)),
		.states = palloc0(sizeof(ColumnState) * table->desc->natts),
	};
	ItemPointerSetInvalid(&row->tid);
	return row;
}

TupleDesc
row_desc(const PartialRow *row)
{
	return row->table->desc;
}

/*
 * Computes a stored generated column of a new row.  If an update changes none of its
 * inputs, it takes the old version's value.
 */
static ColumnState
generate_column(PartialRow *row, AttrNumber column, NullableDatum *value)
{
	const TableExpr *expr = write_table_generated(row->table, column);
	Form_pg_attribute attribute = TupleDescAttr(row_desc(row), column - 1);
	bool inputs_differ = row->old == NULL;

	for (int input = -1; (input = bms_next_member(expr->inputs, input)) >= 0;)
		inputs_differ = inputs_differ || row_column_differs(row, (AttrNumber) input);
	if (!inputs_differ)
		return row_get(row->old, column, value);
	if (!row_compute(row, expr, value))
		return COLUMN_UNKNOWN;
	if (!value->isnull)
		value->value = datumCopy(value->value, attribute->attbyval, attribute->attlen);
	return COLUMN_KNOWN;
}

/*
 * Gets a column, fetching it at the first call, and returns whether it is known.
 * *value is null unless the result is COLUMN_KNOWN.  It may be compressed or stored
 * out of line.  A dropped column, or a number that is no user column's, is unknown.
 */
ColumnState
row_get(PartialRow *row, AttrNumber column, NullableDatum *value)
{
	*value = (NullableDatum){.isnull = true};
	if (column <= 0 || column > row_desc(row)->natts ||
		TupleDescAttr(row_desc(row), column - 1)->attisdropped)
		return COLUMN_UNKNOWN;

	int i = column - 1;

	if (row->states[i] == COLUMN_UNASKED)
	{
		bool generated = row->is_new && TupleDescAttr(row_desc(row), i)->attgenerated ==
											ATTRIBUTE_GENERATED_STORED;

		row->states[i] =
			generated ? generate_column(row, column, value) : row->fetch(row, column, value);
		row->slot->tts_values[i] = value->value;
		row->slot->tts_isnull[i] = value->isnull || row->states[i] != COLUMN_KNOWN;
	}
	*value = (NullableDatum){row->slot->tts_values[i], row->slot->tts_isnull[i]};
	return row->states[i];
}

static inline bool
is_on_disk(NullableDatum value)
{
	return !value.isnull && VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value.value));
}

/*
 * Computes a column or an expression for a row.  Returns false if that cannot be done
 * early: an input is unknown, the expression may not run early or fails, or the value
 * is stored out of line.  Otherwise *value is detoasted, and valid until the same
 * expression is computed again.
 */
bool
row_compute(PartialRow *row, const TableExpr *expr, NullableDatum *value)
{
	if (expr->column != InvalidAttrNumber)
	{
		if (row_get(row, expr->column, value) != COLUMN_KNOWN)
			return false;
	}
	else
	{
		if (expr->expr == NULL)
			return false;
		for (int input = -1; (input = bms_next_member(expr->inputs, input)) >= 0;)
		{
			if (row_get(row, (AttrNumber) input, value) != COLUMN_KNOWN)
				return false;
		}
		if (!early_expr_eval(expr->expr, row->slot, &value->value, &value->isnull))
			return false;
	}

	if (value->isnull || !expr->is_varlena)
		return true;
	if (is_on_disk(*value))
		return false;
	value->value = PointerGetDatum(PG_DETOAST_DATUM(value->value));
	return true;
}

/*
 * Does an update change this column?  "row" must come from row_with_changes().  A
 * value that is unknown, or that could be compared only by reading TOAST, counts as
 * changed.
 */
bool
row_column_differs(PartialRow *row, AttrNumber column)
{
	Form_pg_attribute attribute = TupleDescAttr(row_desc(row), column - 1);
	NullableDatum before;
	NullableDatum after;

	if (row_get(row, column, &after) != COLUMN_KNOWN ||
		row_get(row->old, column, &before) != COLUMN_KNOWN)
		return true;
	if (before.isnull || after.isnull)
		return before.isnull != after.isnull;
	if (before.value == after.value)
		return false;
	if (attribute->attlen == -1 && (is_on_disk(before) || is_on_disk(after)))
		return true;
	return !datum_image_eq(before.value, after.value, attribute->attbyval, attribute->attlen);
}

static ColumnState
fetch_from_tuple(const PartialRow *row, AttrNumber column, NullableDatum *value)
{
	value->value = heap_getattr(row->tuple, column, row_desc(row), &value->isnull);
	return COLUMN_KNOWN;
}

/* Makes a row from a tuple that has been fetched from its page.  All its columns are known. */
PartialRow *
row_from_tuple(WriteTable *table, HeapTuple tuple)
{
	PartialRow *row = row_begin(table, fetch_from_tuple, NULL, false);

	row->tuple = tuple;
	row->tid = tuple->t_self;
	return row;
}

static ColumnState
fetch_from_slot(const PartialRow *row, AttrNumber column, NullableDatum *value)
{
	value->value = slot_getattr(row->source, column, &value->isnull);
	return COLUMN_KNOWN;
}

/*
 * Makes a row from a slot, which must have the table's own row type.  "is_new" says
 * that the row has not been stored yet, and so has no TID and no generated columns.
 */
PartialRow *
row_from_slot(WriteTable *table, TupleTableSlot *slot, bool is_new)
{
	PartialRow *row = row_begin(table, fetch_from_slot, slot, is_new);

	if (!is_new)
		row->tid = slot->tts_tid;
	return row;
}

static inline bool
is_same_column(Form_pg_attribute a, Form_pg_attribute b)
{
	return a->atttypid == b->atttypid && strcmp(NameStr(a->attname), NameStr(b->attname)) == 0;
}

/*
 * Returns the number of the column in "other" that has the name and type of "column"
 * in "row", or InvalidAttrNumber.  The search starts at the same number, which is
 * usually right.
 */
static AttrNumber
find_column(const PartialRow *row, AttrNumber column, const PartialRow *other)
{
	Form_pg_attribute wanted = TupleDescAttr(row_desc(row), column - 1);
	int ncolumns = row_desc(other)->natts;

	for (int tried = 0; tried < ncolumns; tried++)
	{
		int i = (column - 1 + tried) % ncolumns;

		if (is_same_column(wanted, TupleDescAttr(row_desc(other), i)))
			return (AttrNumber) (i + 1);
	}
	return InvalidAttrNumber;
}

/* ColumnFetch for row_convert(). */
static ColumnState
fetch_by_name(const PartialRow *row, AttrNumber column, NullableDatum *value)
{
	return row_get(row->source, find_column(row, column, row->source), value);
}

/*
 * Returns "row" as a row of "table", which must be in the same hierarchy of
 * partitions or inheritance.  Columns are matched by name.
 */
PartialRow *
row_convert(PartialRow *row, WriteTable *table)
{
	return row->table == table ? row : row_begin(table, fetch_by_name, row, row->is_new);
}

/* ColumnFetch for row_with_changes(). */
static ColumnState
fetch_changed(const PartialRow *row, AttrNumber column, NullableDatum *value)
{
	AttrNumber changed = find_column(row, column, row->source);
	ColumnState state =
		changed != InvalidAttrNumber ? row_get(row->source, changed, value) : COLUMN_UNCHANGED;

	return state != COLUMN_UNCHANGED ? state : row_get(row->old, column, value);
}

/*
 * Returns the version of "old" that an update will make.  A column that "changes"
 * lacks or reports as COLUMN_UNCHANGED keeps its value.  "changes" may be a row of
 * another table in the same hierarchy.
 */
PartialRow *
row_with_changes(PartialRow *old, PartialRow *changes)
{
	PartialRow *row = row_begin(old->table, fetch_changed, changes, true);

	row->old = old;
	return row;
}
