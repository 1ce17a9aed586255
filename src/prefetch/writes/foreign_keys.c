/*
 * foreign_keys.c
 *	  Names the blocks that a foreign key's trigger will read for one row.
 *
 * The trigger runs a query on the table at the key's other end.  We do not plan
 * that, but look the key up in the index that fits it best.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "parser/parse_coerce.h"
#include "prefetch/writes/foreign_keys.h"
#include "prefetch/writes/tables.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/*
 * A constraint's tables and columns never change, so the cache of foreign keys needs
 * no invalidation.  It is emptied at this size, which is a megabyte or two.
 */
#define MAX_CACHED_KEYS 8192

static HTAB *cached_keys;

/*
 * The source of a PartialRow whose columns "to" have the values of the columns "from"
 * of "row", and whose other columns are unknown.
 */
typedef struct KeyLink
{
	int ncolumns;
	const KeyEnd *from;
	const KeyEnd *to;
	PartialRow *row;
} KeyLink;

/*
 * Tells what a trigger function does for a foreign key, or TASK_NONE if it is not one
 * of those.
 */
KeyTask
key_task_of(Oid trigger_function)
{
	switch (trigger_function)
	{
		case F_RI_FKEY_CHECK_INS:
		case F_RI_FKEY_CHECK_UPD:
			return TASK_FIND_PARENT;
		case F_RI_FKEY_NOACTION_DEL:
		case F_RI_FKEY_NOACTION_UPD:
			return TASK_FIND_HEIR;
		case F_RI_FKEY_RESTRICT_DEL:
		case F_RI_FKEY_RESTRICT_UPD:
			return TASK_FIND_CHILDREN;
		case F_RI_FKEY_CASCADE_DEL:
			return TASK_DELETE_CHILDREN;
		default:
			return RI_FKey_trigger_type(trigger_function) == RI_TRIGGER_PK ? TASK_UPDATE_CHILDREN
																		   : TASK_NONE;
	}
}

/* Fills in *key from pg_constraint.  Returns false if there is no such foreign key. */
static bool
read_constraint(Oid constraint, ForeignKey *key)
{
	HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint));

	if (!HeapTupleIsValid(tuple))
		return false;

	Form_pg_constraint form = (Form_pg_constraint) GETSTRUCT(tuple);
	bool is_foreign_key = form->contype == CONSTRAINT_FOREIGN;

	*key = (ForeignKey){
		.constraint = constraint, .child.table = form->conrelid, .parent.table = form->confrelid};
	if (is_foreign_key)
		DeconstructFkConstraintRow(tuple, &key->ncolumns, key->child.columns, key->parent.columns,
								   NULL, NULL, NULL, NULL, NULL);
	ReleaseSysCache(tuple);
	return is_foreign_key;
}

/*
 * Returns the foreign key with this constraint OID, or NULL if there is none.  The
 * result points into a cache, and is valid only until the next call.
 */
const ForeignKey *
foreign_key_find(Oid constraint)
{
	const ForeignKey *cached =
		cached_keys != NULL ? hash_search(cached_keys, &constraint, HASH_FIND, NULL) : NULL;
	ForeignKey key;

	if (cached != NULL || !read_constraint(constraint, &key))
		return cached;

	if (cached_keys == NULL || hash_get_num_entries(cached_keys) >= MAX_CACHED_KEYS)
	{
		HASHCTL layout = {.keysize = sizeof(Oid), .entrysize = sizeof(ForeignKey)};

		hash_destroy(cached_keys);
		cached_keys = NULL;
		cached_keys = hash_create("pg_furrow foreign keys", 16, &layout, HASH_ELEM | HASH_BLOBS);
	}
	return memcpy(hash_search(cached_keys, &constraint, HASH_ENTER, NULL), &key, sizeof(key));
}

static inline bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/*
 * Converts *value from the type at one end of a foreign key to the type at the other.
 * Returns false unless the types are binary coercible, or both integers.
 */
static bool
convert_value(Datum *value, Oid from, Oid to)
{
	if (from == to)
		return true;
	from = getBaseType(from);
	to = getBaseType(to);
	if (!is_integer(from) || !is_integer(to))
		return IsBinaryCoercible(from, to);

	int64 number = from == INT8OID	 ? DatumGetInt64(*value)
				   : from == INT4OID ? DatumGetInt32(*value)
									 : DatumGetInt16(*value);

	*value = to == INT8OID	 ? Int64GetDatum(number)
			 : to == INT4OID ? Int32GetDatum((int32) number)
							 : Int16GetDatum((int16) number);
	return true;
}

/* ColumnFetch for a KeyLink: the key to search for at the other end of a foreign key. */
static ColumnState
fetch_linked(const PartialRow *row, AttrNumber column, NullableDatum *value)
{
	const KeyLink *link = row->source;

	for (int i = 0; i < link->ncolumns; i++)
	{
		AttrNumber from = link->from->columns[i];

		if (link->to->columns[i] == column && row_get(link->row, from, value) == COLUMN_KNOWN &&
			!value->isnull &&
			convert_value(&value->value, TupleDescAttr(row_desc(link->row), from - 1)->atttypid,
						  TupleDescAttr(row_desc(row), column - 1)->atttypid))
			return COLUMN_KNOWN;
	}
	return COLUMN_UNKNOWN;
}

/*
 * ColumnFetch for the changes that ON UPDATE CASCADE, SET NULL or SET DEFAULT makes
 * to a referencing row.  The key's new values are unknown, and the other columns are
 * unchanged.
 */
static ColumnState
fetch_child_changes(const PartialRow *row, AttrNumber column, NullableDatum *value)
{
	const KeyLink *link = row->source;

	for (int i = 0; i < link->ncolumns; i++)
	{
		if (link->to->columns[i] == column)
			return COLUMN_UNKNOWN;
	}
	return COLUMN_UNCHANGED;
}

/*
 * Names the blocks that a foreign key's trigger will read when it fires for "row",
 * which must be of the table at key_near_end().  That includes the blocks for the
 * deletes or updates of a cascade, but not for the triggers that those fire in turn.
 */
void
foresee_key_task(WriteForecast *forecast, const ForeignKey *key, KeyTask task, PartialRow *row)
{
	KeyLink link = {key->ncolumns, key_near_end(key, task), key_far_end(key, task), row};
	NullableDatum value;
	ListCell *cell;

	/* A key with a null refers to nothing. */
	for (int i = 0; i < key->ncolumns; i++)
	{
		row_get(row, link.from->columns[i], &value);
		if (value.isnull)
			return;
	}

	if (task == TASK_FIND_HEIR)
	{
		KeyLink same = {key->ncolumns, link.from, link.from, row};

		find_by_key(forecast, row_begin(row->table, fetch_linked, &same, false), &(FoundRows){0});
	}

	WriteTable *table = write_table_open(forecast, link.to->table);

	if (table == NULL)
		return;

	FoundRows found = {.fetch = task == TASK_UPDATE_CHILDREN ||
								(task == TASK_DELETE_CHILDREN && delete_needs_row(table))};

	find_by_key(forecast, row_begin(table, fetch_linked, &link, false), &found);
	foreach(cell, found.rows)
	{
		if (task == TASK_DELETE_CHILDREN)
			foresee_delete(forecast, lfirst(cell));
		else
			foresee_update(forecast, table, lfirst(cell),
						   row_begin(table, fetch_child_changes, &link, false));
	}
}

/*
 * Names the blocks that the checks of all foreign keys will read after "row" has been
 * inserted.  The row must be of a heap, not of a partitioned table.
 */
void
foresee_parents(WriteForecast *forecast, PartialRow *row)
{
	const TriggerDesc *triggers = row->table->rel->trigdesc;
	List *constraints = NIL;
	ListCell *cell;

	if (triggers == NULL || SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA)
		return;

	/* List the constraints first: opening a table can make the relcache free "triggers". */
	for (int i = 0; i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (trigger->tgfoid == F_RI_FKEY_CHECK_INS && trigger->tgenabled != TRIGGER_DISABLED)
			constraints = lappend_oid(constraints, trigger->tgconstraint);
	}
	foreach(cell, constraints)
	{
		const ForeignKey *key = foreign_key_find(lfirst_oid(cell));

		if (key != NULL)
			foresee_key_task(forecast, key, TASK_FIND_PARENT, row);
	}
}
