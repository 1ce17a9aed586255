/*
 * job.c
 *	  What a change has to do, and on which servers.
 */
#include "postgres_fe.h"

#include "alter/job.h"
#include "shared/options.h"
#include "shared/own_table.h"
#include "shared/report.h"

/* Begins a transaction that may change a server. */
Db *
job_open(const Node *node)
{
	Db *db = db_open(node, READ_WRITE);

	db_require_durable_commit(db);
	db_limit_lock_waits(db, options.lock_timeout);
	return db;
}

/* Is "last", which may be NULL, the record of this change? */
bool
job_is_same_change(const Alteration *last, const Change *change)
{
	return last != NULL && strcmp(last->identity, change->identity) == 0;
}

/* The placed table, if any, whose latest change is this one. */
static Table *
find_changed_table(Db *db, const Change *change)
{
	PGresult *placed = db_rows(
		db,
		"SELECT DISTINCT oid::regclass FROM pg_class JOIN pg_inherits ON inhparent = oid"
		"    JOIN pg_foreign_table ON ftrelid = inhrelid "
		"WHERE pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'USAGE')",
		NULL);
	Table *found = NULL;

	for (int i = 0; i < PQntuples(placed) && found == NULL; i++)
	{
		Table *table = table_find(db, PQgetvalue(placed, i, 0));
		Alteration *last = alter_log_find(db, table);

		if (job_is_same_change(last, change) && last->is_finished && last->is_latest)
			found = table;
	}
	PQclear(placed);
	return found;
}

/* Returns NULL for a table or an index that the statement allows not to exist. */
static Table *
find_table(Db *db, const Change *change)
{
	PGresult *oid = db_users_rows(db, "SELECT pg_catalog.to_regclass($1)::pg_catalog.oid",
								  PARAMS(change->relation));
	bool exists = !PQgetisnull(oid, 0, 0);
	Table *table = NULL;

	if (change->kind == DROP_INDEX && exists)
		table = index_find_table(db, PQgetvalue(oid, 0, 0));
	PQclear(oid);
	if (!exists && change->may_be_missing)
		return NULL;

	/* The change itself may have taken the name away, before the tool was killed. */
	if (!exists && (change->kind == DROP_INDEX || change->renames_table))
		table = find_changed_table(db, change);
	if (table == NULL && change->kind == DROP_INDEX)
		fail(EXIT_REFUSED, "index %s does not exist", change->relation);
	return table != NULL ? table : table_find(db, change->relation);
}

/*
 * Keeps other DDL and vacuum away from a table and its partitions, and stops no
 * query.  So it can wait for as long as autovacuum takes to give way, which the
 * statement's own request for a lock must not.
 */
void
job_reserve(Db *db, const Table *table)
{
	db_do(
		db,
		"SELECT set_config('lock_timeout', least(greatest(mine.setting::int, 3 * its.setting::bigint),"
		"    mine.max_val::int)::text, true) FROM pg_settings mine, pg_settings its "
		"WHERE mine.name = 'lock_timeout' AND mine.setting <> '0' AND its.name = 'deadlock_timeout'");
	db_do(db, "LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE", table->name);
	db_limit_lock_waits(db, options.lock_timeout);
}

/* Finds the table, whose tablets then stay where they are.  May return NULL, as above. */
Table *
job_lock_table(Db *db, const Change *change)
{
	Table *table = find_table(db, change);

	if (table == NULL)
		return NULL;
	if (!db_has_row(db, "SELECT WHERE pg_has_role($1::regrole, 'USAGE')", PARAMS(table->owner)))
		fail(EXIT_REFUSED, "only the owner of %s can alter it", table->name);
	if (table->is_partitioned)
		job_reserve(db, table);

	/* "place" holds this during a move, whose copy has the old definition. */
	if (!db_has_row(
			db, "SELECT WHERE pg_try_advisory_xact_lock(hashtext('pg_furrow place'), $1::oid::int)",
			PARAMS(table->oid)))
		fail(EXIT_REFUSED, "%s is being placed" HINT "Let pg_furrow place finish first.",
			 table->name);
	table_load_tablets(db, table);
	table_require_tablets(table);
	return table;
}

/* What an interrupted move has left is found by the table's name, in its comment. */
static void
refuse_leftovers(Db *db, const Table *table)
{
	if (db_has_row(
			db,
			"SELECT FROM pg_class WHERE relname ~ '^furrow_(leftover|move)_'"
			"    AND relowner = $2::regrole AND $1 = substring(obj_description(oid, 'pg_class')"
			"        FROM '^pg_furrow (?:leftover|copy), format [0-9]+, (?:of|for) (.*)')",
			PARAMS(table->name, table->owner)))
		fail(EXIT_REFUSED,
			 "cannot rename %s because a move of its tablets is unfinished" HINT
			 "Run pg_furrow place again, or with --undo.",
			 table->name);
}

/* The record of this change: that of an earlier attempt, or else a new one, or NULL for none. */
static Alteration *
choose_alteration(Db *db, const Change *change, const Table *table)
{
	Alteration *last = alter_log_find(db, table);

	/* The tool may have been killed after its last commit, and must not convert values twice. */
	if (job_is_same_change(last, change) &&
		(!last->is_finished || (last->is_latest && !change->is_repeatable)))
		return last;

	alter_log_refuse_unfinished(db, table);
	if (change->renames_table)
		refuse_leftovers(db, table);
	if (table->is_placed ? !change_concerns_nodes(change) : !change->has_using)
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

void
job_list_nodes(Job *job)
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

/*
 * Finds out what is to be done, in a transaction of the coordinator that then reserves the
 * table.
 */
Job
job_survey(Db *db, const Change *change)
{
	Job job = {.change = change, .table = job_lock_table(db, change)};

	if (job.table == NULL)
		return job;
	if (job.table->is_placed)
		change_check_for_nodes(change);
	job.alteration = choose_alteration(db, change, job.table);
	job.is_done = job.alteration != NULL && job.alteration->is_finished;
	if (job.is_done)
		return job;
	if (job.alteration != NULL)
		job_list_nodes(&job);
	if (change->kind != ALTER_TABLE)
		job.index = index_describe(db, change, job.table);
	return job;
}
