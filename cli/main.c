/*
 * main.c
 *	  pg_furrow, the command-line tool.  README.md is the map.
 */
#include "postgres_fe.h"

#include "commands.h"
#include "db.h"
#include "options.h"
#include "report.h"

static void
execute_command(void)
{
	db_start();
	switch (options.command)
	{
		case TABLETS:
			tablets_command();
			break;
		case EXPORT:
			export_command();
			break;
		case RUN:
			run_command();
			break;
		case PLACE:
			place_command();
			break;
	}
	db_close_all();
}

int
main(int argc, char **argv)
{
	report_start(db_cancel_all);
	if (options_parse(argc, argv))
		execute_command();
	if (fflush(stdout) != 0 || ferror(stdout))
		fail(EXIT_OUTPUT, "could not write to standard output: %m");
	return 0;
}
