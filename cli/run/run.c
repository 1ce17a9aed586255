/*
 * run.c
 *	  pg_furrow run: a statement for each slice, each exactly once.
 *
 * "Exactly once" rests on one thing: a slice and the row that records it commit
 * together, on one server.  A write through postgres_fdw breaks that, since the
 * node commits first.  So a placed tablet's slices run on its leader, and any
 * other write to a foreign table needs the user's consent.
 */
#include "postgres_fe.h"

#include "commands.h"
#include "shared/coverage.h"
#include "run/key_changes.h"
#include "run/lag.h"
#include "run/progress.h"
#include "shared/plan.h"
#include "shared/slice_sample.h"
#include "shared/slicing.h"
#include "shared/status_line.h"
#include "shared/report.h"

/* Of hash codes.  The number of a key's slices goes by the table's size. */
#define DEFAULT_SLICES 256

/* The name is in the key of every row of progress. */
#define MAX_NAME_BYTES 255

#define CONSENT_HINT HINT "With --at-least-once it runs, but a retry may repeat a slice."

static Statement *statement; /* as the user wrote it */
static Slicing slicing;
static Progress progress;
static Pieces pieces;
static Table *target;		/* that the statement changes, or NULL */
static bool is_direct;		/* slices run on the target's leaders */
static bool may_go_foreign; /* without the user's consent */

/*
 * Keeps "place" from moving the tablet until the slice has committed.  It also
 * makes the slice a write through the parent, which --single-point waits for.
 */
static Db *
pin_tablet(const Piece *piece)
{
	Db *db = db_open(&coordinator, READ_WRITE);
	char *sql = psprintf("SELECT FROM furrow.tablets WHERE parent = $1::oid AND server = $2"
						 "    AND start_hash_code <= %d AND end_hash_code >= %d",
						 piece->start, piece->end);

	db_do(db, "LOCK TABLE ONLY %s IN ROW EXCLUSIVE MODE", target->name);
	if (!db_has_row(db, sql, PARAMS(target->oid, piece->node->server)))
		fail(EXIT_SERVER, "a tablet of %s has left %s" HINT "Run the same command again to go on.",
			 target->name, piece->node->label);
	free(sql);
	return db;
}

/* The plan does not show what a trigger or a function writes, but our locks do. */
static void
refuse_foreign_writes(Db *db)
{
	char *table = db_value(db,
						   "SELECT ftrelid::regclass FROM pg_foreign_table "
						   "WHERE ftrelid = ANY (ARRAY(SELECT relation FROM pg_locks"
						   "    WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock'"
						   "    AND EXISTS (SELECT FROM pg_foreign_table)))",
						   NULL);

	if (table != NULL)
		fail(EXIT_REFUSED, "a slice writes to foreign table %s, and was rolled back" CONSENT_HINT,
			 table);
}

/* The caller frees it. */
static char *
sql_of(const Piece *piece)
{
	return slicing.key != NULL ? slicing_sql(&slicing, piece->start)
							   : statement_for_slice(slicing.statement, piece->start, piece->end);
}

static void
attempt_slice(void *argument)
{
	Piece *piece = argument;

	lag_wait(piece->node);

	Db *pin = piece->node != &coordinator ? pin_tablet(piece) : NULL;
	Db *db = db_open(piece->node, "READ WRITE");

	/* An attempt whose COMMIT went unanswered may have left its count here. */
	if (progress_claim(&progress, db, piece))
	{
		char *sql = sql_of(piece);

		/* From here on we lock rows, and whoever wants those waits for as long as we do. */
		db_limit_lock_waits(db, options.lock_timeout);
		piece->rows = db_users_statement(db, sql);
		free(sql);
		if (may_go_foreign)
		{
			(void) db_users_statement(db, "SET CONSTRAINTS ALL IMMEDIATE");
			refuse_foreign_writes(db);
		}
	}

	/* Had the pin been lost before the statement took its locks, the tablet might have moved. */
	if (pin != NULL)
		db_do(pin, "SELECT");
	db_commit(db);
	if (pin != NULL)
		db_commit(pin);
}

static void
run_slice(Piece *piece)
{
	char what[64];

	if (slicing.key != NULL)
		snprintf(what, sizeof(what), "slice %d of %d", piece->start + 1, slicing.bounds.count + 1);
	else
		snprintf(what, sizeof(what), "the slice from %d to %d", piece->start, piece->end);
	db_retry(what, RETRY_ALL | RETRY_PATIENTLY, attempt_slice, piece);
	status_line_add_rows(piece->rows);
}

static void
choose_route(Db *db, const Plan *plan)
{
	const char *reason = NULL;

	if (target != NULL && target->is_placed)
	{
		reason = slicing.key != NULL ? "the slices are not of its tablets"
									 : plan_why_not_direct(db, target, slicing.statement);
		is_direct = reason == NULL;
	}
	else if (plan_has_foreign(plan, true))
		reason = "it is not a tablet";

	if (reason != NULL && !options.at_least_once)
		fail(
			EXIT_REFUSED,
			"the statement writes to a foreign table, and cannot run on its server, because %s" CONSENT_HINT,
			reason);
	if (reason != NULL)
		say("writing through the coordinator, at least once, because %s", reason);
	may_go_foreign = !options.at_least_once && !cluster.is_yugabyte;
}

static const char *
choose_progress_schema(Db *db)
{
	if (options.progress_schema != NULL)
		return db_identifier(db, split_names(options.progress_schema, "--progress-schema")[0]);
	if (target == NULL && cluster.current_schema == NULL)
		fail(EXIT_REFUSED,
			 "there is no schema to keep progress in" HINT "Choose a --progress-schema.");
	return target != NULL ? target->schema : cluster.current_schema;
}

static int
choose_slices(Db *db)
{
	if (progress.slices > 0 && options.slices > 0 && options.slices != progress.slices)
		fail(EXIT_REFUSED, "\"%s\" was begun with --slices %d", options.name, progress.slices);
	if (progress.slices > 0 || options.slices > 0)
		return Max(progress.slices, options.slices);
	return slicing.key != NULL ? slice_sample_default_slices(db, slicing.key->table)
							   : DEFAULT_SLICES;
}

/* The runs of codes that are not done, cut where a slice or a placed tablet ends. */
static void
list_code_ranges(int slices)
{
	const Tablet *tablet = is_direct ? target->tablets : NULL;
	int slice = 0;

	for (int start = 0, end; start < HASH_CODES; start = end)
	{
		while (slice_bound(slice + 1, slices) <= start)
			slice++;
		while (tablet != NULL && tablet->end <= start)
			tablet++;

		int limit = Min(slice_bound(slice + 1, slices), tablet != NULL ? tablet->end : HASH_CODES);

		for (end = start + 1; end < limit && progress.is_done[end] == progress.is_done[start];)
			end++;
		if (!progress.is_done[start])
			pieces_add(&pieces, (Piece){.node = tablet != NULL ? tablet->node : &coordinator,
										.start = start,
										.end = end});
	}
}

static void
check_coverage(Db *db, const Plan *plan, int slices)
{
	Pieces all = {0};

	/* The xmin of a foreign table's row means nothing here. */
	bool has_foreign = plan_has_foreign(plan, false) || plan_has_foreign(plan, true);
	Resumption resumption = {has_foreign ? NULL : progress.first_xid};

	for (int i = 0; i < slices; i++)
		pieces_add(&all,
				   (Piece){.start = slice_bound(i, slices), .end = slice_bound(i + 1, slices)});
	coverage_check(db, statement, &all, progress.slices > 0 ? &resumption : NULL);
	free(all.items);
}

static void
cut_by_hash_code(Db *db, const Plan *plan, int slices)
{
	check_coverage(db, plan, slices);
	list_code_ranges(slices);
	if (pieces.count > 0 && slices > (target != NULL ? Max(target->ntablets, 1) : 1))
		plan_warn_of_full_scans(db, slicing.statement, &pieces.items[0]);
}

/* The slices between the run's bounds that are not done. */
static void
list_key_ranges(void)
{
	slicing.bounds = progress.bounds;
	pieces.count = 0;
	for (int i = 0; i <= slicing.bounds.count; i++)
	{
		if (!progress.is_done[i])
			pieces_add(&pieces, (Piece){.node = &coordinator, .start = i, .end = i + 1});
	}
}

static void
cut_by_key(Db *db, const Plan *plan, int slices)
{
	key_changes_check(db, statement, plan, slicing.key);
	if (progress.slices == 0)
		progress.bounds = slice_sample_bounds(db, slicing.key, slices);
	list_key_ranges();
	if (pieces.count > 0)
		slicing_warn_of_full_scans(db, &slicing);
}

/* A slice on a leader also has its pin on the coordinator. */
static void
reserve_connections(void)
{
	for (const Node *node = &coordinator; node != NULL; node = node->next)
		db_reserve(node, Min(options.jobs,
							 node == &coordinator ? pieces.count : pieces_on(&pieces, node)));
}

/* Prints the plan as comments, so that the output stays SQL. */
static void
print_plan(const Node *node, const char *sql)
{
	Db *db = db_open(node, READ_ONLY);
	char *explain = psprintf("EXPLAIN\n%s", sql);
	PGresult *lines = db_users_rows(db, explain, NULL);

	printf("-- its plan:\n");
	for (int i = 0; i < PQntuples(lines); i++)
	{
		/* The server breaks its output at line feeds, but a carriage return ends a comment too. */
		printf("--   ");
		for (const char *at = PQgetvalue(lines, i, 0); *at != '\0'; at++)
			putchar(*at == '\r' ? ' ' : *at);
		putchar('\n');
	}
	PQclear(lines);
	free(explain);
	db_rollback(db);
}

static void
print_dry_run(void)
{
	/* The first range of a key has an open end, and is not typical. */
	const Piece *piece = &pieces.items[slicing.key != NULL ? pieces.count / 2 : 0];
	char *sql = sql_of(piece);

	for (const Node *node = &coordinator; node != NULL; node = node->next)
	{
		if (pieces_on(&pieces, node) > 0)
			printf("-- slices to run on %s: %d\n", node->label, pieces_on(&pieces, node));
	}
	if (slicing.key != NULL)
		printf("-- slice %d of %d:\n%s;\n", piece->start + 1, slicing.bounds.count + 1, sql);
	else
		printf("-- the first:\n%s;\n", sql);
	print_plan(piece->node, sql);
	free(sql);
}

/* Does everything before the first slice, or all of --forget.  It can be repeated. */
static void
prepare(void *unused)
{
	pieces.count = 0;
	is_direct = false;
	memset(&progress, 0, sizeof(progress));

	Db *db = db_open(&coordinator, READ_ONLY);
	Plan *plan = plan_explain(db, slicing_whole_sql(statement));

	target = plan_target(db, plan);
	progress.table = target;
	progress.schema = choose_progress_schema(db);
	progress.statement = statement_canonical(statement);
	if (options.forget)
	{
		db_commit(db);
		progress_forget(&progress);
		return;
	}

	slicing = slicing_choose(db, statement);
	progress.key = slicing.key;

	/* Where :slice stands for hash codes, the name must also stand for whose they are. */
	progress.statement = statement_canonical(slicing.statement);
	choose_route(db, plan);
	progress_read(&progress, db);

	int slices = choose_slices(db);

	if (slicing.key != NULL)
		cut_by_key(db, plan, slices);
	else
		cut_by_hash_code(db, plan, slices);
	db_commit(db);
	lag_start(&pieces);

	if (pieces.count > 0 && !options.dry_run)
	{
		reserve_connections();
		progress_open(&progress, &pieces, slices);
		if (slicing.key != NULL)
			list_key_ranges();
	}
}

void
run_command(void)
{
	if (strlen(options.name) > MAX_NAME_BYTES)
		fail(EXIT_REFUSED, "--name takes at most %d bytes", MAX_NAME_BYTES);
	statement = statement_from_options();
	db_retry("the start of the run", RETRY_AT_START, prepare, NULL);
	if (options.forget)
		return;

	if (pieces.count == 0)
		say("\"%s\" is already done", options.name);
	else if (options.dry_run)
		print_dry_run();
	else
	{
		say("%s \"%s\": %d %s to run%s", progress.slices > 0 ? "resuming" : "starting",
			options.name, pieces.count, pieces.count == 1 ? "slice" : "slices",
			slicing.key != NULL ? psprintf(", by ranges of (%s)", slicing.key->names)
			: is_direct			? ", each on its tablet's leader"
								: "");
		status_line_start(pieces.count, 0);
		workers_run(&pieces, run_slice, NULL, options.sleep);
		show_status("");
		say("done: %s", status_line_summary());
	}
}
