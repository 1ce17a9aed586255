/*
 * db_retry.c
 *	  What happens after an error from a server.
 *
 * The functions of db.h do not return errors.  One that may pass unwinds to
 * db_retry(), if the thread is inside one, and any other ends the program.
 */
#include "postgres_fe.h"

#include <setjmp.h>

#include "common/pg_prng.h"
#include "shared/db_private.h"
#include "shared/options.h"
#include "shared/report.h"

/* The pause before a retry doubles from the first to the last, in seconds. */
#define FIRST_PAUSE 0.1
#define LAST_PAUSE 10.0

typedef struct Retry
{
	const char *what;
	int reasons; /* that are worth another attempt */
	int count;
	int excused; /* of those, how many don't count against --retries */
	RetryReason met;
	jmp_buf unwind;
} Retry;

static _Thread_local Retry *current_retry;

/* A copy of one of libpq's messages, which end with a newline. */
char *
without_newline(const char *message)
{
	size_t length = strlen(message);

	return pnstrdup(message, length > 0 && message[length - 1] == '\n' ? length - 1 : length);
}

/* A field of an error, or "" if there is none. */
const char *
error_field(const PGresult *result, int field)
{
	const char *value = PQresultErrorField(result, field);

	return value != NULL ? value : "";
}

/*
 * Classifies an error, which is the connection's own if "result" is NULL.  0
 * means that it lasts.
 */
RetryReason
retry_reason_of(const Db *db, const PGresult *result)
{
	const char *state = error_field(result, PG_DIAG_SQLSTATE);
	const char *severity = error_field(result, PG_DIAG_SEVERITY_NONLOCALIZED);

	if (!db->node->was_reached)
		return RETRY_UNREACHED;
	if (severity[0] == '\0')
		severity = error_field(result, PG_DIAG_SEVERITY);

	/*
	 * PQstatus() changes only when libpq reads the end of the stream.  Before
	 * that, a failed write is an error without a SQLSTATE, and the last words of
	 * a server or a pooler are FATAL.
	 */
	if (PQstatus(db->conn) != CONNECTION_OK || state[0] == '\0' || strcmp(severity, "FATAL") == 0 ||
		strcmp(severity, "PANIC") == 0)
		return RETRY_CONNECTION;

	/* postgres_fdw passes these on for its own connections.  08P01 is a malformed request. */
	if (strncmp(state, "57P0", 4) == 0 || strncmp(state, "080", 3) == 0)
		return RETRY_CONNECTION;
	if (strcmp(state, "40001") == 0 || strcmp(state, "40P01") == 0 || strcmp(state, "55P03") == 0)
		return RETRY_LOCKS;
	return 0;
}

/* NOWAIT has the same SQLSTATE, and the message may be in any language. */
static bool
is_lock_timeout(const PGresult *result)
{
	return strcmp(error_field(result, PG_DIAG_SQLSTATE), "55P03") == 0 &&
		   strcmp(error_field(result, PG_DIAG_SOURCE_FUNCTION), "ProcessInterrupts") == 0;
}

/*
 * Reports a failed result, or the connection's last error if "result" is NULL.
 * Unwinds to db_retry() if that may help, and otherwise ends the program.
 */
void
db_fail(Db *db, const PGresult *result)
{
	const char *message = PQresultErrorMessage(result);
	RetryReason reason = retry_reason_of(db, result);
	Retry *retry = current_retry;
	char *cause = without_newline(message[0] != '\0' ? message : PQerrorMessage(db->conn));

	if (db->node != &coordinator)
		cause = psprintf("on %s: %s", db->node->label, cause);
	if (retry != NULL && (retry->reasons & RETRY_PATIENTLY) && is_lock_timeout(result))
		retry->excused++;
	if (retry != NULL && (retry->reasons & reason) &&
		retry->count - retry->excused < options.retries)
	{
		warn("retrying %s: %.*s", retry->what, (int) strcspn(cause, "\n"), cause);
		retry->met = reason;
		longjmp(retry->unwind, 1);
	}
	if (retry != NULL)
		cause = psprintf("%s failed: %s", retry->what, cause);
	fail(reason & (RETRY_CONNECTION | RETRY_UNREACHED) ? EXIT_CONNECTION : EXIT_SERVER, "%s",
		 cause);
}

static void
pause_before(const Retry *retry)
{
	double pause = FIRST_PAUSE;
	pg_prng_state jitter;

	for (int i = 0; i < retry->count && pause < LAST_PAUSE; i++)
		pause = Min(pause * 2, LAST_PAUSE);

	/* A random share keeps two sides of a deadlock from retrying at the same moment. */
	pg_prng_seed(&jitter, (uint64) (uintptr_t) retry + retry->count);
	pg_usleep((long) (pause * (0.5 + pg_prng_double(&jitter) / 2) * 1e6));
}

static bool
succeeds(Retry *retry, void (*attempt)(void *), void *argument)
{
	if (setjmp(retry->unwind) != 0)
		return false;
	attempt(argument);
	return true;
}

/*
 * Calls "attempt" until it ends without an error of the given kinds.  In between, the thread
 * loses its connections, and with them its transactions and locks.
 */
void
db_retry(const char *what, int reasons, void (*attempt)(void *), void *argument)
{
	Retry retry = {.what = what, .reasons = reasons};

	Assert(current_retry == NULL);
	for (current_retry = &retry; !succeeds(&retry, attempt, argument); retry.count++)
	{
		pool_close(retry.met == RETRY_CONNECTION);
		pause_before(&retry);
	}
	current_retry = NULL;
}
