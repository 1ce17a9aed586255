/*
 * compare.c
 *	  pg_furrow compare: do two copies of a table hold the same rows?
 *
 * The servers sum their slices, and list the rows of those that differ.  Each of
 * these steps is one statement with its own snapshot, so each can be retried alone.
 * The sums only choose where to look.  A key that differs throughout makes its slice
 * differ in every pass and is found, and a key is reported only if the two lists
 * disagree on it.
 */
#include "postgres_fe.h"

#include <unistd.h>

#include "commands.h"
#include "compare/recheck.h"
#include "compare/shares.h"
#include "compare/sums.h"
#include "shared/options.h"
#include "shared/report.h"
#include "shared/status_line.h"

typedef struct Tally
{
	int64 keys[DIFFERENCES];
	bool prints_to_terminal;
} Tally;

static void
print_difference(void *argument, Difference difference, const Key *key, int64 slice)
{
	static const char *const words[DIFFERENCES] = {"missing", "extra", "changed"};
	Tally *tally = argument;

	if (tally->prints_to_terminal)
		show_status("");
	key_print(words[difference], key);
	tally->keys[difference]++;
}

static void
print_differences(const Comparison *comparison, const Sums *sums)
{
	Tally tally = {.prints_to_terminal = isatty(STDOUT_FILENO)};

	status_line_start(1, sums->differing_rows);
	if (options.recheck)
		recheck_rows(comparison, &sums->differing, print_difference, &tally);
	else
		merge_rows(comparison, &sums->differing, print_difference, &tally);
	finish_stdout();

	int64 total = tally.keys[KEY_MISSING] + tally.keys[KEY_EXTRA] + tally.keys[KEY_CHANGED];

	if (total == 0)
		return;
	db_close_all();
	fail(EXIT_BROKEN,
		 INT64_FORMAT " %s: " INT64_FORMAT " missing from the other table, " INT64_FORMAT
					  " extra, " INT64_FORMAT " changed",
		 total, total == 1 ? "key differs" : "keys differ", tally.keys[KEY_MISSING],
		 tally.keys[KEY_EXTRA], tally.keys[KEY_CHANGED]);
}

void
compare_command(void)
{
	Comparison comparison = {.processes = options.jobs};

	sides_describe(&comparison, db_start_other(options.with));
	shares_choose(&comparison);

	/* --jobs is for the servers' parallel workers.  Our threads are one for each share. */
	options.jobs = comparison.nshares;
	digest_start(&comparison);

	Sums sums = sums_compare(&comparison);

	if (sums.differing.count > 0)
		print_differences(&comparison, &sums);
	say("the tables hold the same rows, " INT64_FORMAT " of them%s", sums.rows,
		sums.differing.count > 0 ? " at the start; what differed then has caught up" : "");
	free(sums.differing.slices);
}
