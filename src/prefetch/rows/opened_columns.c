/*
 * opened_columns.c
 *	  Learns which of a node's columns a statement opens, and so which large values it will fetch.
 *
 * Nothing in a plan says so: a value passes from node to node as a pointer, until
 * some function or the client wants its bytes.  A column that the statement never
 * opens costs nothing.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "optimizer/optimizer.h"
#include "prefetch/rows/early_expr.h"
#include "prefetch/rows/opened_columns.h"

/* A column is expected for as long as it has been opened in about this many rows back. */
#define COLUMN_MEMORY 8

static dlist_head all_opened = DLIST_STATIC_INIT(all_opened);

static void
unlink_opened(void *arg)
{
	dlist_delete(&((OpenedColumns *) arg)->link);
}

/* The result lasts as long as the current memory context. */
OpenedColumns *
opened_columns_begin(PlanState *node)
{
	OpenedColumns *opened = palloc0(sizeof(OpenedColumns));

	opened->node = node;
	opened->unlink = (MemoryContextCallback){.func = unlink_opened, .arg = opened};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &opened->unlink);
	dlist_push_head(&all_opened, &opened->link);
	return opened;
}

/* Returns NULL if none of the node's large values has been seen being fetched. */
OpenedColumns *
opened_columns_find(const PlanState *node)
{
	dlist_iter iter;

	dlist_foreach(iter, &all_opened)
	{
		OpenedColumns *opened = dlist_container(OpenedColumns, link, iter.cur);

		if (opened->node == node)
			return opened;
	}
	return NULL;
}

/* Is a column's value out of line?  If so, gives its pointer. */
bool
row_has_large_value(TupleTableSlot *row, int column, varatt_external *pointer)
{
	bool isnull;

	if (TupleDescAttr(row->tts_tupleDescriptor, column - 1)->attlen != -1)
		return false;

	Pointer value = DatumGetPointer(slot_getattr(row, column, &isnull));

	if (isnull || !VARATT_IS_EXTERNAL_ONDISK(value))
		return false;
	VARATT_EXTERNAL_GET_POINTER(*pointer, value);
	return true;
}

/* A scan's conditions, in the order in which it applies them. */
static List *
conditions_of(const PlanState *node)
{
	if (node == NULL)
		return NIL;
	if (IsA(node, BitmapHeapScanState))
		return list_concat_copy(((BitmapHeapScan *) node->plan)->bitmapqualorig, node->plan->qual);
	return node->plan->qual;
}

/* How many of a node's conditions come before the first that may open a column. */
static int
conditions_before(const PlanState *node, AttrNumber column)
{
	ListCell *cell;
	int count = 0;

	foreach(cell, conditions_of(node))
	{
		Node *condition = lfirst(cell);
		Bitmapset *columns = NULL;

		if (!IsA(condition, NullTest) || !IsA(((NullTest *) condition)->arg, Var))
			pull_varattnos(condition, ((Scan *) node->plan)->scanrelid, &columns);
		if (bms_is_member(column - FirstLowInvalidHeapAttributeNumber, columns) ||
			bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, columns))
			break;
		count++;
	}
	return count;
}

/* Notes that chunks of a column are being fetched.  Returns its place among the known, or -1. */
int
opened_columns_learn(OpenedColumns *opened, AttrNumber number, const ChunkRange *chunks)
{
	int place = 0;

	while (place < opened->ncolumns && opened->columns[place].number != number)
		place++;
	if (place == MAX_OPENED_COLUMNS)
		return -1;

	OpenedColumn *column = &opened->columns[place];

	if (place == opened->ncolumns)
	{
		opened->ncolumns++;
		column->number = number;
		column->nconditions = conditions_before(opened->node, number);
	}
	column->first_chunk = chunks->next;
	column->last_chunk = chunks->last;
	column->opened_at = opened->nvalues;
	return place;
}

static void
compile_conditions(OpenedColumns *opened)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(opened));
	ListCell *cell;

	foreach(cell, conditions_of(opened->node))
		opened->conditions =
			lappend(opened->conditions, early_expr_begin(lfirst(cell), opened->node->state));
	opened->compiled = true;
	MemoryContextSwitchTo(caller);
}

/* Does the row pass the conditions from "*passed" up to "count", as far as we can tell? */
static bool
passes_conditions(OpenedColumns *opened, TupleTableSlot *row, bool present_run, int *passed,
				  int count)
{
	if (!opened->compiled)
		compile_conditions(opened);
	for (; *passed < count; ++*passed)
	{
		EarlyExpr *condition = list_nth(opened->conditions, *passed);
		Datum value;
		bool isnull;

		/* This may be a policy of row security, whose rows the later ones must not see. */
		if (condition == NULL || (!present_run && early_expr_has_params(condition)) ||
			!early_expr_eval(condition, row, &value, &isnull))
			return true;
		if (isnull || !DatumGetBool(value))
			return false;
	}
	return true;
}

/*
 * Returns the number of a row's values that are likely to be fetched, from a
 * known column on.  "present_run" says that the node will come to the row with
 * its parameters as they are now.
 */
int
opened_columns_expect(OpenedColumns *opened, TupleTableSlot *row, int first_column,
					  bool present_run, ExpectedValue values[MAX_OPENED_COLUMNS])
{
	int passed = 0;
	int count = 0;

	for (int i = first_column; i < opened->ncolumns; i++)
	{
		const OpenedColumn *column = &opened->columns[i];
		varatt_external pointer;

		if (opened->nvalues - column->opened_at > (int64) COLUMN_MEMORY * opened->ncolumns ||
			!row_has_large_value(row, column->number, &pointer) ||
			!passes_conditions(opened, row, present_run, &passed, column->nconditions))
			continue;

		ChunkRange chunks = {pointer.va_valueid, column->first_chunk, column->last_chunk};

		toast_fit_to_size(&chunks, (int32) VARATT_EXTERNAL_GET_EXTSIZE(pointer));
		if (chunks.next <= chunks.last)
			values[count++] = (ExpectedValue){pointer.va_toastrelid, chunks};
	}
	return count;
}
