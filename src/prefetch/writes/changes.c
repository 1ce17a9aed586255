/*
 * changes.c
 *	  Names the blocks that the insert, update or delete of one row will read.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "common/compat.h"
#include "prefetch/index/toast_index.h"
#include "prefetch/writes/tables.h"
#include "readahead/readahead.h"

/*
 * Names the blocks that inserting "row" will read.  If the row is of a partitioned
 * table, it is first routed to its partition.
 */
void
foresee_insert(WriteForecast *forecast, PartialRow *row)
{
	row = route_to_leaf(forecast, row);
	if (row != NULL)
		foresee_entries(forecast, row);
}

/*
 * Names the TOAST index pages and TOAST blocks that deleting an out-of-line value
 * will read, since that visits each of its chunks.  "value" must be an on-disk TOAST
 * pointer.
 */
static void
foresee_value_removal(WriteForecast *forecast, Datum value)
{
	struct varatt_external pointer;

	VARATT_EXTERNAL_GET_POINTER(pointer, DatumGetPointer(value));

	Relation table = toast_open(forecast->locks, pointer.va_toastrelid);
	Relation index = table != NULL && readahead_possible(table)
						 ? toast_open(forecast->locks, toast_sole_index(table))
						 : NULL;
	ChunkRange chunks = {.value = pointer.va_valueid, .last = PG_INT32_MAX};

	toast_fit_to_size(&chunks, (int32) VARATT_EXTERNAL_GET_EXTSIZE(pointer));
	if (index != NULL)
		forecast->searches +=
			toast_name_chunks(table, index, chunks, forecast->name, forecast->arg);
}

/*
 * Names the blocks for deleting the out-of-line values of the stored row "old": those
 * that the new version "new" replaces, or all if "new" is NULL.
 */
static void
foresee_lost_values(WriteForecast *forecast, PartialRow *old, PartialRow *new)
{
	if (!HeapTupleHasExternal(old->tuple))
		return;
	for (int i = 0; i < row_desc(old)->natts; i++)
	{
		AttrNumber column = (AttrNumber) (i + 1);
		NullableDatum value;

		if (TupleDescAttr(row_desc(old), i)->attlen == -1 &&
			row_get(old, column, &value) == COLUMN_KNOWN && !value.isnull &&
			VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value.value)) &&
			(new == NULL || row_column_differs(new, column)))
			foresee_value_removal(forecast, value.value);
	}
}

/*
 * Returns true if a delete from this table can read more than the row's own block,
 * because the row may have out-of-line values.  Only then is it worth fetching the
 * row for foresee_delete().
 */
bool
delete_needs_row(const WriteTable *table)
{
	return write_table_is_partitioned(table) || OidIsValid(table->rel->rd_rel->reltoastrelid);
}

/*
 * Names the blocks that deleting "old" will read besides its own.  The row must have
 * been fetched from its page.  A delete leaves the indexes to VACUUM, so only TOAST
 * blocks are named.
 */
void
foresee_delete(WriteForecast *forecast, PartialRow *old)
{
	foresee_lost_values(forecast, old, NULL);
}

/* Does an update change a column that rules out HOT?  An unknown value counts as changed. */
static bool
changes_indexed_column(PartialRow *new)
{
	for (int column = -1; (column = bms_next_member(new->table->indexed_columns, column)) >= 0;)
	{
		if (row_column_differs(new, (AttrNumber) column))
			return true;
	}
	return false;
}

/*
 * Names the blocks that updating "old" with "changes" will read, and returns the new
 * version.  "old" must have been fetched from its page.  "root" is the table that the
 * statement names: if it is partitioned, the row may move to another partition.
 *
 * No index page is named if we expect a HOT update.
 */
PartialRow *
foresee_update(WriteForecast *forecast, WriteTable *root, PartialRow *old, PartialRow *changes)
{
	PartialRow *new = row_with_changes(old, changes);
	PartialRow *moved =
		write_table_is_partitioned(root) ? route_to_leaf(forecast, row_convert(new, root)) : NULL;

	if (moved != NULL && moved->table != old->table)
	{
		foresee_delete(forecast, old);
		foresee_entries(forecast, moved);
		return new;
	}

	foresee_lost_values(forecast, old, new);
	if (old->table->indexes == NIL)
		return new;
	if (page_has_room_for_update(forecast, old))
		new->tid = old->tid;
	if (!ItemPointerIsValid(&new->tid) || changes_indexed_column(new))
		foresee_entries(forecast, new);
	return new;
}
