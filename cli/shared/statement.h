/*
 * statement.h
 *	  The user's SQL, with its placeholders: :slice, or :lo and :hi.
 */
#ifndef FURROW_CLI_STATEMENT_H
#define FURROW_CLI_STATEMENT_H

#include "lib/stringinfo.h"

typedef struct Statement Statement;

/* Appends the condition for a :slice.  "qualifier" is "alias." for :slice(alias), or else "". */
typedef void (*SliceWriter)(StringInfo sql, const char *qualifier, const void *argument);

extern Statement *statement_parse(const char *text);
extern Statement *statement_from_options(void);
extern Statement *statement_lex_from_options(void);
extern char *statement_for_slice(const Statement *statement, int start, int end);
extern char *statement_expand_slice(const Statement *statement, SliceWriter writer,
									const void *argument);
extern bool statement_assigns(const Statement *statement, const char *column);
extern char *statement_canonical(const Statement *statement);
extern bool statement_has_word(const Statement *statement, const char *word);
extern char *statement_enclose_condition(const char *condition);

/* Tokens are numbered from 0.  Comments and the final semicolon are none. */
extern int statement_count_tokens(const Statement *statement);
extern bool statement_token_is(const Statement *statement, int i, const char *text);
extern bool statement_token_is_name(const Statement *statement, int i);
extern void statement_append_tokens(StringInfo sql, const Statement *statement, int start, int end,
									const char *lo, const char *hi);

#endif /* FURROW_CLI_STATEMENT_H */
