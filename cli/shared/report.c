/*
 * report.c
 *	  Messages, and the one way out when something goes wrong.
 *
 * Any thread may fail, at any time, and a signal is a failure like another.
 * The first one prints its cause, removes unfinished files, cancels what the
 * servers are doing, and ends the process.  The other threads are not told:
 * they run on until then, or wait if they fail too.
 */
#include "postgres_fe.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "shared/report.h"

/* How long we try to deliver cancel requests, which a dead server never takes. */
#define CANCEL_SECONDS 5

typedef struct Unfinished
{
	char *path;
	struct Unfinished *older;
} Unfinished;

static pthread_mutex_t failure_lock;
static Unfinished *unfinished;
static const char *advice;
static void (*cancel_all)(void);
static volatile sig_atomic_t exit_status;
static sigset_t ending_signals;
static bool is_quiet;
static bool status_is_shown; /* under stderr's lock */

/*
 * Between hold_failure() and allow_failure(), a failure in another thread or a
 * signal waits, much as under the server's HOLD_INTERRUPTS().  Calls can be
 * nested.
 */
void
hold_failure(void)
{
	pthread_mutex_lock(&failure_lock);
}

void
allow_failure(void)
{
	pthread_mutex_unlock(&failure_lock);
}

/*
 * Has a file or empty folder removed if the program fails.  The caller must be in
 * hold_failure() since before it created the path.
 */
void
remove_on_failure(const char *path)
{
	Unfinished *entry = pg_malloc(sizeof(Unfinished));

	*entry = (Unfinished){pg_strdup(path), unfinished};
	unfinished = entry;
}

void
keep_files(void)
{
	unfinished = NULL;
}

/* From now on any failure ends with this hint, which says how to go on.  NULL means none. */
void
advise_on_failure(const char *hint)
{
	hold_failure();
	advice = hint;
	allow_failure();
}

/* Replaces the last line of a terminal, until the next message. */
void
show_status(const char *line)
{
	flockfile(stderr);
	if (status_is_shown || line[0] != '\0')
		fprintf(stderr, "\r%s\033[K", line);
	status_is_shown = line[0] != '\0';
	funlockfile(stderr);
}

static void print_message(const char *level, const char *format, va_list arguments)
	pg_attribute_printf(2, 0);

static void
print_message(const char *level, const char *format, va_list arguments)
{
	int cause = errno;

	flockfile(stderr);
	show_status("");
	fprintf(stderr, "pg_furrow: %s", level);
	errno = cause;
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	funlockfile(stderr);
}

/* From now on say() prints nothing.  Call it before any worker thread starts. */
void
report_be_quiet(void)
{
	is_quiet = true;
}

/* Prints a message that --quiet suppresses. */
void
say(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (!is_quiet)
		print_message("", format, arguments);
	va_end(arguments);
}

void
warn(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_message("warning: ", format, arguments);
	va_end(arguments);
}

static void
exit_now(int signal_number)
{
	_exit(exit_status);
}

static void
clean_up(int status)
{
	/* Keep other threads from printing anything after the error. */
	flockfile(stderr);
	if (advice != NULL)
		fprintf(stderr, "pg_furrow: hint: %s\n", advice);
	for (Unfinished *entry = unfinished; entry != NULL; entry = entry->older)
		(void) remove(entry->path);

	exit_status = status;
	signal(SIGALRM, exit_now);
	alarm(CANCEL_SECONDS);
	cancel_all();
}

void
fail(ExitCode code, const char *format, ...)
{
	va_list arguments;

	hold_failure();
	va_start(arguments, format);
	print_message("error: ", format, arguments);
	va_end(arguments);
	clean_up(code);
	_exit(code);
}

/* Fails unless all that was printed to stdout has been written. */
void
finish_stdout(void)
{
	if (fflush(stdout) != 0 || ferror(stdout))
		fail(EXIT_OUTPUT, "could not write to standard output: %m");
}

static void *
await_signal(void *unused)
{
	int number = SIGTERM;

	sigwait(&ending_signals, &number);
	hold_failure();
	show_status("");
	fprintf(stderr, "pg_furrow: error: interrupted by signal %d (%s)\n", number, strsignal(number));
	clean_up(128 + number);

	/* Dying of the signal tells a shell to stop its script too. */
	pthread_sigmask(SIG_UNBLOCK, &ending_signals, NULL);
	raise(number);
	_exit(128 + number);
}

/* Call before any other thread starts. */
void
report_start(void (*cancel_queries)(void))
{
	static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
	pthread_mutexattr_t recursive;
	pthread_t thread;

	cancel_all = cancel_queries;
	pthread_mutexattr_init(&recursive);
	pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
	pthread_mutex_init(&failure_lock, &recursive);

	/* With these ignored, write() returns an error that we can report. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	sigemptyset(&ending_signals);
	for (size_t i = 0; i < lengthof(endings); i++)
	{
		struct sigaction inherited;

		/* A signal that our parent ignores stays ignored, which nohup relies on. */
		sigaction(endings[i], NULL, &inherited);
		if (inherited.sa_handler != SIG_IGN)
			sigaddset(&ending_signals, endings[i]);
	}
	pthread_sigmask(SIG_BLOCK, &ending_signals, NULL);
	if ((errno = pthread_create(&thread, NULL, await_signal, NULL)) != 0)
		fail(EXIT_SERVER, "could not start a thread: %m");
}
