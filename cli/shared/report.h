/*
 * report.h
 *	  Messages, and the one way out when something goes wrong.
 */
#ifndef FURROW_CLI_REPORT_H
#define FURROW_CLI_REPORT_H

/* docs/reference.md promises these numbers. */
typedef enum ExitCode
{
	EXIT_SERVER = 1,	 /* a statement failed */
	EXIT_REFUSED = 2,	 /* the request is wrong, or unsafe as it stands */
	EXIT_CONNECTION = 3, /* a server cannot be reached */
	EXIT_OUTPUT = 4,	 /* the output cannot be written */
	EXIT_BROKEN = 5		 /* the report is whole, and shows a fault */
} ExitCode;

extern void report_start(void (*cancel_queries)(void));
extern void report_be_quiet(void);

extern void say(const char *format, ...) pg_attribute_printf(1, 2);
extern void warn(const char *format, ...) pg_attribute_printf(1, 2);
extern void show_status(const char *line);
extern _Noreturn void fail(ExitCode code, const char *format, ...) pg_attribute_printf(2, 3);
extern void advise_on_failure(const char *hint);
extern void finish_stdout(void);

extern void hold_failure(void);
extern void allow_failure(void);
extern void remove_on_failure(const char *path);
extern void keep_files(void);

/* Follows the message that it explains. */
#define HINT "\npg_furrow: hint: "

#endif /* FURROW_CLI_REPORT_H */
