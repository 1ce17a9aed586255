/*
 * remote_changes.c
 *	  Names the blocks that a subscriber will read for one message of logical replication.
 *
 * The worker's own map of relations locks them and raises errors, so we keep
 * another.  It has only what the publisher has said.  The local table and its
 * columns are found by name in each pass, and so follow any change of schema.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "libpq/pqformat.h"
#include "prefetch/writes/remote_changes.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* What the publisher's last RELATION message has said about one of its tables. */
typedef struct RelationEntry
{
	LogicalRepRelId id;
	LogicalRepRelation *relation; /* in a memory context of its own */
} RelationEntry;

static HTAB *relations;

/* The source of a PartialRow whose columns come from a tuple in a message. */
typedef struct RemoteRow
{
	const LogicalRepRelation *relation;
	const LogicalRepTupleData *tuple;
	bool key_only;		/* only the columns of the replica identity count */
	ColumnState absent; /* the state of a column that the tuple does not supply */
} RemoteRow;

/* Returns a StringInfo for logicalrep_read_*(), positioned after the type and any XID. */
static StringInfoData
body_of(RemoteMessage message)
{
	return (StringInfoData){.data = message.data,
							.len = message.length,
							.cursor = 1 + (message.has_xid ? (int) sizeof(TransactionId) : 0)};
}

/*
 * Records a RELATION message, in place of any earlier one for that table.  The caller
 * must keep to the order of the stream: the changes before this message need the
 * earlier description.
 */
void
remote_relation_note(RemoteMessage message)
{
	StringInfoData body = body_of(message);
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(TopMemoryContext, "pg_furrow remote table", ALLOCSET_SMALL_SIZES));
	LogicalRepRelation *relation = logicalrep_read_rel(&body);
	HASHCTL layout = {.keysize = sizeof(LogicalRepRelId), .entrysize = sizeof(RelationEntry)};
	bool found;

	MemoryContextSwitchTo(caller);
	if (relations == NULL)
		relations = hash_create("pg_furrow remote tables", 16, &layout, HASH_ELEM | HASH_BLOBS);

	RelationEntry *entry = hash_search(relations, &relation->remoteid, HASH_ENTER, &found);

	if (found)
		MemoryContextDelete(GetMemoryChunkContext(entry->relation));
	entry->relation = relation;
}

/* Returns the position of a local column in the publisher's tuples, or -1 if it has none. */
static int
remote_column(const PartialRow *row, AttrNumber column)
{
	const LogicalRepRelation *relation = ((RemoteRow *) row->source)->relation;
	const char *name = NameStr(TupleDescAttr(row_desc(row), column - 1)->attname);

	for (int tried = 0; tried < relation->natts; tried++)
	{
		int i = (column - 1 + tried) % relation->natts;

		if (strcmp(relation->attnames[i], name) == 0)
			return i;
	}
	return -1;
}

/* ColumnFetch for a RemoteRow. */
static ColumnState
fetch_remote(const PartialRow *row, AttrNumber column, NullableDatum *value)
{
	const RemoteRow *remote = row->source;
	int i = remote_column(row, column);

	if (i < 0 || remote->tuple->ncols != remote->relation->natts ||
		(remote->key_only && !bms_is_member(i, remote->relation->attkeys)))
		return remote->absent;

	const StringInfoData *field = &remote->tuple->colvalues[i];
	char status = remote->tuple->colstatus[i];

	if (status == LOGICALREP_COLUMN_UNCHANGED)
		return remote->absent;
	if (status == LOGICALREP_COLUMN_NULL)
		return COLUMN_KNOWN;
	return column_from_field(row, column, field->data, field->len,
							 status == LOGICALREP_COLUMN_BINARY, value);
}

/*
 * Opens the local table for the publisher's relation "id", and sets *relation to the
 * publisher's description of it.  Returns NULL if no RELATION message has described
 * it, or if write_table_open() does.
 */
static WriteTable *
open_local_table(WriteForecast *forecast, LogicalRepRelId id, const LogicalRepRelation **relation)
{
	const RelationEntry *entry =
		relations != NULL ? hash_search(relations, &id, HASH_FIND, NULL) : NULL;

	if (entry == NULL)
		return NULL;
	*relation = entry->relation;

	Oid schema = get_namespace_oid(entry->relation->nspname, true);

	return write_table_open(forecast, get_relname_relid(entry->relation->relname, schema));
}

/* Names the blocks that the apply worker will read for an INSERT, UPDATE or DELETE message. */
void
foresee_remote_change(WriteForecast *forecast, RemoteMessage message)
{
	StringInfoData body = body_of(message);
	char type = message.data[0];
	bool has_old = type == LOGICAL_REP_MSG_DELETE;
	LogicalRepTupleData old;
	LogicalRepTupleData new;
	LogicalRepRelId id = type == LOGICAL_REP_MSG_INSERT ? logicalrep_read_insert(&body, &new)
						 : type == LOGICAL_REP_MSG_UPDATE
							 ? logicalrep_read_update(&body, &has_old, &old, &new)
							 : logicalrep_read_delete(&body, &old);
	const LogicalRepRelation *relation;
	WriteTable *table = open_local_table(forecast, id, &relation);

	if (table == NULL)
		return;
	if (type == LOGICAL_REP_MSG_INSERT)
	{
		RemoteRow row = {relation, &new, false, COLUMN_UNKNOWN};

		foresee_insert(forecast, row_begin(table, fetch_remote, &row, true));
		return;
	}

	RemoteRow key = {relation, has_old ? &old : &new, true, COLUMN_UNKNOWN};
	RemoteRow changes = {relation, &new, false, COLUMN_UNCHANGED};
	FoundRows found = {.fetch = type == LOGICAL_REP_MSG_UPDATE || delete_needs_row(table)};

	find_by_key(forecast, row_begin(table, fetch_remote, &key, false), &found);

	/* Of several rows, as REPLICA IDENTITY FULL can find, we cannot tell which is meant. */
	if (list_length(found.rows) != 1)
		return;
	if (type == LOGICAL_REP_MSG_DELETE)
		foresee_delete(forecast, linitial(found.rows));
	else
		foresee_update(forecast, table, linitial(found.rows),
					   row_begin(table, fetch_remote, &changes, false));
}
