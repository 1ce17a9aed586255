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

/* Takes a row of a heap or of a partitioned table. */
void
foresee_insert(WriteForecast *forecast, PartialRow *row)
{
	row = route_to_leaf(forecast, row);
	if (row != NULL)
		foresee_entries(forecast, row);
}

/* Deleting a large value visits each of its chunks. */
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

/* Names the large values of a stored row that "new", which may be NULL, does not take over. */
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

/* Can the delete of one of the table's rows read more than the row's own block? */
bool
delete_needs_row(const WriteTable *table)
{
	return write_table_is_partitioned(table) || OidIsValid(table->rel->rd_rel->reltoastrelid);
}

/* Takes a row that has been read from its page.  Its index entries are left to VACUUM. */
void
foresee_delete(WriteForecast *forecast, PartialRow *old)
{
	foresee_lost_values(forecast, old, NULL);
}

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
 * Takes a row that has been read from its page, and returns its new version.  "root"
 * is the table that the statement names, within which the row may move.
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
