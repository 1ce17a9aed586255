/*
 * convert.c
 *	  pg_furrow convert: starts, resumes or undoes a conversion.
 *
 * A retry takes the same way as a new run: it reads from the database how far the
 * conversion has come.  steps.c says what happens before the swap.
 */
#include "postgres_fe.h"

#include "commands.h"
#include "convert/foreign_keys.h"
#include "convert/steps.h"
#include "shared/locks.h"
#include "shared/options.h"
#include "shared/report.h"

/* How often the table has been altered under us. */
static int restarts;

static char *
describe(const Conversion *conversion)
{
	return layout_describe(conversion->layout.tablets, conversion->layout.partition_by);
}

/* Nobody else can change the state from here on, so what this returns stays true. */
static Conversion *
find_and_take_over(Db *db)
{
	Conversion *conversion = conversion_find(db);

	if (conversion->phase == PHASE_NONE || options.dry_run)
		return conversion;
	conversion_take_over(db, conversion);
	return conversion_find(db);
}

/* What is left to do after the swap. */
static void
finish(Conversion *conversion)
{
	const Table *table = conversion->table;

	foreign_keys_validate(conversion);

	Db *db = db_open(&coordinator, READ_WRITE);

	/* The copy has been analyzed, but had no extended statistics then. */
	if (db_has_row(db, "SELECT FROM pg_statistic_ext WHERE stxrelid = $1::regclass",
				   PARAMS(table->name)))
		(void) db_users_statement(db, psprintf("ANALYZE %s", table->name));
	db_commit(db);
	conversion_remove(conversion);
	say("converted %s to %s", table->name, describe(conversion));
}

static void
undo(void *unused)
{
	Db *db = db_open(&coordinator, READ_WRITE);
	Conversion *conversion = find_and_take_over(db);
	const char *name = conversion->table->name;

	if (conversion->phase == PHASE_SWAPPED)
		fail(EXIT_REFUSED,
			 "%s has already been swapped for %s" HINT
			 "Run convert again to finish, or to convert it back.",
			 name, describe(conversion));
	db_commit(db);
	if (conversion->phase == PHASE_NONE)
		say("%s is not being converted", name);
	else if (options.dry_run)
		printf("would drop the copy of %s, and stop capturing its changes\n", name);
	else
	{
		conversion_remove(conversion);
		say("undid the conversion of %s", name);
	}
}

/* Fills in the layout that the command line asks for.  Returns false if the table has it. */
static bool
choose_layout(Db *db, Conversion *conversion)
{
	Layout asked = layout_choose(db, conversion->table);
	const Layout *begun = &conversion->layout;

	if (conversion->phase == PHASE_NONE && layout_is_that_of(db, &asked, conversion->table))
		return false;
	if (conversion->phase != PHASE_NONE &&
		(asked.tablets != begun->tablets || strcmp(asked.partition_by, begun->partition_by) != 0))
		fail(EXIT_REFUSED,
			 "%s is being converted to %s" HINT
			 "Ask for the same to go on, or give up with --undo.",
			 conversion->table->name, describe(conversion));
	conversion->layout = asked;
	return true;
}

static void
print_dry_run(const Conversion *conversion, bool is_begun)
{
	printf("would %s %s to %s\n", is_begun ? "go on converting" : "convert",
		   conversion->table->name, describe(conversion));
}

static void
start_afresh(Conversion *conversion)
{
	conversion_remove(conversion);
	if (restarts++ > options.retries)
		fail(EXIT_SERVER, "%s was altered during its conversion, which has been undone",
			 conversion->table->name);
	warn("%s was altered during its conversion, which starts afresh", conversion->table->name);
}

/* Returns false if there is more to do. */
static bool
convert_once(void)
{
	Db *db = db_open(&coordinator, READ_WRITE);
	Conversion *conversion = find_and_take_over(db);
	bool is_begun = conversion->phase != PHASE_NONE;

	if (conversion->phase == PHASE_SWAPPED && !options.dry_run)
	{
		db_commit(db);
		finish(conversion);
		return false;
	}
	if (is_begun && !options.dry_run && !conversion_is_current(db, conversion))
	{
		db_commit(db);
		start_afresh(conversion);
		return false;
	}
	if (conversion->phase != PHASE_SWAPPED && !choose_layout(db, conversion))
	{
		say("nothing is left to do for %s", conversion->table->name);
		db_rollback(db);
		return true;
	}
	if (!is_begun)
		steps_begin(db, conversion);
	if (options.dry_run)
	{
		db_rollback(db);
		print_dry_run(conversion, is_begun);
		return true;
	}
	db_commit(db);
	say("%s %s to %s", is_begun ? "going on with converting" : "converting",
		conversion->table->name, describe(conversion));
	if (!steps_reach_swap(conversion))
	{
		start_afresh(conversion);
		return false;
	}
	finish(conversion);
	return true;
}

static void
convert(void *unused)
{
	while (!convert_once())
		continue;
}

void
convert_command(void)
{
	if (cluster.is_yugabyte)
		fail(EXIT_REFUSED, "YugabyteDB makes its own tablets");
	db_retry("the conversion", locks_retry_reasons(), options.undo ? undo : convert, NULL);
}
