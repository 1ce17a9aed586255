/*
 * calls.c
 *	  Tells which of the client's statements the backend is running.
 *
 * This is worked out when a statement has stalled, from its portal, so that no hook
 * has to follow all the others.  As by default in pg_stat_statements, what a function
 * or a trigger does belongs to the statement that the client has sent.
 *
 * The server computes query IDs only if it is asked to, and that would cost every
 * cached statement more than all the rest of pg_furrow.  Where there is none, we
 * hash the statement's text without its constants.
 */
#include "postgres.h"

#include <ctype.h>

#include "access/parallel.h"
#include "access/xact.h"
#include "commands/prepare.h"
#include "common/hashfn.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "prefetch/report/calls.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/backend_status.h"

/* What the server has of a statement. */
typedef struct Statement
{
	const char *text; /* perhaps of several; NULL if there is none */
	int location;
	int length; /* 0 if it goes to the end */
	int64 query_id;
} Statement;

/* The text without its constants, as it is being made. */
typedef struct Outline
{
	uint64 hash;
	char *text;
	int length;
} Outline;

static Call call;
static TimestampTz call_start;

static void
add_token(Outline *outline, const char *token, int length, bool after_space)
{
	outline->hash = hash_bytes_extended((const unsigned char *) token, length, outline->hash);
	if (after_space && outline->length > 0 && outline->length < MAX_QUERY_BYTES - 1)
		outline->text[outline->length++] = ' ';

	int fitting = pg_mbcliplen(token, length, MAX_QUERY_BYTES - 1 - outline->length);

	memcpy(outline->text + outline->length, token, fitting);
	outline->text[outline->length + fitting] = '\0';
	outline->length = fitting < length ? MAX_QUERY_BYTES - 1 : outline->length + fitting;
}

static inline bool
is_word_byte(char c)
{
	return isalnum((unsigned char) c) || c == '_' || c == '$' || IS_HIGHBIT_SET(c);
}

/* Returns the position after the first "mark" from "at" on, or "end". */
static const char *
skip_past(const char *at, const char *end, const char *mark, size_t length, bool has_escapes)
{
	for (; at + length <= end; at += has_escapes && *at == '\\' ? 2 : 1)
	{
		if (memcmp(at, mark, length) == 0)
			return at + length;
	}
	return end;
}

/* Takes the start of a comment of either kind.  Those in slashes can be nested. */
static const char *
skip_comment(const char *at, const char *end)
{
	int nesting = 0;

	if (*at == '-')
		return skip_past(at, end, "\n", 1, false);
	do
	{
		int change = (at[0] == '/' && at[1] == '*') - (at[0] == '*' && at[1] == '/');

		nesting += change;
		at += change != 0 ? 2 : 1;
	} while (nesting > 0 && at < end);
	return at;
}

static inline bool
starts_number(const char *at)
{
	return isdigit((unsigned char) at[*at == '.']);
}

static const char *
skip_number(const char *at, const char *end)
{
	while (at < end && (is_word_byte(*at) || *at == '.'))
		at += (*at == 'e' || *at == 'E') && (at[1] == '-' || at[1] == '+') ? 2 : 1;
	return at;
}

/*
 * Returns the end of the token at "at", and tells a constant or a parameter from the rest.
 * The server's scanner would repeat its notices, and must not run during an abort.
 */
static const char *
skip_token(const char *at, const char *end, bool *is_constant)
{
	bool has_escapes = (*at == 'E' || *at == 'e') && at[1] == '\'';
	const char *next = at + 1 + has_escapes;

	*is_constant = has_escapes || *at == '\'' || *at == '$' || starts_number(at);
	if (starts_number(at))
		return skip_number(at, end);
	if (has_escapes || *at == '\'' || *at == '"')
	{
		const char *quote = next - 1;

		/* A doubled quote stands for one. */
		do
			next = skip_past(next + (next > quote + 1), end, quote, 1, has_escapes);
		while (next < end && *next == *quote);
		return next;
	}
	if (!is_word_byte(*at))
		return next;
	while (next < end && is_word_byte(*next))
	{
		if (*at == '$' && *next == '$')
			return skip_past(next + 1, end, at, next + 1 - at, false);
		next++;
	}
	return next;
}

/* Each run of constants with only commas and signs between them becomes one question mark. */
static uint64
make_outline(const char *at, const char *end, char *text)
{
	Outline outline = {.text = text};
	bool after_space = false;
	bool after_constant = false;
	const char *comma = NULL; /* one that may yet turn out to lie between constants */

	text[0] = '\0';
	while (at < end)
	{
		bool is_constant;
		const char *next = skip_token(at, end, &is_constant);
		bool is_comment = (at[0] == '-' && at[1] == '-') || (at[0] == '/' && at[1] == '*');
		bool is_space = is_comment || isspace((unsigned char) *at) || *at == ';';

		if (is_comment)
			next = skip_comment(at, end);
		else if (*at == ',' && after_constant)
			comma = at;
		else if (is_constant && after_constant)
			comma = NULL;
		else if (!is_space &&
				 !(*at == '-' && starts_number(at + 1) && (comma != NULL || !after_constant)))
		{
			if (comma != NULL)
				add_token(&outline, comma, 1, false);
			add_token(&outline, is_constant ? "?" : at, is_constant ? 1 : (int) (next - at),
					  after_space);
			after_constant = is_constant;
			comma = NULL;
		}
		after_space = is_space || (after_space && *at == '-');
		at = next;
	}
	return outline.hash;
}

/* The client's portal is the unnamed one, unless it has asked for another. */
static Portal
top_portal(void)
{
	Portal unnamed = ActivePortal != NULL ? GetPortalByName("") : NULL;

	return unnamed != NULL && unnamed->status == PORTAL_ACTIVE ? unnamed : ActivePortal;
}

/* The plan of the client's statement, or NULL if that is not to be had. */
const PlanState *
call_plan(void)
{
	Portal portal = top_portal();

	return portal != NULL && portal->queryDesc != NULL ? portal->queryDesc->planstate : NULL;
}

/*
 * With the extended protocol, a query's executor may be ended by the next statement, which
 * has no portal yet.  A query that is still running without a portal is a function's, called by
 * the planner.  pg_stat_statements counts an EXECUTE for the statement that was prepared.
 */
static Statement
statement_of(Portal portal, const PlanState *node)
{
	const PlannedStmt *plan =
		portal != NULL && portal->stmts != NIL ? linitial(portal->stmts) : NULL;

	if (plan == NULL && node != NULL && node->state->es_finished && IsTransactionState() &&
		!IsParallelWorker())
	{
		plan = node->state->es_plannedstmt;
		return (Statement){node->state->es_sourceText, plan->stmt_location, plan->stmt_len,
						   (int64) plan->queryId};
	}
	if (plan == NULL)
		return (Statement){debug_query_string, 0, 0, 0};
	if (PortalGetPrimaryStmt(portal) != NULL)
		plan = PortalGetPrimaryStmt(portal);

	const PreparedStatement *prepared =
		plan->utilityStmt != NULL && IsA(plan->utilityStmt, ExecuteStmt)
			? FetchPreparedStatement(((ExecuteStmt *) plan->utilityStmt)->name, false)
			: NULL;

	if (prepared == NULL || prepared->plansource->query_list == NIL)
		return (Statement){portal->sourceText, plan->stmt_location, plan->stmt_len,
						   (int64) plan->queryId};

	const Query *query = linitial(prepared->plansource->query_list);

	return (Statement){prepared->plansource->query_string, query->stmt_location, query->stmt_len,
					   (int64) query->queryId};
}

/*
 * "node" is the one that has been at work, or NULL.  Returns NULL in a process that has no
 * client's statement, such as an apply worker.
 */
const Call *
call_current(const PlanState *node)
{
	/* FATAL leaves ActivePortal set, and portals are freed before the memory of a function. */
	Portal portal = proc_exit_inprogress ? NULL : top_portal();
	TimestampTz start = GetCurrentStatementStartTimestamp();

	/* A statement's memory is freed, and its deferred checks run, after its portal has finished. */
	if (portal == NULL && start == call_start)
		return &call;

	Statement statement = statement_of(portal, node);

	if (statement.text == NULL || (!IsParallelWorker() && MyBackendType != B_BACKEND))
		return NULL;
	if (statement.location < 0)
		statement.location = statement.length = 0;

	/* The statements of one message have the same time. */
	int pid = IsParallelWorker() ? MyProc->lockGroupLeader->pid : MyProcPid;
	uint64 message = hash_combine64((uint64) start, (uint64) pid);
	uint64 id = hash_combine64(message, (uint64) statement.location);

	if (id == call.id)
		return &call;

	const char *text = statement.text + statement.location;
	uint64 hash = make_outline(
		text, text + (statement.length > 0 ? (size_t) statement.length : strlen(text)), call.query);

	call.id = id;
	call.message = message;
	call.user = GetOuterUserId();
	call.query_id = statement.query_id != 0 ? statement.query_id : (int64) pgstat_get_my_query_id();
	if (call.query_id == 0)
		call.query_id = (int64) hash;
	call_start = start;
	return &call;
}
