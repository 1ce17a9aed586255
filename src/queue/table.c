/*
 * table.c
 *	  A queue's table: its format, and how to find and open it.
 *
 * The catalogs are the only list of queues.  A queue is a table in QUEUE_SCHEMA
 * with our trigger, whose arguments are the format version and the options.
 *
 * We write to the table without the executor's help, and its owner can alter
 * it.  So whatever we rely on, or would wrongly bypass, is checked here first.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "common/compat.h"
#include "hash/hash.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "queue/table.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

/*
 * How often we examine a table that seems broken, if an invalidation arrives during
 * each try.  There must be a limit, since under debug_discard_caches one always does.
 */
#define MAX_TRIES 3

static const Oid column_types[JOB_NCOLUMNS] = {
	[JOB_ID] = INT8OID,
	[JOB_SENT_AT] = TIMESTAMPTZOID,
	[JOB_DUE_AT] = TIMESTAMPTZOID,
	[JOB_LEASED_UNTIL] = TIMESTAMPTZOID,
	[JOB_LEASE_TOKEN] = INT8OID,
	[JOB_ATTEMPTS] = INT4OID,
	[JOB_SLICE] = INT2OID,
	[JOB_KEY] = TEXTOID,
	[JOB_PAYLOAD] = JSONBOID,
	[JOB_PRIORITY] = INT2OID,
	[JOB_UNIQUE_KEY] = TEXTOID,
	[JOB_LAST_ERROR] = TEXTOID,
	[JOB_PLACE] = INT8OID,
	[JOB_HAS_TURN] = BOOLOID,
	[JOB_FINISHED_AT] = TIMESTAMPTZOID,
};

/* Of the columns that have no fixed place. */
static const char *const column_names[JOB_NCOLUMNS] = {
	[JOB_PRIORITY] = "priority", [JOB_UNIQUE_KEY] = "unique_key", [JOB_LAST_ERROR] = "last_error",
	[JOB_PLACE] = "place",		 [JOB_HAS_TURN] = "has_turn",	  [JOB_FINISHED_AT] = "finished_at",
};

/* A B-tree that a queue needs. */
typedef struct IndexShape
{
	bool is_partial; /* it leaves out the rows whose last column is null */
	int ncolumns;
	JobColumn columns[4];
} IndexShape;

/* A table that passed the checks, until its relcache entry is invalidated. */
typedef struct KnownQueue
{
	Oid table;
	Queue queue;
} KnownQueue;

static HTAB *known_queues;
static uint64 invalidations;

/* The xmin of the trigger's catalog row, or invalid if the table has no such trigger. */
static TransactionId
trigger_xmin(Oid table)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	TransactionId xmin = InvalidTransactionId;
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table));
	ScanKeyInit(&keys[1], Anum_pg_trigger_tgname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum(QUEUE_TRIGGER));

	SysScanDesc scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 2, keys);
	HeapTuple row = systable_getnext(scan);

	/* The raw value, which freezing leaves alone: all backends must agree on it. */
	if (row != NULL)
		xmin = HeapTupleHeaderGetRawXmin(row->t_data);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return xmin;
}

/*
 * Does the table have this column where we expect it, with its type?  A dropped one
 * has no type.
 */
static bool
has_column(const Queue *queue, JobColumn column)
{
	TupleDesc desc = RelationGetDescr(queue->table);
	int i = queue->columns[column];

	return i >= 0 && i < desc->natts && TupleDescAttr(desc, i)->atttypid == column_types[column] &&
		   !TupleDescAttr(desc, i)->attgenerated;
}

/*
 * Fills in queue->columns.  Like the other examine functions, it returns NULL, or a
 * sentence that says why the table cannot be used as a queue.
 */
static const char *
examine_columns(Queue *queue)
{
	int count = queue->options.format == 1 ? JOB_NFIXED : JOB_NCOLUMNS;

	memset(queue->columns, -1, sizeof(queue->columns));
	for (int i = 0; i < count; i++)
	{
		queue->columns[i] =
			i < JOB_NFIXED ? i : get_attnum(RelationGetRelid(queue->table), column_names[i]) - 1;
		if (has_column(queue, i))
			continue;
		if (i < JOB_NFIXED)
			return "Its table must begin with the columns that create_queue made.";
		return psprintf("Its table must have a column \"%s\" of type %s.", column_names[i],
						format_type_be(column_types[i]));
	}
	queue->has_extras |= RelationGetNumberOfAttributes(queue->table) > count;
	return NULL;
}

/* Is this the trigger that makes a table a queue, as create_queue() defines it? */
static bool
is_our_trigger(const Trigger *trigger)
{
	return strcmp(trigger->tgname, QUEUE_TRIGGER) == 0 &&
		   get_func_namespace(trigger->tgfoid) == get_namespace_oid("furrow", false) &&
		   strcmp(get_func_name(trigger->tgfoid), "queue_trigger") == 0 &&
		   (trigger->tgtype & ~TRIGGER_TYPE_DELETE) ==
			   (TRIGGER_TYPE_ROW | TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE) &&
		   trigger->tgnattr == 0 && trigger->tgqual == NULL && !trigger->tgdeferrable &&
		   trigger->tgnargs > 0;
}

static const char *
read_options(Queue *queue, const Trigger *trigger)
{
	const char *problem = options_parse(&queue->options, trigger);

	if (problem == NULL && queue->options.ordered != (TRIGGER_FOR_DELETE(trigger->tgtype) != 0))
		return "Its trigger must fire on DELETE if the queue is ordered, and only then.";
	queue->always_announced = trigger->tgenabled == TRIGGER_FIRES_ALWAYS;
	return problem;
}

static const char *
examine_triggers(Queue *queue)
{
	/* Work on a copy, since any catalog lookup can make the relcache free the original. */
	TriggerDesc *triggers = CopyTriggerDesc(queue->table->trigdesc);
	int count = triggers != NULL ? triggers->numtriggers : 0;
	const char *problem = "Its table must have the trigger that create_queue made.";

	for (int i = 0; i < count; i++)
	{
		if (is_our_trigger(&triggers->triggers[i]))
		{
			queue->trigger_function = triggers->triggers[i].tgfoid;
			problem = read_options(queue, &triggers->triggers[i]);
		}
	}
	for (int i = 0; i < count; i++)
		queue->has_extras |= triggers->triggers[i].tgfoid != queue->trigger_function;
	FreeTriggerDesc(triggers);
	return problem;
}

/* Is the index's predicate "column IS NOT NULL"? */
static bool
leaves_out_nulls(Relation index, int column)
{
	List *predicate = RelationGetIndexPredicate(index);

	if (list_length(predicate) != 1 || !IsA(linitial(predicate), NullTest))
		return false;

	NullTest *test = linitial(predicate);

	return test->nulltesttype == IS_NOT_NULL && IsA(test->arg, Var) &&
		   ((Var *) test->arg)->varattno == column + 1;
}

/*
 * Is this a valid B-tree on just these columns, with their default order and the
 * collation "C"?
 */
static bool
has_shape(const Queue *queue, Relation index, const IndexShape *shape)
{
	if (index->rd_rel->relam != BTREE_AM_OID || !index->rd_index->indisvalid ||
		IndexRelationGetNumberOfKeyAttributes(index) != shape->ncolumns)
		return false;

	for (int i = 0; i < shape->ncolumns; i++)
	{
		Oid type = column_types[shape->columns[i]];
		int column = queue->columns[shape->columns[i]];

		if (column < 0 || index->rd_index->indkey.values[i] != column + 1 ||
			index->rd_indoption[i] != 0 ||
			index->rd_opfamily[i] != get_opclass_family(GetDefaultOpClass(type, BTREE_AM_OID)) ||
			(type == TEXTOID && index->rd_indcollation[i] != C_COLLATION_OID))
			return false;
	}
	if (shape->is_partial)
		return leaves_out_nulls(index, queue->columns[shape->columns[shape->ncolumns - 1]]);
	return heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL);
}

/* If the index is one of those that a queue needs, notes its OID in *queue. */
static void
recognize_index(Queue *queue, Relation index)
{
	static const IndexShape by_id = {false, 1, {JOB_ID}};
	static const IndexShape by_slice = {false, 3, {JOB_SLICE, JOB_DUE_AT, JOB_ID}};
	static const IndexShape by_lane = {false, 4, {JOB_PRIORITY, JOB_SLICE, JOB_DUE_AT, JOB_ID}};
	static const IndexShape by_unique_key = {true, 1, {JOB_UNIQUE_KEY}};
	static const IndexShape by_place = {true, 2, {JOB_KEY, JOB_PLACE}};
	static const IndexShape by_finish = {true, 1, {JOB_FINISHED_AT}};
	Oid oid = RelationGetRelid(index);

	if (index->rd_index->indisprimary && has_shape(queue, index, &by_id))
		queue->id_index = oid;
	else if (has_shape(queue, index, queue->options.format == 1 ? &by_slice : &by_lane))
		queue->due_index = oid;
	else if (index->rd_index->indisunique && has_shape(queue, index, &by_unique_key))
		queue->unique_index = oid;
	else if (has_shape(queue, index, &by_place))
		queue->line_index = oid;
	else if (has_shape(queue, index, &by_finish))
		queue->history_index = oid;
}

static const char *
examine_indexes(Queue *queue)
{
	const QueueOptions *options = &queue->options;
	List *indexes = RelationGetIndexList(queue->table);
	ListCell *cell;

	foreach(cell, indexes)
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		recognize_index(queue, index);
		index_close(index, AccessShareLock);
	}

	if (!OidIsValid(queue->id_index) || !OidIsValid(queue->due_index))
		return psprintf(
			"Its table must have a primary key on (id) and a B-tree on (%sslice, due_at, id).",
			options->format == 1 ? "" : "priority, ");
	if (options->format > 1 && !OidIsValid(queue->unique_index))
		return "Its table must have a unique B-tree on " QUEUE_UNIQUE_INDEX ".";
	if (options->ordered && !OidIsValid(queue->line_index))
		return "Its table must have a B-tree on " QUEUE_LINE_INDEX ".";
	if (options->history > 0 && !OidIsValid(queue->history_index))
		return "Its table must have a B-tree on " QUEUE_HISTORY_INDEX ".";
	return NULL;
}

static const char *
examine(Queue *queue, Relation table)
{
	*queue = (Queue){.table = table};

	const char *problem = examine_triggers(queue);

	if (problem != NULL)
		return problem;
	if (table->rd_rel->relkind != RELKIND_RELATION || table->rd_rel->relam != HEAP_TABLE_AM_OID ||
		table->rd_rel->relispartition || table->rd_rules != NULL)
		return "Its table must be a heap that is not a partition and has no rules.";
	if ((problem = examine_columns(queue)) != NULL || (problem = examine_indexes(queue)) != NULL)
		return problem;

	if (!TupleDescAttr(table->rd_att, JOB_ID)->attidentity)
		return "Its column \"id\" must be an identity column.";
	queue->sequence = castNode(NextValueExpr, build_column_default(table, JOB_ID + 1))->seqid;
	queue->key =
		(BoardKey){MyDatabaseId, compat_filenode(table), trigger_xmin(RelationGetRelid(table))};
	return NULL;
}

/* Relcache callback: drops a table, or all tables, from known_queues. */
static void
forget_queue(Datum arg, Oid table)
{
	invalidations++;
	if (OidIsValid(table))
	{
		hash_search(known_queues, &table, HASH_REMOVE, NULL);
		return;
	}

	HASH_SEQ_STATUS all;
	KnownQueue *known;

	hash_seq_init(&all, known_queues);
	while ((known = hash_seq_search(&all)) != NULL)
		hash_search(known_queues, &known->table, HASH_REMOVE, NULL);
}

/*
 * Fills in *queue for an open table, from a cache if possible.  Returns NULL, or a
 * sentence that says why the table cannot be used as a queue.
 */
const char *
queue_describe(Queue *queue, Relation table)
{
	if (known_queues == NULL)
	{
		HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(KnownQueue)};

		known_queues = hash_create("pg_furrow queues", 16, &control, HASH_ELEM | HASH_BLOBS);
		CacheRegisterRelcacheCallback(forget_queue, (Datum) 0);
	}

	KnownQueue *known = hash_search(known_queues, &RelationGetRelid(table), HASH_FIND, NULL);

	if (known != NULL)
	{
		*queue = known->queue;
		queue->table = table;
		return NULL;
	}

	int tries = 0;
	uint64 before;
	const char *problem;

	/*
	 * Our lock does not stop REINDEX CONCURRENTLY from swapping two indexes
	 * between our looks at them, and then neither seems valid.
	 */
	do
	{
		before = invalidations;
		problem = examine(queue, table);
	} while (problem != NULL && invalidations != before && ++tries < MAX_TRIES);

	if (problem == NULL && invalidations == before)
	{
		known = hash_search(known_queues, &RelationGetRelid(table), HASH_ENTER, NULL);
		known->queue = *queue;
	}
	return problem;
}

void
queue_describe_or_fail(Queue *queue, Relation table)
{
	const char *problem = queue_describe(queue, table);

	if (problem != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("queue \"%s\" cannot be used", RelationGetRelationName(table)),
						errdetail_internal("%s", problem)));
}

/*
 * Callback of RangeVarGetRelidExtended(), which raises an error unless the table
 * exists and the user has the rights in *arg.  It runs before the table is locked, so
 * that nobody can lock what they may not use.
 */
static void
check_rights(const RangeVar *name, Oid table, Oid previous, void *arg)
{
	AclMode rights = *(AclMode *) arg;

	if (!OidIsValid(table) || get_rel_relkind(table) != RELKIND_RELATION)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("queue \"%s\" does not exist", name->relname)));
	if (rights != ACL_NO_RIGHTS &&
		pg_class_aclmask(table, GetUserId(), rights, ACLMASK_ALL) != rights)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for queue \"%s\"", name->relname),
						errhint("This needs %s on the table %s.",
								rights & ACL_INSERT	  ? "INSERT"
								: rights & ACL_UPDATE ? "SELECT and UPDATE"
								: rights & ACL_DELETE ? "SELECT and DELETE"
													  : "SELECT",
								quote_qualified_identifier(QUEUE_SCHEMA, name->relname))));
}

static Oid
find_table(const char *name, AclMode rights, LOCKMODE lock)
{
	RangeVar *qualified = makeRangeVar(QUEUE_SCHEMA, pstrdup(name), -1);

	return RangeVarGetRelidExtended(qualified, lock, RVR_MISSING_OK, check_rights, &rights);
}

/*
 * Raises an error unless there is a queue of this name.  It takes no lock on the
 * table, and accepts a queue that cannot be used, so that one can be dropped.
 */
void
queue_must_exist(const char *name)
{
	Oid table = find_table(name, ACL_NO_RIGHTS, NoLock);

	if (!TransactionIdIsValid(trigger_xmin(table)))
		ereport(ERROR,
				(errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("table \"%s\" is not a queue", name)));
}

/*
 * Opens a queue, and raises an error unless the user has these rights on its table.
 * It takes AccessShareLock for ACL_SELECT alone, and otherwise RowExclusiveLock.  The
 * caller closes queue->table.
 */
void
queue_open(Queue *queue, const char *name, AclMode rights)
{
	Oid table = find_table(name, rights, rights == ACL_SELECT ? AccessShareLock : RowExclusiveLock);

	if (check_enable_rls(table, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("queue \"%s\" cannot be used under row-level security", name),
						errhint("Give each group of users a queue of its own.")));
	queue_describe_or_fail(queue, table_open(table, NoLock));
}

/* Opens a queue under AccessExclusiveLock, and raises an error unless the user owns it. */
void
queue_open_as_owner(Queue *queue, const char *name)
{
	queue_must_exist(name);

	Oid table =
		RangeVarGetRelidExtended(makeRangeVar(QUEUE_SCHEMA, pstrdup(name), -1), AccessExclusiveLock,
								 0, RangeVarCallbackOwnsRelation, NULL);

	queue_describe_or_fail(queue, table_open(table, NoLock));
}

/*
 * Returns the snapshot with which to read an open queue, for the caller to push.  That is
 * the active one, unless the table has been altered since that was taken.
 *
 * REPACK (CONCURRENTLY) and some forms of ALTER TABLE write every row anew, so that an
 * earlier snapshot finds the table empty.  Under READ COMMITTED plain SQL is safe from
 * that, as it locks its tables first.  But a function gets its lock only when the
 * statement has its snapshot, and may have waited for just such a command.
 */
Snapshot
queue_snapshot(const Queue *queue)
{
	Oid table = RelationGetRelid(queue->table);
	Snapshot active = GetActiveSnapshot();

	if (IsolationUsesXactSnapshot() || IsInParallelMode())
		return active;

	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(table));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", table);

	TransactionId altered_by = HeapTupleHeaderGetXmin(tuple->t_data);

	ReleaseSysCache(tuple);
	return XidInMVCCSnapshot(altered_by, active) && !TransactionIdIsCurrentTransactionId(altered_by)
			   ? GetTransactionSnapshot()
			   : active;
}

/*
 * Raises an error if the queue has format 1.  "feature" is the SQL name of what needs
 * format 2.
 */
void
queue_needs_format_2(const Queue *queue, const char *feature)
{
	const char *name = RelationGetRelationName(queue->table);

	if (queue->options.format < 2)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("queue \"%s\" must be migrated to support %s", name, feature),
						errhint("As its owner, run SELECT furrow.migrate_queue(%s).",
								quote_literal_cstr(name))));
}

/* Can the board's marks for this queue be trusted? */
bool
queue_has_marks(const Queue *queue)
{
	/* If this transaction has altered the trigger, doing so again would not change the key. */
	return board_exists() && queue->always_announced &&
		   !TransactionIdIsCurrentTransactionId(queue->key.trigger_xmin);
}

/* Is this index into a slot's values that of one of the queue's own columns? */
bool
queue_owns_column(const Queue *queue, int column)
{
	for (int i = 0; i < JOB_NCOLUMNS; i++)
	{
		if (queue->columns[i] == column)
			return true;
	}
	return false;
}

/* Returns the slice for a job's key: the row of furrow.slices() that holds its hash code. */
int
queue_slice_of_key(const Queue *queue, Datum key)
{
	KeyEncoder encoder = hash_encoder(TEXTOID, C_COLLATION_OID);
	Hasher hasher;

	hasher_start(&hasher);
	hash_value(&hasher, &encoder, key);
	return ((hash_code_of(hasher_finish(&hasher)) + 1) * queue->options.slices - 1) / HASH_CODES;
}

static bool
is_after(TupleTableSlot *job, JobColumn column, TimestampTz now)
{
	return !job->tts_isnull[column] && DatumGetTimestampTz(job->tts_values[column]) > now;
}

/*
 * Returns a job's state at the time "now".  The state is computed and not stored, so
 * a lease runs out without anything having to update the row.
 */
JobState
queue_job_state(const Queue *queue, TupleTableSlot *job, TimestampTz now)
{
	slot_getsomeattrs(job, JOB_LEASED_UNTIL + 1);
	if (is_after(job, JOB_LEASED_UNTIL, now))
		return JOB_LEASED;
	if (job->tts_isnull[JOB_DUE_AT])
		return job_is_null(queue, job, JOB_FINISHED_AT) ? JOB_DEAD : JOB_DONE;
	return is_after(job, JOB_DUE_AT, now) ? JOB_DELAYED : JOB_READY;
}

/*
 * Sets *lane and *position to where a job is in the lanes' index, or in the
 * history's.  Returns false for a job that no search looks for, such as one on its
 * last attempt.
 */
bool
queue_locate_job(const Queue *queue, TupleTableSlot *job, Lane *lane, Position *position)
{
	JobColumn time = job_is_null(queue, job, JOB_DUE_AT) ? JOB_FINISHED_AT : JOB_DUE_AT;

	if (job_is_null(queue, job, time))
		return false;
	position->due = DatumGetTimestampTz(job_get(queue, job, time));
	position->id = DatumGetInt64(job_get(queue, job, JOB_ID));
	if (time == JOB_FINISHED_AT)
	{
		/* The history's index has the time alone. */
		position->id = 0;
		*lane = HISTORY_LANE;
		return true;
	}
	lane->priority = DatumGetInt16(job_get(queue, job, JOB_PRIORITY));
	lane->slice = DatumGetInt16(job_get(queue, job, JOB_SLICE));

	/* A row that was written while the trigger was disabled may be in no lane. */
	return lane->slice >= 0 && abs(lane->priority) <= QUEUE_MAX_PRIORITY;
}
