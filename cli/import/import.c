/*
 * import.c
 *	  pg_furrow import: loads an export's folder, each file exactly once.
 *
 * All that can be refused is refused first: the manifest, the tables, and then the
 * files, whose check takes longest.  Only then is anything written.
 */
#include "postgres_fe.h"

#include "commands.h"
#include "import/load.h"
#include "import/order.h"
#include "import/route.h"
#include "import/sequences.h"
#include "import/verify.h"
#include "shared/report.h"
#include "shared/status_line.h"

static Target *targets; /* one for each of the manifest's exports */
static int *files_left; /* of each target */
static Level *levels;
static int nlevels;
static const Level *current_level;

static void
check_stage(Db *db, const Target *target)
{
	if (!target_needs_stage(target))
		return;
	if (target->has_rules)
		fail(EXIT_REFUSED,
			 "cannot load table %s: these files need an INSERT, which its rules would rewrite",
			 target->table->name);
	if (!db_has_row(db, "SELECT WHERE has_database_privilege(current_database(), 'TEMP')", NULL))
		fail(EXIT_REFUSED,
			 "cannot load table %s: these files need the TEMPORARY privilege on the database",
			 target->table->name);
}

static void
match_tables(void *unused)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	manifest_read(db);
	verify_sizes();
	targets = target_match_all(db);
	nlevels = order_targets(db, targets, manifest.nexports);
	for (int i = 0; i < manifest.nexports; i++)
	{
		check_stage(db, &targets[i]);
		sequences_check(db, &targets[i]);
		route_choose(db, &targets[i]);
	}
	db_commit(db);
}

/* A batch on a leader also has its pin on the coordinator. */
static void
reserve_connections(void)
{
	for (const Node *node = &coordinator; node != NULL; node = node->next)
	{
		int most = 0;

		for (int i = 0; i < nlevels; i++)
			most = Max(most, node == &coordinator ? levels[i].pieces.count
												  : pieces_on(&levels[i].pieces, node));
		db_reserve(node, Min(options.jobs, most));
	}
}

/* Finds what is left to load.  It can be repeated. */
static void
plan_batches(void *unused)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	levels = pg_malloc0(sizeof(Level) * nlevels);
	files_left = pg_malloc(sizeof(int) * manifest.nexports);
	for (int i = 0; i < manifest.nexports; i++)
	{
		route_pin(db, &targets[i]);
		files_left[i] =
			batch_add_target(&levels[targets[i].level], &targets[i], ledger_read(db, &targets[i]));
	}
	db_commit(db);
	if (options.dry_run)
		return;
	reserve_connections();
	for (int i = 0; i < manifest.nexports; i++)
	{
		if (files_left[i] > 0)
			ledger_open(&targets[i]);
	}
}

static void
print_dry_run(void)
{
	for (int level = 0; level < nlevels; level++)
	{
		for (int i = 0; i < manifest.nexports; i++)
		{
			if (targets[i].level == level)
				printf("step %d: %s, %d of %d files%s\n", level + 1, targets[i].table->name,
					   files_left[i], targets[i].export->nparts,
					   targets[i].is_direct		  ? ", on the tablets' leaders"
					   : targets[i].cycle != NULL ? ", in one transaction for its foreign keys"
												  : "");
		}
	}
}

static void
load_piece(Piece *piece)
{
	status_line_add_rows(
		load_batch(piece->node, &current_level->batches[piece - current_level->pieces.items]));
}

/* Returns false if there was nothing to load. */
static bool
load_levels(void)
{
	int files = 0;
	int all_files = 0;
	int batches = 0;
	bool is_direct = false;

	for (int i = 0; i < manifest.nexports; i++)
	{
		files += files_left[i];
		all_files += targets[i].export->nparts;
		is_direct |= targets[i].is_direct;
	}
	if (files == 0)
		return false;
	say("loading %d%s %s into %s%s", files, files < all_files ? psprintf(" of %d", all_files) : "",
		all_files == 1 ? "file" : "files",
		manifest.nexports == 1 ? targets[0].table->name : psprintf("%d tables", manifest.nexports),
		is_direct ? ", with placed tablets on their leaders" : "");
	for (int i = 0; i < nlevels; i++)
		batches += levels[i].pieces.count;
	status_line_start(batches, 0);
	for (int i = 0; i < nlevels; i++)
	{
		current_level = &levels[i];
		workers_run(&levels[i].pieces, load_piece, NULL, 0);
	}
	show_status("");
	return true;
}

/* It also runs when nothing was left to load, since the last import may have been killed here. */
static void
advance_sequences(void *unused)
{
	for (int i = 0; i < manifest.nexports; i++)
	{
		Db *db = db_open(&coordinator, READ_WRITE);

		sequences_advance(db, &targets[i]);
		db_commit(db);
	}
}

static void
forget(void *unused)
{
	Db *db = db_open(&coordinator, READ_ONLY);

	manifest_read(db);
	targets = target_find_all(db);
	db_commit(db);
	for (int i = 0; i < manifest.nexports; i++)
		ledger_forget(&targets[i]);
	say("forgot which files of \"%s\" are loaded; their rows stay", options.input);
}

void
import_command(void)
{
	if (options.forget)
	{
		db_retry("--forget", RETRY_AT_START, forget, NULL);
		return;
	}
	db_retry("the start of the import", RETRY_AT_START, match_tables, NULL);
	verify_files();
	db_retry("the start of the import", RETRY_AT_START, plan_batches, NULL);
	if (options.dry_run)
	{
		print_dry_run();
		return;
	}

	bool has_loaded = load_levels();

	db_retry("the end of the import", RETRY_ALL, advance_sequences, NULL);
	if (has_loaded)
		say("imported %s", status_line_summary());
	else
		say("\"%s\" is already loaded (--forget lets it be loaded again)", options.input);
}
