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
#include "run/progress.h"
#include "shared/plan.h"
#include "shared/status_line.h"
#include "shared/report.h"

#define DEFAULT_SLICES 256

/* The name is in the key of every row of progress. */
#define MAX_NAME_BYTES 255

#define CONSENT_HINT HINT "With --at-least-once it runs, but a retry may repeat a slice."

static Statement *statement;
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

static void
attempt_slice(void *argument)
{
	Piece *piece = argument;
	Db *pin = piece->node != &coordinator ? pin_tablet(piece) : NULL;
	Db *db = db_open(piece->node, "READ WRITE");

	/* An attempt whose COMMIT went unanswered may have left its count here. */
	if (progress_claim(&progress, db, piece))
	{
		char *sql = statement_for_slice(statement, piece->start, piece->end);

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

	snprintf(what, sizeof(what), "the slice from %d to %d", piece->start, piece->end);
	db_retry(what, RETRY_ALL, attempt_slice, piece);
	status_line_add_rows(piece->rows);
}

static void
choose_route(Db *db, const Plan *plan)
{
	const char *reason = NULL;

	if (target != NULL && target->is_placed)
	{
		reason = plan_why_not_direct(db, target, statement);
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
choose_slices(void)
{
	if (progress.slices > 0 && options.slices > 0 && options.slices != progress.slices)
		fail(EXIT_REFUSED, "\"%s\" was begun with --slices %d", options.name, progress.slices);
	return progress.slices > 0	? progress.slices
		   : options.slices > 0 ? options.slices
								: DEFAULT_SLICES;
}

/* The runs of codes that are not done, cut where a slice or a placed tablet ends. */
static void
list_pieces(int slices)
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

/* A slice on a leader also has its pin on the coordinator. */
static void
reserve_connections(void)
{
	for (const Node *node = &coordinator; node != NULL; node = node->next)
		db_reserve(node, Min(options.jobs,
							 node == &coordinator ? pieces.count : pieces_on(&pieces, node)));
}

static void
print_dry_run(void)
{
	for (const Node *node = &coordinator; node != NULL; node = node->next)
	{
		if (pieces_on(&pieces, node) > 0)
			printf("-- slices to run on %s: %d\n", node->label, pieces_on(&pieces, node));
	}
	if (pieces.count > 0)
		printf("-- the first:\n%s;\n",
			   statement_for_slice(statement, pieces.items[0].start, pieces.items[0].end));
}

/* Does everything before the first slice, or all of --forget.  It can be repeated. */
static void
prepare(void *unused)
{
	pieces.count = 0;
	is_direct = false;
	memset(&progress, 0, sizeof(progress));

	Db *db = db_open(&coordinator, READ_ONLY);
	Plan *plan = plan_explain(db, statement_for_slice(statement, 0, HASH_CODES));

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

	choose_route(db, plan);
	progress_read(&progress, db);

	int slices = choose_slices();

	check_coverage(db, plan, slices);
	list_pieces(slices);
	if (pieces.count > 0 && slices > (target != NULL ? Max(target->ntablets, 1) : 1))
		plan_warn_of_full_scans(db, statement, &pieces.items[0]);
	db_commit(db);

	if (pieces.count > 0 && !options.dry_run)
	{
		reserve_connections();
		progress_open(&progress, &pieces, slices);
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
			is_direct ? ", each on its tablet's leader" : "");
		status_line_start(pieces.count, 0);
		workers_run(&pieces, run_slice, NULL, options.sleep);
		show_status("");
		say("done: %s", status_line_summary());
	}
}
