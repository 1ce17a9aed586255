/*
 * define.c
 *	  Creates, migrates, alters and drops queues.
 *
 * All of this is ordinary SQL run as the caller, which checks the caller's rights.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/compat.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "queue/arguments.h"
#include "queue/table.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* The arguments of create_queue().  The declaration of 0.1.0 ends with "notify". */
enum
{
	ARG_SLICES = 1,
	ARG_MAX_ATTEMPTS,
	ARG_NOTIFY,
	ARG_ORDERED,
	ARG_RETRY_DELAY,
	ARG_MAX_RETRY_DELAY,
	ARG_HISTORY,
	ARG_IF_NOT_EXISTS
};

/* alter_queue() has the same options, but for the slices. */
#define ALTER_ARG(n) ((n) -1)

static const char *const format_2_columns[] = {
	"priority smallint NOT NULL DEFAULT 0",
	"unique_key text COLLATE \"C\"",
	"last_error text",
	"place bigint",
	"has_turn boolean NOT NULL DEFAULT false",
	"finished_at timestamptz",
};

PG_FUNCTION_INFO_V1(furrow_create_queue);
PG_FUNCTION_INFO_V1(furrow_migrate_queue);
PG_FUNCTION_INFO_V1(furrow_alter_queue);
PG_FUNCTION_INFO_V1(furrow_drop_queue);

/* Returns the number of rows that the statement changed. */
static uint64
run_sql(const char *statement)
{
	if (SPI_connect() != SPI_OK_CONNECT || SPI_execute(statement, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", statement);

	uint64 rows = SPI_processed;

	SPI_finish();
	return rows;
}

static const char *
table_of(const char *name)
{
	return quote_qualified_identifier(QUEUE_SCHEMA, name);
}

/*
 * Returns a quoted name for an index or a sequence, made of a random UUID and
 * "suffix".  The usual names, such as "mail_pkey", would keep a queue from being
 * called that, since they share its schema.
 */
static const char *
unused_name(const char *suffix)
{
	Datum uuid = OidFunctionCall0(F_GEN_RANDOM_UUID);

	return psprintf("\"%s_%s\"", DatumGetCString(DirectFunctionCall1(uuid_out, uuid)), suffix);
}

static void
create_index(const char *name, const char *kind, const char *suffix, const char *definition)
{
	run_sql(
		psprintf("CREATE %s %s ON %s %s", kind, unused_name(suffix), table_of(name), definition));
}

static void
drop_index(Oid index)
{
	run_sql(psprintf("DROP INDEX %s", table_of(get_rel_name(index))));
}

/* Adds to a queue's table the columns of format 2, and the two indexes that it always has. */
static void
add_format_2(const char *name)
{
	StringInfoData statement;

	initStringInfo(&statement);
	appendStringInfo(&statement, "ALTER TABLE %s", table_of(name));
	for (size_t i = 0; i < lengthof(format_2_columns); i++)
		appendStringInfo(&statement, "%s ADD COLUMN %s", i > 0 ? "," : "", format_2_columns[i]);
	run_sql(statement.data);
	create_index(name, "INDEX", "due", "(priority, slice, due_at, id)");
	create_index(name, "UNIQUE INDEX", "unique", QUEUE_UNIQUE_INDEX);
}

/*
 * Makes the slice trigger depend on QUEUE_TRIGGER.  Dropping that turns a queue into
 * an ordinary table, and so should drop both.
 */
static void
tie_triggers(Oid table)
{
	ObjectAddress announcing;
	ObjectAddress slicing;

	ObjectAddressSet(announcing, TriggerRelationId, get_trigger_oid(table, QUEUE_TRIGGER, false));
	ObjectAddressSet(slicing, TriggerRelationId,
					 get_trigger_oid(table, QUEUE_SLICE_TRIGGER, false));
	recordDependencyOn(&slicing, &announcing, DEPENDENCY_AUTO);
}

/* Stores the options, by making or replacing the trigger. */
static void
write_options(const char *name, const QueueOptions *options)
{
	run_sql(psprintf("CREATE OR REPLACE TRIGGER " QUEUE_TRIGGER " AFTER INSERT OR UPDATE%s ON %s"
					 " FOR EACH ROW EXECUTE FUNCTION furrow.queue_trigger(%s)",
					 options->ordered ? " OR DELETE" : "", table_of(name), options_print(options)));
	run_sql(psprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER " QUEUE_TRIGGER, table_of(name)));
}

static void
add_slice_trigger(const char *name, Oid table)
{
	run_sql(psprintf("CREATE TRIGGER " QUEUE_SLICE_TRIGGER " BEFORE INSERT ON %s FOR EACH ROW"
					 " EXECUTE FUNCTION furrow.queue_trigger()",
					 table_of(name)));
	run_sql(psprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER " QUEUE_SLICE_TRIGGER, table_of(name)));
	tie_triggers(table);
}

/*
 * Returns the format for a new queue, which is 1 until ALTER EXTENSION UPDATE has
 * run.  Before that no function could use format 2, and the library of 0.1.0 can
 * still be put back.
 */
static int
format_for_new_queue(void)
{
	bool is_updated = SearchSysCacheExists2(TYPENAMENSP, CStringGetDatum("queue_name"),
											ObjectIdGetDatum(get_namespace_oid("furrow", false)));

	return is_updated ? QUEUE_FORMAT : 1;
}

static QueueOptions
options_for_new_queue(FunctionCallInfo fcinfo)
{
	QueueOptions options = QUEUE_DEFAULT_OPTIONS;

	options.format = format_for_new_queue();
	options.slices = queue_arg_int(fcinfo, ARG_SLICES, "slices", 1, QUEUE_MAX_SLICES);
	options.max_attempts = queue_arg_int(fcinfo, ARG_MAX_ATTEMPTS, "max_attempts", 1, INT_MAX);
	options.notify = DatumGetBool(queue_arg(fcinfo, ARG_NOTIFY, "notify"));
	if (PG_NARGS() > ARG_ORDERED)
	{
		options.ordered = DatumGetBool(queue_arg(fcinfo, ARG_ORDERED, "ordered"));
		options.retry_delay = queue_arg_duration(fcinfo, ARG_RETRY_DELAY, "retry_delay");
		options.max_retry_delay =
			queue_arg_duration(fcinfo, ARG_MAX_RETRY_DELAY, "max_retry_delay");
		options.history = queue_arg_duration(fcinfo, ARG_HISTORY, "history");
	}
	return options;
}

/*
 * Does a relation of this name exist?  If not, locks the name until the end of the
 * transaction and looks again.  So of several transactions that create one queue with
 * if_not_exists, all but the first wait here and then find it.
 */
static bool
exists_once_settled(const char *name, Oid schema)
{
	if (OidIsValid(get_relname_relid(name, schema)))
		return true;

	/* The name's hash is the lock's objsubid.  It must not be 0, which is the schema's own lock. */
	LockDatabaseObject(NamespaceRelationId, schema, (uint16) (string_hash(name, NAMEDATALEN) | 1),
					   ExclusiveLock);
	return OidIsValid(get_relname_relid(name, schema));
}

Datum
furrow_create_queue(PG_FUNCTION_ARGS)
{
	const char *name = queue_arg_name(fcinfo);
	QueueOptions options = options_for_new_queue(fcinfo);
	Oid schema = get_namespace_oid(QUEUE_SCHEMA, false);

	queue_check_old_declaration(fcinfo, ARG_ORDERED);
	if (PG_NARGS() > ARG_IF_NOT_EXISTS &&
		DatumGetBool(queue_arg(fcinfo, ARG_IF_NOT_EXISTS, "if_not_exists")) &&
		exists_once_settled(name, schema))
	{
		queue_must_exist(name);
		PG_RETURN_VOID();
	}
	if (OidIsValid(get_relname_relid(name, schema)))
		ereport(ERROR,
				(errcode(ERRCODE_DUPLICATE_OBJECT), errmsg("queue \"%s\" already exists", name)));

	run_sql(psprintf("CREATE TABLE %s ("
					 " id bigint GENERATED BY DEFAULT AS IDENTITY"
					 "  (SEQUENCE NAME " QUEUE_SCHEMA ".%s) CONSTRAINT %s PRIMARY KEY,"
					 " sent_at timestamptz NOT NULL DEFAULT clock_timestamp(),"
					 " due_at timestamptz DEFAULT clock_timestamp(),"
					 " leased_until timestamptz,"
					 " lease_token bigint,"
					 " attempts integer NOT NULL DEFAULT 0,"
					 " slice smallint NOT NULL DEFAULT 0,"
					 " key text,"
					 " payload jsonb NOT NULL"
					 ") USING heap",
					 table_of(name), unused_name("seq"), unused_name("pkey")));
	if (options.format == 1)
		create_index(name, "INDEX", "due", "(slice, due_at, id)");
	else
		add_format_2(name);
	if (options.ordered)
		create_index(name, "INDEX", "line", QUEUE_LINE_INDEX);
	if (options.history > 0)
		create_index(name, "INDEX", "history", QUEUE_HISTORY_INDEX);
	write_options(name, &options);
	add_slice_trigger(name, get_relname_relid(name, schema));
	PG_RETURN_VOID();
}

/* furrow.migrate_queue().  Returns false if the queue had the latest format already. */
Datum
furrow_migrate_queue(PG_FUNCTION_ARGS)
{
	const char *name = queue_arg_name(fcinfo);
	Queue queue;

	queue_open_as_owner(&queue, name);

	Oid table = RelationGetRelid(queue.table);

	/* DDL refuses a table that is open. */
	table_close(queue.table, NoLock);
	if (queue.options.format == QUEUE_FORMAT)
		PG_RETURN_BOOL(false);

	add_format_2(name);
	drop_index(queue.due_index);
	queue.options.format = QUEUE_FORMAT;
	write_options(name, &queue.options);
	if (!OidIsValid(get_trigger_oid(table, QUEUE_SLICE_TRIGGER, true)))
		add_slice_trigger(name, table);
	PG_RETURN_BOOL(true);
}

static void
alter_duration(FunctionCallInfo fcinfo, int n, const char *what, const Queue *queue, int64 *value)
{
	if (PG_ARGISNULL(ALTER_ARG(n)))
		return;
	queue_needs_format_2(queue, what);
	*value = queue_arg_duration(fcinfo, ALTER_ARG(n), what);
}

/*
 * Returns the queue's options with the arguments of alter_queue() applied.  A null
 * changes nothing.
 */
static QueueOptions
altered_options(FunctionCallInfo fcinfo, const Queue *queue)
{
	QueueOptions options = queue->options;

	if (!PG_ARGISNULL(ALTER_ARG(ARG_MAX_ATTEMPTS)))
		options.max_attempts =
			queue_arg_int(fcinfo, ALTER_ARG(ARG_MAX_ATTEMPTS), "max_attempts", 1, INT_MAX);
	if (!PG_ARGISNULL(ALTER_ARG(ARG_NOTIFY)))
		options.notify = PG_GETARG_BOOL(ALTER_ARG(ARG_NOTIFY));
	if (!PG_ARGISNULL(ALTER_ARG(ARG_ORDERED)))
		options.ordered = PG_GETARG_BOOL(ALTER_ARG(ARG_ORDERED));
	alter_duration(fcinfo, ARG_RETRY_DELAY, "retry_delay", queue, &options.retry_delay);
	alter_duration(fcinfo, ARG_MAX_RETRY_DELAY, "max_retry_delay", queue, &options.max_retry_delay);
	alter_duration(fcinfo, ARG_HISTORY, "history", queue, &options.history);

	/*
	 * A queue cannot stop being ordered.  If it later became ordered again, the places in
	 * its old row versions would be taken for part of the new lines.
	 */
	if (options.ordered)
		queue_needs_format_2(queue, "ordered");
	else if (queue->options.ordered)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("an ordered queue cannot be made unordered"),
						errhint("Send jobs without a key, or to another queue.")));
	return options;
}

/* Gives each job with a key its place, in the order of the ids, when a queue becomes ordered. */
static void
form_lines(const char *name)
{
	if (IsolationUsesXactSnapshot())
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a queue can be made ordered only under READ COMMITTED"),
						errdetail("This transaction might not see all of its jobs.")));
	create_index(name, "INDEX", "line", QUEUE_LINE_INDEX);
	run_sql(psprintf("UPDATE ONLY %s job SET place = line.place, has_turn = false"
					 " FROM (SELECT id, pg_catalog.row_number() OVER"
					 "  (PARTITION BY key COLLATE pg_catalog.\"C\" ORDER BY id) AS place"
					 "  FROM ONLY %s WHERE key IS NOT NULL AND finished_at IS NULL) line"
					 " WHERE job.id OPERATOR(pg_catalog.=) line.id",
					 table_of(name), table_of(name)));
}

/*
 * furrow.alter_queue().  It runs under the caller's search_path, because its UPDATE
 * and DELETE may fire the owner's triggers.  So its own SQL names every schema.
 */
Datum
furrow_alter_queue(PG_FUNCTION_ARGS)
{
	const char *name = queue_arg_name(fcinfo);
	Queue queue;

	queue_open_as_owner(&queue, name);

	QueueOptions options = altered_options(fcinfo, &queue);

	table_close(queue.table, NoLock);
	if (options.history > 0 && !OidIsValid(queue.history_index))
		create_index(name, "INDEX", "history", QUEUE_HISTORY_INDEX);
	if (options.ordered && !queue.options.ordered)
		form_lines(name);
	write_options(name, &options);

	/* No ack would ever delete what is left of a history. */
	if (options.history == 0 && queue.options.history > 0)
	{
		drop_index(queue.history_index);
		run_sql(psprintf("DELETE FROM ONLY %s WHERE finished_at IS NOT NULL", table_of(name)));
	}
	PG_RETURN_VOID();
}

Datum
furrow_drop_queue(PG_FUNCTION_ARGS)
{
	const char *name = queue_arg_name(fcinfo);

	queue_must_exist(name);
	run_sql(psprintf("DROP TABLE %s", table_of(name)));
	PG_RETURN_VOID();
}
