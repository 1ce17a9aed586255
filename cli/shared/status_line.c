/*
 * status_line.c
 *	  Rows, rate and time left, on a terminal.
 */
#include "postgres_fe.h"

#include <stdatomic.h>
#include <unistd.h>

#include "shared/clock.h"
#include "shared/options.h"
#include "shared/status_line.h"
#include "shared/report.h"

#define SHOW_INTERVAL 0.15

static int total_pieces;
static int64 total_rows;
static atomic_int done_pieces;
static _Atomic int64 done_rows;
static double started;
static double last_shown;
static bool is_watched;

/* "expected_rows" is an estimate, or 0. */
void
status_line_start(int pieces, int64 expected_rows)
{
	done_pieces = 0;
	total_pieces = pieces;
	total_rows = expected_rows;
	last_shown = started = clock_seconds();

	/* Rows that go to the same terminal would tear the line up. */
	is_watched = !options.quiet && isatty(STDERR_FILENO) &&
				 !(options.command == EXPORT && options.output == NULL && isatty(STDOUT_FILENO));
}

void
status_line_add_rows(int64 rows)
{
	done_rows += rows;
}

void
status_line_add_piece(void)
{
	done_pieces++;
}

/*
 * The share of the work that is done.  It goes by rows until they exceed the
 * estimate, and never falls below the share of the pieces.
 */
static double
share_done(void)
{
	double by_pieces = (double) done_pieces / total_pieces;

	if (done_rows >= total_rows)
		return by_pieces;
	return Max(by_pieces, (double) done_rows / (double) total_rows);
}

/* Redraws the line, if it is due.  Only the main thread may call this. */
void
status_line_show(void)
{
	if (!is_watched || clock_seconds() - last_shown < SHOW_INTERVAL)
		return;
	last_shown = clock_seconds();

	double elapsed = last_shown - started;
	double share = share_done();
	char left[32] = "?";
	char line[128];

	if (share > 0)
	{
		long seconds = (long) Min(elapsed * (1 - share) / share + 0.5, PG_INT32_MAX);

		snprintf(left, sizeof(left), "%ld:%02ld:%02ld", seconds / 3600, seconds / 60 % 60,
				 seconds % 60);
	}
	snprintf(line, sizeof(line), "%d/%d done, " INT64_FORMAT " rows, %.0f rows/s, %s left",
			 (int) done_pieces, total_pieces, (int64) done_rows, (double) done_rows / elapsed,
			 left);
	show_status(line);
}

char *
status_line_summary(void)
{
	return psprintf(INT64_FORMAT " %s in %.2f s", (int64) done_rows,
					done_rows == 1 ? "row" : "rows", clock_seconds() - started);
}
