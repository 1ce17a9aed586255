/*
 * alter.c
 *	  pg_furrow alter: one change of a table's definition, on every server.
 *
 *	  coordinator                                  each node
 *	  1. runs the statement, and keeps its locks
 *	                                               2. runs the statement
 *	  3. records the change; commits that alone
 *	                                               4. commits, with a record
 *	  5. commits
 *
 * Nothing commits until the statement has succeeded everywhere, so an error or a
 * lock timeout leaves every server as it was.  The coordinator's locks keep its
 * clients from seeing the servers differ.
 *
 * Only an interruption between the commits can leave them different.  Their order
 * is the one in which the table can still be used meanwhile: 5 comes before 4 for
 * a change that takes something away.  The next attempt finds the record of step
 * 3, and passes over each server that has its own.
 */
#include "postgres_fe.h"

#include "alter/apply.h"
#include "commands.h"
#include "shared/alter_log.h"
#include "shared/locks.h"
#include "shared/options.h"
#include "shared/own_table.h"
#include "shared/report.h"

typedef struct Job
{
	const Change *change;
	Table *table;			/* NULL if there is nothing to do */
	IndexDefinition *index; /* that is created or dropped */
	Alteration *alteration; /* NULL if the coordinator alone is concerned */

	/* Those that hold tablets, apart from the coordinator. */
	const Node **nodes;
	int nnodes;

	const Tablet *tablet; /* that is being indexed */
} Job;

static Db *
open_for_change(const Node *node)
{
	Db *db = db_open(node, READ_WRITE);

	db_require_durable_commit(db);
	db_limit_lock_waits(db, options.lock_timeout);
	return db;
}

/* Returns NULL for an index that the statement allows not to exist. */
static Table *
find_table(Db *db, const Change *change)
{
	if (change->kind != DROP_INDEX)
		return table_find(db, change->relation);

	Table *table = index_find_table(db, change->relation);

	if (table == NULL && !change->if_exists)
		fail(EXIT_REFUSED, "index %s does not exist", change->relation);
	return table;
}

/*
 * Keeps other DDL and vacuum away from a table and its partitions, and stops no
 * query.  So it can wait for as long as autovacuum takes to give way, which the
 * statement's own request for a lock must not.
 */
static void
reserve(Db *db, const Table *table)
{
	db_do(
		db,
		"SELECT set_config('lock_timeout', least(greatest(mine.setting::int, 3 * its.setting::bigint),"
		"    mine.max_val::int)::text, true) FROM pg_settings mine, pg_settings its "
		"WHERE mine.name = 'lock_timeout' AND mine.setting <> '0' AND its.name = 'deadlock_timeout'");
	db_do(db, "LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE", table->name);
	db_limit_lock_waits(db, options.lock_timeout);
}

/* The tablets then stay where they are. */
static void
lock_table(Db *db, Table *table)
{
	if (!db_has_row(db, "SELECT WHERE pg_has_role($1::regrole, 'USAGE')", PARAMS(table->owner)))
		fail(EXIT_REFUSED, "only the owner of %s can alter it", table->name);
	if (table->is_partitioned)
		reserve(db, table);

	/* "place" holds this for the whole of a move, which would make its copy by the old definition.
	 */
	if (!db_has_row(
			db, "SELECT WHERE pg_try_advisory_xact_lock(hashtext('pg_furrow place'), $1::oid::int)",
			PARAMS(table->oid)))
		fail(EXIT_REFUSED, "%s is being placed" HINT "Let pg_furrow place finish first.",
			 table->name);
	table_load_tablets(db, table);
	table_require_tablets(table);
}

/* The record of this change: that of an earlier attempt, or else a new one. */
static Alteration *
choose_alteration(Db *db, const Change *change, const Table *table)
{
	Alteration *last = alter_log_find(db, table);

	/* The tool may have been killed after its last commit, and must not convert values twice. */
	if (last != NULL && strcmp(last->identity, change->identity) == 0 &&
		(!last->is_finished || (last->is_latest && !change->if_exists)))
		return last;

	alter_log_refuse_unfinished(db, table);
	if (!table->is_placed || !change_concerns_nodes(change))
		return NULL;

	Alteration *fresh = pg_malloc(sizeof(Alteration));

	*fresh = (Alteration){
		.schema = own_table_schema(db, table->schema),
		.id = db_value(db, "SELECT gen_random_uuid()", NULL),
		.statement = change->text,
		.identity = change->identity,
	};
	return fresh;
}

static bool
has_node(const Job *job, const Node *node)
{
	for (int i = 0; i < job->nnodes; i++)
	{
		if (job->nodes[i] == node)
			return true;
	}
	return false;
}

static void
list_nodes(Job *job)
{
	const Table *table = job->table;

	job->nodes = pg_malloc(sizeof(Node *) * table->ntablets);
	for (const Tablet *tablet = table->tablets; tablet < table->tablets + table->ntablets; tablet++)
	{
		if (tablet->node == NULL)
			fail(EXIT_REFUSED,
				 "cannot alter tablet %s because it is not a plain table of postgres_fdw",
				 tablet->name);
		if (tablet->server != NULL && !has_node(job, tablet->node))
			job->nodes[job->nnodes++] = tablet->node;
	}
}

/* Finds out what is to be done, and returns the coordinator's transaction. */
static Db *
survey(Job *job)
{
	Db *db = open_for_change(&coordinator);
	const Change *change = job->change;

	*job = (Job){.change = change, .table = find_table(db, change)};
	if (job->table == NULL)
		return db;

	lock_table(db, job->table);
	if (job->table->is_placed)
		change_check_for_nodes(change);
	job->alteration = choose_alteration(db, change, job->table);
	if (job->alteration != NULL && job->alteration->is_finished)
	{
		job->table = NULL;
		return db;
	}
	if (job->alteration != NULL)
		list_nodes(job);
	if (change->kind != ALTER_TABLE)
		job->index = index_describe(db, change, job->table);
	return db;
}

/* Does all that can be done before a client has to wait. */
static void
prepare(void *argument)
{
	Job *job = argument;

	db_rollback(survey(job));
	for (int i = -1; job->nnodes > 0 && i < job->nnodes && !options.dry_run; i++)
	{
		Db *db = open_for_change(i < 0 ? &coordinator : job->nodes[i]);

		alter_log_create(db, job->alteration->schema, job->table);
		db_commit(db);
	}
}

/* The statement reaches a node's tablets through their parent there. */
static void
check_attached(Db *db, const Table *table)
{
	for (const Tablet *tablet = table->tablets; tablet < table->tablets + table->ntablets; tablet++)
	{
		if (tablet->node == db->node &&
			!db_has_row(db,
						"SELECT FROM pg_inherits "
						"WHERE inhrelid = to_regclass($1) AND inhparent = to_regclass($2)",
						PARAMS(tablet->remote_name, table->name)))
			fail(EXIT_REFUSED, "on %s, %s is not a partition of %s", db->node->label,
				 tablet->remote_name, table->name);
	}
}

/* Returns a transaction for each node, or NULL for one that has the change already. */
static Db **
open_nodes(const Job *job)
{
	Db **nodes = pg_malloc0(sizeof(Db *) * job->nnodes);

	for (int i = 0; i < job->nnodes; i++)
	{
		Db *db = open_for_change(job->nodes[i]);

		if (!alter_log_add(db, job->alteration, job->table))
		{
			db_rollback(db);
			continue;
		}
		check_attached(db, job->table);
		reserve(db, job->table);
		nodes[i] = db;
	}
	return nodes;
}

/* Step 2. */
static void
apply_on_nodes(const Job *job, Db **nodes)
{
	for (int i = 0; i < job->nnodes; i++)
	{
		if (nodes[i] != NULL)
			apply_start_on_node(nodes[i], job->change, job->table, job->index);
	}
	for (int i = 0; i < job->nnodes; i++)
	{
		if (nodes[i] != NULL)
			apply_finish_on_node(nodes[i]);
	}
}

/* Step 3. */
static void
record(const Job *job)
{
	Db *db = open_for_change(&coordinator);

	(void) alter_log_add(db, job->alteration, job->table);
	db_commit(db);
}

/* Steps 4 and 5. */
static void
commit_all(const Job *job, Db *db, Db **nodes)
{
	alter_log_mark_coordinator(db, job->alteration);
	if (change_starts_on_coordinator(job->change))
	{
		db_commit(db);
		db = open_for_change(&coordinator);
	}
	for (int i = 0; i < job->nnodes; i++)
	{
		if (nodes[i] != NULL)
			db_commit(nodes[i]);
	}
	alter_log_mark_finished(db, job->alteration);
	db_commit(db);
}

static void
attempt_change(void *argument)
{
	Job *job = argument;
	Db *db = survey(job);

	if (job->table == NULL || job->alteration == NULL)
	{
		if (job->table != NULL)
			apply_on_coordinator(db, job->change, job->table);
		db_commit(db);
		return;
	}

	Db **nodes = open_nodes(job);

	if (!job->alteration->is_on_coordinator)
		apply_on_coordinator(db, job->change, job->table);
	apply_on_nodes(job, nodes);
	record(job);
	commit_all(job, db, nodes);
	free(nodes);
}

static void
attempt_build(void *argument)
{
	const Job *job = argument;

	index_build_on_tablet(job->index, job->tablet);
}

static void
print_dry_run(const Job *job)
{
	bool coordinator_first = change_starts_on_coordinator(job->change);

	if (job->change->is_concurrent)
		printf("-- on each tablet:\nCREATE %sINDEX CONCURRENTLY ON tablet %s;\n",
			   job->index->is_unique ? "UNIQUE " : "", job->index->columns);
	for (int turn = 0; turn < 2; turn++)
	{
		if ((turn == 0) == coordinator_first)
			printf("-- on the coordinator:\n%s;\n", job->change->sql);
		for (int i = 0; (turn == 0) != coordinator_first && i < job->nnodes; i++)
			printf("-- on %s:\n%s;\n", job->nodes[i]->label,
				   apply_statement_for_nodes(job->change, job->table, job->index));
	}
}

static void
forget(void *argument)
{
	const Change *change = argument;
	Db *db = open_for_change(&coordinator);
	Table *table = find_table(db, change);

	if (table != NULL)
		lock_table(db, table);

	Alteration *last = table != NULL ? alter_log_find(db, table) : NULL;

	if (last == NULL || strcmp(last->identity, change->identity) != 0)
		fail(EXIT_REFUSED, "that is not the last change that alter has recorded for the table");
	alter_log_forget(db, last);
	db_commit(db);
	if (!last->is_finished)
		warn(
			"the change may have reached some servers and not others, which pg_furrow check shows");
}

void
alter_command(void)
{
	Change *change = change_parse(statement_lex_from_options());
	Job job = {.change = change};

	if (cluster.is_yugabyte)
		fail(EXIT_REFUSED, "alter is not for YugabyteDB, whose own DDL reaches every server");
	if (options.forget)
	{
		db_retry("forgetting the change", RETRY_AT_START, forget, change);
		return;
	}

	db_retry("the start of the change", locks_retry_reasons() & ~RETRY_UNREACHED, prepare, &job);
	if (job.table == NULL)
		say("the change is already done");
	else if (options.dry_run)
		print_dry_run(&job);
	if (job.table == NULL || options.dry_run)
		return;

	const Table *table = job.table;
	int nnodes = job.nnodes;

	for (int i = 0; change->is_concurrent && i < table->ntablets; i++)
	{
		job.tablet = &table->tablets[i];
		db_retry(psprintf("the index of %s", job.tablet->name), RETRY_ALL, attempt_build, &job);
	}
	db_retry("the change", locks_retry_reasons(), attempt_change, &job);
	say("changed %s on the coordinator%s", table->name,
		nnodes > 0 ? psprintf(" and %d %s", nnodes, nnodes == 1 ? "node" : "nodes") : "");
}
