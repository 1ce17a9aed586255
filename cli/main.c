/*
 * main.c
 *	  pg_furrow, the command-line tool.  README.md is the map.
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <unistd.h>

#include "commands.h"
#include "shared/db.h"
#include "shared/options.h"
#include "shared/report.h"

/*
 * If the caller has closed a standard descriptor, the next file or socket would
 * get its number, and with it our messages.  Each is filled with /dev/null,
 * opened in the wrong direction, so that using it still fails.
 */
static void
reserve_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
	{
		if (fcntl(fd, F_GETFD) < 0 &&
			open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
			exit(EXIT_OUTPUT);
	}
}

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
		case IMPORT:
			import_command();
			break;
		case RUN:
			run_command();
			break;
		case CONVERT:
			convert_command();
			break;
		case PLACE:
			place_command();
			break;
		case ALTER:
			alter_command();
			break;
		case CHECK:
			check_command();
			break;
		case COMPARE:
			compare_command();
			break;
	}
	db_close_all();
}

int
main(int argc, char **argv)
{
	reserve_standard_descriptors();
	report_start(db_cancel_all);
	if (options_parse(argc, argv))
		execute_command();
	finish_stdout();
	return 0;
}
