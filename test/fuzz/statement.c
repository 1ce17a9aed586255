/*
 * statement.c
 *	  A libFuzzer target for cli/shared/statement.c.  test_tool_fuzz.py builds and runs it.
 *
 * The scanner goes by tokens.  Here a state machine marks each byte instead,
 * and from the marks we work out what the scanner must refuse and produce.
 * An input's first byte chooses the settings, and the rest is the SQL.
 */
#include "postgres_fe.h"

#include <ctype.h>
#include <setjmp.h>

#include "shared/db.h"
#include "shared/options.h"
#include "shared/report.h"
#include "shared/statement.h"

#define MAX_LENGTH 1024
#define START 17
#define NO_BREAK_SPACE "\xC2\xA0"

/* Stands for each byte of a string or a quoted name, and for each of a comment. */
#define QUOTED '\''
#define BLANK ' '

#define require(condition) ((condition) ? (void) 0 : violated(#condition))

Cluster cluster;
Options options;

static jmp_buf refusal;
static const char *reason;

/* The tool leaves a statement's memory to its exit, which does not come here. */
static void *allocations[16];
static int nallocations;

extern int LLVMFuzzerTestOneInput(const uint8 *data, size_t size);

static _Noreturn void
violated(const char *condition)
{
	fprintf(stderr, "violated: %s\n", condition);
	abort();
}

void *
pg_malloc(size_t size)
{
	require(nallocations < (int) lengthof(allocations));
	return allocations[nallocations++] = malloc(size);
}

void
fail(ExitCode code, const char *format, ...)
{
	require(code == EXIT_REFUSED);
	reason = format;
	longjmp(refusal, 1);
}

static bool
is_word(char c)
{
	return isalnum((unsigned char) c) || c == '_' || c == '$' || IS_HIGHBIT_SET(c);
}

/* The length of the $tag$ here, or 0. */
static int
tag_length(const char *at)
{
	int length = 1;

	while (is_word(at[length]) && at[length] != '$')
		length++;
	return at[0] == '$' && at[length] == '$' && !isdigit((unsigned char) at[1]) ? length + 1 : 0;
}

typedef enum State
{
	IN_CODE,
	IN_LINE_COMMENT,
	IN_BLOCK_COMMENT,
	IN_QUOTES,
	IN_DOLLARS
} State;

/* Copies the code and hides the rest.  Returns false if something is left open. */
static bool
mark(const char *sql, char *marks)
{
	State state = IN_CODE;
	const char *opening = NULL;
	int depth = 0;
	int word = 0; /* how much of one lies just behind */
	bool escapes = false;
	int string_end = -1; /* of a string that may yet go on */
	bool new_line = false;
	int i = 0;

	for (int step; sql[i] != '\0'; i += step)
	{
		const char *at = sql + i;
		char shown = state == IN_LINE_COMMENT || state == IN_BLOCK_COMMENT ? BLANK : QUOTED;
		int word_behind = word;

		step = 1;
		word = 0;
		new_line |= *at == '\n' || *at == '\r';
		if (state == IN_LINE_COMMENT)
			state = *at == '\n' || *at == '\r' ? IN_CODE : state;
		else if (state == IN_DOLLARS)
		{
			if (strncmp(at, opening, tag_length(opening)) == 0)
				state = IN_CODE, step = tag_length(opening);
		}
		else if (state == IN_QUOTES)
		{
			if (at[1] != '\0' && (*at == *opening ? at[1] == *at : *at == '\\' && escapes))
				step = 2;
			else if (*at == *opening)
				state = IN_CODE, string_end = *at == '\'' ? i : -1, new_line = false;
		}
		else if (at[0] == '/' && at[1] == '*')
			state = IN_BLOCK_COMMENT, depth++, step = 2, shown = BLANK, string_end = -1;
		else if (state == IN_BLOCK_COMMENT)
		{
			if (at[0] == '*' && at[1] == '/')
				state = --depth == 0 ? IN_CODE : state, step = 2;
		}
		else if (at[0] == '-' && at[1] == '-')
			state = IN_LINE_COMMENT, shown = BLANK;
		else if (isspace((unsigned char) *at))
			shown = BLANK;
		else if (*at == '\'' || *at == '"')
		{
			bool prefixed = word_behind == 1 && (at[-1] == 'e' || at[-1] == 'E');

			if (*at == '"' || string_end < 0 || !new_line)
				escapes = *at == '\'' && (prefixed || !cluster.standard_strings);
			state = IN_QUOTES, opening = at;
		}
		else if (word_behind == 0 && tag_length(at) > 0)
			state = IN_DOLLARS, opening = at, step = tag_length(at), string_end = -1;
		else
		{
			/* A $ goes on with a word, but begins none. */
			word = is_word(*at) && (word_behind > 0 || *at != '$') ? word_behind + 1 : 0;
			shown = *at, string_end = -1;
		}
		memset(marks + i, shown, step);
	}
	marks[i] = '\0';
	return state == IN_CODE || state == IN_LINE_COMMENT;
}

/* Returns where one whole statement ends, or 0 if that is not what the marks show. */
static int
statement_end(const char *marks)
{
	int end = (int) strlen(marks);
	int depth = 0;

	while (end > 0 && (marks[end - 1] == BLANK || marks[end - 1] == ';'))
		end--;
	for (int i = 0; i < end && depth >= 0; i++)
		depth += (marks[i] == '(') - (marks[i] == ')');
	return depth == 0 && memchr(marks, ';', end) == NULL ? end : 0;
}

/* The placeholders that a statement has. */
typedef struct Found
{
	bool lo, hi, slice;
	bool alias; /* a parenthesis follows some :slice */
} Found;

/* Writes the SQL with its bounds, and with (S) for :slice. */
static Found
fill_in(const char *sql, const char *marks, int end, int stop, char *out)
{
	int brackets = 0;
	int colons = 0;
	Found found = {0};

	for (int i = 0; i < end; i++)
	{
		bool lo = pg_strncasecmp(marks + i, ":lo", 3) == 0;
		bool hi = pg_strncasecmp(marks + i, ":hi", 3) == 0;
		bool slice = pg_strncasecmp(marks + i, ":slice", 6) == 0;
		bool in_subscript = brackets > 0 && (is_word(marks[i - 1]) || strchr(")]'", marks[i - 1]));

		brackets += (marks[i] == '[') - (marks[i] == ']');
		colons = marks[i] == ':' ? colons + 1 : 0;
		if ((lo || hi) && colons % 2 == 1 && !is_word(marks[i + 3]) && !in_subscript)
		{
			out += sprintf(out, "(%d)", lo ? START : stop);
			found.lo |= lo, found.hi |= hi;
			colons = 0, i += 2;
		}
		else if (slice && colons % 2 == 1 && !is_word(marks[i + 6]) && !in_subscript)
		{
			out += sprintf(out, "(S)");
			found.slice = true;
			found.alias |= marks[i + 6 + strspn(marks + i + 6, " ")] == '(';
			colons = 0, i += 5;
		}
		else
			*out++ = sql[i];
	}
	*out = '\0';
	return found;
}

static void
require_equal(char *result, const char *expected)
{
	require(strcmp(result, expected) == 0);
	free(result);
}

/* Nothing that follows a condition can end up inside it, nor it outside its parentheses. */
static void
check_condition(const char *sql, int end)
{
	char expected[MAX_LENGTH + 3];

	if (setjmp(refusal) != 0)
	{
		require(end == 0);
		return;
	}
	sprintf(expected, "(%.*s)", end, sql);
	require_equal(statement_enclose_condition(sql), expected);
}

/* Layout and comments around a statement do not make it another. */
static void
check_canonical(const Statement *statement, const char *sql)
{
	char dressed[MAX_LENGTH + 32];
	char *canonical = statement_canonical(statement);

	sprintf(dressed, "/* ' */\t%s\n; -- \"", sql);
	require(setjmp(refusal) == 0);
	require_equal(statement_canonical(statement_parse(dressed)), canonical);
	free(canonical);
}

static void
write_slice(StringInfo sql, const char *qualifier, const void *unused)
{
	appendStringInfo(sql, "%sS", qualifier);
}

static void
check_statement(const char *sql, const char *marks, int end, int stop)
{
	char expected[MAX_LENGTH * 3];
	Found found = fill_in(sql, marks, end, stop, expected);
	bool acceptable = found.slice ? !found.lo && !found.hi : found.lo && found.hi;

	if (setjmp(refusal) != 0)
	{
		require(!acceptable || strstr(reason, "which belongs to the") != NULL ||
				(found.alias && strstr(reason, "takes one name") != NULL));
		return;
	}

	Statement *statement = statement_parse(sql);

	require(acceptable);
	if (!found.slice)
		require_equal(statement_for_slice(statement, START, stop), expected);
	else if (!found.alias)
		require_equal(statement_expand_slice(statement, write_slice, NULL), expected);
	else
	{
		char *expanded = statement_expand_slice(statement, write_slice, NULL);

		require(strstr(expanded, ".S)") != NULL);
		free(expanded);
	}
	(void) statement_assigns(statement, "id");
	check_canonical(statement, sql);
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	if (size == 0 || size > MAX_LENGTH)
		return 0;

	/* With no byte to spare, so that a read past its end is caught. */
	char *sql = strndup((const char *) data + 1, size - 1);
	char marks[MAX_LENGTH] = {0};

	cluster.standard_strings = data[0] & 1;

	int end = mark(sql, marks) && strstr(marks, NO_BREAK_SPACE) == NULL ? statement_end(marks) : 0;

	check_condition(sql, end);
	check_statement(sql, marks, end, data[0] & 2 ? HASH_CODES : START + 1);

	free(sql);
	while (nallocations > 0)
		free(allocations[--nallocations]);
	return 0;
}
