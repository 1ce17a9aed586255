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
 *
 * No order suits a change that converts a column.  There a node's commit hides the
 * column, and a second one after step 5 shows it again: see fence.c.
 */
#include "postgres_fe.h"

#include "alter/apply.h"
#include "alter/fence.h"
#include "alter/job.h"
#include "alter/rewrite.h"
#include "commands.h"
#include "shared/locks.h"
#include "shared/options.h"
#include "shared/report.h"

#define UNFINISHED_ADVICE                                                                          \
	"The change may have reached only some servers. Run the same command again to finish it."
#define PARTS_ADVICE                                                                               \
	"Tablets keep their parts of the index. Run the same command again to go on, or with "         \
	"--forget to drop them."
#define IN_DOUBT_ADVICE "The change may have been committed. Look before you run it again."

/* What lasts from one step of the command to the next.  Each attempt surveys the job afresh. */
typedef struct Run
{
	const Change *change;
	Job job;
	const char *relations; /* to lock for a rewrite, or NULL */
	const Tablet *tablet;  /* that is being indexed */
	Db *uncommitted;	   /* a change of the coordinator alone */
} Run;

static bool
has_work(const Job *job)
{
	return job->table != NULL && !job->is_done;
}

/* Does all that can be done before a client has to wait. */
static void
prepare(void *argument)
{
	Run *run = argument;
	const Job *job = &run->job;
	Db *db = job_open(&coordinator);

	run->job = job_survey(db, run->change);
	if (job->nnodes > 0 && !job->alteration->is_on_coordinator)
		run->relations = rewrite_relations_to_lock(db, job->change, job->table);
	db_rollback(db);
	if (!has_work(job) || job->alteration == NULL || options.dry_run)
		return;

	if (job->alteration->is_recorded)
		advise_on_failure(UNFINISHED_ADVICE);
	for (int i = -1; i < job->nnodes; i++)
	{
		db = job_open(i < 0 ? &coordinator : job->nodes[i]);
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
		Db *db = job_open(job->nodes[i]);

		if (!alter_log_add(db, job->alteration, job->table))
		{
			db_rollback(db);
			continue;
		}
		check_attached(db, job->table);
		job_reserve(db, job->table);
		nodes[i] = db;
	}
	return nodes;
}

/* Step 2. */
static void
apply_on_nodes(const Job *job, Db *db, Db **nodes)
{
	for (int i = 0; i < job->nnodes; i++)
	{
		if (nodes[i] != NULL)
			apply_start_on_node(nodes[i], job->change, job->table, job->index);
	}
	for (int i = 0; i < job->nnodes; i++)
	{
		if (nodes[i] == NULL)
			continue;
		(void) db_finish(nodes[i]);
		if (job->change->adds)
			apply_constraint_names(db, nodes[i], job->table);
		if (job->change->converted_columns != NULL)
			fence_raise(nodes[i], job->change, job->table);
	}
}

/* Step 3. */
static void
record(const Job *job)
{
	Db *db = job_open(&coordinator);

	(void) alter_log_add(db, job->alteration, job->table);
	advise_on_failure(UNFINISHED_ADVICE);
	db_commit(db);
}

static void
commit_nodes(const Job *job, Db **nodes)
{
	for (int i = 0; i < job->nnodes; i++)
	{
		if (nodes[i] != NULL)
			db_commit(nodes[i]);
	}
}

/* Returns the node's transaction. */
static Db *
lift_fence(const Job *job, const Node *node)
{
	Db *db = job_open(node);

	job_reserve(db, job->table);
	fence_lift(db, job->change, job->table);
	return db;
}

/* Steps 4 and 5. */
static void
commit_all(const Job *job, Db *db, Db **nodes)
{
	bool is_fenced = job->change->converted_columns != NULL;

	alter_log_mark_coordinator(db, job->alteration);
	if (is_fenced)
	{
		commit_nodes(job, nodes);
		for (int i = 0; i < job->nnodes; i++)
			nodes[i] = lift_fence(job, job->nodes[i]);
	}
	if (is_fenced || change_starts_on_coordinator(job->change))
	{
		db_commit(db);
		db = job_open(&coordinator);
	}
	commit_nodes(job, nodes);
	alter_log_mark_finished(db, job->alteration);
	db_commit(db);
}

/* Where no node is concerned, any record commits together with the change. */
static void
change_coordinator(const Job *job, Db *db)
{
	apply_on_coordinator(db, job->change, job->table);
	if (job->alteration == NULL)
		return;
	(void) alter_log_add(db, job->alteration, job->table);
	alter_log_mark_coordinator(db, job->alteration);
	alter_log_mark_finished(db, job->alteration);
}

static void
attempt_change(void *argument)
{
	Run *run = argument;
	Db *db = job_open(&coordinator);

	if (run->relations != NULL)
		rewrite_lock(db, run->relations);

	Job job = job_survey(db, run->change);

	if (!has_work(&job))
	{
		db_rollback(db);
		return;
	}
	if (job.nnodes == 0)
	{
		change_coordinator(&job, db);
		run->uncommitted = db;
		return;
	}

	Db **nodes = open_nodes(&job);

	if (!job.alteration->is_on_coordinator)
		apply_on_coordinator(db, job.change, job.table);
	apply_on_nodes(&job, db, nodes);
	record(&job);
	commit_all(&job, db, nodes);
	free(nodes);
}

/* Asks each server that has a tablet, before anything is built on any of them. */
static void
check_builds(void *argument)
{
	const Job *job = argument;
	bool has_local_tablet = false;

	for (int i = 0; i < job->table->ntablets; i++)
		has_local_tablet |= job->table->tablets[i].server == NULL;
	if (has_local_tablet)
		index_check_equalities(job->index, &coordinator);
	for (int i = 0; i < job->nnodes; i++)
		index_check_equalities(job->index, job->nodes[i]);
}

static void
attempt_build(void *argument)
{
	const Run *run = argument;

	index_build_on_tablet(run->job.index, run->tablet);
}

static void
build_parts(Run *run)
{
	const Table *table = run->job.table;

	db_retry("the check of the index", RETRY_ALL, check_builds, &run->job);
	advise_on_failure(PARTS_ADVICE);
	for (int i = 0; i < table->ntablets; i++)
	{
		run->tablet = &table->tablets[i];
		db_retry(psprintf("the index of %s", run->tablet->name), RETRY_ALL, attempt_build, run);
	}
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

/* An index that was not finished has no record, and only its parts show that it was begun. */
static void
forget_parts(Db *db, const Change *change, const Table *table)
{
	TableIndex *index = index_describe(db, change, table);

	/* DROP INDEX CONCURRENTLY would wait for our lock. */
	db_rollback(db);
	for (int i = 0; i < table->ntablets; i++)
	{
		if (table->tablets[i].node != NULL)
			index_drop_from_tablet(index, &table->tablets[i]);
	}
}

static void
forget(void *argument)
{
	const Change *change = argument;
	Db *db = job_open(&coordinator);
	Job job = {.change = change, .table = job_lock_table(db, change)};
	Alteration *last = job.table != NULL ? alter_log_find(db, job.table) : NULL;
	bool is_recorded = job_is_same_change(last, change);

	if (job.table == NULL || (!is_recorded && !change->is_concurrent))
		fail(EXIT_REFUSED, "that is not the last change that alter has recorded for the table");
	if (!is_recorded)
	{
		forget_parts(db, change, job.table);
		return;
	}

	if (!last->is_finished && change->converted_columns != NULL)
		job_list_nodes(&job);
	for (int i = 0; i < job.nnodes; i++)
		db_commit(lift_fence(&job, job.nodes[i]));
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
	Run run = {.change = change};
	const Job *job = &run.job;

	if (cluster.is_yugabyte)
		fail(EXIT_REFUSED, "alter is not for YugabyteDB, whose own DDL reaches every server");
	if (options.forget)
	{
		db_retry("forgetting the change", RETRY_AT_START, forget, change);
		return;
	}

	db_retry("the start of the change", locks_retry_reasons() & ~RETRY_UNREACHED, prepare, &run);
	if (job->table == NULL)
		say("%s does not exist, so there is nothing to do", change->relation);
	else if (job->is_done)
		say("the change is already done");
	else if (options.dry_run)
		print_dry_run(job);
	if (!has_work(job) || options.dry_run)
		return;

	if (change->is_concurrent)
		build_parts(&run);
	db_retry("the change", locks_retry_reasons(), attempt_change, &run);

	/* This is not retried, since there may be no record to tell whether it has succeeded. */
	if (run.uncommitted != NULL)
	{
		advise_on_failure(IN_DOUBT_ADVICE);
		db_commit(run.uncommitted);
	}
	advise_on_failure(NULL);
	say("changed %s on the coordinator%s", job->table->name,
		job->nnodes > 0 ? psprintf(" and %d %s", job->nnodes, job->nnodes == 1 ? "node" : "nodes")
						: "");
}
