/*
 * statement.c
 *	  The user's SQL, with its placeholders: :slice, or :lo and :hi.
 *
 * Bounds go in as literals, since COPY takes no parameters and a plan for
 * known bounds is the better one.  We lex just enough to tell code from
 * strings and comments.  The text is UTF-8, so no byte of a longer character
 * looks like punctuation.
 */
#include "postgres_fe.h"

#include <ctype.h>

#include "shared/db.h"
#include "lib/stringinfo.h"
#include "shared/options.h"
#include "shared/report.h"
#include "shared/statement.h"

#define BLANKS " \t\n\r\f\v"
#define LINE_ENDS "\r\n"
#define NO_BREAK_SPACE "\xC2\xA0"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define SLICE_HINT HINT "Write furrow.hash_code(key) >= :lo AND furrow.hash_code(key) < :hi."

typedef struct Token
{
	const char *start;
	const char *end;
} Token;

struct Statement
{
	const char *text;
	Token *tokens; /* without comments, and without the final semicolon */
	int count;
};

static bool
starts_word(char c)
{
	return isalpha((unsigned char) c) || c == '_' || IS_HIGHBIT_SET(c);
}

static bool
continues_word(char c)
{
	return starts_word(c) || isdigit((unsigned char) c) || c == '$';
}

static _Noreturn void
reject_unclosed(const char *what)
{
	fail(EXIT_REFUSED, "the SQL has %s that is not closed", what);
}

static const char *
skip_block_comment(const char *at)
{
	int depth = 0;

	do
	{
		int step = strncmp(at, "/*", 2) == 0 ? 1 : strncmp(at, "*/", 2) == 0 ? -1 : 0;

		if (*at == '\0')
			reject_unclosed("a comment");
		depth += step;
		at += step != 0 ? 2 : 1;
	} while (depth > 0);
	return at;
}

static const char *
skip_blanks_and_line_comments(const char *at)
{
	at += strspn(at, BLANKS);
	while (strncmp(at, "--", 2) == 0)
	{
		at += strcspn(at, LINE_ENDS);
		at += strspn(at, BLANKS);
	}
	return at;
}

static const char *
skip_blanks_and_comments(const char *at)
{
	at = skip_blanks_and_line_comments(at);
	while (strncmp(at, "/*", 2) == 0)
		at = skip_blanks_and_line_comments(skip_block_comment(at));
	return at;
}

/* Takes what follows a quote.  Returns the quote with which its text goes on, or NULL. */
static const char *
find_continuation(const char *at, char quote)
{
	if (*at == quote)
		return at;

	/* A string can go on in a later line, and keeps its escapes there. */
	const char *next = skip_blanks_and_line_comments(at);
	size_t gap = next - at;

	if (quote == '\'' && *next == quote && (memchr(at, '\n', gap) || memchr(at, '\r', gap)))
		return next;
	return NULL;
}

static const char *
skip_quoted(const char *at, bool has_escapes)
{
	char quote = *at++;

	for (;; at++)
	{
		if (*at == '\\' && has_escapes && at[1] != '\0')
			at++;
		else if (*at == '\0')
			reject_unclosed(quote == '"' ? "a quoted name" : "a string");
		else if (*at == quote)
		{
			const char *next = find_continuation(at + 1, quote);

			if (next == NULL)
				return at + 1;
			at = next;
		}
	}
}

/* Takes a $, which may also begin a parameter. */
static const char *
skip_dollar_quoted(const char *at)
{
	const char *tag_end = at + 1;

	if (starts_word(*tag_end))
	{
		while (continues_word(*tag_end) && *tag_end != '$')
			tag_end++;
	}
	if (*tag_end != '$')
		return at + 1;

	char *tag = pnstrdup(at, tag_end + 1 - at);
	const char *closing = strstr(tag_end + 1, tag);

	free(tag);
	if (closing == NULL)
		reject_unclosed("a dollar-quoted string");
	return closing + (tag_end + 1 - at);
}

static bool
starts_placeholder(const char *at)
{
	if (pg_strncasecmp(at, ":slice", 6) == 0)
		return !continues_word(at[6]);
	return (pg_strncasecmp(at, ":lo", 3) == 0 || pg_strncasecmp(at, ":hi", 3) == 0) &&
		   !continues_word(at[3]);
}

static const char *
skip_token(const char *at, bool can_be_placeholder)
{
	if (*at == '\'' || *at == '"')
		return skip_quoted(at, *at == '\'' && !cluster.standard_strings);
	if ((*at == 'e' || *at == 'E') && at[1] == '\'')
		return skip_quoted(at + 1, true);
	if (*at == '$')
		return skip_dollar_quoted(at);
	if (strncmp(at, "::", 2) == 0)
		return at + 2;
	if (strchr("<>=", *at) != NULL)
		return at + strspn(at, "<>=");
	if (!continues_word(*at) && !(can_be_placeholder && starts_placeholder(at)))
		return at + 1;

	/* The server takes one for a letter, and its syntax error would show nothing amiss. */
	do
	{
		if (strncmp(at, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)) == 0)
			fail(EXIT_REFUSED, "the SQL has a no-break space outside quotes" HINT
							   "Replace it with a plain space.");
	} while (continues_word(*++at));
	return at;
}

int
statement_count_tokens(const Statement *statement)
{
	return statement->count;
}

/* Is it a word or a quoted name, as opposed to a number, a string or a symbol? */
bool
statement_token_is_name(const Statement *statement, int i)
{
	Assert(i >= 0 && i < statement->count);
	return starts_word(*statement->tokens[i].start) || *statement->tokens[i].start == '"';
}

/* Compares without regard to case.  Any "i" is allowed, and there is no match beyond the ends. */
bool
statement_token_is(const Statement *statement, int i, const char *text)
{
	if (i < 0 || i >= statement->count)
		return false;

	size_t length = statement->tokens[i].end - statement->tokens[i].start;

	return length == strlen(text) && pg_strncasecmp(statement->tokens[i].start, text, length) == 0;
}

static Statement *
lex(const char *text)
{
	Statement *statement = pg_malloc(sizeof(Statement));
	int parentheses = 0;
	int brackets = 0;

	*statement = (Statement){text, pg_malloc(sizeof(Token) * (strlen(text) + 1)), 0};
	for (const char *at = skip_blanks_and_comments(text); *at != '\0';)
	{
		/* In array[lo:hi] the colon belongs to the subscript. */
		bool in_subscript = brackets > 0 && (continues_word(at[-1]) || strchr(")]\"'", at[-1]));
		const char *end = skip_token(at, !in_subscript);

		brackets += (*at == '[') - (*at == ']');
		parentheses += (*at == '(') - (*at == ')');
		if (parentheses < 0)
			fail(EXIT_REFUSED, "the SQL closes a parenthesis that it did not open");
		statement->tokens[statement->count++] = (Token){at, end};
		at = skip_blanks_and_comments(end);
	}
	if (parentheses > 0)
		reject_unclosed("a parenthesis");

	while (statement_token_is(statement, statement->count - 1, ";"))
		statement->count--;
	if (statement->count == 0)
		fail(EXIT_REFUSED, "the SQL is empty");
	if (statement_has_word(statement, ";"))
		fail(EXIT_REFUSED, "the SQL has more than one statement");
	return statement;
}

bool
statement_has_word(const Statement *statement, const char *word)
{
	for (int i = 0; i < statement->count; i++)
	{
		if (statement_token_is(statement, i, word))
			return true;
	}
	return false;
}

/* Catches the usual ways to do a boundary's rows twice, or never.  "<= :hi - 1" is right. */
static void
check_boundaries(const Statement *statement)
{
	for (int i = 0; i < statement->count; i++)
	{
		if (statement_token_is(statement, i + 1, "-"))
			continue;
		if (statement_token_is(statement, i, ":hi") &&
			(statement_token_is(statement, i - 1, "<=") ||
			 (statement_token_is(statement, i - 2, ":lo") &&
			  statement_token_is(statement, i - 3, "between"))))
			fail(EXIT_REFUSED,
				 "the statement includes :hi, which belongs to the next slice" SLICE_HINT);
		if (statement_token_is(statement, i, ":lo") && statement_token_is(statement, i - 1, ">"))
			fail(EXIT_REFUSED,
				 "the statement leaves out :lo, which belongs to the slice" SLICE_HINT);
	}
}

static void
check_slice_placeholders(const Statement *statement)
{
	if (statement_has_word(statement, ":lo") || statement_has_word(statement, ":hi"))
		fail(EXIT_REFUSED, "a statement with :slice cannot also have :lo or :hi");
	for (int i = 0; i < statement->count; i++)
	{
		if (statement_token_is(statement, i, ":slice") &&
			statement_token_is(statement, i + 1, "(") &&
			!(statement_token_is(statement, i + 3, ")") &&
			  statement_token_is_name(statement, i + 2)))
			fail(EXIT_REFUSED, ":slice(...) takes one name: the table's alias, or its name without "
							   "the schema");
	}
}

Statement *
statement_parse(const char *text)
{
	Statement *statement = lex(text);

	if (statement_has_word(statement, ":slice"))
		check_slice_placeholders(statement);
	else if (!statement_has_word(statement, ":lo") || !statement_has_word(statement, ":hi"))
		fail(EXIT_REFUSED,
			 "the statement needs both :lo and :hi, or :slice, or every slice would repeat the "
			 "same rows" HINT "Write WHERE :slice.");
	check_boundaries(statement);
	return statement;
}

static char *
read_file(const char *path)
{
	FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
	StringInfoData text;
	char block[BUFSIZ];
	size_t length;

	if (file == NULL)
		fail(EXIT_REFUSED, "could not open \"%s\": %m", path);
	initStringInfo(&text);
	while ((length = fread(block, 1, sizeof(block), file)) > 0)
	{
		if (memchr(block, '\0', length) != NULL)
			fail(EXIT_REFUSED, "\"%s\" has zero bytes, as UTF-16 does" HINT "Save it as UTF-8.",
				 path);
		appendBinaryStringInfo(&text, block, (int) length);
	}
	if (ferror(file))
		fail(EXIT_REFUSED, "could not read \"%s\": %m", path);
	fclose(file);
	return text.data;
}

static const char *
text_from_options(void)
{
	const char *text = options.query != NULL ? options.query : read_file(options.file);

	if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		text += strlen(BYTE_ORDER_MARK);
	return text;
}

Statement *
statement_from_options(void)
{
	return statement_parse(text_from_options());
}

/* The same for a statement that is not run by slice, and needs no placeholders. */
Statement *
statement_lex_from_options(void)
{
	return lex(text_from_options());
}

/* Comments stay, for they may be planner hints, but none comes last. */
char *
statement_for_slice(const Statement *statement, int start, int end)
{
	const char *copied = statement->text;
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < statement->count; i++)
	{
		Token token = statement->tokens[i];

		appendBinaryStringInfo(&sql, copied, (int) (token.start - copied));
		if (statement_token_is(statement, i, ":lo") || statement_token_is(statement, i, ":hi"))
			appendStringInfo(&sql, "(%d)", statement_token_is(statement, i, ":lo") ? start : end);
		else if (cluster.is_yugabyte && end == HASH_CODES &&
				 statement_token_is(statement, i, "<") &&
				 statement_token_is(statement, i + 1, ":hi"))
		{
			/* YugabyteDB can raise an error for a bound that is not itself a hash code. */
			appendStringInfo(&sql, "<= (%d)", HASH_CODES - 1);
			token = statement->tokens[++i];
		}
		else
			appendBinaryStringInfo(&sql, token.start, (int) (token.end - token.start));
		copied = token.end;
	}
	return sql.data;
}

/* Returns the text with a condition, in parentheses, in place of each :slice or :slice(alias). */
char *
statement_expand_slice(const Statement *statement, SliceWriter writer, const void *argument)
{
	const Token *tokens = statement->tokens;
	const char *copied = statement->text;
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < statement->count; i++)
	{
		if (!statement_token_is(statement, i, ":slice"))
			continue;

		const Token *alias = statement_token_is(statement, i + 1, "(") ? &tokens[i + 2] : NULL;
		char *qualifier = alias != NULL
							  ? psprintf("%.*s.", (int) (alias->end - alias->start), alias->start)
							  : pg_strdup("");

		appendBinaryStringInfo(&sql, copied, (int) (tokens[i].start - copied));
		appendStringInfoChar(&sql, '(');
		writer(&sql, qualifier, argument);
		appendStringInfoChar(&sql, ')');
		copied = alias != NULL ? alias[1].end : tokens[i].end;
		free(qualifier);
	}
	appendBinaryStringInfo(&sql, copied, (int) (tokens[statement->count - 1].end - copied));
	return sql.data;
}

/* "column" is as quote_ident() gives it, so it has quotes if it has capitals. */
static bool
token_names_column(const Statement *statement, int i, const char *column)
{
	const Token *token = &statement->tokens[i];
	int quotes = *token->start == '"' && *column != '"';

	if (*token->start != '"')
		return statement_token_is(statement, i, column);
	return (size_t) (token->end - quotes - (token->start + quotes)) == strlen(column) &&
		   strncmp(token->start + quotes, column, strlen(column)) == 0;
}

/* Does the SET list that begins at token "i" have the column on the left of an "="? */
static bool
list_assigns(const Statement *statement, int i, const char *column)
{
	bool is_on_left = true;

	for (int depth = 0; i < statement->count && depth >= 0; i++)
	{
		char first = *statement->tokens[i].start;

		depth += (first == '(' || first == '[') - (first == ')' || first == ']');
		if (is_on_left && token_names_column(statement, i, column))
			return true;
		if (depth != 0)
			continue;
		if (first == ',' || first == '=')
			is_on_left = first == ',';
		else if (statement_token_is(statement, i, "where") ||
				 statement_token_is(statement, i, "returning") ||
				 (statement_token_is(statement, i, "from") &&
				  !statement_token_is(statement, i - 1, "distinct")))
			break;
	}
	return false;
}

/* Does an UPDATE in it, of whatever table, set a column of this name? */
bool
statement_assigns(const Statement *statement, const char *column)
{
	bool awaits_set = false;

	for (int i = 0; i < statement->count; i++)
	{
		if (statement_token_is(statement, i, "update"))
			awaits_set = true;
		else if (awaits_set && statement_token_is(statement, i, "set"))
		{
			if (list_assigns(statement, i + 1, column))
				return true;
			awaits_set = false;
		}
	}
	return false;
}

/* Appends the text from token "start" up to "end", with "lo" and "hi" for the placeholders. */
void
statement_append_tokens(StringInfo sql, const Statement *statement, int start, int end,
						const char *lo, const char *hi)
{
	for (int i = start; i < end; i++)
	{
		const Token *token = &statement->tokens[i];

		if (i > start)
			appendBinaryStringInfo(sql, token[-1].end, (int) (token->start - token[-1].end));
		if (statement_token_is(statement, i, ":lo"))
			appendStringInfoString(sql, lo);
		else if (statement_token_is(statement, i, ":hi"))
			appendStringInfoString(sql, hi);
		else
			appendBinaryStringInfo(sql, token->start, (int) (token->end - token->start));
	}
}

/* The same for two statements that differ only in layout and comments. */
char *
statement_canonical(const Statement *statement)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < statement->count; i++)
	{
		const Token *token = &statement->tokens[i];

		appendStringInfo(&sql, "%s%.*s", i > 0 ? " " : "", (int) (token->end - token->start),
						 token->start);
	}
	return sql.data;
}

/* Parenthesizes a condition, having made sure that it cannot reach outside. */
char *
statement_enclose_condition(const char *condition)
{
	Statement *lexed = lex(condition);

	return psprintf("(%.*s)", (int) (lexed->tokens[lexed->count - 1].end - condition), condition);
}
